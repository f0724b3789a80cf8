"""Putting one ledger in the place of another, or of none: all of it or nothing, and never under a server."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.exc import DBAPIError

from partita.ledger.store import tables
from partita.ledger.store.database import Database, StoreError
from partita.ledger.store.opening import migrate
from partita.ledger.store.snapshots import draft_in, filling, reading, stamp_of
from partita.ledger.store.sqlite import Sqlite

_BUSY_SECONDS = 10
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_SERVERS = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'partita ledger'"


class Occupant(NamedTuple):
    """What is in the target. A damaged one has no id."""

    ledger: str | None = None
    epoch: int = 0
    moved: bool = False


# Raises if that must not be replaced.
Permit = Callable[[Occupant], None]


@contextmanager
def alone_in(database: Database) -> Iterator[Connection]:
    """A transaction beside which no server runs or starts."""
    database.enter()
    with database.upgrading() as connection:
        if database.shared:
            if connection.exec_driver_sql(_SERVERS).first():
                raise StoreError(f"a server is using the ledger {database.name}; stop every replica first")
            # It waits while the other side is read or written.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield connection


@contextmanager
def replacing(target: Database, permit: Permit) -> Iterator[tuple[Connection, Occupant | None]]:
    """Empty tables of the present schema, which take the target's place if the block ends well."""
    with _in_file(target, permit) if isinstance(target, Sqlite) else _in_postgres(target, permit) as opened:
        yield opened


@contextmanager
def _in_postgres(target: Database, permit: Permit) -> Iterator[tuple[Connection, Occupant | None]]:
    with alone_in(target) as connection:
        if occupant := _occupant(connection, target.name):
            permit(occupant)
            schema, _ = stamp_of(connection, target.name)
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = %s", (schema,))
        migrate(connection, target.name)
        # The head first, as everyone takes it. Unlike new tables, these keep their owner and grants.
        connection.exec_driver_sql(f"TRUNCATE {', '.join(tables.metadata.tables)}")
        yield connection, occupant
        count_on(connection)


def count_on(connection: Connection) -> None:
    """Rows that bring their ids leave PostgreSQL's sequences where they were."""
    for _, sequence, highest in sequences(connection):
        # Unlike setval, this is undone with the transaction.
        connection.exec_driver_sql(f"ALTER SEQUENCE {sequence} RESTART WITH {highest + 1}")


def sequences(connection: Connection) -> Iterator[tuple[str, str, int]]:
    """Each table that PostgreSQL numbers, its sequence, and its highest id."""
    for name, table in tables.metadata.tables.items() if connection.dialect.name == "postgresql" else ():
        if (column := table.autoincrement_column) is not None:
            query = select(func.pg_get_serial_sequence(name, column.name), func.coalesce(func.max(column), 0))
            sequence, highest = connection.execute(query).one()
            yield name, sequence, highest


@contextmanager
def _in_file(target: Sqlite, permit: Permit) -> Iterator[tuple[Connection, Occupant | None]]:
    target.enter()
    path, occupant = target.path.resolve(), None
    owner = (path if path.exists() else path.parent).stat()
    _give(Path(f"{path}.lock"), owner)
    if path.exists():
        if not path.is_file():
            raise StoreError(f"{target.name} is not a file")
        occupant = Occupant()
        with _unless_damaged(), reading(target) as connection:
            occupant = _occupant(connection, target.name)
        if occupant:
            permit(occupant)
    with draft_in(path.parent) as draft:
        with filling(draft) as connection:
            migrate(connection, target.name)
            yield connection, occupant
        with closing(sqlite3.connect(draft)) as raw:
            # As a server would. It tells a ledger from a backup, which the next backup may replace.
            raw.execute("PRAGMA journal_mode=WAL")
        _give(draft, owner)
        if path.exists():
            # So that the old ledger is whole without its log, should the power fail before the rename.
            with _unless_damaged(), closing(sqlite3.connect(path, _BUSY_SECONDS)) as raw:
                if raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise StoreError(f"another program is using the ledger {target.name}")
        put_in_place(draft, path)


def _give(path: Path, owner: os.stat_result) -> None:
    """Root may be doing this for the server's user."""
    with suppress(PermissionError):
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def put_in_place(draft: Path, path: Path) -> None:
    """A log that outlived its file would be played into the new one, so it goes first."""
    _sync(draft)
    for suffix in ("-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    _sync(path.parent)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _occupant(connection: Connection, name: str) -> Occupant | None:
    has_lost_its_stamp = MigrationContext.configure(connection).get_current_revision() is None
    if has_lost_its_stamp and {"head", "claims", "devices"} <= set(inspect(connection).get_table_names()):
        return Occupant()
    schema, moved = stamp_of(connection, name)
    if schema is None:
        return None
    head = connection.execute(select(tables.head.c.ledger, tables.head.c.epoch)).first()
    return Occupant(head.ledger, head.epoch, moved) if head and isinstance(head.epoch, int) else Occupant()


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """A full disk or a missing permission is no damage."""
    try:
        yield
    except (DBAPIError, sqlite3.DatabaseError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        if getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE:
            raise
