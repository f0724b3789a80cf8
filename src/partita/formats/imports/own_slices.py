"""The cards in Partita's own slices, whose attributes say what the counters stand for: layouts, slots and functions.

The attributes are only believed where the counters agree. Otherwise the card is read as any other driver's is.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from math import ceil, prod
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from partita.core.attributes import Value, quantity
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport, Instance, Loaded
from partita.core.model import MAX_SLOTS, Bitstream, Model, Partition, Profile, Slot, Use, check_model
from partita.core.names import Word
from partita.core.occupancy import Occupancy
from partita.formats.builtin import builtin_models
from partita.formats.imports.cards import DRIVER_KEY, Card, Part, Shape, connected
from partita.formats.imports.shapes import Names
from partita.formats.omissions import Omissions
from partita.formats.typed import convert

DRIVER = "partita.dev"

# No more are published for a card.
_MOST_PARTS = 4096
_RESPELT = {"resource.kubernetes.io/pcieRoot": "pcie_root", "resource.kubernetes.io/pciBusID": "pci_address"}

# A profile, and its start or instance.
_Site = tuple[str, int]


class _Place(Struct, frozen=True):
    card: Word
    kind: Word = msgspec.field(name=f"{DRIVER}/kind")
    model: Word = msgspec.field(name=f"{DRIVER}/model")
    profile: Word
    layout: Word
    use: Use
    raw: bool
    function: str
    bitstream: str
    start: Slot | None = None
    size: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] = 1
    instance: Instance = 0
    unit: Instance = 0

    @property
    def site(self) -> _Site:
        return self.profile, self.instance if self.start is None else self.start

    @property
    def key(self) -> tuple[_Site, str, str, int]:
        return self.site, self.bitstream, self.function, self.unit


class _Sum(NamedTuple):
    name: str
    size: int
    takes: frozenset[tuple[_Site, int]]


class _Unlike(Exception):
    """The slices allow other combinations than their attributes suggest."""


def restore(cards: Sequence[Card], omissions: Omissions) -> dict[str, Bitstream]:
    """Gives each of Partita's cards its shape, if it can. Returns the bitstreams of those."""
    placed = []
    for card in cards:
        if card.driver == DRIVER and len(card.parts) <= _MOST_PARTS:
            with suppress(msgspec.ValidationError):
                placed.append((card, msgspec.convert([part.attributes for part in card.parts], list[_Place])))
    regions, bitstreams = _catalogue([place for _, places in placed for place in places])
    used = set()
    for card, places in placed:
        card.name, card.kind = places[0].card, places[0].kind
        try:
            card.shape = _shape(card, places, regions, bitstreams)
            used |= {place.bitstream for place in places}
        except _Unlike:
            for part, place in zip(card.parts, places, strict=True):
                part.profile = place.function or None
            if any(place.function for place in places):
                why = "its slices do not list every unit of every bitstream in every region, so each would be a profile"
                omissions.refused.append(f"the functions of the card {card.node}/{card.name}: {why}")
    return {name: bitstream for name, bitstream in bitstreams.items() if name in used}


def _catalogue(places: Sequence[_Place]) -> tuple[dict[tuple[str, str], str], dict[str, Bitstream]]:
    """Region types by model and profile, and the bitstreams. Profiles that take one bitstream are of one type."""
    regional = [place for place in places if place.bitstream or (place.raw and place.profile != "whole")]
    groups = connected((place, [(place.model, place.profile), *filter(None, [place.bitstream])]) for place in regional)
    names = Names({group[0].profile for group in groups})
    regions, bitstreams = {}, dict[str, Bitstream]()
    for group in groups:
        region = names.free(group[0].profile)
        for place in group:
            regions[place.model, place.profile] = region
            if place.bitstream:
                functions = bitstreams.setdefault(place.bitstream, Bitstream(place.bitstream, region, {})).functions
                functions[place.function] = max(functions.get(place.function, 0), place.unit + 1)
    return regions, bitstreams


def _shape(
    card: Card, places: Sequence[_Place], regions: Mapping[tuple[str, str], str], bitstreams: Mapping[str, Bitstream]
) -> Shape:
    sites: dict[str, dict[int, Part]] = {}
    profiles: dict[str, Profile] = {}
    for place, part in zip(places, card.parts, strict=True):
        capacities = {key: value for key, value in part.capacities.items() if key != DRIVER_KEY}
        profile = Profile(place.layout, place.size, region=regions.get((place.model, place.profile)))
        profile = replace(profile, attributes=capacities, max=1 if place.start is None else None)
        profile = replace(profile, uses=("vm",)) if place.use == "vm" else profile
        if profiles.setdefault(place.profile, profile) != profile:
            raise _Unlike
        own = {_RESPELT.get(k, k): v for k, v in part.attributes.items() if k not in _Place.__struct_encode_fields__}
        attributes = {key: value for key, value in own.items() if (key, value) != ("vendor", "")}
        sites.setdefault(place.profile, {})[place.site[1]] = Part(part.name, attributes, capacities, {})
    for name, profile in profiles.items():
        extent = {"max": len(sites[name])} if profile.max else {"starts": tuple(sites[name])}
        profiles[name] = replace(profile, **extent)
    slots = max((place.start + place.size for place in places if place.start is not None), default=0)
    model = _with_sums(Model(places[0].model, card.kind, slots=slots, profiles=profiles), _sums(card, places), sites)
    try:
        check_model(convert(msgspec.json.decode(msgspec.json.encode(model)), Model))
    except Invalid:
        raise _Unlike from None
    shape = Shape(model, sites, _programming(model, places, bitstreams))
    return _built_in(shape) or shape


def _programming(model: Model, places: Sequence[_Place], bitstreams: Mapping[str, Bitstream]) -> DeviceReport:
    """A card offers every bitstream in every region or, if it is fixed, only what is loaded."""
    is_fixed = all(place.function for place in places)
    first = {place.site: place for place in places}
    expected = set()
    for site, place in first.items():
        region = model.profiles[place.profile].region
        names = [place.bitstream] if is_fixed else [name for name, one in bitstreams.items() if one.region == region]
        expected |= set() if is_fixed else {(site, "", "", 0)}
        for name in names:
            if len(expected) + sum((functions := bitstreams[name].functions).values()) > len(places):
                raise _Unlike
            expected |= {(site, name, function, unit) for function, n in functions.items() for unit in range(n)}
    if len(expected) != len(places) or expected != {place.key for place in places}:
        raise _Unlike
    if not is_fixed:
        return DeviceReport("", "", "")
    occupancy = Occupancy(model)
    for place in first.values():
        if occupancy.conflict(partition := model.partitions[place.profile][place.start]):
            raise _Unlike
        occupancy = occupancy.plus(partition)
    loaded = tuple(Loaded(place.profile, place.bitstream, place.start) for place in first.values())
    return DeviceReport("", "", "", programming="fixed", loaded=loaded)


def _rivals(places: Sequence[_Place]) -> list[int]:
    """For each part, as a bit mask: those that layouts, slots and regions keep from being held beside it."""

    def slots(place: _Place) -> range:
        return range(0) if place.start is None else range(place.start, place.start + place.size)

    masks: dict[object, int] = {}
    for i, place in enumerate(places):
        for key in (place.layout, place.site, (place.site, place.bitstream), *slots(place)):
            masks[key] = masks.get(key, 0) | 1 << i
    rivals = []
    for place in places:
        mask = (1 << len(places)) - 1 & ~masks[place.layout] | masks[place.site]
        for slot in slots(place):
            mask |= masks[slot]
        rivals.append(mask & ~masks[place.site, place.bitstream])
    return rivals


def _sums(card: Card, places: Sequence[_Place]) -> Iterator[_Sum]:
    """The counters that say more than those rivalries, which the counters must all imply."""
    rivals, kept_apart = _rivals(places), [0] * len(places)
    takers: dict[tuple[str, str], dict[int, Fraction]] = {}
    for i, part in enumerate(card.parts):
        for counter, amount in part.consumes.items():
            if amount:
                takers.setdefault(counter, {})[i] = amount
    turns: dict[_Sum, set[frozenset[tuple[_Site, int]]]] = {}
    for counter, takes in takers.items():
        size, amounts = card.totals[counter], set(takes.values())
        if max(amounts) > size or any(one.denominator != 1 for one in (size, *amounts)):
            raise _Unlike
        too_large = {amount: sum(1 << i for i, other in takes.items() if amount + other > size) for amount in amounts}
        every, by_site = sum(1 << i for i in takes), dict[_Site, int]()
        for i, amount in takes.items():
            kept_apart[i] |= too_large[amount]
            by_site[places[i].site] = by_site.get(places[i].site, 0) | 1 << i
        if sum(amount for i, amount in takes.items() if every & ~rivals[i] != 1 << i) <= size:
            continue
        if any(by_site[places[i].site] & ~rivals[i] != 1 << i for i in takes):
            raise _Unlike
        name = re.sub(r"(?<=.)-[0-9]+$", "", counter[1])
        one = _Sum(name, int(size), frozenset((places[i].site, int(amount)) for i, amount in takes.items()))
        turns.setdefault(one, set()).add(frozenset(by_site.items()))
    if any(mask & ~apart for mask, apart in zip(rivals, kept_apart, strict=True)):
        raise _Unlike
    # A region counts once, however many of its units are held. So a sum is a counter for each choice of their units.
    for one, copies in turns.items():
        choices: dict[_Site, set[int]] = {}
        for site, mask in (pair for copy in copies for pair in copy):
            choices.setdefault(site, set()).add(mask)
        missed = (
            i for i, at in enumerate(places) if at.site in choices and not any(m >> i & 1 for m in choices[at.site])
        )
        if len(copies) != prod(map(len, choices.values())) or next(missed, None) is not None:
            raise _Unlike
        yield one


def _with_sums(model: Model, sums: Iterator[_Sum], sites: Mapping[str, Mapping[int, Part]]) -> Model:
    listed = list(sums)
    names, counters, profiles = Names({one.name for one in listed}), {}, dict(model.profiles)
    for one in listed:
        amounts = {site[0]: amount for site, amount in one.takes}
        if one.takes != {((name, at), amount) for name, amount in amounts.items() for at in sites[name]}:
            raise _Unlike
        if one.name.startswith("max-") and list(amounts.values()) == [1]:
            [name] = amounts
            profiles[name] = replace(profiles[name], max=min(one.size, profiles[name].max or one.size))
            continue
        counters[counter := names.free(one.name)] = one.size
        for name in sorted(amounts):
            profiles[name] = replace(profiles[name], consumes=profiles[name].consumes | {counter: amounts[name]})
    return replace(model, counters=counters, profiles=profiles)


def _built_in(shape: Shape) -> Shape | None:
    """If the card has the attributes of the built-in model of its name, and allows the same in the layouts it has."""
    model = builtin_models().get(shape.model.name)
    if model is None or not _allows_the_same(msgspec.json.encode(shape.model, order="sorted")):
        return None
    parts: dict[str, dict[int, Part]] = {}
    for name, its in shape.parts.items():
        known = model.attributes | model.profiles[name].attributes
        for at, part in its.items():
            values = part.attributes | part.capacities
            own = {key: value for key, value in values.items() if not _is_published_as(known.get(key), value)}
            if not own.keys().isdisjoint(model.profiles[name].attributes):
                return None
            parts.setdefault(name, {})[at] = Part(part.name, own, {}, {})
    layouts = None if len(shape.model.layouts) == len(model.layouts) else shape.model.layouts
    return Shape(model, parts, replace(shape.device, layouts=layouts))


def _is_published_as(value: Value | None, published: Value) -> bool:
    """A capacity is rounded up to whole bytes."""
    if isinstance(value, str) and isinstance(published, str | int) and (amount := quantity(value)):
        return ceil(amount) == quantity(published)
    return value == published


@lru_cache(maxsize=64)
def _allows_the_same(content: bytes) -> bool:
    """By trying every combination. Those of a built-in model are few."""
    found = msgspec.json.decode(content, type=Model)
    model = builtin_models()[found.name]

    def partitions(of: Model) -> list[Partition]:
        every = (one for name in sorted(of.profiles) for one in of.partitions[name].values())
        return [one for one in every if one.layout in found.layouts]

    def agree(a: Occupancy, b: Occupancy, pairs: Sequence[tuple[Partition, Partition]]) -> bool:
        for i, (one, other) in enumerate(pairs):
            fits = a.conflict(one) is None
            if fits != (b.conflict(other) is None) or (fits and not agree(a.plus(one), b.plus(other), pairs[i:])):
                return False
        return True

    ours, theirs = partitions(model), partitions(found)
    is_alike = [replace(one, consumes=()) for one in ours] == [replace(one, consumes=()) for one in theirs]
    is_plain = found.kind == model.kind and not any(
        one.region or one.uses == ("vm",) for one in found.profiles.values()
    )
    return is_alike and is_plain and agree(Occupancy(model), Occupancy(found), list(zip(ours, theirs, strict=True)))
