"""The floor: msgspec and one aiosqlite transaction a round. No runtime, and no record of calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
from msgspec import msgpack

from .workloads import Session, State, Workload, fold


@asynccontextmanager
async def session(size: Workload, form: str, folder: Path, postgres: str | None) -> AsyncIterator[Session]:
    async with aiosqlite.connect(folder / "floor.db") as db:
        await db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS rounds (run, turns)"
        )

        async def run(workload: Workload) -> None:
            kept = []  # agents hold their contexts in memory, here as in the other systems
            for round in range(workload.rounds):
                steps = [workload.work(agent, round) for agent in range(workload.agents)]
                turns = await asyncio.gather(*steps) if workload.median_sleep else [await each for each in steps]
                kept.append(turns)
                await db.execute("INSERT INTO rounds VALUES (?, ?)", (workload.name, msgpack.encode(turns)))
                await db.commit()

        async def load(workload: Workload) -> State:
            rows = await db.execute_fetchall("SELECT turns FROM rounds WHERE run = ? ORDER BY rowid", (workload.name,))
            return fold(turn for (turns,) in rows for turn in msgpack.decode(turns))

        yield Session(run, load)
