"""What both formats come to: cards, each with the parts that a scheduler could pick from it."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile
from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta

from partita.core.attributes import RESERVED, Attributes, Value, quantity
from partita.core.errors import Invalid, Path
from partita.core.inventory import DeviceReport
from partita.core.model import Model, Use
from partita.formats.fleet_writer import amount_text
from partita.formats.typed import quoted

T = TypeVar("T")

Quantity = int | float | Annotated[str, Meta(max_length=64)]
# A counter's set, and its name there.
Counter = tuple[str, str]

# The attribute that names the driver of a slice.
DRIVER_KEY = "dra-driver"

_DECIMAL = re.compile(r"\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_SET_SUFFIX = re.compile(r"-(?:counter-?set|counters)$")


@dataclass
class Part:
    """A device in the other system's words. Any parts can be had together whose consumption fits the totals."""

    name: str
    attributes: Attributes
    # Amounts such as memory. Parts that differ in these are of different profiles.
    capacities: Attributes
    consumes: dict[Counter, Fraction]
    # The rest is for what a format says outright.
    profile: str | None = None
    layout: str = "default"
    uses: tuple[Use, ...] = ("host", "vm")


class Shape(NamedTuple):
    """A card in Partita's words."""

    # Built-in, or with no attributes yet but its profiles' capacities, and not checked.
    model: Model
    # For each profile: its parts by start or, without positions, by number.
    parts: dict[str, dict[int, Part]]
    # Its settings, such as `programming`.
    device: DeviceReport = DeviceReport("", "", "")


@dataclass
class Card:
    node: str
    name: str
    kind: str
    parts: list[Part]
    totals: dict[Counter, Fraction] = field(default_factory=dict)
    driver: str | None = None
    # If it need not be worked out from the counters.
    shape: Shape | None = None


def amount_of(value: Quantity, path: Path) -> Fraction:
    """A Kubernetes quantity, exactly."""
    if (exact := _exactly(str(value))) is None:
        raise Invalid(f"{quoted(str(value))} is not a quantity from 0 up, such as 98, 40Gi or 500m", path)
    return exact


@lru_cache(maxsize=4096)
def _exactly(text: str) -> Fraction | None:
    exact = Fraction(text) if _DECIMAL.fullmatch(text) else quantity(text)
    return exact if exact is not None and 0 <= exact < 2**63 and (exact * 10**9).denominator == 1 else None


def capacity_of(value: Quantity, path: Path) -> Value:
    """One spelling for one amount, which `where` compares by amount."""
    exact = amount_of(value, path)
    if exact.denominator == 1:
        return amount_text(exact.numerator)
    return next(f"{scaled}{unit}" for n, unit in enumerate("mun", 1) if (scaled := exact * 1000**n).denominator == 1)


def unreserved(attributes: Mapping[str, Value], domain: str) -> Attributes:
    """Claims give `kind`, `model` and `device` their own meaning, so those are written in full."""
    return {f"{domain}/{key}" if key in RESERVED else key: value for key, value in attributes.items()}


def connected(items: Iterable[tuple[T, Iterable[Hashable]]]) -> list[list[T]]:
    """The items in groups, in their order. Two that share a key are in one group."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = leaders[above]
            key = above
        return key

    listed = []
    for index, (item, keys) in enumerate(items):
        listed.append(item)
        for key in keys:
            leaders[leader(index)] = leader(("key", key))
    groups: dict[Hashable, list[T]] = {}
    for index, item in enumerate(listed):
        groups.setdefault(leader(index), []).append(item)
    return list(groups.values())


def card_name(parts: Sequence[Part]) -> str:
    """That of its one counter set, or what its parts' names start with."""
    if len(sets := {name for part in parts for name, _ in part.consumes}) == 1:
        return _SET_SUFFIX.sub("", sets.pop()) or parts[0].name
    names = [part.name.partition("-mig-")[0] or part.name for part in parts]
    columns = zip(*(name.split("-") for name in names), strict=False)
    return "-".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns)) or names[0]
