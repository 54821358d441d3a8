"""A pooled connection, and the transaction that it is in."""

import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from swarm._store.database import Row
from swarm._store.postgres.address import Address
from swarm._store.postgres.lease import Lease
from swarm._store.postgres.wire import Fault, Statement, Wire

_SILENT = re.compile(r"(INSERT|UPDATE|DELETE|CREATE|ALTER)\b(?!.*\bRETURNING\b)", re.DOTALL)
_MOST_QUEUED, _MOST_QUEUED_BYTES = 1000, 16 * 2**20

# Each lasts for one transaction. A stricter synchronous_commit than `on`, such as remote_apply, is left as it is.
_FOR_READING = (
    "SELECT set_config('search_path', ?, true), set_config('lock_timeout', '5s', true), "
    "set_config('idle_in_transaction_session_timeout', ?, true)"
)
_FOR_WRITING = (
    f"{_FOR_READING}, set_config('application_name', ?, true), "
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_SIGN = (
    "INSERT INTO receipts VALUES (?, ?, now()) ON CONFLICT (writer) DO UPDATE "
    "SET number = excluded.number, at = excluded.at WHERE receipts.number < excluded.number RETURNING 1"
)


class Session:
    """Statements that give no rows wait for the next one that does, so a commit takes two round trips."""

    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, address: Address, lease: Lease) -> None:
        self.writer = secrets.token_hex(12)
        self.writes = 0
        self.too_long: Callable[[float], bool] = lambda seconds: False
        self._address = address
        self._lease = lease
        self._wire: Wire | None = None
        self._queue: list[Statement] = []
        self._queued_bytes = 0
        self._begun = self._notifies = False

    # For jobs

    def all(self, sql: str, *parameters: Any) -> list[Row]:
        if _SILENT.match(sql):
            self.many(sql, [parameters])
            return []
        self._queue.append((sql, parameters))
        return self._flush()

    def many(self, sql: str, rows: Sequence[Row]) -> None:
        for row in rows:
            self._queue.append((sql, row))
            self._queued_bytes += sum(len(value) for value in row if type(value) is bytes)
            if len(self._queue) > _MOST_QUEUED or self._queued_bytes > _MOST_QUEUED_BYTES:
                self._flush()

    def alive(self, owners: Iterable[str]) -> set[str]:
        return self._lease.alive(self, owners)

    def notify(self) -> None:
        self._notifies = True

    # For the pool

    def connect(self) -> Wire:
        self._wire = self._wire or Wire(self._address)
        return self._wire

    def begin(self, *, writes: bool, idle: float) -> None:
        """The server ends the transaction, and frees its locks, if it hears nothing for `idle` seconds."""
        self._begun = self._notifies = False
        settings = (f'"{self._address.schema}"', f"{idle * 1000:.0f}ms")
        if writes:
            self._queue = [("BEGIN ISOLATION LEVEL READ COMMITTED", ())]
            self._queue.append((_FOR_WRITING, (*settings, f"swarm {self._lease.name}")))
        else:
            self._queue = [("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()), (_FOR_READING, settings)]

    def sign(self) -> None:
        """Leave a receipt, which exists if and only if this transaction commits."""
        self._queue.append((_SIGN, (self.writer, self.writes)))

    def sign_again(self) -> bool:
        """False if the earlier attempt committed. If that is still open, this waits for its lock on the receipt."""
        return bool(self.all(_SIGN, self.writer, self.writes))

    def prepare_to_commit(self) -> None:
        """The server must hold the receipt's lock before COMMIT is sent, or a late packet could overtake a retry."""
        if not self._begun:
            self._flush()

    def commit(self) -> None:
        if self._notifies:
            self._queue.append((f'NOTIFY "{self._address.schema}"', ()))
        self.all("COMMIT")

    def rollback(self) -> None:
        self._queue = []
        try:
            if self._begun and self._wire is not None:
                self.all("ROLLBACK")
        except Fault:
            pass  # the connection is closed, which does the same

    def disconnect(self) -> None:
        wire, self._wire = self._wire, None
        if wire is not None:
            wire.close()

    def _flush(self) -> list[Row]:
        statements, self._queue, self._queued_bytes, self._begun = self._queue, [], 0, True
        try:
            return self.connect().exchange(statements, self.too_long)
        except BaseException:
            self.disconnect()
            raise
