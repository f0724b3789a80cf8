"""Everything that one device could serve at once, found by sweeping its slots from left to right.

Behind the sweep it does not matter which slots are taken, so the work grows with what is asked for
and not with the ways to arrange it.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from partita.core.allocator.pace import Pace
from partita.core.errors import TooComplex
from partita.core.model import Bitstream, Partition
from partita.core.occupancy import Occupancy

Counts = tuple[int, ...]  # one number for each need
Marks = frozenset[Hashable]  # values that `distinct` allows only once


class Budget:
    """Counts search steps, so that no search goes on for ever."""

    def __init__(self, steps: float, pace: Pace | None = None) -> None:
        self.limit = steps
        self.pace = pace or Pace()
        self.spent = 0

    def spend(self, steps: int, needs: int = 0) -> None:
        """A step that handles a number for each of many needs counts as several."""
        steps *= 1 + needs // 8
        self.spent += steps
        if self.spent > self.limit:
            raise TooComplex(
                "The search for this claim was stopped before it found room or ruled it out. "
                "Name fewer `nodes`, use fewer different requests, or split the claim."
            )
        self.pace.spend(steps)


class Filling(NamedTuple):
    """One use of a partition: whom it serves, and with which bitstream."""

    partition: Partition
    serves: Counts
    marks: Marks = frozenset()
    cost: float = 0
    bitstream: Bitstream | None = None
    instance: int | None = None


class Site(NamedTuple):
    """A partition that could be used, and its fillings given how many each need has been served so far."""

    partition: Partition
    fillings: Callable[[Counts], Iterable[Filling]]
    # Already held, so it takes no more of the device.
    held: bool = False
    repeats: bool = False


class Outcome(NamedTuple):
    serves: Counts
    marks: Marks
    cost: float
    occupancy: Occupancy
    last: Filling | None = None
    before: "Outcome | None" = None

    def fillings(self) -> list[Filling]:
        found = []
        step: Outcome | None = self
        while step is not None and step.last is not None:
            found.append(step.last)
            step = step.before
        return found[::-1]


def sweep(start: Occupancy, sites: Sequence[Site], needs: int, budget: Budget) -> list[Outcome]:
    """The cheapest outcome for each result that the sites can give. The sites share a layout."""
    ordered = sorted(sites, key=lambda s: (not s.held, s.partition.start is None, s.partition.start or 0, s.repeats))
    model = start.model
    last_use = {site.partition.profile: i for i, site in enumerate(ordered) if not site.held}
    frontier = [Outcome((0,) * needs, frozenset(), 0, start)]
    for i, site in enumerate(ordered):
        # Outcomes merge when they differ only in what no later site can feel.
        counted = [p for p, last in last_use.items() if last >= i and model.limits[p] != len(model.profiles[p].starts)]
        ahead = (
            model.slots if site.partition.start is None and not site.held else 0 if site.held else site.partition.start
        )
        best: dict[Hashable, Outcome] = {}
        wave = [outcome for outcome in frontier if _keep(best, outcome, ahead or 0, counted)]
        while wave:
            budget.spend(len(wave), needs)
            grown = [new for outcome in wave for new in _grow(outcome, site, budget)]
            wave = [outcome for outcome in grown if _keep(best, outcome, ahead or 0, counted) and site.repeats]
        frontier = list(best.values())
    return frontier


def _keep(best: dict[Hashable, Outcome], outcome: Outcome, ahead: int, counted: Sequence[str]) -> bool:
    occupancy = outcome.occupancy
    counts = tuple([occupancy.counts.get(profile, 0) for profile in counted])
    key = (outcome.serves, outcome.marks, occupancy.mask >> ahead, frozenset(occupancy.used.items()), counts)
    if key in best and best[key].cost <= outcome.cost:
        return False
    best[key] = outcome
    return True


def _grow(outcome: Outcome, site: Site, budget: Budget) -> Iterable[Outcome]:
    if not site.held and outcome.occupancy.conflict(site.partition):
        return
    occupancy = outcome.occupancy if site.held else None
    for filling in site.fillings(outcome.serves):
        budget.spend(1, len(filling.serves))
        if outcome.marks.isdisjoint(filling.marks):
            # A plain Occupancy: the states passed through here are not worth remembering.
            occupancy = occupancy or Occupancy.plus(outcome.occupancy, site.partition)
            serves = tuple([a + b for a, b in zip(outcome.serves, filling.serves, strict=True)])
            yield Outcome(
                serves, outcome.marks | filling.marks, outcome.cost + filling.cost, occupancy, filling, outcome
            )


def largest(found: Collection[Counts]) -> list[Counts]:
    """Without those that another exceeds by one. More is never worse, since what is not needed is left unbuilt."""
    return [c for c in found if not any((*c[:i], n + 1, *c[i + 1 :]) in found for i, n in enumerate(c))]


def most_units(start: Occupancy, units: Mapping[str, int]) -> int:
    """The most units that new partitions can give, if each profile gives its number in `units`."""
    model, most = start.model, 0
    for layout in {model.profiles[name].layout for name in units}:
        fit = {name: n for name in units if model.profiles[name].layout == layout and (n := start.room(name))}
        rivals = [name for name in fit if model.profiles[name].starts or model.profiles[name].consumes]
        if len(rivals) < 2:
            rivals = []
        total = sum(n * units[name] for name, n in fit.items() if name not in rivals)
        sites = [_giving(partition, units[name]) for name in rivals for partition in start.fitting(name)]
        most = max(most, total - int(min(outcome.cost for outcome in sweep(start, sites, 0, Budget(float("inf"))))))
    return most


def _giving(partition: Partition, units: int) -> Site:
    return Site(partition, lambda _: (Filling(partition, (), cost=-units),), repeats=partition.start is None)
