"""What a fleet file may say, and its shorthands for lists, ranges and amounts."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from partita.core.attributes import Attributes, Value, quantity
from partita.core.errors import Invalid, Path, suggest
from partita.core.inventory import NATIVE, Health, Programming
from partita.core.model import MAX_INSTANCES, MAX_SLOTS, Bitstream, Instances, Slot, Use
from partita.core.names import Name, Text, Word
from partita.formats.typed import quoted, tidy

MAX_NODES = 1_000_000
MAX_NODE_DEVICES = 1024
MAX_DEVICES = 2_000_000
MAX_LOADED = 10_000_000
# Attributes that groups give to device entries.
MAX_GROUPED = 10_000_000
# Of all the models as JSON, with nothing left to inherit or expand.
MAX_MODEL_BYTES = 16 * 2**20

Words = Word | Annotated[list[Word], Meta(max_length=256)]
Starts = Slot | Text | Annotated[list[Slot | Text], Meta(max_length=MAX_SLOTS)]
# In models and profiles a field left out is inherited, and a null removes what was inherited.
Amounts = Annotated[dict[Word, int | float | Text | None], Meta(max_length=256)]
Overrides = Annotated[dict[Word, Value | None], Meta(max_length=256)]


class ProfileEntry(Struct, forbid_unknown_fields=True):
    extends: Word | None = None
    layout: Word | UnsetType | None = UNSET
    size: int | UnsetType | None = UNSET
    starts: Starts | UnsetType | None = UNSET
    max: Instances | UnsetType | None = UNSET
    consumes: Amounts | UnsetType | None = UNSET
    region: Word | UnsetType | None = UNSET
    units: Instances | UnsetType | None = UNSET
    uses: Use | list[Use] | UnsetType | None = field(default=UNSET, name="for")
    attribute_groups: Words | None = None
    attributes: Overrides | UnsetType | None = UNSET


class ModelEntry(Struct, forbid_unknown_fields=True):
    name: Word
    extends: Word | None = None
    kind: Word | UnsetType = UNSET
    slots: int | UnsetType | None = UNSET
    counters: Amounts | UnsetType | None = UNSET
    attribute_groups: Words | None = None
    attributes: Overrides | UnsetType | None = UNSET
    profiles: Annotated[dict[Word, ProfileEntry | None], Meta(max_length=512)] | UnsetType | None = UNSET


class LoadedEntry(Struct, forbid_unknown_fields=True):
    profile: Word
    bitstream: Word
    start: Slot | None = None


class DeviceEntry(Struct, forbid_unknown_fields=True):
    model: Word
    name: Word | None = None
    count: Annotated[int, Meta(ge=1, le=MAX_NODE_DEVICES)] = 1
    attribute_groups: Words | None = None
    attributes: Attributes | None = None
    layouts: Words | None = None
    programming: Programming = "on-demand"
    loaded: Annotated[list[LoadedEntry], Meta(max_length=MAX_INSTANCES)] | None = None
    pool: Name = NATIVE
    managed: bool = True
    health: Health = "ok"


class NodeEntry(Struct, forbid_unknown_fields=True):
    name: Text
    count: Annotated[int, Meta(ge=1, le=MAX_NODES)] = 1
    devices: list[DeviceEntry] | None = None


class FleetFile(Struct, forbid_unknown_fields=True):
    attribute_groups: dict[Word, Attributes] | None = None
    models: Annotated[list[ModelEntry], Meta(max_length=1024)] | None = None
    bitstreams: list[Bitstream] | None = None
    nodes: list[NodeEntry] | None = None


_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9})(?:\s*/\s*([0-9]{1,9}))?)?")


def each(value: str | int | Iterable[str | int] | None, path: Path) -> list[tuple[str, Path]]:
    """The items of a field that takes one item or a list, each with its path."""
    if isinstance(value, str | int):
        return [(str(value), path)]
    return [(str(item), (*path, index)) for index, item in enumerate(value or ())]


def expand_starts(starts: Starts, path: Path) -> list[int]:
    slots: list[int] = []
    for text, where in each(starts, path):
        for part in map(str.strip, text.split(",")):
            match = _RANGE.fullmatch(part)
            if not match:
                raise Invalid(f"{quoted(part)} is not a slot, a range such as 0-6 or a step such as 0-6/2", where)
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if last < first or not step:
                raise Invalid(f"the range {tidy(part)} must run upwards, in steps of 1 or more", where)
            if last >= MAX_SLOTS:
                raise Invalid(f"{last} is past the last slot that a model can have, which is {MAX_SLOTS - 1}", where)
            slots.extend(range(first, last + 1, step))
            if len(slots) > MAX_SLOTS:
                raise Invalid("a start is listed twice", where)
    return sorted(slots)


def amount(value: float | str, path: Path) -> int:
    # The JSON reader lets Infinity and NaN through, which no fraction can hold.
    exact = quantity(value) if isinstance(value, str) or abs(value) < float("inf") else None
    if exact is None:
        raise Invalid(f"{quoted(str(value))} is not a whole number or a quantity such as 8Gi or 500M", path)
    if exact.denominator != 1:
        raise Invalid(f"{value} is not a whole amount; count in a smaller unit", path)
    return exact.numerator


def unknown(what: str, name: str, known: Iterable[str], path: Path) -> Invalid:
    names = list(known)
    hint = suggest(name, names) or (f" Known: {', '.join(names)}." if 0 < len(names) <= 12 else "")
    return Invalid(f"unknown {what} {quoted(name)}.{hint}", path)
