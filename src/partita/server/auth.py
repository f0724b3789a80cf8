"""Tokens."""

import hashlib
import os
import secrets
from pathlib import Path

TOKEN_FILE = "admin-token"


class Unauthorized(Exception):
    pass


class Tokens:
    def __init__(self, admin: str) -> None:
        # Looked up by hash, so that the time a comparison takes says nothing of the token.
        self._names = {_hashed(admin): "admin"}

    def who(self, authorization: str | None) -> str:
        """The name that history records for the bearer."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthorized("A token is needed, in the header `Authorization: Bearer TOKEN`.")
        if (name := self._names.get(_hashed(token.strip()))) is None:
            raise Unauthorized("The token is not one that this server knows.")
        return name


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def stored_admin_token(path: Path) -> str:
    """Made at first use, and readable by its owner alone."""
    if path.exists() and (token := path.read_text().strip()):
        return token
    token = secrets.token_urlsafe(32)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(token + "\n")
    return token
