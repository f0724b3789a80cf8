"""Which server to talk to, with what token, and how to know it.

A server on this machine leaves a note in its user's cache folder, so that a second terminal needs no set-up.
"""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from functools import cache
from ipaddress import ip_address
from pathlib import Path

import httpx
import msgspec

from partita.api import DEFAULT_PORT
from partita.client.errors import PartitaError
from partita.client.private import checked_token, write_private


class Connection(msgspec.Struct, frozen=True, omit_defaults=True):
    server: str
    token: str | None
    # A file of the authorities to trust, in place of the system's.
    ca: str | None = None
    # The very certificate of a server on this machine, whatever names it has.
    certificate: str | None = None

    def __repr__(self) -> str:
        return f"Connection({self.server!r})"

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | bearer(self.token)

    @property
    def trust(self) -> ssl.SSLContext:
        return _trust(self.ca, self.certificate)


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


@cache
def _trust(ca: str | None, certificate: str | None) -> ssl.SSLContext:
    """Loading the certificates is slow, and a demo has many links."""
    if certificate:
        context = ssl.create_default_context(cadata=certificate)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.check_hostname = False
        return context
    try:
        return ssl.create_default_context(cadata=None if ca is None else _pem(ca))
    except (ssl.SSLError, ValueError):
        raise PartitaError(f"the CA file {ca} holds no certificate in PEM form") from None
    except OSError as error:
        raise PartitaError(f"cannot read the CA file {ca}: {error.strerror}") from None


def _pem(path: str) -> str:
    """Never empty, which would stand for the system's authorities."""
    return Path(path).read_text("ascii", errors="ignore") + "\n"


def find(
    server: str | None = None, token: str | None = None, ca: str | None = None, *, use_login: bool = True
) -> Connection:
    """Arguments come first, and then the environment. docs/access.md gives the whole order."""
    server = server or os.environ.get("PARTITA_SERVER")
    token = checked_token(token or os.environ.get("PARTITA_TOKEN") or "")
    named = checked_address(server, "https" if ca else "http") if server else None
    ca = ca or os.environ.get("PARTITA_CA") or None
    if named and ca and named.startswith("http:") and not is_loopback(httpx.URL(named).host):
        raise PartitaError(f"a CA file is given, but {named} would not use TLS; write https://")
    if named and token and (ca or named.startswith("http:")):
        return Connection(named, token, ca)
    running = list(_running())
    logins = [login] if use_login and (login := stored_login()) else []
    server = named or next((known.server for known in running + logins), f"http://127.0.0.1:{DEFAULT_PORT}")
    # What is stored for a server goes to that server and no other.
    its = [known for known in logins + running if _same(known.server, server)]
    token = token or next((known.token for known in its if known.token), "")
    certificate = None if named and ca else next((known.certificate for known in its if known.certificate), None)
    ca = ca or next((known.ca for known in its if known.ca), None)
    if its and (certificate or server.startswith("http:")):
        # `localhost` might lead to another program, on ::1.
        server = its[0].server
    return Connection(server, token or None, ca, certificate)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _same(one: str, other: str) -> bool:
    return one.replace("//localhost:", "//127.0.0.1:") == other.replace("//localhost:", "//127.0.0.1:")


def checked_address(server: str, scheme: str = "http") -> str:
    """`scheme` is for an address that has none."""
    if set(server) & set("@?#"):
        raise PartitaError("a server's address has no user, password or query; a token goes in PARTITA_TOKEN")
    address = (server if "://" in server else f"{scheme}://{server}").strip().rstrip("/")
    with suppress(httpx.InvalidURL):
        url = httpx.URL(address)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return address
    raise PartitaError(f"{server!r} is not a server's address, such as http://127.0.0.1:{DEFAULT_PORT}")


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "partita" / "login.json"


def stored_login() -> Connection | None:
    path = login_file()
    try:
        login = msgspec.json.decode(path.read_text("utf-8-sig"), type=Connection)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        # A service may have a home that it cannot enter.
        return None
    except (OSError, ValueError, RecursionError):
        raise PartitaError(f"{path} is damaged; `partita logout` removes it") from None
    return Connection(checked_address(login.server), checked_token(login.token or ""), login.ca)


def store_login(login: Connection) -> None:
    write_private(login_file(), msgspec.json.encode(login) + b"\n")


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
