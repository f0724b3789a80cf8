"""What each way of serving a need costs, for a shelf of devices and for one device.

In order: the smallest profile (if the request leaves that open), the least reconfiguration, a device
that is already in use, and the position that destroys the least future choice. `spread` puts the
least loaded device before all but the first.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from partita.core.allocator.need import Need, Profiles, Size, size_of
from partita.core.allocator.pace import Pace
from partita.core.allocator.scoring import Demand, Loss, loss
from partita.core.allocator.state import FUNCTION, PROFILE, State
from partita.core.allocator.stock import Choice, LoadedShelf, Shelf, Stock
from partita.core.model import Bitstream, Partition
from partita.core.requests import Policy

_MOST_REMEMBERED = 100_000

_ANY_SIZE: Size = (0, 0, "")


class Work(IntEnum):
    FREE_UNIT = 0
    IDLE_REGION = 1
    BUILD = 2
    NEW_LAYOUT = 3


class Cost(NamedTuple):
    size: Size
    crowding: float
    work: Work
    # 0 for a device in use, 1 for an idle one in the right layout, 2 for any other.
    fresh: int
    # Room for this same profile or function that is lost, beyond what is taken.
    waste: int = 0
    overwrites: int = 0
    stranded: float = 0
    blocked: float = 0


class _Build(NamedTuple):
    waste: int
    loss: Loss
    partition: Partition
    bitstream: Bitstream | None


class Chooser:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.demand = Demand()
        self._builds: dict[tuple[State, str, str | None, str], list[_Build]] = {}

    def shelf_cost(self, shelf: Shelf, need: Need, profiles: Profiles, policy: Policy) -> Cost | None:
        """None if the shelf's devices have no room for the need."""
        digest = shelf.setup.model.digest
        if isinstance(shelf, LoadedShelf):
            if shelf.function != need.function or (digest, shelf.profile) not in profiles:
                return None
            return _reuse_cost(shelf.load, shelf.idle, policy)
        if not isinstance(shelf, State):
            return None
        costs = (
            _build_cost(shelf, need, policy, builds[0], 0)
            for profile in shelf.setup.allowed
            if (digest, profile) in profiles
            and need.allows(shelf.setup, profile)
            and (builds := self._ways_to_build(shelf, profile, need.function))
        )
        return min(costs, default=None)

    def best(self, stock: Stock, need: Need, profiles: Iterable[str], policy: Policy) -> tuple[Cost, Choice] | None:
        """The best grant that one device could make, by any of these profiles."""
        ways = (way for profile in profiles for way in self._ways(stock, need, profile, policy))
        best = min(ways, key=lambda way: way[0], default=None)
        return None if best is None else (best[0], stock.choice(best[1], best[2], best[3], need.function))

    def _ways(
        self, stock: Stock, need: Need, profile: str, policy: Policy
    ) -> Iterator[tuple[Cost, Partition, int | None, Bitstream | None]]:
        state = stock.state
        if need.function is not None:
            for idle, regions in ((False, stock.busy), (True, stock.idle)):
                for region in regions:
                    if region.partition.profile == profile and region.free(need.function):
                        yield _reuse_cost(state.load, idle, policy), region.partition, region.instance, region.bitstream
        builds = self._ways_to_build(state, profile, need.function)
        for build in builds if stock.idle else builds[:1]:
            overwrites = sum(bool(region.partition.mask & build.partition.mask) for region in stock.idle)
            yield _build_cost(state, need, policy, build, overwrites), build.partition, None, build.bitstream

    def _ways_to_build(self, state: State, profile: str, function: str | None) -> list[_Build]:
        """Best first."""
        if len(self._builds) > _MOST_REMEMBERED:
            self._builds.clear()
        scarce = self.demand.scarce(state.model)
        key = (state, profile, function, scarce)
        if key not in self._builds:
            name, bitstream, units = PROFILE + profile, None, 1
            if function is not None:
                name, bitstream = FUNCTION + function, state.setup.images[function][profile][0]
                units = bitstream.functions[function]
            builds = []
            for partition in [] if state.setup.fixed else state.fitting(profile):
                self._pace.spend(state.model.positions / 4)
                after = state.plus(partition)
                waste = state.rooms[name] - units - after.rooms.get(name, 0)
                builds.append(_Build(waste, loss(state, partition, after, scarce), partition, bitstream))
            self._builds[key] = sorted(builds, key=lambda build: build[:2])
        return self._builds[key]


def _reuse_cost(load: float, idle: bool, policy: Policy) -> Cost:
    work = Work.IDLE_REGION if idle else Work.FREE_UNIT
    return Cost(_ANY_SIZE, load if policy == "spread" else 0, work, fresh=int(not load), blocked=-load)


def _build_cost(state: State, need: Need, policy: Policy, build: _Build, overwrites: int) -> Cost:
    layout = build.partition.layout
    return Cost(
        size_of(state.model, build.partition.profile) if need.open else _ANY_SIZE,
        state.load if policy == "spread" else 0,
        Work.BUILD if state.resting in (None, layout) else Work.NEW_LAYOUT,
        0 if state.held else 1 if state.resting == layout else 2,
        build.waste,
        overwrites,
        *build.loss,
    )
