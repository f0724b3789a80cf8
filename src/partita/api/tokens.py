"""A token's text. It has the token's name, by which the server finds the hash to compare."""

import hashlib
import secrets

_PREFIX = "partita_"
# Finds the secret part in text that is about to be shown.
PATTERN = rf"({_PREFIX}[\w.~-]+_)[0-9a-f]{{8,}}"


def new_token(name: str) -> str:
    return f"{_PREFIX}{name}_{secrets.token_hex(24)}"


def name_in(token: str) -> str:
    return token.removeprefix(_PREFIX).rpartition("_")[0]


def hashed(token: str) -> str:
    """A token is random and long, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
