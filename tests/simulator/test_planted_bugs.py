"""The simulator can fail: each bug is planted alone, and must be caught as a breach of its own guarantee."""

import pytest
from msgspec.structs import replace

from swarm._driver.calls import Calls
from swarm._driver.execution import Execution
from swarm._machine.controls import Cancel
from swarm._machine.draft import Draft
from swarm._machine.machine import Machine
from swarm._machine.steps import OpenStep
from swarm._store import commits, history
from tests.simulator.schedules import simulate
from tests.simulator.world import Broken


def findings_are_committed_apart_from_mailboxes(patch):
    write, advance = Draft.write, Machine.advance

    def advance_with_the_last_writes(self, now):
        for late in vars(self.draft).pop("late", ()):
            write(self.draft, *late)
        return advance(self, now)

    patch(Draft, "write", lambda self, *late: vars(self).setdefault("late", []).append(late))
    patch(Machine, "advance", advance_with_the_last_writes)


def a_resume_forgets_the_journaled_steps(patch):
    load = history.load
    patch(history, "load", lambda tx, row: replace(load(tx, row), outcomes=[]))


def the_barrier_applies_steps_as_they_finished(patch):
    patch(OpenStep, "rank", lambda self: (-self.progress.conflicts, 0))


def conflicts_go_unnoticed(patch):
    patch(Draft, "clashes", lambda self, outcome: [])


def a_step_that_waits_forgets_what_it_read(patch):
    patch(Execution, "pin", lambda self: False)


def a_call_once_that_was_cut_off_is_made_again(patch):
    async def no_doubt(self, slot):
        return None if self._driver.is_live or slot in self._open.progress.permitted else "not live"

    patch(Calls, "_doubt", no_doubt)


def a_replaced_owner_can_still_commit(patch):
    write = commits.write

    def unfenced(tx, lease, commit, version):
        [(epoch, count)] = tx.all("SELECT epoch, commits FROM runs WHERE pk = ?", lease.pk)
        if epoch == lease.epoch:
            return write(tx, lease, commit, version)
        return write(tx, commits.Lease(lease.pk, epoch, count), replace(commit, events=[], journal=None), version)

    patch(commits, "write", unfenced)


def an_owner_overlooks_a_cancel(patch):
    stored = Machine.stored

    def stored_but_for_cancels(self, controls):
        cancel = self.cancel
        stored(self, controls)
        if any(isinstance(control, Cancel) for control in controls):
            self.cancel = cancel

    patch(Machine, "stored", stored_but_for_cancels)


@pytest.mark.parametrize(
    ("plant", "stage", "guarantee"),
    [
        (findings_are_committed_apart_from_mailboxes, "machine", 1),
        (a_resume_forgets_the_journaled_steps, "machine", 2),
        (the_barrier_applies_steps_as_they_finished, "machine", 3),
        (conflicts_go_unnoticed, "machine", 5),
        (a_step_that_waits_forgets_what_it_read, "runtime", 6),
        (a_call_once_that_was_cut_off_is_made_again, "runtime", 7),
        (a_replaced_owner_can_still_commit, "machine", 10),
        (an_owner_overlooks_a_cancel, "machine", 11),
    ],
)
async def test_a_planted_bug_is_caught(monkeypatch, plant, stage, guarantee):
    plant(monkeypatch.setattr)
    with pytest.raises(Broken) as caught:
        await simulate(range(250), stage=stage)
    assert caught.value.guarantee == guarantee
    assert "--seed" in caught.value.__notes__[0]
    print(caught.value, *caught.value.__notes__)
