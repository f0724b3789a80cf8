"""Device states. Devices in one state are interchangeable, so what fits is worked out once for them all."""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from partita.core.allocator.sweep import most_units
from partita.core.model import Bitstream, Model, Partition
from partita.core.occupancy import Occupancy

if TYPE_CHECKING:
    from partita.core.allocator.stock import Stock

# Forgetting states is safe: two objects for one state only split a shelf in two.
_MOST_STATES = 50_000

PROFILE, FUNCTION = "p:", "f:"  # prefixes that keep the two kinds of name apart in a room
FREE_SLOTS = "slots"  # in a room: the slots that some partition could still take


class Setup:
    """A model, and what the operator allows on a device of it."""

    def __init__(
        self, model: Model, layouts: Collection[str] | None, fixed: bool, bitstreams: Collection[Bitstream]
    ) -> None:
        self.model = model
        self.fixed = fixed
        self.allowed = {name: p for name, p in model.profiles.items() if layouts is None or p.layout in layouts}
        # By function and region profile: the bitstreams that give it, most units first.
        self.images: dict[str, dict[str, list[Bitstream]]] = {}
        for name, profile in self.allowed.items():
            for bitstream in bitstreams:
                gives = bitstream.fits(profile) and (fixed or not bitstream.is_offline)
                for function in bitstream.functions if gives else ():
                    self.images.setdefault(function, {}).setdefault(name, []).append(bitstream)
        for function, by_profile in self.images.items():
            for images in by_profile.values():
                images.sort(key=lambda image: (-image.functions[function], image.name))
        self._states: dict[tuple[str | None, frozenset[tuple[Partition, int]]], State] = {}

    def state(self, held: Mapping[Partition, int], resting: str | None = None) -> "State":
        """`resting` is the layout that the hardware is in. It matters only while nothing is held."""
        key = (None if held else resting, frozenset(held.items()))
        state = self._states.get(key)
        if state is None:
            if len(self._states) >= _MOST_STATES:
                self._states.clear()
            state = self._states[key] = State(self, held, key[0])
        return state


class State(Occupancy):
    __slots__ = ("_rooms", "alone", "bare", "legal", "load", "resting", "setup")

    def __init__(self, setup: Setup, held: Mapping[Partition, int], resting: str | None) -> None:
        model = setup.model
        super().__init__(model, held)
        self.setup = setup
        self.resting = resting
        self.load = float(sum(model.sizes[profile][0] * n for profile, n in self.counts.items()))
        self.legal = (
            all(partition.layout == self.layout for partition in held)
            and sum(partition.size * n for partition, n in held.items()) == self.mask.bit_count()
            and all(n <= model.limits[profile] for profile, n in self.counts.items())
            and all(amount <= model.counters.get(counter, 0) for counter, amount in self.used.items())
        )
        self._rooms: dict[str, int] | None = None
        # The shelves and the stock of a device with no regions, which all in this state share.
        self.alone = (self,)
        self.bare: Stock | None = None

    def plus(self, partition: Partition) -> "State":
        return self.setup.state({**self.held, partition: self.held.get(partition, 0) + 1})

    @property
    def rooms(self) -> dict[str, int]:
        """How many of each profile and function could still be built here, were nothing else asked for."""
        if self._rooms is None:
            rooms = {}
            if not self.setup.fixed:
                rooms = {PROFILE + name: self.room(name) for name in self.setup.allowed}
                masks = (partition.mask for name in self.setup.allowed for partition in self.fitting(name))
                rooms[FREE_SLOTS] = reduce(or_, masks, 0).bit_count()
                for function, by_profile in self.setup.images.items():
                    units = {name: images[0].functions[function] for name, images in by_profile.items()}
                    rooms[FUNCTION + function] = most_units(self, units)
            self._rooms = {name: n for name, n in rooms.items() if n}
        return self._rooms
