"""The ledger in a file, for one server."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Column, Connection, Table, create_engine, event
from sqlalchemy.engine.interfaces import DBAPICursor

from partita.ledger.store.database import READ_HEAD, Database, LockBusy, Statement, StoreError

FILE_NAME = "ledger.db"
_BUSY_SECONDS = 10
# A large transaction grows the write-ahead log, which is then cut back to this.
_MOST_LOG_BYTES = 64 * 2**20


class Sqlite(Database):
    shared = False
    parameter = "?"
    begin_snapshot = "BEGIN"

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)), connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None}
        )
        event.listen(self.engine, "connect", _make_durable)
        event.listen(self.engine, "begin", _begin)
        self._held = ExitStack()

    def close(self) -> None:
        self.engine.dispose()
        self._held.close()

    def enter(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._held.enter_context(Path(f"{self.path.resolve()}.lock").open("a"))  # noqa: SIM115
        try:
            flock(lock, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another server is using the ledger {self.name}; stop it first") from None

    @contextmanager
    def upgrading(self) -> Iterator[Connection]:
        if not self.path.exists():
            # SQLite would let everyone read it. Its logs take the same mode.
            self.path.touch(0o600)
        with self.engine.connect() as connection:
            with connection.execution_options(writes=True).begin():
                yield connection
            # Only now, since this rewrites the header even of a file that was refused.
            connection.connection.cursor().execute("PRAGMA journal_mode=WAL")

    def prepare(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA busy_timeout=0")
        connection.execute(f"PRAGMA journal_size_limit={_MOST_LOG_BYTES}")

    def lock(self, cursor: DBAPICursor) -> Sequence[Any] | None:
        try:
            cursor.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise LockBusy("cannot lock the ledger: another program holds its lock") from None
            raise
        cursor.execute(READ_HEAD)
        return cursor.fetchone()

    def end(self, cursor: DBAPICursor, how: str) -> None:
        cursor.execute(how)

    def next_id(self, table: Table) -> str:
        return f"(SELECT max(id) + 1 FROM {table.name})"

    def unpacked(self, columns: Sequence[Column[Any]]) -> str:
        values = ", ".join(f"json_extract(value, '$[{i}]')" for i in range(len(columns)))
        # Without a WHERE, the ON CONFLICT that may follow would be read as part of a join.
        return f"SELECT {values} FROM json_each(?) WHERE true"

    def together(self, writes: Sequence[Statement]) -> Sequence[Statement]:
        return writes

    async def listen(self, heard: Callable[[str], None]) -> None:
        """There is nobody to hear."""


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")


def _begin(connection: Connection) -> None:
    # sqlite3 left to itself begins late, and lets a schema change survive a rollback.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
