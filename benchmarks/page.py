"""Markdown for the benchmarks page. Each command owns the text between its two marker comments."""

import os
import platform
import sqlite3
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from .process import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"


class Verdict(NamedTuple):
    subject: str
    target: str
    measured: str
    met: bool


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def verdicts(judged: Sequence[Verdict]) -> str:
    rows = [(each.subject, each.target, each.measured, "met" if each.met else "**missed**") for each in judged]
    return table(("workload", "target", "measured", "verdict"), rows) if rows else ""


def provenance(command: str, packages: Iterable[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    software += [f"{package} {version(package)}" for package in packages]
    return f"Measured by `{command}` on {os.cpu_count()} cores ({cpu}, {platform.system()}): {', '.join(software)}."


def publish(page: Path, section: str, text: str) -> None:
    begin, end = f"<!-- {section}: begin -->", f"<!-- {section}: end -->"
    old = page.read_text() if page.exists() else "# Benchmarks\n"
    before, found, rest = old.partition(begin)
    if not found:
        before, rest = old + "\n", end + "\n"
    elif end not in rest:
        raise SystemExit(f"{page} has {begin} without {end}; put the second marker back")
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{rest.partition(end)[2]}")
