"""The contract by brute force. It reads models, reports and grants as data, and calls nothing in the allocator."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

FREE_UNIT, IDLE_REGION, BUILD, NEW_LAYOUT = range(4)


class Part(NamedTuple):
    profile: str
    start: int | None
    instance: int | None = None
    consumes: frozenset = frozenset()
    bitstream: str | None = None
    units: tuple = ()


def plain(value):
    if isinstance(value, list):
        return frozenset(map(plain, value))
    return int(value[:-2]) * 2**30 if isinstance(value, str) and value.endswith("Gi") else value


def holds(test, value):
    items = set() if value is None else plain(value if isinstance(value, list) else [value])
    if isinstance(test, int | str):
        return plain(test) in items
    numbers = [item for item in items if isinstance(item, int)]
    return (
        (test.none_of is None or plain(test.none_of) not in items)
        and (test.one_of is None or any(plain(one) in items for one in test.one_of))
        and (test.min is None or any(n >= plain(test.min) for n in numbers))
        and (test.max is None or any(n <= plain(test.max) for n in numbers))
    )


class Card:
    """One device, and the partitions that its grants and foreign partitions amount to."""

    def __init__(self, report, model, bitstreams, grants):
        self.report, self.model, self.bitstreams = report, model, bitstreams
        self.fixed = report.programming == "fixed"
        self.allowed = [n for n, p in model.profiles.items() if report.layouts is None or p.layout in report.layouts]
        self.parts = self._held(grants)
        self.misfit = self.parts is None or not self.legal(self.parts)
        self.open = report.managed and report.health == "ok" and report.pool == "native" and not self.misfit

    def exists(self, name, start):
        return name in self.model.profiles and start in (self.model.profiles[name].starts or [None])

    def _held(self, grants):
        parts = {}
        for thing in (*grants, *self.report.foreign):
            is_grant = hasattr(thing, "partition")
            place = thing.partition if is_grant else thing
            if not self.exists(place.profile, place.start):
                return None
            profile = self.model.profiles[place.profile]
            part = self.part(place.profile, place.start, thing.instance)
            if is_grant:
                if (place.layout, place.size or 1) != (profile.layout, profile.size):
                    return None
                if thing.function and not profile.region:
                    return None
                larger = Counter(profile.consumes) | Counter(dict(place.consumes))
                units = (thing.function,) if thing.function else ()
                part = part._replace(consumes=frozenset(larger.items()), bitstream=thing.bitstream, units=units)
            key = part[:3] if profile.region else object()
            if known := parts.get(key):
                bitstream = part.bitstream if part.bitstream == known.bitstream else None
                part = known._replace(bitstream=bitstream, units=known.units + part.units)
            parts[key] = part
        return tuple(parts.values())

    def part(self, name, start, instance=None, bitstream=None, units=()):
        return Part(name, start, instance, frozenset(self.model.profiles[name].consumes.items()), bitstream, units)

    def limit(self, name):
        profile = self.model.profiles[name]
        by_counters = [self.model.counters[counter] // n for counter, n in profile.consumes.items()]
        return profile.max or len(profile.starts) or min(by_counters, default=1)

    def size(self, name):
        profile, model = self.model.profiles[name], self.model
        share = Fraction(profile.size, model.slots) if profile.starts else Fraction(1, self.limit(name))
        return share, sum(Fraction(n, model.counters[counter]) for counter, n in profile.consumes.items()), name

    def legal(self, parts):
        profiles = self.model.profiles
        slots = [p.start + i for p in parts if p.start is not None for i in range(profiles[p.profile].size)]
        names = [p.profile for p in parts]
        return (
            len({profiles[name].layout for name in names}) <= 1
            and len(slots) == len(set(slots))
            and all(names.count(name) <= self.limit(name) for name in set(names))
            and all(
                sum(n for p in parts for c, n in p.consumes if c == counter) <= most
                for counter, most in self.model.counters.items()
            )
        )

    def value(self, key, name):
        own = {"kind": self.model.kind, "model": self.model.name}
        return {**self.model.attributes, **self.report.attributes, **self.model.profiles[name].attributes, **own}.get(
            key
        )

    def mark(self, key, name):
        return self.report.id if key == "device" else plain(self.value(key, name))

    def passing(self, request, use):
        return [
            name
            for name in self.allowed
            if request.profile in (None, name)
            and (request.function or not self.fixed)
            and use in (None, *self.model.profiles[name].uses)
            and all(holds(test, self.value(key, name)) for key, test in request.where.items())
        ]

    def resting_layout(self):
        loaded = (self.model.profiles[entry.profile].layout for entry in self.report.loaded)
        return self.report.layout or next(loaded, None)

    def moves(self, parts, name, function):
        """Each way to make one more grant: the work, the partition used, and all the partitions afterwards."""
        profile = self.model.profiles[name]
        build = BUILD if parts or self.resting_layout() in (None, profile.layout) else NEW_LAYOUT
        images = {b.name: b.functions.get(function, 0) for b in self.bitstreams if b.region == profile.region}
        loaded = {(e.profile, e.start, e.instance): e.bitstream for e in self.report.loaded if e.profile == name}
        new = []
        if function:
            for i, part in enumerate(parts):
                usable = part.profile == name and (not self.fixed or loaded.get(part[:3]) == part.bitstream)
                if usable and part.units.count(function) < images.get(part.bitstream, 0):
                    grown = part._replace(units=tuple(sorted((*part.units, function))))
                    yield FREE_UNIT, grown, (*parts[:i], grown, *parts[i + 1 :])
            for place, image in loaded.items():
                if images.get(image) and all(part[:3] != place for part in parts):
                    new.append((IDLE_REGION, self.part(*place, image, (function,))))
        for start in () if self.fixed else profile.starts or [None]:
            if function:
                new += [(build, self.part(name, start, None, image, (function,))) for image, n in images.items() if n]
            else:
                new.append((build, self.part(name, start)))
        for work, part in new:
            if self.legal((*parts, part)):
                yield work, part, (*parts, part)

    def most(self, names, function):
        """The most grants, by these profiles, that the device could make."""
        if not self.open:
            return 0
        level, n = {canonical(self.parts): self.parts}, -1
        while level:
            n += 1
            following = {}
            for parts in level.values():
                moves = [move for name in names for move in self.moves(parts, name, function)]
                # A free unit costs nothing, so taking it first loses nothing.
                for _, _, after in [move for move in moves if move[0] == FREE_UNIT][:1] or moves:
                    following[canonical(after)] = after
            level = following
        return n

    def rooms(self):
        profiles = {} if self.fixed else {name: self.most([name], None) for name in self.allowed}
        functions = {f: self.most(self.allowed, f) for f in {f for b in self.bitstreams for f in b.functions}}
        return +Counter(profiles), +Counter(functions)


def canonical(parts):
    return frozenset(Counter(parts).items())


def units_of(spec):
    return [request for request in spec.requests for _ in range(request.count)]


def agree(spec, chosen):
    """Whether `same` and `distinct` hold over these (card, profile) pairs."""
    for keys, wanted in ((spec.same, 1), (spec.distinct, len(chosen))):
        for key in keys:
            values = {card.mark(key, name) for card, name in chosen}
            if None in values or len(values) != wanted:
                return False
    return True


def fits(cards, spec, accept=lambda unit, size: True):
    """Whether the claim fits these devices of one node, with only the profile sizes that `accept` lets by."""
    cards = [card for card in cards if card.open]
    options = [
        [
            (d, name, request.function)
            for d, card in enumerate(cards)
            for name in card.passing(request, spec.use)
            if accept(unit, card.size(name))
        ]
        for unit, request in enumerate(units_of(spec))
    ]
    options.sort(key=len)
    seen = set()

    def extend(held, chosen):
        key = (tuple(map(canonical, held)), frozenset(chosen), len(chosen))
        if len(chosen) == len(options) or key in seen:
            return key not in seen
        seen.add(key)
        return any(
            extend((*held[:d], after, *held[d + 1 :]), more)
            for d, name, function in options[len(chosen)]
            if agree(spec, more := [*chosen, (cards[d], name)])
            for _, _, after in cards[d].moves(held[d], name, function)
        )

    return extend(tuple(card.parts for card in cards), [])


def check_grants(cards, spec, grants):
    """Asserts that the grants are a legal answer to the claim. Returns each one's size and work."""
    assert Counter(g.request for g in grants) == {i: request.count for i, request in enumerate(spec.requests)}
    by_id = {card.report.id: card for card in cards}
    held = {card: card.parts for card in cards}
    made = []
    for grant in grants:
        request, card, name = spec.requests[grant.request], by_id[grant.device_id], grant.partition.profile
        profile = card.model.profiles[name]
        assert card.open
        assert name in card.passing(request, spec.use)
        assert grant.function == request.function
        assert grant.use in profile.uses
        assert spec.use in (None, grant.use)
        place = (name, grant.partition.start, grant.instance)
        occupied = profile.region and any(part[:3] == place for part in held[card])
        ways = [
            (work, tuple(p._replace(instance=grant.instance) if p is part else p for p in after))
            for work, part, after in card.moves(held[card], name, request.function)
            if (part.start, part.bitstream) == (grant.partition.start, grant.bitstream)
            and part.instance in (None, grant.instance)
            and (work == FREE_UNIT) == bool(occupied)
        ]
        assert ways, f"{grant} is illegal"
        work, held[card] = min(ways, key=lambda way: way[0])
        made.append((card.size(name), work))
    assert agree(spec, [(by_id[grant.device_id], grant.partition.profile) for grant in grants])
    return made
