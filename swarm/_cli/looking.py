"""`inspect`, `list` and `history`. None needs the app, and none changes anything."""

import click

from swarm._cli import output
from swarm._cli.frame import Invocation, command


@command("inspect")
@click.argument("id", required=False)
async def inspect(cli: Invocation, id: str | None) -> None:
    """Show what a run is doing, and what to type next."""
    async with cli.runtime() as runtime:
        state = await runtime.inspect(id)
    cli.answer(state, lambda: output.say(f"{state.id} {state.status}"))
