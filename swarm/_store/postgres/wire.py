"""One connection, spoken to in libpq's pipeline mode: any number of statements for one wait on the socket.

psycopg's own pipeline waits after each statement, and every wait gives up the GIL, which a busy event loop keeps for
5 ms. Nothing is prepared and nothing is set for the session, so a transaction pooler may stand in between.
"""

import functools
import itertools
import re
import select
import time
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from swarm._store.database import Row
from swarm._store.postgres.address import Address

Statement = tuple[str, Sequence[Any]]

_GLANCE_MS = 250


class Fault(Exception):
    """The server's error, with its SQLSTATE; or with none, a connection that was lost or never made."""

    def __init__(self, message: str, state: str = "") -> None:
        super().__init__(" ".join(message.split()))
        self.state = state

    @property
    def passing(self) -> bool:
        """A restart, a deadlock, or a timeout: the same transaction may well succeed next time."""
        return self.state[:2] in ("", "08", "40", "57") or self.state in ("25P03", "25P04", "53300", "55P03")


class Wire:
    def __init__(self, address: Address) -> None:
        try:
            self._connection = psycopg.connect(autocommit=True, **address.parameters)  # type: ignore[arg-type]
            self._pg = self._connection.pgconn
            self._pg.enter_pipeline_mode()
        except (psycopg.Error, UnicodeError) as error:
            cause = str(error).partition("\n")[0].rpartition("failed: ")[2]
            raise Fault(cause.removeprefix("FATAL: ")) from None
        self._values = Transformer(self._connection)
        self.version = self._pg.server_version
        self.pid = self._pg.backend_pid

    def exchange(self, statements: Sequence[Statement], too_long: Callable[[float], bool]) -> list[Row]:
        """The last statement's rows. `too_long` is asked, with the seconds so far, while the server is silent."""
        pg, values = self._pg, self._values
        try:
            for sql, parameters in statements:
                dumped = values.dump_sequence(parameters, [PyFormat.BINARY] * len(parameters))
                pg.send_query_params(_numbered(sql), dumped, values.types, values.formats, Format.BINARY)
            pg.pipeline_sync()
            result = self._last_result(too_long)
        except psycopg.OperationalError as error:
            raise Fault(str(error).partition("\n")[0]) from None
        if not result.ntuples:
            return []
        values.set_pgresult(result)
        rows: list[Row] = values.load_rows(0, result.ntuples, tuple)
        values.set_pgresult(None)
        return rows

    def _last_result(self, too_long: Callable[[float], bool]) -> PGresult:
        pg, last, began = self._pg, None, time.monotonic()
        poll = select.poll()
        while True:
            poll.register(pg.socket, select.POLLIN | (select.POLLOUT if pg.flush() else 0))
            while not pg.is_busy():
                if (result := pg.get_result()) is None:  # between two statements
                    if pg.status != psycopg.pq.ConnStatus.OK:
                        raise Fault("the connection was lost")
                elif result.status == ExecStatus.FATAL_ERROR:
                    state = result.error_field(DiagnosticField.SQLSTATE) or b""
                    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"the connection was lost"
                    raise Fault(message.decode(errors="replace"), state.decode())
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    assert last is not None
                    return last
                else:
                    last = result
            if not poll.poll(_GLANCE_MS) and too_long(time.monotonic() - began):
                raise Fault("the server does not answer")
            pg.consume_input()

    def notified(self, seconds: float, interruption: int) -> bool:
        """Wait for a NOTIFY, or until the file `interruption` can be read."""
        try:
            if self._pg.notifies() is None:
                poll = select.poll()
                poll.register(self._pg.socket, select.POLLIN)
                poll.register(interruption, select.POLLIN)
                poll.poll(max(seconds, 0) * 1000)
                self._pg.consume_input()
                if self._pg.notifies() is None:
                    return False
            while self._pg.notifies() is not None:
                pass
        except psycopg.OperationalError as error:
            raise Fault(str(error).partition("\n")[0]) from None
        return True

    def close(self) -> None:
        """After a `Fault`, this is the only thing to do: the server rolls back whatever was open."""
        self._connection.close()


@functools.lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
