"""`inspect`, `list` and `history`. None needs the app, and none changes anything."""

import typing
from collections.abc import Sequence

import click

from swarm._cli import output
from swarm._cli.frame import Invocation, command
from swarm._cli.output import one_line
from swarm._cli.report import next_steps, show_checkpoint, show_state
from swarm._cli.wording import COLOURS, ago, count, is_cancelling, lineage, money, pending
from swarm._machine.status import ENDED
from swarm._model.views import Checkpoint, RunState, Status


@command("inspect")
@click.argument("id", required=False)
@click.option("--full", is_flag=True, help="Add the states, findings, mail and tasks of the last checkpoint.")
@click.option("--at", type=int, metavar="N", help="Show those of checkpoint N.")
async def inspect(cli: Invocation, id: str | None, full: bool, at: int | None) -> None:
    """Show what a run is doing, and what to type next.

    Without ID, it is the latest run.
    """
    async with cli.runtime() as runtime:
        state = await runtime.inspect(id, full=full, at=at)
    cli.answer(state, lambda: (show_state if at is None else show_checkpoint)(cli, state))


@command("list")
@click.option(
    "--status", type=click.Choice(typing.get_args(Status)), metavar="STATUS", help="Only runs of this status."
)
@click.option("--limit", type=int, metavar="N", help="Only the newest N.")
async def list_runs(cli: Invocation, status: str | None, limit: int | None) -> None:
    """List the runs, newest first, and what waits for a person."""
    async with cli.runtime() as runtime:
        states = await runtime.list(status=status, limit=limit)
    none = f"No run is {status}." if status else f"There are no runs yet. `{cli.hint('demo')}` starts one."
    cli.answer(states, (lambda: _show_runs(cli, states)) if states else none)


@command("history")
@click.argument("id", required=False)
async def history(cli: Invocation, id: str | None) -> None:
    """List a run's checkpoints, and what happened at each.

    Without ID, it is the latest run.
    """
    async with cli.runtime() as runtime:
        run = await runtime.get(id)
        checkpoints = await runtime.history(run.id)
    cli.answer(checkpoints, lambda: _show_history(cli, run.id, checkpoints))


def _show_runs(cli: Invocation, states: list[RunState]) -> None:
    rows = [
        [
            state.id,
            state.app,
            state.status,
            f"{state.steps:,}",
            money(state.spent_usd),
            ago(state.updated_at),
            _note(state),
        ]
        for state in states
    ]
    _show_table(["run", "app", "status", "steps", "spent", "changed", ""], rows)
    asking = [state for state in states if state.status not in ENDED and (pending(state) or state.doubts)]
    for state in asking:
        asks = [f"{one.id} {one.title}" for one in pending(state)] + [f"{one.id} {one.call}" for one in state.doubts]
        output.say(f"\n{state.id} waits for a person: {one_line('; '.join(asks), 200)}")
        for words, _ in list(next_steps(state))[:2]:
            output.say(f"  {cli.hint(words)}")


def _note(state: RunState) -> str:
    notes = [lineage(state), "cancel pending" if is_cancelling(state) else ""]
    if state.status not in ENDED:
        notes += [
            count(len(asks), noun) for noun, asks in (("approval", pending(state)), ("doubt", state.doubts)) if asks
        ]
    notes.append({"budget": "budget spent", "idle": "idle"}.get(state.reason or "", ""))
    return ", ".join(filter(None, notes))


def _show_history(cli: Invocation, id: str, checkpoints: list[Checkpoint]) -> None:
    def happened(one: Checkpoint) -> str:
        ran = ", ".join(role if steps == 1 else f"{role} x{steps:,}" for role, steps in one.ran.items())
        return "; ".join(filter(None, [ran, one.note]))

    rows = [
        [
            str(one.checkpoint),
            f"{one.at:%Y-%m-%d %H:%M:%S}",
            one.digest[:8],
            f"{one.steps:,}",
            money(one.spent_usd),
            happened(one),
        ]
        for one in checkpoints
    ]
    _show_table(["N", "time (UTC)", "digest", "steps", "spent", "what happened"], rows)
    output.say(f"\nNext:\n  {cli.hint(f'inspect {id} --at N')}\n  {cli.hint(f'fork {id} --at N')}")


def _show_table(heads: Sequence[str], rows: list[list[str]]) -> None:
    """Not rich's Table, which cuts ids to fit a narrow terminal and takes seconds over a long history."""
    from rich.cells import cell_len
    from rich.text import Text

    cells = [list(heads), *([one_line(cell, 200) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for first in range(0, len(cells), 500):
        lines = []
        for row in cells[first : first + 500]:
            line = Text(style="dim" if row is cells[0] else "")
            for head, cell, width in zip(heads, row, widths, strict=True):
                gap = " " * (width - cell_len(cell))
                padded = gap + cell if head in ("N", "steps", "spent") else cell + gap
                line.append(f"{padded}  ", COLOURS.get(cell) if head == "status" else None)
            line.rstrip()
            lines.append(line)
        output.console().print(Text("\n").join(lines), soft_wrap=True)
