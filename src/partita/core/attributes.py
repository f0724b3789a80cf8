"""Attribute values, and the tests that `where` puts to them."""

import math
import re
from collections.abc import Hashable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field, json

from partita.core.errors import Invalid, Path
from partita.core.names import Text, Word

Scalar = bool | int | float | Text
Scalars = Annotated[list[Scalar], Meta(max_length=1024)]
Value = Scalar | Scalars
Attributes = Annotated[dict[Word, Value], Meta(max_length=256)]

# `where`, `same` and `distinct` give these names their own meaning.
RESERVED = ("kind", "model", "device")


class Bounds(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A test other than equality. All of its parts must hold."""

    min: Scalar | None = None
    max: Scalar | None = None
    one_of: Scalars | None = field(default=None, name="in")
    none_of: Value | None = field(default=None, name="not")


Test = Scalar | Bounds
Where = Annotated[dict[Word, Test], Meta(max_length=64)]

_SUFFIXES = {
    **{suffix: Fraction(1024) ** power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)},
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{suffix: Fraction(1000) ** -power for power, suffix in enumerate("mun", 1)},
}
_QUANTITY = re.compile(rf"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))({'|'.join(_SUFFIXES)})")
_VERSION = re.compile(r"[0-9]+|v?[0-9]+(?:\.[0-9]+)+")


class _Reading(NamedTuple):
    """The ways in which a value can be ordered. Plain text and booleans have none."""

    amount: Fraction | None = None
    version: tuple[int, ...] | None = None


@lru_cache(maxsize=4096, typed=True)
def _read(value: Scalar) -> _Reading:
    if isinstance(value, bool):
        return _Reading()
    text = str(value)
    if match := _QUANTITY.fullmatch(text):
        return _Reading(Fraction(match[1]) * _SUFFIXES[match[2]])
    version = None
    if _VERSION.fullmatch(text):
        version = tuple(map(int, text.removeprefix("v").split(".")))
        while len(version) > 1 and version[-1] == 0:
            version = version[:-1]
    is_amount = not isinstance(value, str) or (version is not None and "." not in text)
    return _Reading(Fraction(text) if is_amount else None, version)


def quantity(value: Scalar) -> Fraction | None:
    """The amount that a number or a quantity such as `10Gi` stands for."""
    return _read(value).amount


@lru_cache(maxsize=4096, typed=True)
def _identity(value: Scalar) -> Hashable:
    if isinstance(value, bool):
        return ("bool", value)
    amount, version = _read(value)
    if amount is None and version is not None:
        # The version "22.04" equals the number 22.04, which is how YAML reads it. No number spells "12.10".
        if len(version) > 2 or (version[1:] and version[1] % 10 == 0):
            return version
        amount = Fraction(".".join(str(value).removeprefix("v").split(".")[:2]))
    if amount is None:
        return value
    return amount.numerator if amount.denominator == 1 else amount


def members(value: Value | None) -> list[Hashable]:
    """What an equality test can match in a value. `1Ki`, `1024` and `"1024"` give the same."""
    if value is None:
        return []
    return list(map(_identity, value)) if isinstance(value, list) else [_identity(value)]


def identity(value: Value) -> Hashable:
    """Equal for values that `same` and `distinct` take as equal."""
    return frozenset(members(value)) if isinstance(value, list) else _identity(value)


def required(test: Test) -> list[Hashable] | None:
    """The members of which a passing value has at least one, if the test names them."""
    if isinstance(test, Bounds):
        return None if test.one_of is None else members(test.one_of)
    return members(test)


def _at_most(low: Scalar, high: Scalar) -> bool:
    a, b = _read(low), _read(high)
    if a.amount is not None and b.amount is not None:
        return a.amount <= b.amount
    return a.version is not None and b.version is not None and a.version <= b.version


def passes(test: Test, value: Value | None) -> bool:
    """A list passes if one of its items does. A missing attribute (None) passes only `not`."""
    held = members(value)
    if not isinstance(test, Bounds):
        return _identity(test) in held
    if not set(held).isdisjoint(members(test.none_of)):
        return False
    if test.one_of is not None and set(held).isdisjoint(members(test.one_of)):
        return False
    if test.min is None and test.max is None:
        return True
    items = [] if value is None else value if isinstance(value, list) else [value]
    return any(
        (test.min is None or _at_most(test.min, item)) and (test.max is None or _at_most(item, test.max))
        for item in items
    )


def spell(value: Value | Bounds) -> str:
    """Text is quoted only where it would pass for a boolean, which it does not equal."""
    return value if isinstance(value, str) and value not in ("true", "false") else json.encode(value).decode()


def _briefly(value: Value) -> str:
    return text if len(text := spell(value)) <= 200 else f"{text[:197]}..."


def describe(key: str, test: Test) -> str:
    """A test as it reads in a refusal."""
    if not isinstance(test, Bounds):
        return f"{key} = {_briefly(test)}"
    parts = ((">=", test.min), ("<=", test.max), ("in", test.one_of), ("not", test.none_of))
    return " and ".join(f"{key} {sign} {_briefly(value)}" for sign, value in parts if value is not None)


def check_attributes(attributes: Mapping[str, Value], path: Path) -> None:
    for key, value in attributes.items():
        if key in RESERVED:
            raise Invalid(f"{key!r} has its own meaning in claims, so it cannot name an attribute", (*path, key))
        if type(value) in (float, list):
            _check_finite(value, (*path, key))


def _check_finite(value: Value | None, path: Path) -> None:
    for item in value if isinstance(value, list) else (value,):
        if isinstance(item, float) and not math.isfinite(item):
            raise Invalid(f"{item} is not a finite number", path)


def check_where(where: Mapping[str, Test], path: Path) -> None:
    for key, test in where.items():
        for value in (test.min, test.max, test.one_of, test.none_of) if isinstance(test, Bounds) else (test,):
            _check_finite(value, (*path, key))
        if not isinstance(test, Bounds):
            continue
        if test == Bounds():
            raise Invalid("a test needs `min`, `max`, `in` or `not`", (*path, key))
        if test.one_of == []:
            raise Invalid("the list is empty, so nothing could pass", (*path, key, "in"))
        for side, bound in (("min", test.min), ("max", test.max)):
            if bound is not None and _read(bound) == _Reading():
                problem = f"{bound!r} is not a number, a quantity such as 10Gi or a version such as 12.4.1"
                raise Invalid(problem, (*path, key, side))
