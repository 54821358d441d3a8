"""`swarm memory`: read, search, forget and carry what runs have learned."""

import functools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from swarm._knowledge import Knowledge, Memory, open_knowledge
from swarm._knowledge.entries import normal
from swarm._model.errors import NotFound, Refused, SwarmError

Answer = tuple[Any, str]  # as JSON, and in words

_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # by a terminal


@click.group()
def memory() -> None:
    """Read, search and carry what runs have learned."""


def _command(name: str) -> Callable[[Callable[..., Answer]], click.Command]:
    def declare(function: Callable[..., Answer]) -> click.Command:
        @memory.command(name)
        @click.option("--home", envvar="SWARM_HOME", default=".swarm", type=Path, help="The home folder.")
        @click.option("--store", envvar="SWARM_STORE", metavar="URL", help="A PostgreSQL URL.")
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
        @functools.wraps(function)
        def command(home: Path, store: str | None, as_json: bool, **options: Any) -> None:
            try:
                value, words = function(_open(home, store), **options)
            except SwarmError as error:
                _print(f"Error: {error}", err=True)
                if as_json:
                    click.echo(json.dumps({"error": str(error)}))
                sys.exit(2)
            _print(json.dumps(value, default=msgspec.structs.asdict) if as_json else words)

        return command

    return declare


@_command("list")
def list_topics(knowledge: Knowledge) -> Answer:
    """List the topics."""
    topics = knowledge.topics()
    lines = [f"{count:>7,}  {topic}" for topic, count in topics.items()]
    words = "\n".join(["entries  topic", *lines]) if topics else "Nothing is remembered yet. `swarm demo` leaves some."
    return [{"topic": topic, "entries": count} for topic, count in topics.items()], words


@_command("show")
@click.argument("topic", required=False)
def show(knowledge: Knowledge, topic: str | None) -> Answer:
    """Show the entries of TOPIC, or of every topic."""
    _require_topic(knowledge, topic)
    entries = knowledge.entries(topic)
    return entries, _described(entries) or "There are no entries."


@_command("search")
@click.argument("query", nargs=-1, required=True)
@click.option("--topic", help="Search this topic only.")
@click.option("--limit", default=10, show_default=True, help="The most entries to show.")
def search(knowledge: Knowledge, query: tuple[str, ...], topic: str | None, limit: int) -> Answer:
    """Find the entries that share a word with QUERY, best first."""
    _require_topic(knowledge, topic)
    entries = knowledge.recall(" ".join(query), topic, limit)
    return entries, _described(entries) or "No entry has any of those words."


@_command("forget")
@click.option("--run", required=True, metavar="ID", help="The run whose entries go.")
def forget(knowledge: Knowledge, run: str) -> Answer:
    """Remove what a run remembered. The run itself stays."""
    count = knowledge.forget(run)
    if not count:
        raise NotFound(f"no entry came from the run {run!r}; `swarm memory show` gives each entry's run")
    return {"run": run, "forgotten": count}, f"Forgot {_entries(count)} from the run {run}."


@_command("export")
@click.argument("file", type=Path)
def export(knowledge: Knowledge, file: Path) -> Answer:
    """Write every entry to FILE, as JSON."""
    from swarm._knowledge.transfer import export_file

    count = export_file(knowledge, file)
    return {"file": str(file), "exported": count}, f"Exported {_entries(count)} to {file}."


@_command("import")
@click.argument("file", type=Path)
def import_(knowledge: Knowledge, file: Path) -> Answer:
    """Add the entries of an exported FILE that are not here yet."""
    from swarm._knowledge.transfer import import_file

    added, total = import_file(knowledge, file)
    value = {"file": str(file), "imported": added, "already_here": total - added}
    return value, f"Imported {_entries(added)}; {total - added:,} were here already."


def _open(home: Path, store: str | None) -> Knowledge:
    if store:
        raise Refused(
            "knowledge cannot be read from a PostgreSQL store; drop --store and SWARM_STORE to use the home's"
        )
    return open_knowledge(home)


def _require_topic(knowledge: Knowledge, topic: str | None) -> None:
    if topic is not None and normal(topic) not in knowledge.topics():
        raise NotFound(f"there is no topic {topic!r}; `swarm memory list` names them")


def _described(entries: list[Memory]) -> str:
    return "\n\n".join(
        f"[{entry.topic}] {'written by hand' if entry.run is None else f'from the run {entry.run}'}\n{entry.text}"
        for entry in entries
    )


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


def _print(text: str, *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    harmless = _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)
    click.echo(harmless.encode(encoding, "backslashreplace").decode(encoding), err=err)
