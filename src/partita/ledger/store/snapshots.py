"""Reading a ledger as it was at one moment, and writing those rows elsewhere. The source is never changed."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from alembic import command
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, LargeBinary, MetaData, NullPool, Row, Table, create_engine, event, select

from partita.ledger.store import tables
from partita.ledger.store.database import Database, StoreError
from partita.ledger.store.opening import alembic_config, migrate, schema_of, schemas
from partita.ledger.store.sqlite import Sqlite

# Before the schema's name in a ledger that `copy` has moved away. No release serves a schema that it does not know.
MOVED = "moved-"
_ROWS_AT_A_TIME, _PARTS_AT_A_TIME = 2000, 4


class Snapshot(NamedTuple):
    connection: Connection
    name: str
    schema: str
    moved: bool = False


def stamp_of(connection: Connection, name: str) -> tuple[str | None, bool]:
    """As `schema_of`, and whether the ledger has been moved away."""
    stamp = MigrationContext.configure(connection).get_current_revision()
    if stamp and stamp.startswith(MOVED) and (schema := stamp.removeprefix(MOVED)) in schemas():
        return schema, True
    return schema_of(connection, name), False


@contextmanager
def reading(database: Database) -> Iterator[Connection]:
    """One read-only transaction, which holds up no server."""
    if isinstance(database, Sqlite):
        # The last connection that may write would fold the write-ahead log into the file as it closed.
        uri = f"{database.path.resolve().as_uri()}?mode=ro"
        engine = create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, isolation_level=None), poolclass=NullPool
        )
        with engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection
    else:
        with database.engine.connect() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)


@contextmanager
def snapshot(database: Database, *, moved_too: bool = False) -> Iterator[Snapshot]:
    name = database.name
    if isinstance(database, Sqlite) and not database.path.is_file():
        why = "it is a folder" if database.path.is_dir() else "there is no such file"
        raise StoreError(f"there is no ledger in {name}: {why}")
    with reading(database) as connection:
        schema, moved = stamp_of(connection, name)
        if schema is None:
            raise StoreError(f"there is no ledger in {name}: it is empty")
        if moved and not moved_too:
            raise StoreError(f"{name} is no longer the ledger: `partita db copy` has moved it to another database")
        yield Snapshot(connection, name, schema, moved)


@contextmanager
def up_to_date(source: Snapshot) -> Iterator[Snapshot]:
    """An older ledger is migrated in a temporary copy."""
    if source.schema == schemas()[0]:
        yield source
        return
    with draft_in(Path(tempfile.gettempdir())) as draft, filling(draft) as connection:
        duplicate(source, connection)
        migrate(connection, source.name)
        yield Snapshot(connection, source.name, schemas()[0], source.moved)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A new file that only its owner can read. It is removed, unless it has been renamed."""
    descriptor, name = tempfile.mkstemp(".draft", ".partita-", folder)
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def filling(draft: Path) -> Iterator[Connection]:
    with closing(Sqlite(draft)) as database:
        # A draft that fails is thrown away, so a journal would only be one more file to leave behind.
        event.listen(database.engine, "connect", lambda raw, _: raw.execute("PRAGMA journal_mode=MEMORY"))
        with database.engine.begin() as connection:
            yield connection


def duplicate(source: Snapshot, empty: Connection) -> None:
    """With the source's own schema, so that the release which wrote it can read the copy."""
    command.upgrade(alembic_config(connection=empty), source.schema)
    metadata = tables.metadata
    if source.schema != schemas()[0]:
        metadata = MetaData()
        metadata.reflect(empty, only=lambda name, _: name != "alembic_version")
    transfer(source, empty, metadata)


def transfer(source: Snapshot, target: Connection, metadata: MetaData = tables.metadata) -> None:
    """Into empty tables. Ids come along, and with them the order of arrival."""
    takes_nul = target.dialect.name == "sqlite"
    for table in metadata.sorted_tables:
        names = table.c.keys()
        for rows in batches(source.connection, table):
            values = rows if takes_nul else (map(_without_nul, row) for row in rows)
            target.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in values])


def batches(connection: Connection, table: Table) -> Iterator[Sequence[Row[Any]]]:
    size = _PARTS_AT_A_TIME if any(isinstance(column.type, LargeBinary) for column in table.c) else _ROWS_AT_A_TIME
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=size)
    with connection.execute(query) as result:
        yield from result.partitions()


def _without_nul(value: object) -> object:
    """An earlier release let one into the history, and PostgreSQL's text cannot hold it."""
    return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(value, str) else value
