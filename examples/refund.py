"""Refund orders: ask a person about the large ones, and never pay twice.

swarm run examples/refund.py:app --id monday --input '[{"order": "A-17", "cents": 12000, "reason": "arrived broken"}]'
swarm approve monday
swarm resume monday

The bank is the file ledger.jsonl. Like many real ones, it pays every time that it is asked.
"""

import json
import os
from pathlib import Path

from msgspec import Struct

import swarm
from swarm import Results, Start, Step, Swarm

app = Swarm("refund")

LEDGER = Path("ledger.jsonl")
UNASKED_CENTS = 2_000
THREE_DAYS = 3 * 24 * 3600


class Claim(Struct):
    order: str
    cents: int
    reason: str = ""

    def __post_init__(self) -> None:
        if self.cents <= 0:
            raise ValueError("cents must be above 0")


class Refund(Struct):
    """What a person is shown, and may lower."""

    cents: int


class Settled(Struct):
    order: str
    cents: int = 0
    receipt: str | None = None
    note: str | None = None


def pay(order: str, cents: int) -> str:
    """Returns the receipt. The key is how a person finds this payment if the answer is lost."""
    key = swarm.idempotency_key()
    receipt = f"R-{key[:8]}"
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps({"key": key, "receipt": receipt, "order": order, "cents": cents}) + "\n")
        ledger.flush()
        os.fsync(ledger.fileno())
    return receipt


@app.agent(count=8)
async def clerk(step: Step[None], claim: Claim) -> Settled:
    cents, note = claim.cents, None
    if cents > UNASKED_CENTS:
        decision = await step.approval(f"Refund order {claim.order}? {claim.reason}", Refund(cents), expires=THREE_DAYS)
        if not decision:
            return Settled(claim.order, note=decision.note or "not approved")
        cents, note = decision.payload.cents, decision.note
        if not 0 < cents <= claim.cents:
            return Settled(claim.order, note=f"{cents} cents were approved, but the claim is for {claim.cents}")
    return Settled(claim.order, cents, await step.call_once(pay, claim.order, cents), note)


@app.supervisor()
async def desk(step: Step[None], message: Start[list[Claim]] | Results[Settled]) -> None:
    match message:
        case Start(input=claims):
            if len({claim.order for claim in claims}) < len(claims):
                raise swarm.Fail("an order is claimed twice; give each order once")
            step.assign(clerk, claims)
        case Results(values=settled):
            step.finish(settled)
