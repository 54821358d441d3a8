"""Finding the Python files under a path."""

import asyncio
import os
from pathlib import Path

from msgspec import Struct


class Tree(Struct):
    root: str
    package: str  # where the root stands among packages, such as "xml/dom/"; empty if it is not one


class Source(Struct):
    path: str  # from the root, as it is shown
    location: str  # as it is opened


class Skipped(Struct):
    path: str
    reason: str


class Listing(Struct):
    tree: Tree
    sources: list[Source]
    unlisted: list[Skipped]


def find_sources(path: str | None) -> Listing | None:
    """The `.py` files under `path`, in order, or the one file that it names. None if nothing is there."""
    given = Path(asyncio.__file__).parent if path is None else Path(path)
    if path == "" or not os.path.exists(given):  # noqa: PTH110, as Path.exists raises for a name that is too long
        return None
    top = given.resolve()
    root = top if top.is_dir() else top.parent
    files, unlisted = _walk(root) if top == root else ([top], [])
    packages = []
    for folder in (root, *root.parents):
        if not os.path.isfile(folder / "__init__.py"):  # noqa: PTH113, as Path.is_file raises where we may not look
            break
        packages.append(f"{shown(folder.name)}/")
    sources = [Source(shown(file.relative_to(root).as_posix()), str(file)) for file in files]
    return Listing(Tree(shown(str(top)), "".join(reversed(packages))), sources, unlisted)


def shown(text: str) -> str:
    """`text`, with escapes for what a terminal would obey or could not print. No two texts give the same one."""
    return "".join(c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)


def _walk(root: Path) -> tuple[list[Path], list[Skipped]]:
    files, unlisted, pending = [], [], [root]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                # A link to a folder is not followed: it could lead in a circle, or to files already counted.
                is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError as error:
            unlisted.append(Skipped(shown(f"{folder.relative_to(root).as_posix()}/"), f"cannot list: {error.strerror}"))
            continue
        if folder != root and ("pyvenv.cfg" in is_folder or "conda-meta" in is_folder):
            continue
        for name in sorted(is_folder):
            if not is_folder[name]:
                files += [folder / name] if name.endswith(".py") else []
            elif not name.startswith(".") and name != "site-packages":
                pending.append(folder / name)
    return sorted(files), unlisted
