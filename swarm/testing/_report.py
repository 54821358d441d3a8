"""What a kill-test found, as data and in words."""

from typing import Literal

from msgspec import Struct

from swarm._model.errors import SwarmError

Kind = Literal["difference", "unmatched_call", "effect", "repeated_call", "repeated_step", "broken", "hang"]
Cause = Literal["global", "random", "clock", "set_order", "effect", "runtime", "unknown"]


class Fault(Struct, frozen=True, kw_only=True):
    kind: Kind
    message: str
    cause: Cause = "unknown"
    advice: str = ""
    checkpoint: int | None = None
    agent: str | None = None
    field: str | None = None
    file: str | None = None
    line: int | None = None
    after: list[str] = []  # the crash points at which that run had been killed

    def __str__(self) -> str:
        kills = f"The run had been killed at {', then '.join(self.after)}." if self.after else ""
        return "\n  ".join(part for part in (self.message, kills, self.advice) if part)


class KillReport(Struct, frozen=True, kw_only=True):
    app: str
    kills: int  # those that struck a live run
    faults: list[Fault]
    seed: int
    points: dict[str, int]  # the kills, by crash point
    runs: int  # that were killed
    compared: int  # of those, how many matched the first run checkpoint by checkpoint
    reordered: int  # went in another order, and so were judged step by step and by the guarantees
    cut_short: int  # of the reordered, those that came to a call that the first run has no answer for
    status: str  # of the first run, as are the next three
    steps: int
    calls: int
    spent_usd: float
    notes: list[str]
    seconds: float
    repeat: str

    def __str__(self) -> str:
        lines = [f"Fault {number}: {fault}\n" for number, fault in enumerate(self.faults, 1)]
        cost = f", ${self.spent_usd:.4g}" if self.spent_usd else ""
        lines.append(
            f"{self.app}: {counted(len(self.faults), 'fault') if self.faults else 'no fault'} in "
            f"{counted(self.kills, 'kill')} of {counted(self.runs, 'run')} ({self.seconds:.1f} s). "
            f"The first run took {counted(self.steps, 'step')} and {counted(self.calls, 'call')}{cost}."
        )
        return "\n".join([*lines, *self.notes, f"To repeat it: {self.repeat}"])


class FaultsFound(SwarmError, AssertionError):
    """A kill-test found a fault. It fails a test as an `assert` would."""

    def __init__(self, report: KillReport) -> None:
        super().__init__(report)
        self.report = report


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
