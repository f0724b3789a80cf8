"""Counters for the sums that a model limits: each profile's `max`, and its own counters."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from partita.core.model import Model, Partition
from partita.kubernetes.slices.exclusions import Counter
from partita.kubernetes.slices.parts import Part, Site

# For all of a card's sums. One that cannot be shown needless within its share is kept.
_STEPS = 100_000


class _Sum(NamedTuple):
    name: str
    size: int
    takes: dict[Site, int]


def sums(model: Model, parts: Sequence[Part]) -> Iterator[Counter]:
    """A region counts once, however many of its units are held. So a sum gets a counter for each way to take one
    unit from each region.
    """
    sites = {part.site: part.partition for part in parts}
    turns = _turns(parts)
    for one in _needed(list(_all_sums(model, sites)), sites):
        for picked in product(*(turns[site] for site in one.takes)):
            takes = {i: amount for amount, turn in zip(one.takes.values(), picked, strict=True) for i in turn}
            yield Counter(one.name, one.size, takes)


def _turns(parts: Sequence[Part]) -> dict[Site, list[list[int]]]:
    """Each site's parts, in groups of which at most one part is held."""
    turns: dict[Site, list[list[int]]] = {}
    units: dict[object, dict[object, int]] = {}
    for i, part in enumerate(parts):
        known = units.setdefault((part.site, part.bitstream), {})
        turn, groups = known.setdefault(part.key, len(known)), turns.setdefault(part.site, [])
        if turn == len(groups):
            groups.append([])
        groups[turn].append(i)
    return turns


def _all_sums(model: Model, sites: dict[Site, Partition]) -> Iterator[_Sum]:
    """By layout, since only one is in use."""
    takes: dict[tuple[str, str, bool], dict[Site, int]] = {}
    for site, partition in sites.items():
        takes.setdefault((partition.layout, partition.profile, True), {})[site] = 1
        for counter, amount in partition.consumes:
            takes.setdefault((partition.layout, counter, False), {})[site] = amount
    for (_, name, is_max), amounts in sorted(takes.items()):
        size = model.limits[name] if is_max else model.counters[name]
        if sum(amounts.values()) > size:
            yield _Sum(f"max-{name}" if is_max else name, size, amounts)


def _needed(candidates: list[_Sum], sites: dict[Site, Partition]) -> list[_Sum]:
    """Without those that the slots and the others imply. An A100 needs one of its seven."""
    kept = list(candidates)
    for one in sorted(candidates, key=lambda one: -one.size):
        others = [other for other in kept if other is not one]
        if not _can_exceed(one, others, sites, _STEPS // len(candidates)):
            kept = others
    return kept


def _can_exceed(one: _Sum, others: Sequence[_Sum], sites: dict[Site, Partition], steps: int) -> bool:
    """Sweeps the slots from the lowest. A state is the first free slot, and what the others have left."""
    others = [other for other in others if not other.takes.keys().isdisjoint(one.takes)]
    most = {(0, tuple(other.size for other in others)): 0}
    for site in sorted(one.takes, key=lambda site: sites[site].start or 0):
        partition, amounts = sites[site], [other.takes.get(site, 0) for other in others]
        steps -= len(most) * (1 + len(others))
        if steps < 0:
            return True
        for (free, left), total in list(most.items()):
            after = tuple(n - amount for n, amount in zip(left, amounts, strict=True))
            if min(after, default=0) >= 0 and (partition.start is None or partition.start >= free):
                if total + one.takes[site] > one.size:
                    return True
                state = (free if partition.start is None else partition.start + partition.size, after)
                most[state] = max(most.get(state, 0), total + one.takes[site])
    return False
