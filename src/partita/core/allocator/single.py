"""The best device in the fleet for one unit of a need.

Equal costs go to the lowest ordinal, so the answer follows from the fleet and not from what was asked before.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby, islice
from typing import TYPE_CHECKING

from partita.core.allocator.choosing import Cost
from partita.core.allocator.index import Index
from partita.core.allocator.need import Need, Profiles
from partita.core.allocator.views import Filter, View
from partita.core.devices import Device
from partita.core.requests import Policy

if TYPE_CHECKING:
    from sortedcontainers import SortedList

# A filter that most devices pass is answered by trying a few, and never earns a view.
_PROBES = 16
_SPREAD_SAMPLE = 32


def shelves_with_room(
    index: Index, view: View, need: Need, profiles: Profiles, policy: Policy
) -> Iterator[tuple[Cost, list["SortedList[int]"]]]:
    """Cheapest first, with the shelves of one cost together."""
    chooser = index.chooser
    key = (profiles, need.function, need.open, policy, chooser.demand.key)
    ranked = view.ranked(key, lambda shelf: chooser.shelf_cost(shelf, need, profiles, policy))
    for cost, equal in groupby(ranked, key=lambda pair: pair[0]):
        yield cost, sorted((ordinals for _, ordinals in equal), key=lambda ordinals: (ordinals[0], len(ordinals)))


def best_device(index: Index, need: Need, policy: Policy) -> tuple[Cost, Device] | None:
    found = (_best_passing(index, need, filter, profiles, policy) for filter, profiles in need.branches.items())
    return min(filter(None, found), key=lambda pair: (pair[0], pair[1].ordinal), default=None)


def _best_passing(
    index: Index, need: Need, filter: Filter, profiles: Profiles, policy: Policy
) -> tuple[Cost, Device] | None:
    if policy == "pack" and not index.has_view(filter):
        tiers = shelves_with_room(index, index.everything, need, profiles, policy)
        devices = ((cost, index.devices[ordinal]) for cost, shelves in tiers for ordinal in merge(*shelves))
        for cost, device in islice(devices, _PROBES):
            if filter.passes(device):
                return cost, device
    for cost, (ordinals, *_) in shelves_with_room(index, index.view(filter), need, profiles, policy):
        if policy == "pack":
            return cost, index.devices[ordinals[0]]
        # Spread over nodes too: among equal devices, look across the shelf for the quietest node.
        step = -(-len(ordinals) // _SPREAD_SAMPLE)
        sample = (index.devices[ordinals[i]] for i in range(0, len(ordinals), step))
        return cost, min(sample, key=lambda device: len(device.node.grants))
    return None
