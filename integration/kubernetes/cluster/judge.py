"""Whether parts overlap, by tables of its own, as the API server, the ledger and the simulated cards each have them."""

from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

from cluster.fleets import VGPU_TYPES

# Layout, slots and compute slices.
_SHAPES = {
    "1g.5gb": ("mig", 1, 1),
    "1g.5gb+me": ("mig", 1, 1),
    "1g.10gb": ("mig", 2, 1),
    "2g.10gb": ("mig", 2, 2),
    "3g.20gb": ("mig", 4, 3),
    "4g.20gb": ("mig", 4, 4),
    "7g.40gb": ("mig", 8, 7),
    "small": ("four", 1, 0),
    "large": ("two", 2, 0),
    **{name: (name, 0, 0) for name in (*VGPU_TYPES, "whole", "chip")},
}
_MOST = VGPU_TYPES | {"whole": 1, "chip": 1, "1g.5gb+me": 1}


class Part(NamedTuple):
    node: str
    card: str
    profile: str
    start: int | None
    bitstream: str | None
    function: str | None
    unit: int | None


def published(slices):
    """By pool and name."""
    found = {}
    for spec in (one["spec"] for one in slices):
        for device in spec.get("devices") or []:
            its = {key: value for key, typed in device["attributes"].items() for value in typed.values() if value != ""}
            found[spec["pool"]["name"], device["name"]] = Part(spec["nodeName"], *map(its.get, Part._fields[1:]))
    return found


def granted(*claims):
    return [Part(one["node"], one["device"], *map(one.get, Part._fields[2:])) for c in claims for one in c["grants"]]


def built(hardware):
    parts = []
    for made in hardware:
        its = made["present"]
        place = its["profile"], its.get("start")
        loaded = [one["bitstream"] for one in made["loaded"] if (one["profile"], one.get("start")) == place] or [None]
        card = made["device"].partition(":")[2]
        parts.append(Part(made["node"], card, *place, *loaded, its.get("function"), its.get("unit")))
    return parts


def overlaps(parts):
    """Each card that cannot have all its parts at once, with those parts."""
    cards = defaultdict(list)
    for part in parts:
        cards[part.node, part.card].append(part)
    return {card: its for card, its in cards.items() if not _fit(its)}


def _fit(parts):
    counts = Counter(one.profile for one in parts)
    return (
        not any(_clash(a, b) for a, b in combinations(parts, 2))
        and all(counts[profile] <= most for profile, most in _MOST.items())
        and sum(_SHAPES[one.profile][2] for one in parts) <= 7
    )


def _clash(a, b):
    if _SHAPES[a.profile][0] != _SHAPES[b.profile][0]:
        return True
    if a.function and b.function and (a.profile, a.start, a.bitstream) == (b.profile, b.start, b.bitstream):
        return (a.function, a.unit) == (b.function, b.unit)
    return bool(_slots(a) & _slots(b))


def _slots(part):
    return {part.start + n for n in range(_SHAPES[part.profile][1])}
