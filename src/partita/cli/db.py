"""`partita db`."""

import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Group, Parameter
from rich.filesize import decimal

from partita.cli.failure import Failure, Usage
from partita.cli.options import Flag
from partita.cli.terminal import show
from partita.cli.wording import counted

if TYPE_CHECKING:
    from partita.ledger.store.database import Database
    from partita.ledger.store.verifying import Verdict

_MOST_PROBLEMS = 100
_AFTER_A_RESTORE = (
    "When you start the server:",
    "- No node takes claims until its agent has reported all that it holds.",
    "- Claims made since the backup are forgotten. Their partitions are kept, and `partita adopt` lists them.",
    "- Claims released since the backup are back, and are built again where their place is free.",
    "- Tokens revoked since the backup are valid again, so revoke them again. Those made since are unknown.",
)

db = App(name="db", help="Back up, restore, verify or move the ledger.")


@Parameter(name="*", group=Group("The ledger, as for `partita serve`", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Ledger:
    data: Annotated[Path | None, Parameter(metavar="DIR")] = None
    """Its folder. By default ~/.local/share/partita."""

    db: Annotated[str | None, Parameter(metavar="URL")] = None
    """Its URL. By default PARTITA_DB."""

    settings: Annotated[Path | None, Parameter(metavar="FILE")] = None
    """The server's settings file."""


_DEFAULT = Ledger()


@db.command(sort_key=0)
def backup(file: str, /, *, ledger: Ledger = _DEFAULT) -> None:
    """Write all of the ledger to a file. Servers go on meanwhile.

    Parameters
    ----------
    file
        The backup. An older one of this name is replaced once the new one is whole.
    """
    from partita.ledger.store.copying import back_up

    path = _path(file)
    with _database(_place(ledger)) as database:
        revision = back_up(database, path)
    show(f"Backed up revision {revision} of {database.name} to {path} ({decimal(path.stat().st_size)}).")


@db.command(sort_key=1)
def restore(file: str, /, *, overwrite: Flag = False, ledger: Ledger = _DEFAULT) -> None:
    """Make a backup the ledger, in a new epoch. Stop every server first.

    Parameters
    ----------
    file
        The backup. It is verified first, and never changed.
    overwrite
        Replace the ledger that is there. What it has gained since the backup is lost.
    """
    from partita.ledger.store import copying

    with _database(_path(file)) as source, _database(_place(ledger)) as target:
        verdict = copying.restore(source, target, overwrite=overwrite)
    show(f"Restored {source.name} to {target.name}.", *_described(verdict), *_AFTER_A_RESTORE)


@db.command(sort_key=2)
def verify(file: str | None = None, /, *, ledger: Ledger = _DEFAULT) -> None:
    """Check the ledger or a backup, and change nothing. Servers go on meanwhile.

    Parameters
    ----------
    file
        A backup, in place of the ledger.
    """
    from partita.ledger.store import copying

    if file is not None and ledger != _DEFAULT:
        raise Usage("give a file or the ledger's place, not both")
    with _database(_place(ledger) if file is None else _path(file)) as database:
        verdict = copying.verify(database, moved_too=file is not None)
    show(f"{database.name} is sound.", *_described(verdict))


@db.command(sort_key=3)
def copy(*, to: Annotated[str, Parameter(metavar="URL")], ledger: Ledger = _DEFAULT) -> None:
    """Move the ledger to an empty database, from SQLite to PostgreSQL or back. Stop every server first.

    Agents carry on, and nothing is rebuilt. No server will serve the old database again.

    Parameters
    ----------
    to
        Such as postgresql://partita@db/partita, or sqlite:////var/lib/partita/ledger.db.
    """
    from partita.ledger.store.copying import move

    with _database(_place(ledger)) as source, _database(to) as target:
        verdict = move(source, target)
    show(
        f"Copied {source.name} to {target.name}.",
        *_described(verdict),
        "Start the server with the new database. The old one keeps its rows, and is marked so that none serves it.",
    )


def _path(word: str) -> Path:
    if "://" in word or not word:
        # Not repeated, since it may hold a password.
        raise Usage("a backup is the name of a file; give a database's URL with --db")
    return Path(word)


def _place(ledger: Ledger) -> Path | str:
    from partita.cli.serving import server_settings
    from partita.ledger.store.sqlite import FILE_NAME

    settings = server_settings(ledger.settings, ledger.data, ledger.db, None, None)
    default = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "partita"
    return settings.db or Path(settings.data or default) / FILE_NAME


@contextmanager
def _database(where: Path | str) -> Iterator["Database"]:
    from partita.ledger.store.copying import Damaged
    from partita.ledger.store.database import StoreError
    from partita.ledger.store.opening import database_at

    # So that a time-out's SIGTERM removes the draft, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(database_at(where)) as database:
            yield database
    except Damaged as error:
        show(*error.problems[:_MOST_PROBLEMS])
        raise Failure(f"{error}, with {counted(len(error.problems), 'problem')}. Nothing was changed.") from None
    except StoreError as error:
        raise Failure(str(error)) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _described(verdict: "Verdict") -> tuple[str, str]:
    nouns = {"claims": "claim", "nodes": "node", "devices": "device", "bitstreams": "bitstream", "tokens": "token"}
    counts = [counted(verdict.rows[table], noun) for table, noun in nouns.items()]
    return (
        f"  Ledger {verdict.ledger}, epoch {verdict.epoch}, revision {verdict.revision}",
        f"  {', '.join(counts)} and {counted(verdict.rows['history'], 'event')}",
    )
