"""What is known of a step before it takes effect: its calls, what it saw, and how its attempts ended.

Records are only ever added, and `Progress` is their sum. Retry, conflict, approval, doubt and budget all mean "drop
this attempt, keep its records, run it again later". The tags and the order of the fields are part of the stored format.
"""

from decimal import Decimal
from typing import Any

from msgspec import Struct

from swarm._model.plain import Reader

Slot = tuple[bytes, int]  # the hash of a call's name and arguments, and which occurrence of them it is
Source = tuple[str, int]  # the unique id of the run that first made a record, and the record's number there


class _Record(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Called(_Record, tag="call"):
    slot: Slot
    name: str
    agent: str
    value: Any
    usd: Decimal | None = None
    once: bool = False
    nested: bool = False  # made inside another call, whose own record makes it needless
    source: Source | None = None
    told: bool = False  # a person gave this result, to settle a doubt


class Begun(_Record, tag="begun"):
    """The intent to make a `call_once`."""

    slot: Slot
    name: str
    within: list[Slot] = []  # the calls that it is made inside; to reach the record of one is to have matched it


class Permitted(_Record, tag="permitted"):
    """A person allowed a `call_once` in doubt one more execution."""

    slot: Slot


class Decided(_Record, tag="decided"):
    slot: Slot
    agent: str
    approved: bool
    payload: Any
    by: str | None
    note: str | None
    source: Source | None = None


class Seen(_Record, tag="seen"):
    """What the step read, so that it reads the same again. Dropped from the store once the step takes effect."""

    reads: dict[str, bytes | None] = {}  # encoded values; None for a key that was absent
    keys: list[str] | None = None  # all keys, if it listed them
    batch: int | None = None
    forget: list[str] = []  # keys that a migration or a fork has since rewritten
    state: bytes | None = None  # a new actor's state, whose defaults may hold a time or an id


class Tried(_Record, tag="tried"):
    error: str
    traceback: str | None
    retry_at: float | None  # None: out of retries
    counted: bool = True


class Revived(_Record, tag="revived"):
    """A resume gave a failed step its retries back."""

    fresh: bool


class Conflicted(_Record, tag="conflict"):
    keys: list[str]


class Wait(Struct, array_like=True):
    slot: Slot
    ask: str
    expires_at: float | None


class Parked(_Record, tag="parked"):
    waits: list[Wait]


Record = Called | Begun | Permitted | Decided | Seen | Tried | Revived | Conflicted | Parked
RECORD: Reader[Record] = Reader(Record, "a step's record")


def kind_of(record: Record) -> str:
    """The column that a record is filed under, so that a fork or a replay can fetch just the ones it needs."""
    return "once" if isinstance(record, Called) and record.once else str(record.__struct_config__.tag)


class Progress:
    def __init__(self) -> None:
        self.attempt = 1
        self.failures = 0
        self.deferrals = 0
        self.last: Tried | None = None
        self.generation = 0  # how often its calls were dropped; a fresh call needs a fresh idempotency key
        self.calls: dict[Slot, Called] = {}
        self.begun: dict[Slot, Begun] = {}
        self.permitted: set[Slot] = set()
        self.decisions: dict[Slot, Decided] = {}
        self.waits: dict[Slot, Wait] = {}
        self.parked = False
        self.conflicts = 0
        self.contested: frozenset[str] = frozenset()
        self.reads: dict[str, bytes | None] = {}
        self.keys: list[str] | None = None
        self.batch: int | None = None
        self.state: bytes | None = None
        self.has_seen = False

    def add(self, record: Record) -> None:
        match record:
            case Called():
                self.calls[record.slot] = record
                self._answered(record.slot)
            case Seen():
                self.has_seen = True
                self.reads.update(record.reads)
                self.keys = self.keys if record.keys is None else record.keys
                self.batch = record.batch or self.batch
                self.state = record.state or self.state
                for key in record.forget:
                    self.reads.pop(key, None)
                    self.keys = None
            case Begun():
                self.begun[record.slot] = record
                self.permitted.discard(record.slot)
                self.calls.pop(record.slot, None)  # a result that a person gave, and that did not fit
            case Permitted():
                self.permitted.add(record.slot)
                self._answered(record.slot)
            case Decided():
                self.decisions[record.slot] = record
                self._answered(record.slot)
            case Tried():
                self.attempt += 1
                self.failures += record.counted
                self.deferrals += not record.counted
                self.last = record
            case Revived():
                self.failures, self.deferrals, self.last = 0, 0, None
                if record.fresh:
                    self.calls = {slot: call for slot, call in self.calls.items() if call.once}
                    self.generation += 1
            case Conflicted():
                self.conflicts += 1
                self.contested |= frozenset(record.keys)
                self.reads, self.keys = {}, None
            case Parked():
                self.waits = {wait.slot: wait for wait in record.waits}
                self.parked = True

    def _answered(self, slot: Slot) -> None:
        if slot in self.waits:
            del self.waits[slot]
            self.parked = False

    def answers(self, slot: Slot) -> bool:
        return slot in self.decisions or slot in self.calls or slot in self.permitted


NO_PROGRESS = Progress()  # shared by the steps that have no record yet, and never added to
