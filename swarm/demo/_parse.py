"""What one file defines and imports."""

import ast
import os
import stat
import threading
import warnings
from pathlib import Path

from msgspec import Struct

from swarm.demo._files import Skipped, Source, shown

TOP = 10

_FILENAME = "<surveyed>"
_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case)

# Python 3.11 keeps one recursion counter for all threads that build a syntax tree, and raises SystemError if two do.
_parsing = threading.Lock()
os.register_at_fork(before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release)


class Function(Struct):
    path: str
    name: str
    line: int
    complexity: int = 1  # McCabe's: one more than the number of decisions

    def rank(self) -> tuple[int, str, int]:
        return -self.complexity, self.path, self.line


class Import(Struct, frozen=True, omit_defaults=True):
    """`from ..module import name` has level 2; `import module` has level 0 and no name."""

    module: str
    name: str = ""
    level: int = 0
    deferred: bool = False  # it stands in a function, so loading the file does not run it


class Module(Struct):
    lines: int
    functions: int
    classes: int
    most_complex: list[Function]


class Parsed(Struct):
    module: Module
    imports: list[Import]


def parse_file(source: Source) -> Parsed | Skipped:
    """Read and parse one file. It takes and gives plain values, so it can run in another process."""
    file = Path(source.location)
    try:
        if not stat.S_ISREG(file.stat().st_mode):  # reading a pipe would never end
            return Skipped(source.path, "cannot read: not a regular file")
        code = file.read_bytes()  # the parser finds the encoding, as an import would
        with _parsing:
            # Surveyed code's warnings are not ours. `catch_warnings` would silence the host's other threads too.
            warnings.filterwarnings("ignore", module=_FILENAME)
            tree = ast.parse(code, _FILENAME)
    except OSError as error:
        return Skipped(source.path, f"cannot read: {error.strerror}")
    except SyntaxError as error:
        return Skipped(source.path, f"{shown(error.msg)}{f' (line {error.lineno})' if error.lineno else ''}")
    except ValueError as error:
        return Skipped(source.path, shown(str(error)))
    except (RecursionError, MemoryError):  # the parser raises either when its stack is full
        return Skipped(source.path, "nested too deeply to parse")
    return _measure(source.path, tree, len(code.splitlines()))


def _measure(path: str, tree: ast.Module, lines: int) -> Parsed:
    functions: list[Function] = []
    imports: list[Import] = []
    classes = 0
    # A stack of our own, since a file can parse and still be too deep for a recursive visitor.
    pending: list[tuple[ast.AST, str, Function | None, bool]] = [(tree, "", None, False)]
    while pending:
        node, scope, function, typing_only = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = Function(path, scope + node.name, node.lineno)
            functions.append(function)
            scope += f"{node.name}."
        elif isinstance(node, ast.ClassDef):
            classes += 1
            scope += f"{node.name}."
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports += [] if typing_only else _imports(node, deferred=function is not None)
        elif function is not None:
            function.complexity += _decisions(node)
        if isinstance(node, ast.If) and _is_type_checking(node.test):
            pending += [(child, scope, function, True) for child in node.body]
            pending += [(child, scope, function, typing_only) for child in node.orelse]
        else:
            pending += [(child, scope, function, typing_only) for child in ast.iter_child_nodes(node)]
    module = Module(lines, len(functions), classes, sorted(functions, key=Function.rank)[:TOP])
    return Parsed(module, list(dict.fromkeys(reversed(imports))))


def _imports(node: ast.Import | ast.ImportFrom, *, deferred: bool) -> list[Import]:
    if isinstance(node, ast.Import):
        return [Import(alias.name, deferred=deferred) for alias in node.names]
    return [Import(node.module or "", alias.name, node.level, deferred) for alias in node.names]


def _decisions(node: ast.AST) -> int:
    if isinstance(node, ast.BoolOp):
        return len(node.values) - 1
    if isinstance(node, ast.comprehension):
        return 1 + len(node.ifs)
    return isinstance(node, _BRANCHES)


def _is_type_checking(test: ast.expr) -> bool:
    match test:
        case ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"):
            return True
    return False
