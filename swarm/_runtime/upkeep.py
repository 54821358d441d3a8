"""Looking after stored runs."""

from swarm._runtime.lifetime import Lifetime


class Upkeep(Lifetime):
    pass
