"""The ledger in PostgreSQL, for any number of equal replicas."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from sqlalchemy import URL, Column, Connection, Table, create_engine
from sqlalchemy.engine.interfaces import DBAPICursor

from partita.ledger.store.database import READ_HEAD, Database, LockBusy, Statement, StoreError

_CHANNEL = "partita"
_UPGRADE_LOCK = int.from_bytes(b"partita")
# Without these, a database host that vanishes is waited for for many minutes. The URL can override them.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
    "application_name": "partita",
}
_PLACE = ("host", "hostaddr", "port", "dbname", "service")
# Only a store's own connection has this name, so a backup or an operator's session is never ended.
_STORE = "partita ledger"
_SETTINGS = f"""
    SET application_name = '{_STORE}';
    SET lock_timeout = '250ms';  -- One try. Reads are served between tries.
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    -- Rows are found by key. A plan that was made while a table was small would go on scanning it.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
"""
# PostgreSQL's own time-outs miss a client that stops in the middle of a message, or does not read its reply.
_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = '{_STORE}' AND wait_event_type = 'Client' AND state_change < now() - %s * interval '1 s'
    AND backend_xid IS NOT NULL AND pid IN (
        SELECT pid FROM pg_locks WHERE relation = 'head'::regclass
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
"""

log = logging.getLogger(__name__)


class Postgres(Database):
    shared = True
    parameter = "%s"
    begin_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: URL, lock_seconds: float) -> None:
        # Of the parameters only those that say where it is, since others may be secret.
        place = "&".join(f"{key}={one}" for key in _PLACE for one in url.normalized_query.get(key, ()))
        shown = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        self.name = f"{shown}?{place}" if place else shown
        self._lock_seconds = lock_seconds
        url = url.set(drivername="postgresql+psycopg", query={**_DEFAULTS, **url.query, "client_encoding": "utf8"})
        self.engine = create_engine(url, pool_pre_ping=True, hide_parameters=True)

    def close(self) -> None:
        self.engine.dispose()

    def enter(self) -> None:
        with self.engine.connect() as connection:
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise StoreError(f"{self.name} has the encoding {encoding}; create it with ENCODING 'UTF8'")

    @contextmanager
    def upgrading(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="READ COMMITTED") as connection:
            # So that a replica which freezes as it starts does not keep the others from starting.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
            yield connection
            connection.commit()

    def prepare(self, connection: psycopg.Connection) -> None:
        connection.autocommit = True
        connection.execute(_SETTINGS)

    def lock(self, cursor: DBAPICursor) -> Sequence[Any] | None:
        try:
            cursor.execute(f"BEGIN; {READ_HEAD} FOR UPDATE")
        except psycopg.errors.LockNotAvailable:
            cursor.execute("ROLLBACK")
            cursor.execute(_END_FROZEN, (self._lock_seconds,))
            if cursor.fetchall():
                log.warning("another replica held the lock for %g s in silence, and was cut off", self._lock_seconds)
            raise LockBusy("cannot lock the ledger: another session holds its lock") from None
        cursor.nextset()
        return cursor.fetchone()

    def end(self, cursor: Any, how: str) -> None:
        # A COMMIT that is cancelled while it waits for a standby succeeds, with only a warning.
        warned_by: list[str | None] = []

        def note(warning: psycopg.errors.Diagnostic) -> None:
            warned_by.append(warning.source_function)

        cursor.connection.add_notice_handler(note)
        try:
            cursor.execute(how)
        finally:
            cursor.connection.remove_notice_handler(note)
        if "SyncRepWaitForLSN" in warned_by:
            raise StoreError("cannot commit to the ledger: the wait for a standby was cancelled")

    def next_id(self, table: Table) -> str:
        return "excluded.id"

    def unpacked(self, columns: Sequence[Column[Any]]) -> str:
        types = (column.type.compile(self.engine.dialect) for column in columns)
        values = ", ".join(f"(value->>{i})::{kind}" for i, kind in enumerate(types))
        return f"SELECT {values} FROM jsonb_array_elements(%s::jsonb)"

    def together(self, writes: Sequence[Statement]) -> Sequence[Statement]:
        others = ", ".join([f"write{i} AS ({write[0]})" for i, write in enumerate(writes[:-1])])
        sql = f"WITH {others} {writes[-1][0]} RETURNING pg_notify('{_CHANNEL}', tag)"
        return [(sql, *[value for write in writes for value in write[1:]])]

    async def listen(self, heard: Callable[[str], None]) -> None:
        _, options = self.engine.dialect.create_connect_args(self.engine.url)
        address = make_conninfo(**{key: value for key, value in options.items() if key != "context"})
        while True:
            # The store's own connection meets the same fault, and reports it.
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(address, autocommit=True) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    heard("")
                    async for notice in connection.notifies():
                        heard(notice.payload)
            await asyncio.sleep(1)
