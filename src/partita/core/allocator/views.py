"""Devices on shelves by state: all of them, or those that pass a filter on their own attributes."""

from bisect import insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING

from msgspec import json
from sortedcontainers import SortedList

from partita.core.allocator.stock import Shelf
from partita.core.attributes import Test, passes
from partita.core.devices import Device

if TYPE_CHECKING:
    from partita.core.allocator.choosing import Cost

_MOST_RANKINGS = 64


class Filter:
    """The tests of a `where` that only the device itself can answer."""

    __slots__ = ("key", "tests")

    def __init__(self, tests: Mapping[str, Test]) -> None:
        self.tests = tests
        self.key = json.encode(tests, order="deterministic")

    def passes(self, device: Device) -> bool:
        return all(passes(test, device.attribute(key)) for key, test in self.tests.items())


EVERY_DEVICE = Filter({})


class _Ranking:
    """A view's shelves, best first for one kind of request. It catches up when it is next read."""

    __slots__ = ("arrivals", "opened", "order", "ranked")

    def __init__(self, shelves: Iterable[Shelf]) -> None:
        self.order: list[tuple[Cost, int, Shelf]] = []
        self.ranked: set[Shelf] = set()
        self.opened = dict.fromkeys(shelves)
        self.arrivals = count()


class View:
    """Shelves hold device ordinals, lowest first, so that equal choices fill one node before the next."""

    __slots__ = ("filter", "rankings", "shelves", "size")

    def __init__(self, filter: Filter, devices: Iterable[Device] = ()) -> None:
        self.filter = filter
        self.rankings: dict[Hashable, _Ranking] = {}
        self.size = 0
        shelved: dict[Shelf, list[int]] = {}
        for device in devices:
            self.size += 1
            device.views += (self,)
            for shelf in device.shelves:
                shelved.setdefault(shelf, []).append(device.ordinal)
        self.shelves = {shelf: SortedList(ordinals) for shelf, ordinals in shelved.items()}

    def move(self, ordinal: int, old: tuple[Shelf, ...], new: tuple[Shelf, ...]) -> None:
        self.size += bool(new) - bool(old)
        for shelf in old:
            if shelf not in new:
                self.shelves[shelf].remove(ordinal)
                if not self.shelves[shelf]:
                    del self.shelves[shelf]
                    for ranking in self.rankings.values():
                        ranking.opened.pop(shelf, None)
        for shelf in new:
            if shelf not in old:
                if shelf not in self.shelves:
                    self.shelves[shelf] = SortedList()
                    for ranking in self.rankings.values():
                        ranking.opened[shelf] = None
                self.shelves[shelf].add(ordinal)

    def ranked(
        self, key: Hashable, cost: Callable[[Shelf], "Cost | None"]
    ) -> Iterator[tuple["Cost", "SortedList[int]"]]:
        """The shelves that have a cost, cheapest first. `key` must change whenever `cost` does."""
        ranking = self.rankings.pop(key, None)
        if ranking is None or len(ranking.ranked) > 2 * len(self.shelves) + 256:
            ranking = _Ranking(self.shelves)
        self.rankings[key] = ranking
        if len(self.rankings) > _MOST_RANKINGS:
            del self.rankings[next(iter(self.rankings))]
        for shelf in ranking.opened:
            if shelf not in ranking.ranked:
                ranking.ranked.add(shelf)
                if (price := cost(shelf)) is not None:
                    insort(ranking.order, (price, next(ranking.arrivals), shelf))
        ranking.opened.clear()
        shelves = self.shelves
        return ((price, shelves[shelf]) for price, _, shelf in ranking.order if shelf in shelves)
