"""Projects and tokens, as the ledger stores them."""

from msgspec import Struct


class Project(Struct, frozen=True, omit_defaults=True):
    name: str


class Token(Struct, frozen=True, omit_defaults=True):
    name: str
