"""The owner of a group of actors."""

from collections.abc import Awaitable, Callable, Coroutine
from types import TracebackType
from typing import Any, NoReturn, Self, TypeVar

import anyio
from anyio.abc import TaskGroup

from actors._actor import Actor
from actors._bell import Bell
from actors._policy import Policy

T = TypeVar("T")

_SWEEP_SECONDS = 0.1


class ActorFailed(Exception):
    """An actor spent its restart budget and had no `on_failure`. The last error is the `__cause__`."""


class Supervisor:
    """Runs actors inside an `async with` block. Leaving it waits for their mail; an error or `stop` cancels them."""

    def __init__(self) -> None:
        self._group: TaskGroup | None = None
        self._working: set[Actor[Any]] = set()
        self._resting: dict[Actor[Any], bool] = {}  # True once a sweep has seen it idle
        self._sweeping = False
        self._quiet = Bell()

    async def __aenter__(self) -> Self:
        self._group = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        group = self._require_open()
        try:
            if error is None and not self._stopping():
                await self.join()
        except BaseException as interruption:
            kind, error, traceback = type(interruption), interruption, interruption.__traceback__
        self.stop()
        try:
            swallowed = await group.__aexit__(kind, error, traceback)
        except BaseExceptionGroup as errors:
            swallowed, error = False, errors.exceptions[0] if len(errors.exceptions) == 1 else errors
        finally:
            self._group = None
        if error is not None and not swallowed:
            raise error
        return swallowed

    def spawn(
        self,
        name: str,
        handler: Callable[[T], Awaitable[object]],
        *,
        policy: Policy = Policy(),  # noqa: B008 (it is frozen)
        capacity: int | None = None,
        on_failure: Callable[[T, BaseException], object] | None = None,
    ) -> Actor[T]:
        """Make an actor. A message that outlasts `policy` goes to `on_failure`, or else fails the whole block."""
        self._require_open()
        return Actor(self, name, handler, policy, capacity, on_failure)

    async def join(self) -> None:
        """Wait until every mailbox is empty and no handler is running."""
        while self._working:
            await self._quiet.wait()

    def stop(self) -> None:
        """Cancel the running handlers and the body of the block, and drop unhandled mail."""
        self._require_open().cancel_scope.cancel()

    def _require_open(self) -> TaskGroup:
        if self._group is None:
            raise RuntimeError("this Supervisor is not running; use it and its actors inside `async with Supervisor()`")
        return self._group

    def _stopping(self) -> bool:
        # An enclosing scope may be the cancelled one; its deadline then reads as minus infinity.
        return self._require_open().cancel_scope.cancel_called or anyio.current_effective_deadline() == float("-inf")

    def _start(self, work: Callable[[], Coroutine[Any, Any, None]], name: str) -> None:
        self._require_open().start_soon(work, name=name)

    def _escalate(self, actor: Actor[Any], error: BaseException, failures: int) -> NoReturn:
        raise ActorFailed(f"{actor.name} failed {failures} time(s) on one message, last with {error!r}") from error

    def _busy(self, actor: Actor[Any]) -> None:
        self._working.add(actor)
        self._resting.pop(actor, None)

    def _idle(self, actor: Actor[Any]) -> None:
        self._working.discard(actor)
        self._resting[actor] = False
        if not self._working:
            self._quiet.ring()
        if not self._sweeping:
            self._sweeping = True
            self._start(self._sweep, "sweep")

    async def _sweep(self) -> None:
        """End the tasks of actors that stayed idle from one sweep to the next."""
        while self._resting:
            await anyio.sleep(_SWEEP_SECONDS)
            resting, self._resting = self._resting, {}
            for actor, seen in resting.items():
                if seen:
                    actor._doorbell.ring()
                else:
                    self._resting[actor] = True
        self._sweeping = False
