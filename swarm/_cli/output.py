"""The process's two streams: text that a terminal cannot mistake for orders, and JSON with nothing mixed in."""

import functools
import io
import json
import logging
import os
import re
import sys
from typing import TYPE_CHECKING, Any, TextIO

from swarm._model.plain import jsonable

if TYPE_CHECKING:
    from rich.console import Console

_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """With control codes, direction marks and lone surrogates spelt out. Newlines and tabs stay."""
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object, width: int | None = None) -> str:
    """Safe text that cannot pass for another line of ours, cut to `width`."""
    line = safe(str(text)[: None if width is None else width + 1]).replace("\n", "\\n").replace("\t", "\\t")
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def without_passwords(text: str) -> str:
    text = re.sub(r"(://[^:/\s]*):.*@", r"\1@", text)
    return re.sub(r"(?<=[?&])\w*password=[^&\n]*&?", "", text).rstrip("?&")


def prepare() -> None:
    """No character is an error on either stream, and the runtime's warnings reach standard error."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        if getattr(sys, name) is None:  # started with it closed, so the next file opened would take its number
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", closefd=False))
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    log = logging.getLogger("swarm")
    log.addHandler(_Warnings(logging.WARNING))
    log.propagate = False


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"{record.levelname.capitalize()}: {self.format(record)}")


@functools.cache
def reserve_stdout() -> TextIO:
    """Keep standard output for JSON. From now on whatever else is printed, by subprocesses too, goes to stderr."""
    flush()
    kept = os.fdopen(os.dup(1), "w", encoding="ascii", closefd=False)
    os.dup2(2, 1)
    return kept


def print_json(value: Any) -> None:
    _write(reserve_stdout(), json.dumps(jsonable(value)) + "\n")


def say(text: str) -> None:
    _write(sys.stdout, safe(text) + "\n")


def warn(text: str) -> None:
    _write(sys.stderr, safe(text) + "\n")


def error(message: str, *, as_json: bool) -> None:
    warn(f"Error: {message}")
    if as_json:
        print_json({"error": message})


def flush() -> None:
    _write(sys.stdout, "")


@functools.cache
def console() -> "Console":
    """Rich, on standard output. Strings are never read as markup: style them with `rich.text.Text`."""
    from rich.console import Console

    class Patient(Console):
        def on_broken_pipe(self) -> None:
            _discard(self.file.fileno())

    return Patient(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        _discard(stream.fileno())
        # A reader that has seen enough is no reason to stop a run, and nor is a warning that cannot be shown.
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise


def _discard(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
