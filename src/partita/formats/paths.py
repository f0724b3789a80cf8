"""Paths in settings files."""

from typing import Annotated, get_args

from msgspec import Meta

from partita.core.names import Word

FilePath = Annotated[str, Meta(max_length=4096, pattern=get_args(Word)[1].pattern)]
