"""A team with no Python: a folder of souls as an app."""

import os
from pathlib import Path

from swarm._model.app import Swarm
from swarm._model.errors import Refused

STARTER = Path(__file__).with_name("_starter")


def load_team(path: str | os.PathLike[str]) -> Swarm:
    """The app that `swarm run FOLDER` runs."""
    # pydantic-ai would look for its own updates, and print a banner, from inside a step.
    os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    from swarm.llm._cast import read_cast  # these import pydantic-ai, which `write_starter` has no use for
    from swarm.llm._routing import define

    folder = Path(path)
    app = Swarm(folder.resolve().name or "team")
    define(app, read_cast(folder, app))
    return app


def write_starter(folder: Path) -> list[Path]:
    """Write a small team into `folder`, and return its files. If any of them is there already, nothing is written."""
    copies = {folder / source.name: source for source in sorted(STARTER.iterdir())}
    if taken := [path for path in copies if os.path.lexists(path)]:
        raise Refused(f"{taken[0]} already exists, and nothing is overwritten; move it, or start in another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in copies.items():
            with path.open("xb") as file:
                file.write(source.read_bytes())
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}") from None
    return list(copies)
