"""Being alive: a row in `owners`, renewed on the server's clock by a thread that also listens for news."""

import contextlib
import logging
import os
import re
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable

from swarm._store.database import Transaction
from swarm._store.postgres.address import Address
from swarm._store.postgres.wire import Fault, Statement, Wire

log = logging.getLogger("swarm")

_NEWS_SECONDS = 0.05  # between two announcements: every worker hears all the news, and answers each with queries

# Nobody could renew while the server was down, so every lease begins again when it starts.
_LAPSED = "greatest(renewed, pg_postmaster_start_time()) + lease < now()"
_RENEW = (
    "INSERT INTO {owners} VALUES (?, now(), make_interval(secs => ?)) "
    "ON CONFLICT (name) DO UPDATE SET renewed = excluded.renewed"
)
# The server's own timeout ends a frozen process's transaction, except one that froze halfway through a statement.
_BURY = f"""
WITH dead AS (
    DELETE FROM {{owners}} WHERE name IN (SELECT name FROM {{owners}} WHERE {_LAPSED} FOR UPDATE SKIP LOCKED)
    RETURNING name
)
SELECT pg_terminate_backend(pid) FROM dead JOIN pg_stat_activity ON application_name = 'swarm ' || name
WHERE usename = current_user AND backend_xid IS NOT NULL
"""


class Lease:
    def __init__(self, address: Address, on_news: Callable[[], None]) -> None:
        host = re.sub(r"[^A-Za-z0-9.-]", "_", socket.gethostname())[:32]  # an application_name holds 63 bytes
        self.name = f"{host}:{os.getpid()}-{secrets.token_hex(6)}"
        self.listening = False
        self._address = address
        self._on_news = on_news
        self._table = f'"{address.schema}".owners'
        self._renewal: Statement = (_RENEW.format(owners=self._table), (self.name, address.lease))
        self._renewed = 0.0
        self._unsure_until = 0.0
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._stopping = False

    @property
    def held(self) -> bool:
        return self._thread is not None

    def take(self, tx: Transaction) -> None:
        tx.all(self._renewal[0], *self._renewal[1])

    def keep(self) -> None:
        with self._starting:
            if self._thread is None:
                self._renewed = time.monotonic()
                self._stopped, self._stop = os.pipe()
                self._thread = threading.Thread(target=self._keep, name="swarm lease", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        if self._thread is not None and not self._stopping:
            self._stopping = True
            os.write(self._stop, b".")
            self._thread.join()
            os.close(self._stop)
            os.close(self._stopped)

    def alive(self, tx: Transaction, owners: Iterable[str]) -> set[str]:
        asked = set(owners)
        if not (others := list(asked - {self.name})):
            return asked
        sql = "SELECT name FROM owners WHERE name = ANY(?)" + ("" if self._unsure() else f" AND NOT ({_LAPSED})")
        return {name for (name,) in tx.all(sql, others)} | (asked & {self.name})

    def _unsure(self) -> bool:
        """What has just kept this process from renewing may have kept the others too, so it calls nobody dead."""
        now = time.monotonic()
        return self.held and (now - self._renewed > self._address.lease / 2 or now < self._unsure_until)

    def _keep(self) -> None:
        reported = None
        while not self._stopping:
            try:
                with contextlib.closing(Wire(self._address)) as wire:
                    self._keep_on(wire)
            except Fault as fault:
                if reported != self._renewed and time.monotonic() - self._renewed > self._address.lease:
                    reported = self._renewed
                    log.warning("cannot renew the lease in %s (%s); others may take over", self._address.name, fault)
            self.listening = False
            self._pause(min(self._address.lease / 10, 0.5))

    def _pause(self, seconds: float) -> None:
        poll = select.poll()
        poll.register(self._stopped, select.POLLIN)
        poll.poll(seconds * 1000)

    def _keep_on(self, wire: Wire) -> None:
        lease = self._address.lease

        def too_long(seconds: float) -> bool:
            return self._stopping or seconds > lease / 2

        # A pooler makes up the process id that it announces. Behind one, LISTEN would stay on somebody else's session.
        if wire.exchange([("SELECT pg_backend_pid()", ())], too_long) == [(wire.pid,)]:
            wire.exchange([(f'LISTEN "{self._address.schema}"', ())], too_long)
            self.listening = True
            self._on_news()  # there may have been some while nobody listened
        while not self._stopping:
            # One flight, so that no freeze can come between a lock and its commit. It need not wait for the disk.
            begin = [("BEGIN ISOLATION LEVEL READ COMMITTED", ()), ("SET LOCAL synchronous_commit = off", ())]
            burial = [] if self._unsure() else [(_BURY.format(owners=self._table), ())]
            wire.exchange([*begin, self._renewal, *burial, ("COMMIT", ())], too_long)
            if (now := time.monotonic()) - self._renewed > lease / 2:
                self._unsure_until = now + lease / 2
            self._renewed = now
            while not self._stopping and (left := now + lease / 5 - time.monotonic()) > 0:
                if wire.notified(left, self._stopped):
                    self._on_news()
                    self._pause(_NEWS_SECONDS)
