"""What the store needs of a database. `sqlite` and `postgres` each give it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Column, Connection, Engine, Table
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

# With the schema, since a newer server may upgrade it while this one runs.
READ_HEAD = "SELECT revision, tag, position, epoch, ledger, (SELECT version_num FROM alembic_version) FROM head"

# SQL, and a value for each `?` in it.
Statement = tuple[Any, ...]


class StoreError(Exception):
    """The database cannot be used. The message is one line for the operator."""


class LockBusy(StoreError):
    pass


class Database(ABC):
    engine: Engine
    # For messages. It has no password.
    name: str
    # Whether other servers may be writing to it. If not, `lock` never waits.
    shared: bool
    # The driver's mark for a parameter.
    parameter: str
    begin_snapshot: str

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error, OSError) as error:
            # The driver's own first line, without the statement and its values.
            cause = str(error.orig if isinstance(error, DBAPIError) else error)
            raise StoreError(f"{doing}: {cause.partition(chr(10))[0]}") from error

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def enter(self) -> None:
        """Become one of its servers, until `close`."""

    @abstractmethod
    @contextmanager
    def upgrading(self) -> Iterator[Connection]:
        """A transaction in which to change the schema, one server at a time."""

    @abstractmethod
    def prepare(self, connection: Any) -> None:
        """Set up the driver's connection for a store, which begins and ends its own transactions."""

    @abstractmethod
    def lock(self, cursor: DBAPICursor) -> Sequence[Any] | None:
        """Begin with the write lock, and give the row of READ_HEAD. Raises LockBusy, with no transaction left open."""

    @abstractmethod
    def end(self, cursor: DBAPICursor, how: str) -> None:
        """COMMIT or ROLLBACK. It raises unless a commit is as durable as the database is set to make it."""

    @abstractmethod
    def next_id(self, table: Table) -> str:
        """For an UPDATE: the id that a new row would get."""

    @abstractmethod
    def unpacked(self, columns: Sequence[Column[Any]]) -> str:
        """A SELECT of the rows in one parameter, a JSON list of lists. So a batch takes one call for each table."""

    @abstractmethod
    def together(self, writes: Sequence[Statement]) -> Sequence[Statement]:
        """A batch's writes, of which none depends on another, in as few calls as can be. The last moves the head."""

    @abstractmethod
    async def listen(self, heard: Callable[[str], None]) -> None:
        """Tell of each commit's tag. Some may be missed."""
