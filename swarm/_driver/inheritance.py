"""The records that a fork or a replay may take from its ancestors."""

from collections import deque

from swarm._machine.records import Called, Decided, Source


class Inheritance:
    """Each record answers once, and answers the agent that made it before any other."""

    def __init__(self, records: list[Called | Decided], used: set[Source]) -> None:
        self._used = used
        self._by_key: dict[tuple[bytes, str | None], deque[Called | Decided]] = {}
        for record in records:
            for agent in (record.agent, None):
                self._by_key.setdefault((record.slot[0], agent), deque()).append(record)

    def take(self, key: bytes, agent: str) -> Called | Decided | None:
        for whose in (agent, None):
            records = self._by_key.get((key, whose))
            while records:
                record = records.popleft()
                assert record.source is not None
                if record.source not in self._used:
                    self._used.add(record.source)
                    return record
        return None
