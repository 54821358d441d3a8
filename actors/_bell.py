"""A wake-up that carries no data, so a cancelled waiter can lose none."""

import anyio


class Bell:
    """Wakes whoever waits now. Waiters check their own condition again, in a loop."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = anyio.Event()
        await self._event.wait()

    def ring(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None
