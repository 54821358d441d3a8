"""`python -m benchmarks.control`: how soon an owner sees a cancel, and what runs cost while they wait."""

import asyncio
import gc
import random
import statistics
import sys
import time
import tracemalloc
from tempfile import TemporaryDirectory

from swarm import Runtime, Start, Step, Swarm

app = Swarm("control")


@app.supervisor()
async def lead(step: Step[None], message: Start[str] | str) -> None:
    match message:
        case Start(input="timer"):
            step.send("supervisor", "ring", after=3600)
        case Start(input="approval"):
            await step.approval("Go on?")
        case Start(input="hang"):
            print("hanging", flush=True)
            try:
                await asyncio.Event().wait()
            finally:
                print(time.time(), flush=True)


async def own(home: str) -> None:
    async with Runtime(app, home=home, adopt=True):
        await asyncio.to_thread(sys.stdin.read)


async def cancels(home: str, count: int = 40) -> str:
    """The owner is another process, with nothing to commit: the slowest way for it to learn of a cancel."""
    command, pipe = [sys.executable, "-m", "benchmarks.control", home], asyncio.subprocess.PIPE
    owner = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert owner.stdin and owner.stdout
    delays = []
    async with Runtime(app, home=home) as runtime:
        for _ in range(count):
            run = await runtime.start("hang", detach=True)
            await owner.stdout.readline()
            await asyncio.sleep(random.uniform(0, 0.1))
            asked = time.time()
            await runtime.cancel(run.id, now=True)
            delays.append(1000 * (float(await owner.stdout.readline()) - asked))
    owner.stdin.close()
    await owner.wait()
    return (
        f"{count} cancels: the step stops after {statistics.median(delays):.0f} ms (median), {max(delays):.0f} at most"
    )


async def idle_cpu(seconds: float = 10) -> str:
    await asyncio.sleep(1)
    before = time.process_time()
    await asyncio.sleep(seconds)
    return f"{(time.process_time() - before) / seconds:.2%} of a core"


async def timer(home: str) -> str:
    async with Runtime(app, home=home) as runtime:
        await runtime.start("timer")
        return f"a timer pending: {await idle_cpu()}"


async def waiting(home: str, count: int = 10_000) -> str:
    async def hundred() -> None:
        for run in await asyncio.gather(*(runtime.start("approval") for _ in range(100))):
            assert (await run.wait()).reason == "approval"

    async def held() -> int:
        await asyncio.sleep(0.5)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with Runtime(app, home=home, adopt=True) as runtime:
        await hundred()  # so that imports and caches are not counted
        tasks = len(asyncio.all_tasks())
        tracemalloc.start()
        before = await held()
        for _ in range(count // 100):
            await hundred()
        grown = await held() - before
        tracemalloc.stop()
        more = len(asyncio.all_tasks()) - tasks
        return f"{count:,} waiting runs: {more} more tasks, {grown / 1024:,.0f} KiB more heap, {await idle_cpu()}"


async def main() -> None:
    for measure in (cancels, timer, waiting):
        with TemporaryDirectory() as home:
            print(await measure(home), flush=True)


if __name__ == "__main__":
    asyncio.run(own(sys.argv[1]) if sys.argv[1:] else main())
