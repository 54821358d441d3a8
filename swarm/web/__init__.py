"""The HTTP API and its page, as an ASGI app. Needs the `web` extra."""

from importlib.util import find_spec as _find_spec

if _find_spec("starlette") is None:
    raise ModuleNotFoundError("swarm.web needs the web extra; install swarm-runtime[web]", name="starlette")

from swarm.web._app import api

__all__ = ["api"]
