"""`swarm init`: a home, and a small app to start from."""

import asyncio
from pathlib import Path

import click

from swarm._cli.frame import Invocation, command
from swarm._cli.loading import lacks_llm
from swarm._knowledge import prepare
from swarm._model.errors import Refused

_FILE = Path("app.py")
_APP = '''\
"""A starter swarm: a supervisor hands out numbers, and four workers square them.

swarm run app.py:app --input '[1, 2, 3]'
"""

import asyncio

from msgspec import Struct

from swarm import Results, Start, Step, Swarm

app = Swarm("starter")


class Tally(Struct):
    done: int = 0


async def square(number: int) -> int:
    await asyncio.sleep(0.2)  # stands in for whatever costs time or money: a model, an API, a long computation
    return number * number


@app.agent(state=Tally, count=4)
async def worker(step: Step[Tally], number: int) -> int:
    # A step may run again, so what costs goes in step.call. Once it has returned, it is never made again.
    squared = await step.call(square, number)
    step.state.done += 1  # this agent's own state
    step.findings[f"square/{number}"] = squared  # shared by all agents
    return squared


@app.supervisor()
async def lead(step: Step[None], message: Start[list[int] | None] | Results[int]) -> None:
    match message:
        case Start(input=numbers):
            step.assign(worker, list(range(1, 21)) if numbers is None else numbers)
        case Results(values=squares):
            step.finish(sum(squares))
'''


@command("init")
@click.option("--llm", is_flag=True, help="Write a team of model agents in place of app.py.")
async def init(cli: Invocation, llm: bool) -> None:
    """Make a home and a starter app here. Nothing is overwritten."""
    write = _write_app
    if llm:
        try:
            from swarm.llm._team import write_starter
        except ImportError as error:
            raise lacks_llm("--llm", error) from None
        write = write_starter
    had_home = cli.home.expanduser().is_dir()
    async with cli.runtime() as runtime:
        await runtime._parts(create=True)
    if cli.store is None:
        await asyncio.to_thread(prepare, cli.home.expanduser())
    try:
        written = [str(path) for path in write(Path())]
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}; use a folder that you can write to") from None
    lines = [] if cli.store else [f"{'Kept' if had_home else 'Made'} the home {cli.home}"]
    lines += [f"Wrote {path}" for path in written] or ["Kept the starter's files, which are here already"]
    start = "run . --input '\"What is a durable actor?\"'" if llm else f"run {_FILE}:app"
    lines += ["", "Next:", *(f"  {cli.hint(words)}" for words in (start, "demo", "inspect"))]
    cli.answer({"home": str(cli.home), "written": written}, "\n".join(lines))


def _write_app(folder: Path) -> list[Path]:
    try:
        with (folder / _FILE).open("x", encoding="utf-8") as file:
            file.write(_APP)
    except FileExistsError:
        return []
    return [folder / _FILE]
