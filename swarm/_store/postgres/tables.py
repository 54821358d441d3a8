"""The schema: the tables that both stores have, and those that only PostgreSQL needs."""

from swarm._model.errors import NotFound, Refused
from swarm._store import schema
from swarm._store.database import Transaction
from swarm._store.postgres.address import Address

_CREATION_LOCK = 0x5357524D  # "SWRM"

_OWN = """
CREATE TABLE swarm_format (version BIGINT NOT NULL);
CREATE TABLE owners (name TEXT PRIMARY KEY, renewed TIMESTAMPTZ NOT NULL, lease INTERVAL NOT NULL);
CREATE TABLE receipts (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL);
CREATE TABLE knowledge (
    n BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, identity BYTEA NOT NULL UNIQUE, length BIGINT NOT NULL,
    topic BYTEA NOT NULL, text BYTEA NOT NULL, run BYTEA, id BYTEA
);
CREATE INDEX knowledge_by_topic ON knowledge (topic, n);
CREATE TABLE words (
    word TEXT COLLATE "C" NOT NULL, entry BIGINT NOT NULL REFERENCES knowledge ON DELETE CASCADE,
    weight DOUBLE PRECISION NOT NULL, PRIMARY KEY (word, entry)
);
CREATE INDEX words_by_entry ON words (entry)
"""

# Compressing with PostgreSQL's default method takes longer than all the rest of a commit.
_LARGE = {"checkpoints": "changes", "journal": "data", "bases": "data", "events": "data", "records": "data"}


def exist(tx: Transaction, address: Address) -> bool:
    """Whether the tables are there. A schema that is not ours, or is too new, is refused."""
    sql = "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ?"
    names = {name for (name,) in tx.all(sql, address.schema)}
    if not names:
        return False
    if "swarm_format" not in names:
        raise Refused(
            f"the schema {address.schema} of {address.name} holds some other program's tables; name another, by "
            "ending the URL with ?schema=NAME"
        )
    [(version,)] = tx.all(f'SELECT version FROM "{address.schema}".swarm_format')
    schema.require_format(version, address.name)
    return True


def require(tx: Transaction, address: Address, *, create: bool) -> None:
    if exist(tx, address):
        return
    if not create:
        raise NotFound(f"{address.name} holds no runs; start one with `swarm run`, or pass the right --store")
    tx.all("SELECT 1 FROM pg_advisory_xact_lock(?)", _CREATION_LOCK)  # IF NOT EXISTS alone fails in a race
    if exist(tx, address):
        return
    if not tx.all("SELECT 1 FROM pg_namespace WHERE nspname = ?", address.schema):  # an administrator may make it
        tx.all(f'CREATE SCHEMA "{address.schema}"')
    shared = schema.statements(key="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", blob="BYTEA", real="FLOAT8")
    for statement in (*shared, *_OWN.split(";")):
        tx.all(statement.strip())
    quick = tx.all("SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)")
    for table, column in _LARGE.items():
        tx.all(f"ALTER TABLE {table} ALTER {column} SET {'COMPRESSION lz4' if quick else 'STORAGE EXTERNAL'}")
    tx.all("INSERT INTO swarm_format VALUES (?)", schema.FORMAT)
