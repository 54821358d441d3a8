"""A handler behind a mailbox."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

import anyio

from actors._bell import Bell
from actors._mailbox import Mailbox
from actors._policy import Policy

if TYPE_CHECKING:
    from actors._supervisor import Supervisor

T = TypeVar("T")


class Actor(Generic[T]):
    """Handles its messages one at a time, in order. Made by `Supervisor.spawn`; it has a task only while in use."""

    def __init__(
        self,
        supervisor: Supervisor,
        name: str,
        handler: Callable[[T], Awaitable[object]],
        policy: Policy,
        capacity: int | None,
        on_failure: Callable[[T, BaseException], object] | None,
    ) -> None:
        self.name = name
        self._supervisor = supervisor
        self._handler = handler
        self._policy = policy
        self._on_failure = on_failure
        self._mailbox: Mailbox[T] = Mailbox(capacity)
        self._doorbell = Bell()
        self._has_task = False

    def __repr__(self) -> str:
        return f"<Actor {self.name}>"

    def tell(self, message: T) -> None:
        """Post a message, or raise `MailboxFull`."""
        self._supervisor._require_open()
        self._mailbox.put_nowait(message)
        self._rouse()

    async def send(self, message: T) -> None:
        """Post a message, waiting for room."""
        self._supervisor._require_open()
        await self._mailbox.put(message)
        self._rouse()

    def _rouse(self) -> None:
        self._supervisor._busy(self)
        if self._has_task:
            self._doorbell.ring()
        else:
            self._has_task = True
            self._supervisor._start(self._serve, self.name)

    async def _serve(self) -> None:
        while self._mailbox:
            message = self._mailbox.get_nowait()
            try:
                await self._attempt(message)
            except BaseException as error:
                self._restart(message, error, 1)
                return
            if not self._mailbox:
                # Starting a task costs more than a small message does, so keep this one until the next sweep.
                self._supervisor._idle(self)
                await self._doorbell.wait()
        self._has_task = False

    def _attempt(self, message: T) -> Awaitable[object]:
        return self._handler(message) if self._policy.timeout is None else self._timed(message)

    async def _timed(self, message: T) -> None:
        with anyio.fail_after(self._policy.timeout):
            await self._handler(message)

    def _restart(self, message: T, error: BaseException, failures: int) -> None:
        """Go on in a fresh task: the failed one may carry a cancellation that the handler brought on itself."""
        if isinstance(error, KeyboardInterrupt | GeneratorExit) or self._supervisor._stopping():
            raise error

        async def recover() -> None:
            delay = self._policy.delay(failures)
            if delay is not None:
                await anyio.sleep(delay)
                try:
                    await self._attempt(message)
                except BaseException as again:
                    self._restart(message, again, failures + 1)
                    return
            elif self._on_failure is not None:
                self._on_failure(message, error)
            else:
                self._supervisor._escalate(self, error, failures)
            if not self._mailbox:
                self._supervisor._idle(self)
            await self._serve()

        self._supervisor._start(recover, self.name)
