"""A card's parts as slots, counters and profiles that allow exactly the same combinations.

Counters alone can say it all: parts that take the same amounts are one profile, with their number as its `max`.
Numbered counters of size 1 become slots only where every part takes an unbroken run of them, which is the same rule.
"""

import re
from collections import Counter as Tally
from collections.abc import Container, Hashable, Iterator
from fractions import Fraction
from itertools import count

import msgspec

from partita.core.model import MAX_SLOTS, Model, Profile
from partita.formats.imports.cards import Card, Counter, Part, Shape

_PROFILE_KEYS = ("profile", "mig-profile", "migProfile", "mig_profile")
_PRODUCT_KEYS = ("productName", "product-name", "product_name", "product", "model")
_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,9})\]?")
_FRACTIONS = ("", "-milli", "-micro", "-nano")


def shape_of(card: Card) -> Shape:
    slots = _slots(card)
    counters = _counters(card, slots)
    groups: dict[Hashable, tuple[str, Profile, dict[int, Part]]] = {}
    repeats: Tally[Hashable] = Tally()
    for part in card.parts:
        taken = sorted(slots[counter] for counter, amount in part.consumes.items() if amount and counter in slots)
        consumes = {counters[c][0]: int(n * counters[c][1]) for c, n in part.consumes.items() if c in counters}
        profile = Profile(part.layout, len(taken) or 1, consumes=consumes, uses=part.uses, attributes=part.capacities)
        label = _label(card, part)
        kind = label, bool(taken), msgspec.json.encode(profile, order="sorted")
        # A profile has a start once, so a second part that is just the same gets another.
        twin = repeats[kind, taken[0]] if taken else 0
        repeats[kind, taken[0] if taken else None] += 1
        places = groups.setdefault((kind, twin), (label, profile, {}))[2]
        places[taken[0] if taken else len(places)] = part
    profiles: dict[str, Profile] = {}
    parts = {}
    names = Names({label for label, _, _ in groups.values()})
    for label, profile, places in groups.values():
        name = names.free(label)
        has_starts = any(
            amount and counter in slots for counter, amount in next(iter(places.values())).consumes.items()
        )
        extent = {"starts": tuple(sorted(places))} if has_starts else {"max": len(places)}
        profiles[name], parts[name] = msgspec.structs.replace(profile, **extent), places
    totals = {name: int(card.totals[counter] * scale) for counter, (name, scale) in counters.items()}
    return Shape(Model(_product(card), card.kind, {}, max(slots.values(), default=-1) + 1, totals, profiles), parts)


class Names:
    """Gives each name once. After that it gives NAME-2 and so on, but none of those that are `wanted` as they are."""

    def __init__(self, wanted: Container[str], taken: Container[str] = ()) -> None:
        self._wanted, self._taken = wanted, taken
        self._numbers: dict[str, Iterator[int]] = {}

    def free(self, name: str) -> str:
        is_first = name not in self._numbers and name not in self._taken
        others = (f"{name}-{n}" for n in self._numbers.setdefault(name, count(2)))
        return name if is_first else next(one for one in others if one not in self._wanted and one not in self._taken)


def _slots(card: Card) -> dict[Counter, int]:
    """The largest family of counters that can be slots, with each one's number."""
    families: dict[Counter, dict[Counter, int]] = {}
    for counter, total in card.totals.items():
        if total == 1 and (match := _NUMBERED.fullmatch(counter[1])):
            families.setdefault((counter[0], match[1]), {})[counter] = int(match[2])
    family_of = {counter: family for family, members in families.items() for counter in members}
    broken = {family for family, members in families.items() if len(set(members.values())) < len(members)}
    for part in card.parts:
        runs: dict[Counter, list[int]] = {}
        for counter, amount in part.consumes.items():
            if amount and (family := family_of.get(counter)):
                runs.setdefault(family, []).append(families[family][counter])
                if amount != 1:
                    broken.add(family)
        broken.update(family for family, run in runs.items() if max(run) - min(run) >= len(run))
    whole = [members for family, members in families.items() if family not in broken]
    best = max((one for one in whole if max(one.values()) - min(one.values()) < MAX_SLOTS), key=len, default={})
    first = min(best.values()) if max(best.values(), default=0) >= MAX_SLOTS else 0
    return {counter: number - first for counter, number in best.items()}


def _counters(card: Card, slots: Container[Counter]) -> dict[Counter, tuple[str, int]]:
    """Each one's name in the model, and the factor that makes its amounts whole."""
    amounts: dict[Counter, list[Fraction]] = {c: [total] for c, total in card.totals.items() if c not in slots}
    for part in card.parts:
        for counter, amount in part.consumes.items():
            if counter in amounts and amount.denominator != 1:
                amounts[counter].append(amount)
    is_one_set = len({name for name, _ in amounts}) == 1
    spelt = {}
    for counter, its in amounts.items():
        power = next(n for n in count() if all((amount * 1000**n).denominator == 1 for amount in its))
        spelt[counter] = (counter[1] if is_one_set else "/".join(counter)) + _FRACTIONS[power], 1000**power
    names = Names({name for name, _ in spelt.values()})
    return {counter: (names.free(name), scale) for counter, (name, scale) in spelt.items()}


def _label(card: Card, part: Part) -> str:
    stated = (part.profile, *map(part.attributes.get, _PROFILE_KEYS))
    if label := next((one for one in stated if one and isinstance(one, str)), None):
        return label
    takes_all = len(part.consumes) == len(card.totals) > 0 and part.consumes == card.totals
    if len(card.parts) == 1 or part.name == card.name or takes_all:
        return "whole"
    return re.sub(r"(?:-[0-9]+)+$", "", f"-{part.name.removeprefix(f'{card.name}-')}")[1:] or "part"


def _product(card: Card) -> str:
    attributes = {key.rpartition("/")[2]: value for key, value in card.parts[0].attributes.items()}
    product = next((str(attributes[key]) for key in _PRODUCT_KEYS if key in attributes), "")
    return re.sub(r"[^a-z0-9.]+", "-", product.lower()).strip("-")[:128] or card.kind
