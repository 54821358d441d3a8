"""A run's dealings with the outside: the questions that its steps ask, and the answers and mail that come in."""

from __future__ import annotations

import heapq
from collections import deque
from typing import TYPE_CHECKING

from swarm._machine.controls import Answer, Ask, Control, Letter
from swarm._machine.records import Called, Decided, Parked, Permitted, Wait
from swarm._machine.snapshot import Posted
from swarm._machine.steps import PARKED, QUEUED, OpenStep
from swarm._model.app import Swarm
from swarm._model.codecs import Misfit

if TYPE_CHECKING:
    from swarm._machine.machine import Machine

_SET_ASIDE_SHOWN = 10


class Inbox:
    def __init__(self, machine: Machine) -> None:
        self.controls: deque[Control] = deque()  # those that wait for a barrier
        self._machine = machine
        self._summary, self._scribe = machine.summary, machine.scribe
        self._steps, self._draft = machine.steps, machine.draft
        self._expiries: list[tuple[float, str, int]] = []

    def expires_at(self) -> float | None:
        return self._expiries[0][0] if self._expiries else None

    def park(self, step: OpenStep, asks: list[Ask], now: float) -> None:
        progress, summary, commit = step.progress, self._summary, self._scribe.commit
        if any(progress.answers(ask.slot) for ask in asks):  # in flow, an answer can come while the step runs
            self._steps.move(step, QUEUED)
            return
        waits, earlier = [], dict(progress.waits)
        for ask in asks:
            if (wait := earlier.pop(ask.slot, None)) is None:
                summary.doubts += ask.doubt
                summary.approvals += not ask.doubt
                ask.id = f"d{summary.doubts}" if ask.doubt else f"a{summary.approvals}"
                commit.asks.append(ask)
                kind = "doubt.opened" if ask.doubt else "approval.opened"
                self._scribe.event(kind, now, step.address, step.id, data={"id": ask.id})
                self.watch(step, wait := Wait(ask.slot, ask.id, ask.expires_at))
            waits.append(wait)
        commit.withdrawn += [wait.ask for wait in earlier.values()]
        commit.progressed = True
        self._machine.record(step, Parked(waits))
        self._steps.move(step, PARKED)

    def watch(self, step: OpenStep, wait: Wait) -> None:
        if wait.expires_at is not None:
            heapq.heappush(self._expiries, (wait.expires_at, wait.ask, step.id))

    def expire(self, now: float) -> None:
        """The store decides between an expiry and a person's answer, and either comes back as a control."""
        while self._expiries:
            due, ask, id = self._expiries[0]
            step = self._steps.by_id.get(id)
            if step is not None and any(wait.ask == ask for wait in step.progress.waits.values()):
                if due > now:
                    return
                self._scribe.commit.expired.append(ask)
                self._scribe.dirty = True
            heapq.heappop(self._expiries)

    def admit(self, app: Swarm, now: float) -> None:
        draft, count = self._draft, self._steps.count
        while self.controls:
            control = self.controls[0]
            if isinstance(control, Letter):
                if control.after > draft.snapshot.steps:  # a replay holds it back, as long as there is other work
                    self._machine.open(now)
                    if draft.timers or count[PARKED] < len(self._steps.by_id):
                        break
                self._deliver(app, control, now)
            elif isinstance(control, Answer):
                self.answer(control.ask, now)
            self.controls.popleft()
            self._summary.admitted += 1
            self._scribe.dirty = True

    def _deliver(self, app: Swarm, letter: Letter, now: float) -> None:
        try:
            body, why = app._letter(letter.to, letter.body), self._draft.no_room(letter.to)
        except Misfit as misfit:
            why = misfit.describe("message")
        if why is not None:
            aside = {"to": letter.to, "number": self._summary.admitted + 1, "why": why}
            self._summary.set_aside = [*self._summary.set_aside, aside][-_SET_ASIDE_SHOWN:]
            self._scribe.event("mail.set_aside", now, letter.to, data={"number": aside["number"]})
            return
        self._draft.do(Posted(letter.to, None, body))
        self._draft.arrived(letter.to)
        self._draft.note("outside message(s)")

    def answer(self, ask: Ask, now: float) -> None:
        step = self._steps.by_id.get(ask.step)
        if step is None or (wait := step.progress.waits.get(ask.slot)) is None or wait.ask != ask.id:
            return
        if not ask.doubt:
            self._machine.record(
                step, Decided(ask.slot, step.address, ask.status == "approved", ask.answer, ask.by, ask.note)
            )
        elif ask.status == "retried":
            self._machine.record(step, Permitted(ask.slot))
        else:
            self._machine.record(step, Called(ask.slot, ask.title, step.address, ask.answer, once=True, told=True))
        kind = "doubt.closed" if ask.doubt else "approval.closed"
        self._scribe.event(kind, now, step.address, step.id, data={"id": ask.id, "status": ask.status, "by": ask.by})
        if step.phase is PARKED:
            self._steps.move(step, QUEUED)
