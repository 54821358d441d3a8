"""The supervisor of one run: it posts steps to its actors, collects their reports at the barrier, and commits."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from actors import Actor, Barrier, Policy, Supervisor
from swarm._driver.execution import Execution
from swarm._driver.flight import Flight
from swarm._driver.inheritance import Inheritance
from swarm._driver.ledger import Ledger
from swarm._driver.spans import Spans
from swarm._knowledge import Memory
from swarm._machine.outcome import Outcome, Report, Unstarted
from swarm._machine.records import Slot
from swarm._machine.steps import RUNNING, OpenStep
from swarm._model.app import Swarm
from swarm._model.errors import SwarmError
from swarm._store.runs import Origin

log = logging.getLogger("swarm")
log.addHandler(logging.NullHandler())

# An actor is restarted at once, and the machine decides when its step runs again: retries must be counted durably.
_ESCALATE = Policy(restarts=0)
_BURST_SECONDS = 0.05  # how long steps may run back to back before what they finished must be committed
_LIVE_SECONDS = 0.03  # how long live data may wait for a commit to ride on
_IDLE_ACTORS = 1000  # kept in memory for their next step
_LONGEST_SLEEP = 60.0  # so that a jump of the wall clock is noticed


class Driver:
    def __init__(self, app: Swarm, ledger: Ledger, origin: Origin, inheritance: Inheritance | None) -> None:
        self.app = app
        self.id = ledger.id
        self.host = ledger.host
        self.machine = ledger.machine
        self.uid = origin.uid
        self.is_live = origin.kind == "run" or origin.live
        self.inheritance = inheritance
        self.flights: dict[tuple[int, Slot], Flight] = {}
        self.spans = Spans(self.id, app.name)
        self.stopped = False
        self.on_commit: Callable[[], None] = lambda: None
        self.ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._barrier: Barrier[OpenStep, Report] = Barrier()
        self._actors: dict[str, Actor[Execution]] = {}
        self._executions: dict[OpenStep, Execution] = {}
        self._detached: set[asyncio.Task[None]] = set()
        self._next_commit: list[asyncio.Future[None]] = []
        self._this_commit: list[asyncio.Future[None]] | None = None
        self._refunds: list[asyncio.Future[None]] = []
        self._parked: dict[Execution, list[asyncio.Future[None]]] = {}
        self._burst: float | None = None
        self._arrived = False
        self._abandon = False
        self._live_timer: asyncio.TimerHandle | None = None
        self._ending: list[asyncio.Future[None]] = []

    async def run(self, on_stop: Callable[[Exception | None], None]) -> None:
        """Drive the run. `on_stop` comes before the wait for its tasks, which a step's code can draw out."""
        error: Exception | None = SwarmError(f"the task that drove run {self.id} was cancelled; resume the run")
        with self.spans.run():
            async with Supervisor(gate=self._gate) as supervisor:
                try:
                    await self._supervise(supervisor)
                    error = None
                    if self.machine.summary.failed:
                        self.spans.fail("the run failed")
                except Exception as raised:
                    error = raised
                finally:
                    self._halt()
                    on_stop(error)
                supervisor.stop()
        if self._detached:
            await asyncio.wait(self._detached)

    async def _supervise(self, supervisor: Supervisor) -> None:
        machine, barrier, clock = self.machine, self._barrier, self.host.clock
        while True:
            now = clock.now()
            self._arrived = False
            for step, report in barrier.take().items():
                if (execution := self._executions.pop(step, None)) is not None:
                    execution.wrap_up(report)
                    machine.report(step, report, now)
            if (self._abandon or (machine.cancel and machine.cancel.now)) and machine.steps.count[RUNNING]:
                self._abandon_running(now)
            machine.lingering = machine.draining and bool(self.flights) and not self._abandon
            commit = machine.advance(now)
            self._this_commit, self._next_commit = self._next_commit, []
            if commit is not None:
                receipt = await self.ledger.commit(commit)
                if receipt.stopped:
                    return
                self.on_commit()
                if receipt.controls or commit.stop:
                    self.nudge()
            waiters, self._this_commit, self._burst = self._this_commit, None, None
            _wake(waiters)
            if machine.summary.unwritten:
                await self._remember()
            now = clock.now()
            if len(self._actors) > 2 * len(machine.steps.by_id) + _IDLE_ACTORS:
                self._actors = {name: actor for name, actor in self._actors.items() if name in machine.steps.by_address}
            for step in machine.launch(now):
                self._post(supervisor, step)
            await self._pause(supervisor, now)

    def _post(self, supervisor: Supervisor, step: OpenStep) -> None:
        if (actor := self._actors.get(step.address)) is None:
            actor = supervisor.spawn(step.address, self._handle, policy=_ESCALATE, on_failure=self._crashed)
            self._actors[step.address] = actor
        self._barrier.expect(step)
        execution = self._executions[step] = Execution(self, step)
        actor.tell(execution)

    def _gate(self) -> Awaitable[None] | None:
        return self.catch_up() if self.is_overdue() else None

    async def _handle(self, execution: Execution) -> None:
        if self.machine.halted:  # since it was posted
            self._arrive(execution, Unstarted())
            return
        if self.host.probe is not None:
            self.host.probe.step(execution)
        if not self.spans.on:
            self._arrive(execution, await execution.run())
            return
        with self.spans.step(execution.role.name, execution.open.address, execution.attempt):
            report = await execution.run()
        self._arrive(execution, report)

    def _crashed(self, execution: Execution, error: BaseException) -> None:
        self._arrive(execution, execution.failed(error))

    def _arrive(self, execution: Execution, report: Report) -> None:
        if self.host.probe is not None:
            self.host.probe.stepped(execution, report)
        if type(report) is Outcome:  # freed now, they do not weigh on the garbage collector until the barrier
            execution.state = execution.findings = None
        self._arrived = True
        self._barrier.arrive(execution.open, report)
        if self._parked:
            _wake(self._parked.pop(execution, []))

    async def _pause(self, supervisor: Supervisor, now: float) -> None:
        machine, barrier = self.machine, self._barrier
        timer = None
        if (wake_at := machine.wakes_at()) is not None:
            if not barrier.missing and not self._arrived and self.host.clock.skip_to(wake_at):
                wake_at = now
            timer = self._loop.call_later(min(max(wake_at - now, 0), _LONGEST_SLEEP), self.nudge)
        elif not self._executions and not machine.lingering:
            self.nudge()  # nothing else will; the next turn finds why the run stops
        await barrier.wait_any()
        if timer is not None:
            timer.cancel()
        if barrier.missing or not self._executions:  # those about to finish can share this commit
            await asyncio.sleep(0)
        while supervisor.backlog and not self._next_commit:  # the gate asks for a commit when one is overdue
            await asyncio.sleep(0)

    async def _remember(self) -> None:
        summary, probe = self.machine.summary, self.host.probe
        entries = [Memory(topic, text, self.id, id) for id, topic, text in summary.unwritten]
        await self.host.threads.run(lambda: self.host.knowledge().remember(entries))
        if probe is not None:
            probe.point("knowledge.written")
        summary.unwritten = []
        self.machine.scribe.dirty = True
        self.nudge()

    def _abandon_running(self, now: float) -> None:
        for execution in self._executions.values():
            execution.stop(Unstarted())
        self._executions.clear()
        self.machine.abandon(self.calls_in_flight(), now)

    def _halt(self) -> None:
        self.stopped = True
        _wake(self._ending)
        if self._live_timer is not None:
            self._live_timer.cancel()
        for execution in self._executions.values():
            execution.stop(Unstarted())
        for task in self._detached:
            task.cancel()
        for waiter in (*self._next_commit, *(self._this_commit or ()), *self._refunds):
            waiter.cancel()  # what they wait for was never stored, so no step may see it

    def calls_in_flight(self) -> list[dict[str, str]]:
        return [{"agent": f.execution.open.address, "call": f.request.name} for f in self.flights.values()]

    # From the runtime

    async def until_stopped(self) -> None:
        self._ending.append(waiter := self._loop.create_future())
        try:
            await waiter
        finally:
            self._ending.remove(waiter)

    def nudge(self) -> None:
        self._barrier.interrupt()

    def look(self) -> None:
        """There may be new controls. Every commit brings those back, so ask for one."""
        self.machine.scribe.dirty = True
        self.nudge()

    def drain(self, *, now: bool) -> None:
        """Start no new step, and stop once the running ones have finished, or `now`."""
        self.machine.draining = True
        self._abandon |= now
        self.nudge()

    # From steps and calls

    def is_overdue(self) -> bool:
        """Steps that never await run back to back and starve the commits, and a kill would repeat them all."""
        if self._burst is None:
            self._burst = time.monotonic()
        return (self._arrived or self._this_commit is not None) and time.monotonic() - self._burst > _BURST_SECONDS

    async def catch_up(self) -> None:
        while self.is_overdue():
            await self.durable(always=self._arrived)

    async def durable(self, *, always: bool = False) -> None:
        """Wait until all that is recorded has been stored."""
        if self.stopped:
            raise asyncio.CancelledError
        if always or self.machine.scribe.commit.records:
            waiters = self._next_commit
            self.nudge()
        elif self._this_commit is not None:
            waiters = self._this_commit
        else:
            return
        waiters.append(waiter := self._loop.create_future())
        await waiter

    def refund(self) -> asyncio.Future[None]:
        """Done when some call has given back what it reserved and did not spend."""
        self._refunds.append(waiter := self._loop.create_future())
        return waiter

    def refunded(self) -> None:
        waiters, self._refunds = self._refunds, []
        _wake(waiters)

    def waiter(self, execution: Execution) -> asyncio.Future[None]:
        """Done when that attempt has ended, so that no task which it started waits for ever."""
        self._parked.setdefault(execution, []).append(waiter := self._loop.create_future())
        return waiter

    def detach(self, work: Coroutine[Any, Any, None]) -> None:
        self._detached.add(task := self._loop.create_task(work, name="swarm call"))
        task.add_done_callback(self._detached.discard)

    def on_loop(self, function: Callable[..., None], *args: Any) -> None:
        if threading.get_ident() == self._thread:
            function(*args)
        else:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(function, *args)

    def emit(self, execution: Execution, data: Any) -> None:
        def flush() -> None:
            self._live_timer = None
            if self.machine.scribe.commit.live:
                self.look()

        if not execution.ended:
            self.machine.emit(execution.open, data, self.host.clock.now())
            self._live_timer = self._live_timer or self._loop.call_later(_LIVE_SECONDS, flush)

    def warn(self, event: str, step: OpenStep, data: dict[str, Any]) -> None:
        log.warning("run %s, %s: %s %s", self.id, step.address, _WARNINGS[event], data)
        self.machine.scribe.event(event, self.host.clock.now(), step.address, step.id, data=data)


_WARNINGS = {
    "step.unreached": "the step ended without reaching calls that it had recorded; did their arguments change?",
    "approval.unfit": "the edited payload fails its class's validation, so the approval is asked again",
}


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
