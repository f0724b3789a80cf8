"""Tokens as people give them, and the files that hold them."""

import os
from pathlib import Path

from partita.client.errors import PartitaError


def checked_token(text: str) -> str:
    token = text.removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise PartitaError("the token has characters that no token has; copy it again")
    return token


def read_token(path: Path, what: str = "the token") -> str:
    try:
        token = checked_token(path.read_text("utf-8", errors="replace"))
    except OSError as error:
        raise PartitaError(f"cannot read {what} from {path}: {error.strerror}") from None
    if not token:
        raise PartitaError(f"cannot read {what} from {path}: the file is empty")
    return token


def write_private(path: Path, content: bytes) -> None:
    """Readable by its owner alone from the first byte, and whole and durable once this returns."""
    draft = path.with_suffix(".new")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        # The folder may be new too.
        for folder in (path.parent, path.parent.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except OSError as error:
        raise PartitaError(f"cannot write {path}: {error.strerror}") from None
