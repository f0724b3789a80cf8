"""Opening the database: SQLite's settings, the one-server lock, and migrations."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

FILE_NAME = "ledger.db"
_BUSY_SECONDS = 10


class StoreError(Exception):
    """The database cannot be used. The message is one line for the operator."""


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        # The driver's own words, without the statement and its values.
        raise StoreError(f"{doing}: {error.orig if isinstance(error, DBAPIError) else error}") from error


def file_of(url: str) -> Path:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise StoreError("the database URL is malformed; it should look like sqlite:///path/to/ledger.db") from None
    if parsed.get_backend_name() != "sqlite":
        raise StoreError(f"this version stores its ledger in SQLite only, not in {parsed.get_backend_name()}")
    if parsed.database in (None, "", ":memory:"):
        raise StoreError("the database URL names no file, and claims must outlive the server")
    return Path(str(parsed.database))


@contextmanager
def opened(path: Path) -> Iterator[Engine]:
    """An engine on a database with the present schema. Set the option `writes` to begin with the write lock."""
    doing = f"cannot open the ledger {path}"
    with translated(doing):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = Path(f"{path.resolve()}.lock").open("a")  # noqa: SIM115
    engine = create_engine(
        URL.create("sqlite", database=str(path)), connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None}
    )
    event.listen(engine, "connect", _make_durable)
    event.listen(engine, "begin", _begin)
    with lock:
        try:
            flock(lock, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another server is using the ledger {path}") from None
        try:
            with translated(doing), engine.connect() as connection:
                with connection.execution_options(writes=True).begin():
                    _migrate(connection, path)
                # Only now, since this rewrites the header even of a file that was refused.
                connection.connection.cursor().execute("PRAGMA journal_mode=WAL")
            yield engine
        finally:
            engine.dispose()


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")


def _begin(connection: Connection) -> None:
    # sqlite3 left to itself begins late, and lets a schema change survive a rollback.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def _migrate(connection: Connection, path: Path) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "partita.ledger.store:migrations")
    version = MigrationContext.configure(connection).get_current_revision()
    if version is None and inspect(connection).get_table_names():
        raise StoreError(f"{path} is a database of some other program")
    if version not in (None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())):
        raise StoreError(f"{path} has the schema {version}, which this version does not know; is it from a newer one?")
    command.upgrade(config, "head")
