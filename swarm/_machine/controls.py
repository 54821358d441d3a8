"""What passes between a run and the people outside it: questions one way; answers, mail and cancels the other."""

from typing import Any, Literal

from msgspec import Struct

from swarm._machine.records import Slot
from swarm._model.plain import Reader

AskStatus = Literal["pending", "approved", "rejected", "expired", "withdrawn", "retried", "answered"]


class Ask(Struct, kw_only=True, omit_defaults=True):
    """An approval or a doubt."""

    id: str = ""  # a1, a2, ... or d1, d2, ...
    doubt: bool = False
    step: int
    slot: Slot
    agent: str
    title: str  # for a doubt, the function's name
    payload: Any  # for a doubt, its arguments
    schema: dict[str, Any]  # what an edited payload, or a doubt's result, must fit
    opened_at: float
    expires_at: float | None = None
    key: str = ""  # a doubt's idempotency key
    why: str = ""
    status: AskStatus = "pending"
    answer: Any = None  # the payload as decided, or a doubt's result
    by: str | None = None
    note: str | None = None
    decided_at: float | None = None


class Cancel(Struct, tag="cancel"):
    by: str | None
    at: float
    reason: str | None
    now: bool


class Letter(Struct, tag="letter", omit_defaults=True):
    """Outside mail."""

    to: str
    body: Any
    after: int = 0  # in a replay, the step count at which it reached the parent
    asked: bytes = b""  # for keyed mail, the hash of the message as given, before any default was filled in


class Answer(Struct, tag="answer"):
    ask: Ask


Control = Cancel | Letter | Answer
CONTROL: Reader[Control] = Reader(Control, "a cancel, decision or outside message")
ASK: Reader[Ask] = Reader(Ask, "an approval or doubt")
CANCEL: Reader[Cancel] = Reader(Cancel, "a cancel")
