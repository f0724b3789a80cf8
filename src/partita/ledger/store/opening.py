"""From a path or a URL to a database that has the present schema."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect, make_url, select
from sqlalchemy.exc import ArgumentError

from partita.ledger.store import tables
from partita.ledger.store.database import Database, StoreError
from partita.ledger.store.sqlite import Sqlite

LOCK_SECONDS = 10
_EXAMPLES = "sqlite:///path/to/ledger.db or postgresql://USER@HOST/DATABASE"


def database_at(where: Path | str, lock_seconds: float = LOCK_SECONDS) -> Database:
    """A file or a URL. Nothing is touched yet."""
    if isinstance(where, Path):
        return Sqlite(where)
    try:
        url = make_url(where)
    except (ArgumentError, ValueError):
        raise StoreError(f"the database URL is malformed; it should look like {_EXAMPLES}") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise StoreError("the database URL names no file, and claims must outlive the server")
        return Sqlite(Path(str(url.database)))
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StoreError(f"the ledger is kept in SQLite or PostgreSQL, not in {url.get_backend_name()}")
    if "@" in f"{url.host}{url.database}":
        # The rest of the password would be taken for the host, and shown in errors.
        raise StoreError("the database URL is malformed; write an @ in its password as %40")
    try:
        from partita.ledger.store.postgres import Postgres
    except ImportError:
        raise StoreError("PostgreSQL needs the extra `postgres`: pip install 'partita[postgres]'") from None
    try:
        return Postgres(url, lock_seconds)
    except (ArgumentError, ValueError):
        raise StoreError("the database URL's hosts and ports are malformed") from None


@contextmanager
def opened(where: Path | str, lock_seconds: float = LOCK_SECONDS) -> Iterator[Database]:
    """For a server. An empty database becomes a new ledger, and an older one is migrated."""
    with closing(database_at(where, lock_seconds)) as database:
        with database.translated(f"cannot open the ledger {database.name}"):
            database.enter()
            with database.upgrading() as connection:
                migrate(connection, database.name)
                if connection.scalar(select(tables.head.c.ledger)) is None:
                    ledger, tag = str(uuid.uuid4()), str(uuid.uuid4())
                    connection.execute(tables.head.insert().values(ledger=ledger, epoch=0, revision=0, tag=tag))
        yield database


def alembic_config(**attributes: Connection) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", "partita.ledger.store:migrations")
    return config


@cache
def schemas() -> list[str]:
    """Those that this version knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()]


def schema_of(connection: Connection, name: str) -> str | None:
    """None if the database is empty. Refuses what this version must not touch."""
    schema = MigrationContext.configure(connection).get_current_revision()
    if schema is None and inspect(connection).get_table_names():
        raise StoreError(f"{name} is a database of some other program")
    if schema and schema.startswith("moved-"):
        raise StoreError(f"{name} is no longer the ledger: `partita db copy` has moved it to another database")
    if schema not in (None, *schemas()):
        raise StoreError(f"{name} has the schema {schema}, which this version does not know; is it from a newer one?")
    return schema


def migrate(connection: Connection, name: str) -> None:
    """In the caller's transaction."""
    if (schema := schema_of(connection, name)) != schemas()[0]:
        if schema is not None:
            # Running replicas finish their batch first, and see the new schema at their next.
            connection.execute(tables.head.update().values(tag=str(uuid.uuid4())))
        command.upgrade(alembic_config(connection=connection), "head")
