"""How much future choice a partition destroys. There are no weights to tune: all comes from the model.

First counts what it strands of the resource that the fleet's live claims use most, since that one
decides how many devices they need. Then come the positions that it blocks.
"""

from typing import NamedTuple

from partita.core.allocator.state import PROFILE, State
from partita.core.model import Model, Partition

SLOTS = ""  # as a resource; no counter has this name


class Loss(NamedTuple):
    stranded: float = 0
    blocked: float = 0


class Demand:
    """What the live partitions use of each model. It follows from the ledger, so a restart forgets nothing."""

    def __init__(self) -> None:
        self._used: dict[str, dict[str, int]] = {}
        self._scarce: dict[str, str] = {}
        # Changes whenever a loss could.
        self.key: frozenset[tuple[str, str]] = frozenset()

    def count(self, model: Model, partition: Partition, change: int) -> None:
        used = self._used.get(model.digest)
        if used is None:
            used = self._used[model.digest] = dict.fromkeys((SLOTS, *sorted(model.counters)), 0)
        used[SLOTS] += partition.size * change
        for resource, amount in partition.consumes:
            used[resource] += amount * change
        scarce, most = SLOTS, -1.0
        for resource, amount in used.items():
            if (share := amount / (model.counters.get(resource, model.slots) or 1)) > most:
                scarce, most = resource, share
        if scarce != self.scarce(model):
            self._scarce[model.digest] = scarce
            self.key = frozenset(pair for pair in self._scarce.items() if pair[1] != SLOTS)

    def scarce(self, model: Model) -> str:
        return self._scarce.get(model.digest, SLOTS)


def loss(before: State, partition: Partition, after: State, scarce: str) -> Loss:
    stranded = _usable(before, scarce) - _takes(partition, scarce) - _usable(after, scarce)
    # Rounded, so that the order of a sum cannot break a tie.
    return Loss(stranded / (_capacity(before.model, scarce) or 1), round(_blocked(before, partition, after), 9))


def _capacity(model: Model, resource: str) -> int:
    return model.slots if resource == SLOTS else model.counters[resource]


def _takes(partition: Partition, resource: str) -> int:
    return partition.size if resource == SLOTS else dict(partition.consumes).get(resource, 0)


def _usable(state: State, resource: str) -> int:
    """At most how much of the resource further partitions could use."""
    model = state.model
    by_start: dict[int, list[Partition]] = {}
    unplaced = 0
    for name in state.setup.allowed:
        for partition in state.fitting(name):
            if partition.start is None:
                unplaced += state.rooms[PROFILE + name] * _takes(partition, resource)
            else:
                by_start.setdefault(partition.start, []).append(partition)
    best = [0] * (model.slots + 1)
    for slot in reversed(range(model.slots)):
        best[slot] = max([best[slot + 1], *(_takes(p, resource) + best[slot + p.size] for p in by_start.get(slot, ()))])
    used = state.mask.bit_count() if resource == SLOTS else state.used.get(resource, 0)
    return min(best[0] + unplaced, _capacity(model, resource) - used)


def _blocked(before: State, partition: Partition, after: State) -> float:
    """The share of the device that this takes from each profile.

    A position that k others block already is charged 1/(k+1), the chance that this one leaves last.
    That gathers claims, so that large positions come free again.
    """
    model, total = before.model, 0.0
    for name, profile in before.setup.allowed.items():
        share = float(model.sizes[name][0])
        if profile.starts and partition.start is not None and profile.layout == partition.layout:
            for position in model.partitions[name].values():
                if position.mask & partition.mask:
                    total += share / (1 + sum(1 for held in before.held if held.mask & position.mask))
        else:
            total += share * (before.rooms.get(PROFILE + name, 0) - after.rooms.get(PROFILE + name, 0))
    return total
