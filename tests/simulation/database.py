"""A real SQLite file that behaves as a database server: it can be shared, cut off, slow to commit, and restored."""

import asyncio
import sqlite3
import tempfile
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

from sqlalchemy import NullPool, create_engine

from partita.ledger.store.database import LockBusy
from partita.ledger.store.opening import opened
from partita.ledger.store.sqlite import Sqlite

from .loop import current

LOCK_SECONDS = 3


class _Cut(sqlite3.OperationalError):
    sqlite_errorcode = sqlite3.SQLITE_IOERR


@cache
def empty_ledger():
    with tempfile.TemporaryDirectory() as folder:
        with opened(path := Path(folder) / "ledger.db"):
            pass
        return path.read_bytes()


class DatabaseServer:
    def __init__(self, world):
        self.world, self.path = world, world.folder / "ledger.db"
        self.path.write_bytes(empty_ledger())
        # It never meets a fault.
        self.direct = sqlite3.connect(self.path, isolation_level=None)
        self.direct.execute("PRAGMA synchronous=OFF")
        self.direct.execute("UPDATE head SET ledger = ?, tag = ?", (str(uuid.uuid4()), str(uuid.uuid4())))
        self.connections, self.listeners = {}, {}
        self.holder = None
        # While it is out of order: how the statements that it refuses begin.
        self.refusing = []

    def close(self):
        self.cut()
        self.direct.close()

    def cut(self, process=None):
        """A commit that is under way outlives its own process."""
        for connection in list(self.connections):
            if process is None or (connection.process is process and not connection.is_committing):
                connection.cut()

    def committed(self):
        world = self.world
        (tag,) = self.direct.execute("SELECT tag FROM head").fetchone()
        world.judge.committed()
        for process, heard in self.listeners.items():
            if not world.faults.fires("notice-lost"):
                process.later(world.chance.uniform(0, 3 if world.faults.fires("notice-late") else 0.002), heard, tag)

    def end_frozen(self):
        """As PostgreSQL's store does: a holder that has said nothing for too long loses its connection."""
        holder = self.holder
        if holder and not holder.is_committing and self.world.loop.now - holder.spoke > LOCK_SECONDS:
            self.world.reach("lock-holder-cut-off", holder.process.name)
            holder.cut()

    def back_up(self):
        with closing(sqlite3.connect(path := self.path.with_name(f"{uuid.uuid4()}.db"))) as copy:
            copy.execute("PRAGMA synchronous=OFF")
            self.direct.backup(copy)
        return path

    def restore(self, backup):
        self.cut()
        with closing(sqlite3.connect(backup)) as copy:
            copy.backup(self.direct)
        self.world.judge.restored()


class _Connection(sqlite3.Connection):
    is_committing = False

    def cursor(self):
        return super().cursor(_Cursor)

    def rollback(self):
        """The pool's own, at a first connection. The store ends its transactions itself."""

    def close(self):
        if not self.is_committing:
            self.cut()

    def cut(self):
        if self.server.connections.pop(self, None):
            if self.server.holder is self:
                self.server.holder = None
            # A statement that is not read to its end would keep its lock, even past `close`.
            for cursor in self.cursors:
                sqlite3.Cursor.close(cursor)
            super().close()

    def land(self):
        if self in self.server.connections:
            super().commit()
            self.cut()
            self.server.committed()


class _Cursor(sqlite3.Cursor):
    def __init__(self, connection):
        super().__init__(connection)
        connection.cursors.append(self)

    def execute(self, sql, parameters=()):
        if sql.startswith("PRAGMA"):
            return super().execute(sql, parameters)
        connection = self.connection
        server, world, process = connection.server, connection.server.world, connection.process
        if connection not in server.connections or connection.is_committing or sql.startswith((*server.refusing,)):
            raise _Cut("the connection was cut")
        is_commit = sql == "COMMIT" and server.holder is connection
        what, writes = "commit" if is_commit else "statement", sql.startswith(("INSERT", "UPDATE", "DELETE"))
        error = _Cut("the connection was cut")
        world.faults.at(what, "before", error, writes or is_commit)
        if is_commit and world.is_shared and world.faults.fires("commit-lands-late"):
            connection.is_committing = True
            world.outside.later(world.chance.uniform(0, world.chance.choice([0.05, 1, 8])), connection.land)
            raise error
        super().execute(sql, parameters)
        connection.spoke = world.loop.now
        if sql == "BEGIN IMMEDIATE":
            server.holder = connection
            if world.faults.fires("frozen-with-lock"):
                process.freeze()
                world.outside.later(world.chance.uniform(0, 3 * LOCK_SECONDS), process.thaw)
        elif server.holder is connection and not connection.in_transaction:
            server.holder = None
        if is_commit:
            server.committed()
        world.faults.at(what, "after", error, writes or is_commit)
        return self


class Remote(Sqlite):
    """One server's way to it."""

    def __init__(self, server):
        self.path, self.name, self.shared = server.path, "the simulated ledger", server.world.is_shared
        self._server = server
        self.engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)

    def _connect(self):
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, factory=_Connection)
        connection.server, connection.process, connection.cursors = self._server, current(), []
        self._server.connections[connection] = True
        return connection

    def prepare(self, connection):
        # Processes die here, and the machine does not.
        connection.execute("PRAGMA synchronous=OFF")

    def lock(self, cursor):
        try:
            return super().lock(cursor)
        except LockBusy:
            self._server.world.reached["lock-busy"] += 1
            self._server.end_frozen()
            raise

    async def listen(self, heard):
        if self.shared:
            self._server.listeners[process := current()] = heard
            try:
                await asyncio.Event().wait()
            finally:
                del self._server.listeners[process]
