"""Which of a card's parts to publish: all of them, if the cluster's limits allow.

A subset follows from its inputs alone. The one that an idle card has is kept for as long as it has all that is
allocated and wanted, so that ordinary claims change nothing.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from partita.core.allocator.state import Setup
from partita.kubernetes.slices.abilities import DEVICES_OF_CARD, Abilities
from partita.kubernetes.slices.counters import counters_for
from partita.kubernetes.slices.exclusions import Counter
from partita.kubernetes.slices.menus import Course, Load, menu
from partita.kubernetes.slices.parts import Part, Shape, Site, Together

# The search for more that fits ends after this many profiles and bitstreams that do not.
_MOST_MISSES = 16

# The units of one function, or with None all of the course.
Batch = tuple[Course, str | None]


class Basis(NamedTuple):
    """All that a card's subset depends on, but for Kubernetes' own claims. Cards that are alike share the work."""

    setup: Setup
    loads: frozenset[Load]
    abilities: Abilities
    outside: tuple[Part, ...] = ()
    # Partitions that give nothing beyond what is allocated in them.
    sealed: frozenset[Site] = frozenset()

    def courses(self) -> tuple[Course, ...]:
        return menu(self.setup, self.loads)

    def parts(self, course: Course, function: str | None = None) -> Iterable[Part]:
        return (part for part in islice(course.parts(function), 2 * DEVICES_OF_CARD) if part.site not in self.sealed)


class Subset(NamedTuple):
    # Best first.
    parts: tuple[Part, ...]
    counters: Sequence[Counter] = ()
    is_whole: bool = False


def subset(basis: Basis, required: Sequence[Part]) -> Subset:
    shapes = tuple(dict.fromkeys(part.shape for part in sorted(required, key=lambda part: part.key)))
    usual = _grown(basis, (), ())
    if set(usual.parts).issuperset(required):
        return usual
    if not usual.is_whole and set((similar := _grown(basis, (), shapes)).parts).issuperset(required):
        return similar
    return _grown(basis, tuple(sorted(required, key=lambda part: part.key)), shapes)


@lru_cache(maxsize=512)
def _grown(basis: Basis, required: tuple[Part, ...], first: tuple[Shape, ...]) -> Subset:
    courses, model = basis.courses(), basis.setup.model
    if sum(course.size for course in courses) <= DEVICES_OF_CARD:
        every = list(dict.fromkeys(chain(*map(basis.parts, courses), required)))
        if (counters := counters_for(model, every, basis.outside, basis.abilities)) is not None:
            return Subset(tuple(every), counters, is_whole=True)
    leading = [(c, shape.function) for shape in first for c in courses if c[:2] == (shape.profile, shape.bitstream)]
    batches = [*leading, *((course, None) for course in courses)]
    parts = _cut(basis, required, batches)
    if basis.abilities.counters:
        counted = _counted(basis, required, batches, len(leading))
        parts = max(parts, counted, key=lambda some: _worth(some, first))
    parts = _in_order(courses, parts)
    # None only if what is allocated overlaps, and then nothing else was let in that overlaps it.
    return Subset(tuple(parts), counters_for(model, parts, basis.outside, basis.abilities) or ())


def _cut(basis: Basis, required: Sequence[Part], batches: Sequence[Batch]) -> list[Part]:
    """Parts that can all be held at once, and so need no counters."""
    parts, together = list(required), Together(basis.setup.model, (*basis.outside, *required))
    if len({part.partition.layout for part in (*basis.outside, *required)}) > 1:
        return parts
    for batch in batches:
        for part in basis.parts(*batch):
            if len(parts) >= DEVICES_OF_CARD:
                return parts
            if together.allows(part):
                together.add(part)
                parts.append(part)
    return parts


def _counted(basis: Basis, required: Sequence[Part], batches: Sequence[Batch], leading: int) -> list[Part]:
    """As much as fits of the leading batches, and each other one if all of it does."""
    model, abilities = basis.setup.model, basis.abilities

    def fits(more: Sequence[Part]) -> bool:
        every = [*parts, *more]
        is_few = len(every) <= abilities.most_counted_devices
        return is_few and counters_for(model, every, basis.outside, abilities) is not None

    parts, misses = dict.fromkeys(required), 0
    if not fits([]):
        return []
    beside = Together(model, basis.outside)
    # Batches are tried in ever longer runs, since a card can have hundreds.
    at, run = 0, 1
    while at < len(batches) and misses < _MOST_MISSES and len(parts) < abilities.most_counted_devices:
        offered = chain.from_iterable(basis.parts(*batch) for batch in batches[at : at + run])
        new = (part for part in offered if part not in parts and beside.allows(part))
        more = list(dict.fromkeys(islice(new, 2 * abilities.most_counted_devices + 2)))
        if not more or fits(more):
            at, run = at + run, run * 2
        elif run > 1:
            more, run = [], 1
        else:
            del more[len(more) // 2 if at < leading else 0 :]
            while more and not fits(more):
                del more[len(more) // 2 :]
            at, misses = at + 1, misses + 1
        parts |= dict.fromkeys(more)
    return list(parts)


def _worth(parts: Sequence[Part], first: Sequence[Shape]) -> tuple[int, int]:
    return sum(part.shape in first for part in parts), len(parts)


def _in_order(courses: Sequence[Course], parts: Sequence[Part]) -> list[Part]:
    used = {(part.partition.profile, part.bitstream) for part in parts}
    sites = ((c.profile, number, c.bitstream) for c in courses if c[:2] in used for _, number in c.sites)
    ranks = {site: rank for rank, site in enumerate(sites)}
    return sorted(parts, key=lambda part: (ranks.get((*part.site, part.bitstream), len(ranks)), part.key))
