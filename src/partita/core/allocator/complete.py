"""The complete search on one node: if the needs fit its devices in any way, this finds one.

Each device is reduced to the numbers of each need that it could serve together. The search then runs
over those numbers, so neither identical devices nor identical requests multiply it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from operator import gt
from typing import NamedTuple

from partita.core.allocator.stock import Choice, Stock
from partita.core.allocator.sweep import Budget, Counts, Filling, Marks, Outcome, Site, largest, sweep
from partita.core.allocator.weighing import Candidate, Scales, Weights, outweighs, weigh
from partita.core.devices import Device
from partita.core.model import Bitstream, Partition

_PROGRAMMING = 1.0  # in the sweep's costs, where a whole device is also 1


class _Problem(NamedTuple):
    functions: tuple[str | None, ...]
    counts: Counts
    one_per_device: bool


class Searcher:
    """Serves one claim on any number of nodes, and remembers what each kind of device can do for it."""

    def __init__(self, functions: Sequence[str | None], counts: Sequence[int], budget: Budget) -> None:
        self._functions = functions
        self._counts = counts
        self._budget = budget
        self._outcomes: dict[Hashable, list[Outcome]] = {}
        self._scales: dict[_Problem, Scales] = {}
        self._hopeless: set[Hashable] = set()

    def search(self, group: Sequence[Candidate], one_per_device: bool) -> list[tuple[int, Device, Choice]] | None:
        """One (need, device, choice) for each unit, or None."""
        # Needs that this node cannot tell apart count as one.
        alike: dict[Hashable, list[int]] = {}
        for i, function in enumerate(self._functions):
            alike.setdefault((function, *(tuple(c.offerings[i].items()) for c in group)), []).append(i)
        units = [[i for i in merged for _ in range(self._counts[i])] for merged in alike.values()]
        problem = _Problem(tuple(self._functions[u[0]] for u in units), tuple(map(len, units)), one_per_device)
        group = [c._replace(offerings=[c.offerings[u[0]] for u in units]) for c in group]
        group.sort(key=lambda candidate: -candidate.stock.state.load)

        keys = [(problem, _identity(c.stock), *(tuple(o.items()) for o in c.offerings)) for c in group]
        signature = frozenset(Counter(keys).items())
        if signature in self._hopeless:
            return None
        if problem not in self._scales:
            self._scales[problem] = Scales(problem.functions, problem.counts, self._budget)
        chosen = None
        if weights := self._scales[problem].tightest(group):
            for key, candidate in zip(keys, group, strict=True):
                if key not in self._outcomes:
                    self._outcomes[key] = _outcomes(candidate, problem, self._budget)
            chosen = _combine([self._outcomes[key] for key in keys], problem.counts, weights, self._budget)
        if chosen is None:
            self._hopeless.add(signature)
            return None
        return [pick for c, outcome in zip(group, chosen, strict=False) for pick in _picks(c, outcome, problem, units)]


def _outcomes(candidate: Candidate, problem: _Problem, budget: Budget) -> list[Outcome]:
    found: dict[Marks, dict[Counts, Outcome]] = {}
    for layout in candidate.stock.state.model.layouts:
        sites = list(_sites(candidate, problem, layout))
        for outcome in sweep(candidate.stock.state, sites, len(problem.counts), budget):
            cheapest = found.setdefault(outcome.marks, {})
            if outcome.serves not in cheapest or outcome.cost < cheapest[outcome.serves].cost:
                cheapest[outcome.serves] = outcome
    return [cheapest[serves] for cheapest in found.values() for serves in largest(cheapest)]


def _identity(stock: Stock) -> Hashable:
    regions = ([r._replace(bitstream=None), r.bitstream and r.bitstream.name] for r in (*stock.busy, *stock.idle))
    return stock.state, len(stock.busy), *map(tuple, regions)


def _sites(candidate: Candidate, problem: _Problem, layout: str) -> Iterator[Site]:
    stock, setup = candidate.stock, candidate.stock.state.setup
    fill = partial(_fillings, candidate, problem)
    for held, regions in ((True, stock.busy), (False, stock.idle)):
        for region in regions:
            if region.bitstream is not None and region.partition.layout == layout:
                free = {function: region.free(function) for function in region.bitstream.functions}
                source = _Source(region.bitstream, free, region.instance, 0)
                yield Site(region.partition, partial(fill, region.partition, [source]), held=held)
    for name, profile in {} if setup.fixed else setup.allowed.items():
        served = {f for f, offering in zip(problem.functions, candidate.offerings, strict=True) if name in offering}
        if served and profile.layout == layout:
            images = {b.name: b for function in sorted(filter(None, served)) for b in setup.images[function][name]}
            sources = [_Source(b, b.functions, None, _PROGRAMMING) for b in images.values()]
            sources += [_Source(None, {None: 1}, None, 0)] if None in served else []
            for partition in reversed(stock.state.fitting(name)):
                yield Site(partition, partial(fill, partition, sources), repeats=partition.start is None)


class _Source(NamedTuple):
    """What a partition gives: units of a bitstream's functions, or (function None) its one self."""

    bitstream: Bitstream | None
    units: Mapping[str, int] | Mapping[None, int]
    instance: int | None
    cost: float


def _fillings(
    candidate: Candidate, problem: _Problem, partition: Partition, sources: Sequence[_Source], served: Counts
) -> Iterator[Filling]:
    if problem.one_per_device and any(served):
        return
    profile = partition.profile
    takers = [i for i, offering in enumerate(candidate.offerings) if profile in offering]
    if not takers:
        return
    marks = candidate.offerings[takers[0]][profile]
    share = float(candidate.device.model.sizes[profile][0])
    for source in sources:
        units: dict[str | None, int] = dict(source.units.items())
        short = {i: n for i in takers if units.get(problem.functions[i]) and (n := problem.counts[i] - served[i])}
        # Grants in one partition have the same attributes, so under `distinct` there can be only one.
        ways = ({i: 1} for i in short) if marks or problem.one_per_device else _shares(short, units, problem)
        for way in ways:
            if any(way.values()):
                serves = tuple([way.get(i, 0) for i in range(len(served))])
                yield Filling(partition, serves, marks, share + source.cost, source.bitstream, source.instance)


def _shares(short: Mapping[int, int], units: Mapping[str | None, int], problem: _Problem) -> Iterator[dict[int, int]]:
    """Every way to hand out as many of the units as the needs are short of."""
    if not short:
        yield {}
        return
    (i, wanted), *others = short.items()
    function = problem.functions[i]
    most = min(wanted, units[function])
    least = max(0, units[function] - sum(n for j, n in others if problem.functions[j] == function))
    for n in range(most, min(least, most) - 1, -1):
        for rest in _shares(dict(others), {**units, function: units[function] - n}, problem):
            yield {i: n, **rest}


def _combine(
    outcomes: Sequence[Sequence[Outcome]], counts: Counts, weights: Weights, budget: Budget
) -> list[Outcome] | None:
    """An outcome for each of the first devices, such that together they serve the counts."""
    # The most that the devices from each one on could give: by weight, and of each need.
    heaviest, most = [0.0], [(0,) * len(counts)]
    for options in reversed(outcomes):
        budget.spend(len(options), len(counts))
        heaviest.insert(0, heaviest[0] + max(weigh(weights, outcome.serves) for outcome in options))
        most.insert(0, tuple(n + max(outcome.serves[i] for outcome in options) for i, n in enumerate(most[0])))

    seen: set[Hashable] = set()
    stack: list[tuple[Counts, Marks, tuple[Outcome, ...]]] = [(counts, frozenset(), ())]
    while stack:
        left, marks, chosen = stack.pop()
        depth = len(chosen)
        if not any(left):
            return list(chosen)
        if (depth, left, marks) in seen:
            continue
        seen.add((depth, left, marks))
        budget.spend(len(outcomes[depth]), len(counts))
        following = []
        for outcome in outcomes[depth]:
            rest = tuple([n - served if n > served else 0 for n, served in zip(left, outcome.serves, strict=True)])
            if outweighs(weights, rest, heaviest[depth + 1]) or any(map(gt, rest, most[depth + 1])):
                continue
            if marks.isdisjoint(outcome.marks):
                following.append((rest, marks | outcome.marks, (*chosen, outcome)))
        # The most promising goes on top.
        following.sort(key=lambda step: (round(weigh(weights, step[0]), 9), sum(step[0]), step[2][-1].cost))
        stack += reversed(following)
    return None


def _picks(
    candidate: Candidate, outcome: Outcome, problem: _Problem, units: list[list[int]]
) -> Iterator[tuple[int, Device, Choice]]:
    """Turn an outcome into choices, for as many of `units` as are still unserved."""
    stock = candidate.stock
    # Regions with a known instance go first, so that new ones are numbered around them.
    for filling in sorted(outcome.fillings(), key=lambda filling: filling.instance is None):
        instance = filling.instance
        for merged, n in enumerate(filling.serves):
            for _ in range(min(n, len(units[merged]))):
                choice = stock.choice(filling.partition, instance, filling.bitstream, problem.functions[merged])
                stock, instance = stock.after(choice), choice.instance
                yield units[merged].pop(), candidate.device, choice
