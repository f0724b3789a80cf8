"""The models that every fleet has. They are written in the syntax of fleet files, in `builtin.yaml`."""

from functools import cache
from importlib import resources

from partita.core.model import Model
from partita.formats.documents import read
from partita.formats.fleet_syntax import FleetFile
from partita.formats.inheritance import resolve_models


@cache
def builtin_models() -> dict[str, Model]:
    """By name. Every caller gets the same dictionary, and must not change it."""
    with resources.as_file(resources.files("partita.formats") / "builtin.yaml") as path:
        return read(path, FleetFile, lambda file: resolve_models(file, {}))
