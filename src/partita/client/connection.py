"""Which server to talk to, and with what token.

A server on this machine leaves a note in its user's cache folder, so that a second terminal needs no set-up.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from pathlib import Path

import httpx
import msgspec

from partita.api import DEFAULT_PORT
from partita.client.errors import PartitaError


class Connection(msgspec.Struct, frozen=True):
    server: str
    token: str | None

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})


def find(server: str | None = None, token: str | None = None) -> Connection:
    """Arguments come first, then PARTITA_SERVER and PARTITA_TOKEN, then the newest server that this user runs here."""
    server = server or os.environ.get("PARTITA_SERVER")
    token = (token or os.environ.get("PARTITA_TOKEN") or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise PartitaError("the token has characters that no token has; copy it again")
    server = _checked(server) if server else None
    for local in () if server and token else _running():
        # A note's token goes to that server and no other.
        if server is None or server.replace("//localhost:", "//127.0.0.1:") == local.server:
            return Connection(local.server, token or local.token)
    return Connection(server or f"http://127.0.0.1:{DEFAULT_PORT}", token or None)


def _checked(server: str) -> str:
    address = (server if "://" in server else f"http://{server}").strip().rstrip("/")
    with suppress(httpx.InvalidURL):
        url = httpx.URL(address)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return address
    raise PartitaError(f"{server!r} is not a server's address, such as http://127.0.0.1:{DEFAULT_PORT}")


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "partita" / "servers"


def _running() -> Iterator[Connection]:
    notes = []
    for path in _folder().glob("*.json"):
        with suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
            try:
                flock(file, LOCK_SH | LOCK_NB)
            except BlockingIOError:
                # Its server holds the lock for as long as it runs, however it ends.
                notes.append((os.fstat(file.fileno()).st_mtime_ns, msgspec.json.decode(file.read(), type=Connection)))
            else:
                path.unlink()
    return (connection for _, connection in sorted(notes, key=lambda note: note[0], reverse=True))


@contextmanager
def announced(connection: Connection) -> Iterator[None]:
    """Leave the note, readable by this user alone, while a server runs. Raises OSError if it cannot."""
    folder = _folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    list(_running())  # clears away the notes of servers that were killed
    path = folder / f"{os.getpid()}.json"
    draft = path.with_suffix(".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", buffering=0) as file:
        flock(file, LOCK_EX)
        file.write(msgspec.json.encode(connection))
        draft.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
