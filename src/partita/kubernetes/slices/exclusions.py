"""Counters for parts that exclude each other in pairs: by layout, by slots, or in one region.

Parts that all exclude each other each consume the whole of a counter of size M. M parts that conflict with all of
those consume 1. Sets of parts are bit masks here.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from partita.kubernetes.slices.parts import Part


class Counter(NamedTuple):
    name: str
    size: int
    # By the index of the part.
    takes: dict[int, int]


def exclusions(parts: Sequence[Part]) -> Iterator[Counter]:
    layouts: dict[str, int] = {}
    for i, part in enumerate(parts):
        layouts[part.partition.layout] = layouts.get(part.partition.layout, 0) | 1 << i
    rivals = _rivals(parts, layouts)
    # The pairs that no counter keeps apart yet.
    loose = list(rivals)
    ranked = sorted(range(len(parts)), key=lambda i: rivals[i].bit_count())
    # A counter within a layout also keeps out the other layouts, which often leaves nothing for the last round.
    for within in (*layouts.values(), (1 << len(parts)) - 1):
        for i in ranked:
            while within >> i & 1 and loose[i] & within:
                whole, ones = _split(rivals, ranked, loose[i] & within)
                size = ones.bit_count() or 1
                for j in _members(whole | ones):
                    loose[j] &= ~(whole | ones if whole >> j & 1 else whole)
                yield Counter("x", size, dict.fromkeys(_members(whole), size) | dict.fromkeys(_members(ones), 1))


def _rivals(parts: Sequence[Part], layouts: dict[str, int]) -> list[int]:
    """For each part, those that cannot be held beside it."""
    groups: dict[object, int] = {}
    for i, part in enumerate(parts):
        for key in (part.site, (part.site, part.bitstream), part.key, *_members(part.partition.mask)):
            groups[key] = groups.get(key, 0) | 1 << i
    rivals, everything = [], (1 << len(parts)) - 1
    for i, part in enumerate(parts):
        mask = everything & ~layouts[part.partition.layout] | groups[part.site]
        for slot in _members(part.partition.mask):
            mask |= groups[slot]
        siblings = groups[part.site, part.bitstream] & ~groups[part.key]
        rivals.append(mask & ~siblings & ~(1 << i))
    return rivals


def _split(rivals: Sequence[int], ranked: Sequence[int], candidates: int) -> tuple[int, int]:
    """Candidates that all exclude each other, and every part that conflicts with all of those."""
    whole, ones = 0, -1
    for j in reversed(ranked):
        if (candidates & ones) >> j & 1:
            whole, ones = whole | 1 << j, ones & rivals[j]
    for j in _members(ones):
        if ones & ~rivals[j] == 1 << j:
            whole, ones = whole | 1 << j, ones & rivals[j]
    return whole, ones


def _members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
