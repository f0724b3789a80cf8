"""Rules out a node without a search, by weighing what is asked against the most that its devices could give.

Give each need any weight. If the devices, each put to its heaviest use, weigh less than the claim, then
the claim does not fit. The best weights are the prices of a cutting-stock linear program. They only
ever prove a refusal, so rounding in that program can cost time but never an answer.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from operator import mul
from typing import NamedTuple

from partita.core.allocator.state import State
from partita.core.allocator.stock import Stock
from partita.core.allocator.sweep import Budget, Counts, Filling, Marks, Site, largest, sweep
from partita.core.devices import Device
from partita.core.model import Partition

Weights = Sequence[float]
# The profiles by which a device may serve one need, and the marks that each would leave.
Offering = Mapping[str, Marks]
# Some units, and the needs that could take them.
_Lot = tuple[int, tuple[int, ...]]
# What one partition could give: any one of these sets of lots.
_Uses = tuple[tuple[_Lot, ...], ...]

_MARGIN = 1e-6
_PIVOTS_PER_NEED = 8
_MOST_REMEMBERED = 16


class Candidate(NamedTuple):
    device: Device
    stock: Stock
    offerings: Sequence[Offering]


class _Space(NamedTuple):
    """The kinds of partition that a device has room for, and the numbers of each that fit together."""

    kinds: tuple[_Uses, ...]
    shapes: list[Counts]


def weigh(weights: Weights, counts: Sequence[float]) -> float:
    return float(sum(map(mul, weights, counts)))


def outweighs(weights: Weights, counts: Counts, most: float) -> bool:
    """Never true through rounding alone."""
    return weigh(weights, counts) > most * (1 + _MARGIN) + _MARGIN


class Scales:
    """For one set of needs. Weights that ruled out one node are tried first on the next."""

    def __init__(self, functions: Sequence[str | None], counts: Counts, budget: Budget) -> None:
        self._functions = functions
        self._counts = counts
        self._budget = budget
        self._spaces: dict[Hashable, _Space] = {}
        self._proven: list[Weights] = []

    def tightest(self, group: Sequence[Candidate]) -> Weights | None:
        """The weights under which the group has least to spare, or None if it cannot hold the needs."""
        loaded = [lot for candidate in group for lot in self._loaded(candidate)]
        heaviest = partial(self._heaviest, loaded, [self._space(candidate) for candidate in group])
        for i, weights in enumerate(self._proven):
            if outweighs(weights, self._counts, weigh(weights, heaviest(weights))):
                self._proven.insert(0, self._proven.pop(i))
                return None
        weights = _prices(self._counts, heaviest)
        if outweighs(weights, self._counts, weigh(weights, heaviest(weights))):
            self._proven = [weights, *self._proven[: _MOST_REMEMBERED - 1]]
            return None
        return weights

    def _heaviest(self, loaded: Sequence[_Lot], spaces: Sequence[_Space], weights: Weights) -> list[int]:
        """How many of each need the devices serve when they are put to their heaviest use."""
        self._budget.spend(len(weights) ** 2 // 8 + sum(len(space.kinds) for space in spaces), len(weights))
        lots = list(loaded)
        best: dict[_Uses, tuple[float, tuple[_Lot, ...]]] = {}
        for kinds, shapes in spaces:
            for uses in kinds:
                if uses not in best:
                    best[uses] = max((sum(n * max(weights[i] for i in to) for n, to in use), use) for use in uses)
            shape = max(shapes, key=partial(weigh, [best[uses][0] for uses in kinds]))
            self._budget.spend(len(shapes) // 4)
            lots += [(n * times, to) for uses, times in zip(kinds, shape, strict=True) for n, to in best[uses][1]]
        served = [0] * len(weights)
        for n, takers in lots:
            served[max(takers, key=weights.__getitem__)] += n
        return served

    def _lots(self, candidate: Candidate, profile: str, units: Iterable[tuple[str | None, int]]) -> tuple[_Lot, ...]:
        lots = []
        for function, n in units:
            offers = enumerate(zip(self._functions, candidate.offerings, strict=True))
            if takers := tuple(i for i, (wanted, offering) in offers if wanted == function and profile in offering):
                lots.append((min(n, sum(self._counts[i] for i in takers)), takers))
        return tuple(lots)

    def _loaded(self, candidate: Candidate) -> Iterable[_Lot]:
        for region in candidate.stock.settled():
            if region.bitstream:
                free = ((function, region.free(function)) for function in region.bitstream.functions)
                yield from self._lots(candidate, region.partition.profile, free)

    def _space(self, candidate: Candidate) -> _Space:
        state = candidate.stock.state
        key = (state, *map(tuple, candidate.offerings))
        if key not in self._spaces:
            # Profiles that give the same count as one kind.
            kinds: dict[_Uses, list[str]] = {}
            for name in () if state.setup.fixed else state.setup.allowed:
                images = {b.name: b for by_profile in state.setup.images.values() for b in by_profile.get(name, ())}
                gives = [[(None, 1)], *(b.functions.items() for b in images.values())]
                if uses := tuple(filter(None, (self._lots(candidate, name, units) for units in gives))):
                    kinds.setdefault(uses, []).append(name)
            self._spaces[key] = _Space(tuple(kinds), self._shapes(state, kinds))
        return self._spaces[key]

    def _shapes(self, state: State, kinds: Mapping[_Uses, Sequence[str]]) -> list[Counts]:
        by_layout: dict[str, list[Site]] = {}
        for kind, (uses, names) in enumerate(kinds.items()):
            useful = sum(self._counts[i] for i in {i for use in uses for _, takers in use for i in takers})
            for partition in (partition for name in names for partition in state.fitting(name)):
                site = Site(partition, partial(_one_of, partition, kind, useful), repeats=partition.start is None)
                by_layout.setdefault(partition.layout, []).append(site)
        found = {o.serves for sites in by_layout.values() for o in sweep(state, sites, len(kinds), self._budget)}
        return largest(found) or [(0,) * len(kinds)]


def _one_of(partition: Partition, kind: int, useful: int, built: Counts) -> Iterable[Filling]:
    if built[kind] < useful:
        yield Filling(partition, tuple([int(i == kind) for i in range(len(built))]))


def _prices(counts: Counts, heaviest: Callable[[Weights], list[int]]) -> Weights:
    """The simplex method, for the fewest copies of the node, fractions allowed, that would serve the counts."""
    needs = range(len(counts))
    # For each column in the basis: its row of the inverse, and last how much of it is used.
    rows = [[*(float(i == j) for j in needs), counts[i]] for i in needs]
    costs, prices = [1.0] * len(counts), [1.0] * len(counts)
    for _ in range(_PIVOTS_PER_NEED * len(counts)):
        lowest = min(needs, key=prices.__getitem__)
        if prices[lowest] < -_MARGIN:
            column, cost = [-int(i == lowest) for i in needs], 0.0
        else:
            column, cost = heaviest(prices), 1.0
        direction = [weigh(row, column) for row in rows]
        limiting = [i for i in needs if direction[i] > _MARGIN]
        if weigh(prices, column) <= cost + _MARGIN or not limiting:
            break
        _, out = min((rows[i][-1] / direction[i], i) for i in limiting)
        pivot = [value / direction[out] for value in rows[out]]
        rows = [[a - d * b for a, b in zip(row, pivot, strict=True)] for row, d in zip(rows, direction, strict=True)]
        rows[out], costs[out] = pivot, cost
        prices = [weigh(costs, [row[j] for row in rows]) for j in needs]
    return [max(0.0, price) for price in prices]
