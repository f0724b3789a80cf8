"""The one rule for all hardware.

The partitions on a device share a layout, do not overlap in slots, keep within each profile's `max`,
and fit the model's counters.
"""

from collections.abc import Iterable, Mapping

from partita.core.model import Model, Partition


class Occupancy:
    """What some partitions take from a device. Never changed once made."""

    __slots__ = ("counts", "held", "layout", "mask", "model", "used")

    def __init__(self, model: Model, held: Mapping[Partition, int] | None = None) -> None:
        self.model = model
        self.held = held or {}
        self.layout: str | None = None
        self.mask = 0
        self.counts: dict[str, int] = {}
        self.used: dict[str, int] = {}
        for partition, n in self.held.items():
            self._count(partition, n)

    def _count(self, partition: Partition, n: int) -> None:
        self.layout = partition.layout
        self.mask |= partition.mask
        self.counts[partition.profile] = self.counts.get(partition.profile, 0) + n
        for counter, amount in partition.consumes:
            self.used[counter] = self.used.get(counter, 0) + amount * n

    def plus(self, partition: Partition) -> "Occupancy":
        grown = Occupancy(self.model)
        grown.held = {**self.held, partition: self.held.get(partition, 0) + 1}
        grown.mask, grown.counts, grown.used = self.mask, dict(self.counts), dict(self.used)
        grown._count(partition, 1)
        return grown

    def conflict(self, partition: Partition) -> str | None:
        """Why the partition cannot join these, or None if it can."""
        if self.layout not in (None, partition.layout):
            return f"the device is in layout {self.layout}"
        if self.mask & partition.mask:
            return "its slots are taken"
        if self.counts.get(partition.profile, 0) >= self.model.limits[partition.profile]:
            return f"the device has its maximum of {self.model.limits[partition.profile]}"
        for counter, amount in partition.consumes:
            if self.used.get(counter, 0) + amount > self.model.counters.get(counter, 0):
                return f"the counter {counter} is used up"
        return None

    def fitting(self, profile: str) -> list[Partition]:
        return [p for p in self.model.partitions[profile].values() if self.conflict(p) is None]

    def room(self, profile: str) -> int:
        """How many more of the profile fit together."""
        fitting = self.fitting(profile)
        if not fitting:
            return 0
        most = self.model.limits[profile] - self.counts.get(profile, 0)
        for counter, amount in fitting[0].consumes:
            most = min(most, (self.model.counters[counter] - self.used.get(counter, 0)) // amount)
        if fitting[0].start is None:
            return most
        # Among intervals of one length, taking the lowest that fits gives the most.
        mask = placed = 0
        for partition in fitting:
            if not mask & partition.mask:
                mask |= partition.mask
                placed += 1
        return min(most, placed)


def first_conflict(model: Model, partitions: Iterable[Partition]) -> str | None:
    """Why the partitions cannot all exist on one device, or None if they can."""
    occupancy = Occupancy(model)
    for partition in partitions:
        if why := occupancy.conflict(partition):
            return f"{partition} does not fit: {why}"
        occupancy = occupancy.plus(partition)
    return None
