"""One run's commits: each goes to the store, and then to the traces."""

from collections.abc import Callable
from typing import Any

from swarm._driver.host import Host
from swarm._machine.commit import Commit
from swarm._machine.machine import Machine
from swarm._model.errors import Conflict
from swarm._store import commits
from swarm._store.commits import Lease, Receipt
from swarm._store.database import Transaction

_UNTRACED = frozenset({"step", "call", "call.failed", "void", "step.waiting", "checkpoint.saved"})


class Ledger:
    def __init__(self, host: Host, id: str, machine: Machine, lease: Lease) -> None:
        self.host = host
        self.id = id
        self.machine = machine
        self.lease = lease
        self.progressed = False  # under this owner

    async def commit(self, commit: Commit, first: Callable[[Transaction], bool] | None = None) -> Receipt:
        """`first` creates or claims the run in the same transaction; if it cannot, the receipt says `replaced`."""
        version = self.machine.snapshot.version

        def job(tx: Transaction) -> Receipt:
            if first is not None and not first(tx):
                return Receipt([], stopped=False, replaced=True)
            return commits.write(tx, self.lease, commit, version)

        receipt = await self.host.committer.submit(job, commit, lambda receipt: self._trace(commit, receipt))
        if not receipt.replaced:
            self.lease.commits += 1
            self.progressed |= commit.progressed
            self.machine.stored(receipt.controls)
        elif first is None:
            raise Conflict(f"another process has taken run {self.id} over, so this one has stopped driving it")
        return receipt

    def _trace(self, commit: Commit, receipt: Receipt) -> None:
        if receipt.replaced:
            return
        lines: list[tuple[str, float, dict[str, Any]]] = []
        digests = {new.number: new.digest for new in commit.checkpoints}
        for event in commit.events:
            if event.type == "checkpoint.saved":
                fields = {"snapshot": f"{self.id}@{event.data}", "digest": digests[event.data].hex()}
                lines.append((event.type, event.at, fields))
            elif event.type not in _UNTRACED:
                fields = {**({"agent": event.agent} if event.agent else {}), **(event.data or {})}
                if "error" in fields:  # its message may quote a payload
                    kind = str(fields["error"]).partition(":")[0]
                    fields["error"] = kind if kind.isidentifier() else "Fail"
                fields.pop("keys", None)
                fields.pop("why", None)
                lines.append((event.type, event.at, fields))
        if receipt.stopped and (stop := commit.stop) is not None:
            lines.append((f"run.{stop.status}", commit.at, {"reason": stop.reason} if stop.reason else {}))
        self.host.traces.write(self.id, lines)
