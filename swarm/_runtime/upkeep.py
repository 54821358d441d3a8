"""Looking after stored runs. The work is in modules that are imported on first use, to keep start-up quick."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swarm._runtime.lifetime import Lifetime

if TYPE_CHECKING:
    from swarm._runtime.diff import Diff


class Upkeep(Lifetime):
    async def diff(self, a: str, b: str) -> Diff:
        """Where two runs or checkpoints (each `ID` or `ID@N`) first part, and what differs between them."""
        from swarm._runtime import diff

        one, other, now = diff.point(a), diff.point(b), self._clock.now()
        return await self._read(lambda tx: diff.diff(tx, one, other, now))
