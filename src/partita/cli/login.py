"""`partita login`, `logout` and `whoami`."""

import getpass
import os
import sys
from pathlib import Path

from partita.cli.access import described
from partita.cli.failure import Failure
from partita.cli.options import COMMON, Common, connected
from partita.cli.secrecy import ignored_admin_token
from partita.cli.terminal import show, show_json
from partita.client import Client, Unauthorized
from partita.client.connection import Connection, find, login_file, store_login
from partita.client.private import checked_token


def login(server: str, /, *, ca: Path | None = None) -> None:
    """Store a server's address and your token, for later commands.

    It asks for the token, or reads it from standard input.

    Parameters
    ----------
    server
        Such as https://partita.example.org:7878.
    ca
        A PEM file of the authority that signed its certificate. By default PARTITA_CA, or else the system's.
    """
    found = find(server, ca=str(ca) if ca else None, use_login=False)
    try:
        token = checked_token(getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline())
    except (EOFError, UnicodeDecodeError):
        token = ""
    if not token:
        raise Failure("no token was given; type it when asked, or send it to standard input")
    connection = Connection(found.server, token, found.ca and str(Path(found.ca).absolute()))
    try:
        with Client._over(connection) as client:
            own = client.whoami()
    except Unauthorized as error:
        raise Failure(f"{error} Nothing was stored.") from None
    store_login(connection)
    show(f"Logged in to {connection.server} as {own.name}: {described(own)}.", f"The token is in {login_file()}.")
    if (used := find().server) != connection.server:
        why = "PARTITA_SERVER names it" if os.environ.get("PARTITA_SERVER") else "you run it on this machine"
        show(f"Commands go to {used} while {why}.")
    if os.environ.get("PARTITA_TOKEN"):
        show("Commands send PARTITA_TOKEN while it is set.")


def logout() -> None:
    """Forget the stored server and token. The token stays valid until it is revoked."""
    try:
        login_file().unlink()
    except FileNotFoundError:
        show("You were not logged in.")
    except OSError as error:
        raise Failure(f"cannot remove {login_file()}: {error.strerror}") from None
    else:
        show("Logged out.")


def whoami(*, options: Common = COMMON) -> None:
    """Say which server commands go to, and as whom."""
    with connected(options) as client:
        own = client.whoami()
    if options.json:
        show_json(own)
    else:
        note = own.name != "admin" and ignored_admin_token()
        show(f"{own.name} at {client.server}: {described(own)}.", *([note] if note else ()))
