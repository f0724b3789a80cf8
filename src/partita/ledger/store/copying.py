"""Backing up, verifying, restoring and moving a ledger. Each reads one snapshot, and writes all of it or nothing."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, select, text

from partita.ledger.store import tables
from partita.ledger.store.database import Database, StoreError
from partita.ledger.store.replacing import Occupant, alone_in, put_in_place, replacing
from partita.ledger.store.snapshots import (
    MOVED,
    Snapshot,
    draft_in,
    duplicate,
    filling,
    snapshot,
    transfer,
    up_to_date,
)
from partita.ledger.store.sqlite import Sqlite
from partita.ledger.store.verifying import Verdict, examine, integrity


class Damaged(StoreError):
    def __init__(self, name: str, problems: list[str]) -> None:
        super().__init__(f"{name} is damaged")
        self.problems = problems


@contextmanager
def _failing_as(doing: str, *databases: Database) -> Iterator[None]:
    """Each store's driver has errors of its own."""
    with ExitStack() as stack:
        for database in databases:
            stack.enter_context(database.translated(doing))
        yield


@contextmanager
def _sound(database: Database, *, moved_too: bool = False) -> Iterator[tuple[Snapshot, Verdict]]:
    """A snapshot with the present schema that has passed every check."""
    with snapshot(database, moved_too=moved_too) as stored:
        if problems := integrity(stored):
            raise Damaged(database.name, problems)
        with up_to_date(stored) as source:
            if (verdict := examine(source)).problems:
                raise Damaged(database.name, verdict.problems)
            yield source, verdict


def verify(database: Database, *, moved_too: bool = False) -> Verdict:
    """Raises Damaged."""
    with database.translated(f"cannot read {database.name}"), _sound(database, moved_too=moved_too) as (_, verdict):
        return verdict


def back_up(database: Database, path: Path) -> int:
    """Returns the revision that it holds."""
    with closing(Sqlite(path)) as file, _failing_as(f"cannot back up {database.name} to {path}", database, file):
        if not (folder := path.resolve().parent).is_dir():
            raise StoreError(f"cannot write the backup {path}: there is no folder {folder}")
        if path.is_dir():
            raise StoreError(f"{path} is a folder; name the backup's file, such as {path / 'backup.db'}")
        with snapshot(database) as source:
            if path.exists():
                _check_is_backup(file)
            revision = source.connection.execute(select(tables.head.c.revision)).scalar_one()
            with draft_in(folder) as draft:
                with filling(draft) as connection:
                    duplicate(source, connection)
                put_in_place(draft, path.resolve())
    return int(revision)


def _check_is_backup(file: Sqlite) -> None:
    """A ledger that has been served, or restored, is in WAL mode, and a backup is not."""
    try:
        with file.translated(f"cannot read {file.name}"), snapshot(file) as old:
            if old.connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
                raise StoreError(f"{file.name} is a server's ledger")
    except StoreError as error:
        raise StoreError(f"a backup replaces only an older backup, and {error}") from None


def restore(backup: Database, target: Database, *, overwrite: bool) -> Verdict:
    """Returns the backup's verdict, with the new epoch."""

    def permit(occupant: Occupant) -> None:
        if not overwrite:
            held = f"holds the ledger {occupant.ledger}" if occupant.ledger else "exists, and is no sound ledger"
            raise StoreError(f"{target.name} {held}. To replace it, add --overwrite.")

    with (
        _failing_as(f"cannot restore {backup.name} to {target.name}", backup, target),
        _sound(backup, moved_too=True) as (source, verdict),
        replacing(target, permit) as (connection, occupant),
    ):
        transfer(source, connection)
        verdict.epoch = max(verdict.epoch, occupant.epoch if occupant else 0) + 1
        _start_epoch(connection, verdict.epoch, verdict.revision)
    return verdict


def _start_epoch(connection: Connection, epoch: int, revision: int) -> None:
    """In the same transaction, so that no server ever finds the old rows in their old epoch."""
    connection.execute(tables.head.update().values(epoch=epoch, revision=revision + 1, tag=str(uuid.uuid4())))
    last = connection.scalar(select(func.max(tables.history.c.id))) or 0
    event = {"who": "operator", "what": "new-epoch", "why": f"restored from a backup of revision {revision}"}
    connection.execute(tables.history.insert().values(id=last + 1, revision=revision + 1, time=time.time(), **event))


def move(database: Database, target: Database) -> Verdict:
    """The same ledger in another database. The source is marked, so that two of it can never be served."""

    def permit(occupant: Occupant) -> None:
        if not (occupant.moved and occupant.ledger == ledger):
            raise StoreError(f"{target.name} is not empty, and a ledger is copied only into an empty database")

    doing = f"cannot copy {database.name} to {target.name}"
    with ExitStack() as held, _failing_as(doing, database, target):
        with snapshot(database) as first:
            ledger = first.connection.scalar(select(tables.head.c.ledger))
        with replacing(target, permit) as (connection, _):
            # Committed after the target, so that a copy which fails leaves the source as it was.
            _mark_moved(held.enter_context(alone_in(database)))
            with _sound(database) as (source, verdict):
                transfer(source, connection)
        with database.translated(
            f"{target.name} has the ledger now, so never serve {database.name}; marking it failed"
        ):
            held.close()
    return verdict


def _mark_moved(connection: Connection) -> None:
    # The new tag stops a replica that was cut off until now.
    connection.execute(tables.head.update().values(tag=str(uuid.uuid4())))
    connection.execute(text("UPDATE alembic_version SET version_num = :mark || version_num"), {"mark": MOVED})
