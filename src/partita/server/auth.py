"""Whose token a request bears."""

import os
import secrets
import time
from pathlib import Path

from partita.api.tokens import hashed, name_in
from partita.core.access import Token, Unauthorized
from partita.core.errors import Interrupted, Overloaded
from partita.core.fleet import Fleet
from partita.core.tokens import valid
from partita.ledger.ledger import Ledger
from partita.ledger.store.database import StoreError

TOKEN_FILE = "admin-token"
MOST_STRANGERS = 1024
UNREADABLE = "The server cannot read its ledger."


class Tokens:
    """The server's own admin token, which needs no ledger, and the ledger's.

    Hashes are compared, so the time that a comparison takes says nothing of a token.
    """

    def __init__(self, admin: str) -> None:
        self.admin = Token("admin", "admin", hashed(admin))
        self.strangers = 0

    async def bearer(self, ledger: Ledger, authorization: str | None) -> Token:
        """A replica may be a moment behind, so a request checks again once it has caught up."""
        scheme, _, text = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not (text := text.strip()):
            raise Unauthorized("A token is needed, in the header `Authorization: Bearer TOKEN`.")
        its_hash = hashed(text)
        return self.admin if its_hash == self.admin.hash else await self._found(ledger, name_in(text), its_hash)

    async def confirm(self, ledger: Ledger, token: Token) -> None:
        if token is not self.admin:
            await self._found(ledger, token.name, token.hash)

    def check(self, fleet: Fleet, token: Token) -> None:
        if token is not self.admin:
            valid(fleet, token.name, token.hash, time.time())

    async def read_for_stranger(self, ledger: Ledger) -> Fleet:
        """`Ledger.read` for a caller with no valid token. Only so many may wait, and none is told why it fails."""
        if self.strangers >= MOST_STRANGERS:
            raise Overloaded(f"The server is at its limit of {MOST_STRANGERS:,} unknown callers. Try again soon.")
        self.strangers += 1
        try:
            return await ledger.read()
        except StoreError:
            raise Interrupted(UNREADABLE) from None
        finally:
            self.strangers -= 1

    async def _found(self, ledger: Ledger, name: str, its_hash: str) -> Token:
        try:
            return valid(ledger.peek(), name, its_hash, time.time())
        except Unauthorized:
            # Another replica may just have made it.
            return valid(await self.read_for_stranger(ledger), name, its_hash, time.time())


def stored_admin_token(path: Path) -> str:
    """Made at first use, and readable by its owner alone."""
    if path.exists() and (token := path.read_text().strip()):
        return token
    token = secrets.token_urlsafe(32)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(token + "\n")
    return token
