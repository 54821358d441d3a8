"""The state machine and the store's SQL with no event loop: the seed picks which step moves next."""

import asyncio
import contextlib
import inspect
import types
from types import SimpleNamespace

from msgspec.structs import replace

from swarm import Decision, Memory
from swarm._driver.context import current
from swarm._driver.execution import Execution
from swarm._driver.step import Step
from swarm._machine.controls import Ask
from swarm._machine.fit import message_for
from swarm._machine.machine import Machine
from swarm._machine.outcome import Waiting
from swarm._machine.records import Begun, Called, Decided
from swarm._machine.upgrade import machine_for
from swarm._model.errors import Conflict
from swarm._model.plain import fingerprint, pack
from swarm._runtime import births
from swarm._store import commits, control, history, runs
from tests.simulator.agents import Killed
from tests.simulator.plans import TIMEOUT
from tests.simulator.process import Process


class Bare:
    """Each start and resume is a new process."""

    def __init__(self, world):
        self.world = world
        self.time = 1000.0
        self._owner = None

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def start(self, app, id, budget):
        self._owner = _Owner(self, app, id)
        self._owner.create(births.started(app, None, budget, self.time, {}, []))

    def fork(self, app, id, parent, at, edits, live):
        loaded = births.at_checkpoint(self.world.disk, parent, at)
        self._branch(app, id, parent, births.forked(app, parent, loaded, edits, self.time, {}), live)

    def replay(self, app, id, parent, recorded, live):
        input, letters = births.arrivals(self.world.disk, parent)
        birth = births.started(app, input, None, self.time, {}, letters)
        birth.parent, birth.origin.kind, birth.origin.recorded = parent.pk, "replay", recorded
        self._branch(app, id, parent, birth, live)

    def _branch(self, app, id, parent, birth, live):
        birth.origin.parent, birth.origin.live = parent.id, live
        birth.machine.take_over(self.time, budget=parent.summary().budget)
        self._owner = _Owner(self, app, id)
        self._owner.create(birth)

    def resume(self, app, id, budget, fresh_calls):
        former, self._owner = self._owner, _Owner(self, app, id)
        with contextlib.suppress(Killed):
            self._owner.take(budget, fresh_calls)
            former.haunt()

    def tick(self):
        self.time += self.world.rng.random() * 0.01
        with contextlib.suppress(Killed):
            self._owner.turn()
        if not self._owner.alive:
            self._owner.drop_all()

    def drain(self, *, now):
        self._owner.machine.draining = True
        self._owner.abandons = now

    def close(self):
        if self._owner is not None:
            self._owner.exit()
            self._owner.drop_all()


class _Wait(BaseException):
    def __init__(self, asks):
        self.asks = asks


@types.coroutine
def _yield(signal=None):
    """Every turn commits what is recorded, so this is also how a step waits until its records are durable."""
    yield signal


class _Owner(Process):
    """It stands in for the driver: it reports, stores what the machine asks for, and only then starts steps."""

    def __init__(self, stage, app, id):
        super().__init__(stage.world, app)
        self.stage, self.id, self.disk = stage, id, stage.world.disk
        self.host = SimpleNamespace(clock=stage, resources=self, probe=None)
        self.machine = self.lease = self.inheritance = None
        self.abandons = self.has_owned = False
        self._running = {}
        self._starting = []  # they have moved since the last commit

    def create(self, birth):
        self.machine, self.lease, origin = birth.machine, commits.Lease(0, 0, 0), birth.origin

        def insert(tx):
            pk = runs.create(tx, self.id, self.app.name, origin, self.name, self.now(), birth.parent, birth.forked_at)
            self.lease.pk = pk
            for letter in birth.letters:
                control.post(tx, pk, letter)

        with contextlib.suppress(Killed):
            self._commit(self.machine.flush(self.now()), insert)
            self._adopt(runs.find(self.disk, self.id))

    def take(self, budget, fresh_calls):
        row, now = runs.find(self.disk, self.id), self.now()
        loaded = history.load(self.disk, row)
        self.world.model.compare(loaded.snapshot, "at a resume")
        self.point("resume.loaded")
        self.check()
        self.machine = Machine(None, loaded, now) if loaded.cancel else machine_for(self.app, loaded, now, self.id)
        self.machine.take_over(now, budget=budget, fresh_calls=fresh_calls)
        self._adopt(row)

        def claim(tx):
            self.world.require(runs.claim(tx, row, self.name, row.origin(), 0), 10, "a free run could not be taken")

        self.lease = commits.Lease(row.pk, row.epoch + 1, row.commits)
        self._commit(self.machine.flush(now), claim)
        with contextlib.suppress(Conflict):
            rival = runs.claim(self.disk, self.world.model.row, "rival", row.origin(), 0)
            self.world.require(not rival, 10, "a second process took the run while its owner lived")

    def _adopt(self, row):
        origin = row.origin()
        self.uid, self.is_live = origin.uid, origin.kind == "run" or origin.live
        self.inheritance = births.inheritance(self.disk, row)

    def haunt(self):
        """It was only frozen, and wakes up after it has been replaced."""
        if self.has_owned and self.id == self.world.model.id:
            receipt = commits.write(self.disk, self.lease, self.machine.flush(self.now()), self.app.version)
            self.world.require(receipt.replaced, 10, "a replaced owner could commit")

    def _commit(self, commit, first=None):
        def job(tx):
            if first is not None:
                first(tx)
            receipt = commits.write(tx, self.lease, commit, self.machine.snapshot.version)
            self.point("commit.inside")
            self.check()
            return receipt

        receipt = self.disk.write(job)
        if first is None and self.rng.random() < 0.03:  # the answer was lost, so the job is run again
            again = self.disk.write(lambda tx: commits.write(tx, self.lease, commit, self.machine.snapshot.version))
            self.world.require(again == receipt, 1, "a repeated commit answered {}, not {}", again, receipt)
        self.world.require(not receipt.replaced, 10, "the owner was refused")
        self.lease.commits += 1
        self.has_owned = True
        self.point("commit.after")
        self.check()
        self.machine.stored(receipt.controls)
        return receipt

    def turn(self):
        machine, rng = self.machine, self.rng
        moving = [step for step in self._running if step not in self._starting and rng.random() < 0.7]
        rng.shuffle(moving)
        for step in moving:
            self._move(step)
        if self._running and (self.abandons or (machine.cancel and machine.cancel.now)):
            self.drop_all()
            machine.abandon([], self.now())
        machine.scribe.dirty |= self.world.model.row.controls > machine._known and rng.random() < 0.5
        commit = machine.advance(self.now())
        if commit is not None and self._commit(commit).stopped:
            self.world.require(not self._running, 2, "the run stopped with steps running")
            self.exit()
            return
        if notes := machine.summary.unwritten:
            self.remember([Memory(topic, text, self.id, id) for id, topic, text in notes])
            self.point("knowledge.written")
            self.check()
            machine.summary.unwritten, machine.scribe.dirty = [], True
        self._starting = machine.launch(self.now())
        for step in self._starting:
            self._begin(step)
        if commit is None and not (notes or self._starting or self._running):
            wake_at = machine.wakes_at()
            self.world.require(wake_at is not None, 11, "the run neither stops nor has anything to wait for")
            self.stage.time = max(self.stage.time, wake_at)

    def _begin(self, step):
        execution = Execution(self, step)
        execution.calls = _Calls(self, execution)
        messages = [message_for(self.app, step.role, mail) for mail in step.mail]
        self._running[step] = (
            execution,
            step.role.function(Step(execution), messages if step.role.batch else messages[0]),
        )
        self._move(step)

    def _move(self, step):
        execution, coroutine = self._running[step]
        token = current.set(execution.calls)
        try:
            try:
                if coroutine.send(None) == "hang":
                    self.stage.time += TIMEOUT
                    coroutine.throw(asyncio.CancelledError())
                return
            except StopIteration as end:
                report = execution._outcome(end.value)
        except _Wait as wait:
            report = Waiting(wait.asks)
        except (Exception, asyncio.CancelledError) as error:
            report = execution.failed(error.with_traceback(None))
        finally:
            current.reset(token)
        del self._running[step]
        self.check()
        execution.wrap_up(report)
        self.machine.report(step, report, self.now())

    def drop_all(self):
        while self._running:
            self._running.popitem()[1][1].close()

    # For the agents

    def is_timeout(self, seconds):
        return True  # nothing else cancels a step here

    def pause(self):
        return _yield()

    def hang(self):
        return _yield("hang")

    async def together(self, coroutines):
        asks = []
        try:
            for coroutine in coroutines:
                try:
                    await coroutine
                except _Wait as wait:
                    asks.append(wait.asks)
        finally:
            for coroutine in coroutines:
                coroutine.close()
        if asks:
            raise _Wait([ask for some in asks for ask in some])


class _Calls:
    """The least that a driver must do for calls and approvals. The real one is put to the test in whole.py."""

    def __init__(self, owner, execution):
        self._owner, self._execution, self._machine, self._open = owner, execution, owner.machine, execution.open
        self._taken = set()
        self.resources, self.key = owner, ""

    async def call(self, request):
        machine, step, slot = self._machine, self._open, self._slot(request.name, request.arguments)
        if (record := step.progress.calls.get(slot) or self._inherit(slot)) is None:
            progress = step.progress
            doubted = slot in progress.begun or progress.begun.keys() - self._taken or not self._owner.is_live
            if request.once and doubted and slot not in progress.permitted:
                raise _Wait([self._ask(slot, request.name, request.arguments, doubt=True)])
            if machine.purse.is_empty:
                raise _Wait([])
            if machine.flows:
                self._execution.pin()
            if request.once:
                machine.record(step, Begun(slot, request.name))
            await _yield()
            self.key = repr((self._owner.uid, step.id, slot))
            value = request.function(*request.args)
            value = await value if inspect.isawaitable(value) else value
            machine.record(step, record := Called(slot, request.name, step.address, value, once=request.once))
        await _yield()
        return record.value

    async def approval(self, title, payload, expires):
        slot = self._slot(title, payload)
        if not isinstance(decided := self._open.progress.decisions.get(slot) or self._inherit(slot), Decided):
            raise _Wait([self._ask(slot, title, payload, expires_at=expires and self._owner.now() + expires)])
        return Decision(approved=decided.approved, payload=decided.payload, by=decided.by)

    def _slot(self, *identity):
        self._taken.add(slot := (fingerprint(pack(identity)), 0))
        return slot

    def _inherit(self, slot):
        inheritance = self._owner.inheritance
        if found := inheritance and inheritance.take(slot[0], self._open.address):
            self._machine.record(self._open, replace(found, agent=self._open.address))
        return found

    def _ask(self, slot, title, payload, **more):
        step, now = self._open, self._owner.now()
        return Ask(
            step=step.id, slot=slot, agent=step.address, title=title, payload=payload, schema={}, opened_at=now, **more
        )

    def spend(self, spend):
        self._machine.spend(spend)

    def emit(self, data):
        """No script emits, but `swarm.resources()` knows a local call by this method."""

    def warn_of_unreached(self):
        """Only the real driver warns."""
