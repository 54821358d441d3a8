"""Which database a home and a store setting mean."""

from pathlib import Path

from swarm._knowledge import Knowledge, open_knowledge
from swarm._model.errors import Refused
from swarm._store.database import Database


async def open_database(home: Path | None, store: str | None, *, create: bool) -> Database:
    if store is None:
        from swarm._store.sqlite import Sqlite

        return await Sqlite.open(home, create=create)
    raise Refused("store must be a PostgreSQL URL, as in postgresql://user@host/database")


def knowledge_of(database: Database, home: Path | None) -> Knowledge:
    return open_knowledge(home)
