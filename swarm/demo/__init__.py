"""A swarm that surveys a folder of Python source. It needs no key: `swarm demo [PATH]`, or `swarm run swarm.demo:app`.

Readers parse the files and share what they find, analysts each answer one question about it, and a reporter writes it
up. The input is the path, or None for the standard library's `asyncio`.
"""

from typing import Literal, TypeVar

from msgspec import Struct

from swarm import Fail, Results, Start, Step, Swarm
from swarm.demo import _graph, _pool, _report
from swarm.demo._files import Skipped, Source, Tree, find_sources
from swarm.demo._graph import Cycle, Hub
from swarm.demo._parse import TOP, Function, Import, Module, parse_file
from swarm.demo._report import Survey

__all__ = ["app"]

app = Swarm("demo")

T = TypeVar("T")
Question = Literal["cycles", "complexity", "hubs"]

_MANY_FILES = 500  # fewer are parsed in little more time than processes take to start


class Desk(Struct):
    files_read: int = 0


@app.supervisor()
async def lead(step: Step[None], message: Start[str | None] | Results[Survey | None]) -> None:
    match message:
        case Start(input=path):
            listing = await step.call(find_sources, path)
            if listing is None:
                raise Fail(f"there is nothing at {path!r}; give the path of a folder of Python source")
            step.findings["tree"] = listing.tree
            for folder in listing.unlisted:
                step.findings[f"skipped/{folder.path}"] = folder
            step.assign(reader if len(listing.sources) < _MANY_FILES else bulk_reader, listing.sources)
        case Results(role="reader" | "bulk_reader"):
            step.assign(analyst, ["cycles", "complexity", "hubs"])
        case Results(role="analyst"):
            step.assign(reporter, ["survey"])
        case Results(values=[survey]):
            step.finish(survey)


@app.agent(state=Desk, count=8)
async def reader(step: Step[Desk], source: Source) -> None:
    parsed = await step.call(parse_file, source)
    step.state.files_read += 1
    if isinstance(parsed, Skipped):
        step.findings[f"skipped/{source.path}"] = parsed
    else:
        step.findings[f"modules/{source.path}"] = parsed.module
        step.findings[f"imports/{source.path}"] = parsed.imports


@app.agent(state=Desk, count=64, executor=_pool.processes)
async def bulk_reader(step: Step[Desk], source: Source) -> None:
    """A reader whose calls run on every core."""
    await reader(step, source)


@app.agent(count=3)
async def analyst(step: Step[None], question: Question) -> None:
    if question == "complexity":
        functions = [found for module in _under(step, "modules/", Module).values() for found in module.most_complex]
        step.findings["analysis/complexity"] = sorted(functions, key=Function.rank)[:TOP]
        return
    imports = {path: list[Import]() for path in _under(step, "skipped/", Skipped)}
    imports |= _under(step, "imports/", list[Import])
    graph = _graph.link(_read(step, "tree", Tree).package, imports)
    step.findings[f"analysis/{question}"] = _graph.cycles(graph) if question == "cycles" else _graph.hubs(graph)


@app.agent()
async def reporter(step: Step[None], report: Literal["survey"]) -> Survey:
    survey, lessons = _report.write(
        _read(step, "tree", Tree).root,
        list(_under(step, "modules/", Module).values()),
        list(_under(step, "skipped/", Skipped).values()),
        _read(step, "analysis/cycles", list[Cycle]),
        _read(step, "analysis/complexity", list[Function]),
        _read(step, "analysis/hubs", list[Hub]),
    )
    for topic, text in lessons.items():
        step.remember(topic, text)
    return survey


def _under(step: Step[None], prefix: str, kind: type[T]) -> dict[str, T]:
    return {key.removeprefix(prefix): _read(step, key, kind) for key in sorted(step.findings) if key.startswith(prefix)}


def _read(step: Step[None], key: str, kind: type[T]) -> T:
    value: T | None = step.findings.get(key, type=kind)
    assert value is not None, f"{key} is written in an earlier round"
    return value
