"""Devices on shelves by state: all of them, or those that pass a filter on their own attributes."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import json
from sortedcontainers import SortedList

from partita.core.allocator.state import State
from partita.core.allocator.stock import ClosedShelf, LoadedShelf, Shelf
from partita.core.attributes import Test, passes
from partita.core.devices import Device

if TYPE_CHECKING:
    from partita.core.allocator.choosing import Cost

L = TypeVar("L", bound=Hashable)

_MOST_SUMMARIES = 64


class Filter:
    """The tests of a `where` that only the device itself can answer."""

    __slots__ = ("key", "tests")

    def __init__(self, tests: Mapping[str, Test]) -> None:
        self.tests = tests
        self.key = json.encode(tests, order="deterministic")

    def passes(self, device: Device) -> bool:
        return all(passes(test, device.attribute(key)) for key, test in self.tests.items())


EVERY_DEVICE = Filter({})


class _Summary:
    """Something worked out from a view's shelves. It catches up with those that changed when it is next read."""

    def __init__(self, shelves: Iterable[Shelf]) -> None:
        self.stale = dict.fromkeys(shelves)


class _Ranking(_Summary):
    def __init__(self, shelves: Iterable[Shelf]) -> None:
        super().__init__(shelves)
        self.order: list[tuple[Cost, int, Shelf]] = []
        self.listed: set[Shelf] = set()
        self.costs: dict[Shelf, Cost | None] = {}
        self.arrivals = count()


class _Tally(_Summary):
    def __init__(self, shelves: Iterable[Shelf]) -> None:
        super().__init__(shelves)
        self.sizes: dict[Shelf, int] = {}
        self.totals: Counter[Any] = Counter()


S = TypeVar("S", bound=_Summary)


class View:
    """Shelves hold device ordinals, lowest first, so that equal choices fill one node before the next."""

    __slots__ = ("_rankings", "_tallies", "filter", "is_dropped", "shelves", "size", "unseen")

    def __init__(self, filter: Filter, unseen: list[int]) -> None:
        self.filter = filter
        self._rankings: dict[Hashable, _Ranking] = {}
        self._tallies: dict[Hashable, _Tally] = {}
        self.size = 0
        self.shelves: dict[Shelf, SortedList[int]] = {}
        # The devices that it has yet to look at. It is of no use until there are none.
        self.unseen = unseen
        self.is_dropped = False

    def take(self, device: Device) -> None:
        if self not in device.views:
            device.views = (*[view for view in device.views if not view.is_dropped], self)
            self.move(device.ordinal, (), device.shelves)

    def drop(self) -> None:
        """Its devices still name it, since telling them all would take as long as building it did."""
        self.is_dropped, self.filter = True, EVERY_DEVICE
        self.shelves, self.unseen, self._rankings, self._tallies = {}, [], {}, {}

    def move(self, ordinal: int, old: tuple[Shelf, ...], new: tuple[Shelf, ...]) -> None:
        if self.is_dropped:
            return
        self.size += bool(new) - bool(old)
        for shelf in old:
            if shelf not in new:
                self.shelves[shelf].remove(ordinal)
                if not self.shelves[shelf]:
                    del self.shelves[shelf]
                    for ranking in self._rankings.values():
                        ranking.stale.pop(shelf, None)
        for shelf in new:
            if shelf not in old:
                if shelf not in self.shelves:
                    self.shelves[shelf] = SortedList()
                    for ranking in self._rankings.values():
                        ranking.stale[shelf] = None
                self.shelves[shelf].add(ordinal)
        # A device's first shelf is the one that counts it.
        for key, tally in list(self._tallies.items()) if self._tallies else ():
            tally.stale.update(dict.fromkeys((*old[:1], *new[:1])))
            if self._is_outgrown(tally.stale):
                del self._tallies[key]

    def ranked(
        self, key: Hashable, cost: Callable[[Shelf], "Cost | None"]
    ) -> Iterator[tuple["Cost", "SortedList[int]"]]:
        """The shelves that have a cost, cheapest first. `key` must change whenever `cost` does."""
        if key in self._rankings and self._is_outgrown(self._rankings[key].costs):
            del self._rankings[key]
        ranking, shelves = self._summary(self._rankings, key, _Ranking), self.shelves
        for shelf in ranking.stale:
            if shelf not in ranking.costs:
                ranking.costs[shelf] = cost(shelf)
            if shelf not in ranking.listed and (price := ranking.costs[shelf]) is not None:
                ranking.listed.add(shelf)
                insort(ranking.order, (price, next(ranking.arrivals), shelf))
        ranking.stale.clear()
        # The best shelves are the ones that empty, and every later request would have to pass them.
        while ranking.order and ranking.order[0][2] not in shelves:
            ranking.listed.remove(ranking.order.pop(0)[2])
        return ((price, shelves[shelf]) for price, _, shelf in ranking.order if shelf in shelves)

    def tally(self, key: Hashable, label: Callable[[State | ClosedShelf], L]) -> Counter[L]:
        """How many devices have each label. `key` must change whenever `label` does."""
        tally = self._summary(self._tallies, key, _Tally)
        for shelf in tally.stale:
            if not isinstance(shelf, LoadedShelf):
                tally.totals[label(shelf)] += len(self.shelves.get(shelf, ())) - tally.sizes.pop(shelf, 0)
                if shelf in self.shelves:
                    tally.sizes[shelf] = len(self.shelves[shelf])
        tally.stale.clear()
        tally.totals = +tally.totals
        return tally.totals.copy()

    def _summary(self, kept: dict[Hashable, S], key: Hashable, kind: type[S]) -> S:
        """Those used longest ago make way."""
        summary = kept[key] = kept.pop(key, None) or kind(self.shelves)
        if len(kept) > _MOST_SUMMARIES:
            del kept[next(iter(kept))]
        return summary

    def _is_outgrown(self, remembered: Sized) -> bool:
        """Whether starting afresh is cheaper than carrying shelves that are long empty."""
        return len(remembered) > 2 * len(self.shelves) + 256
