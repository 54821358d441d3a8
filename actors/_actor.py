"""A handler behind a mailbox."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

import anyio

from actors._mailbox import Mailbox
from actors._policy import Policy

if TYPE_CHECKING:
    from actors._supervisor import Supervisor

T = TypeVar("T")


class Actor(Generic[T]):
    """Handles its messages one at a time, in order. Made by `Supervisor.spawn`; it has no task while it is idle."""

    __slots__ = ("_busy", "_handler", "_mailbox", "_on_failure", "_policy", "_supervisor", "name")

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
        self._busy = False  # it has mail, or is handling some

    def __repr__(self) -> str:
        return f"<Actor {self.name}>"

    def tell(self, message: T) -> None:
        """Post a message, or raise `MailboxFull`."""
        self._supervisor._require_open()
        self._mailbox.put_nowait(message)
        self._supervisor._schedule(self)

    async def send(self, message: T) -> None:
        """Post a message, waiting for room."""
        self._supervisor._require_open()
        await self._mailbox.put(message)
        self._supervisor._schedule(self)

    def _attempt(self, message: T) -> Awaitable[object]:
        return self._handler(message) if self._policy.timeout is None else self._timed(message)

    async def _timed(self, message: T) -> None:
        with anyio.fail_after(self._policy.timeout):
            await self._handler(message)
