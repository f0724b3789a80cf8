"""Gives the open requests of a larger claim the smallest profiles with which the whole claim still fits."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress

from partita.core.allocator.fitting import Pick, Wanted
from partita.core.allocator.need import Need, Size, size_of
from partita.core.allocator.sweep import Budget
from partita.core.errors import TooComplex

Search = Callable[[Wanted, Budget], list[Pick] | None]
# How many units of each need there are under each ceiling on their size. Only open needs have one.
_Ceilings = Counter[tuple[Need, Size | None]]

# Smaller profiles are looked for with steps of their own, so that looking never costs a claim its grants.
_SHARE_OF_STEPS = 0.2


def smallest_fit(wanted: Wanted, floors: Mapping[Need, Size], search: Search, budget: Budget) -> list[Pick] | None:
    """`floors` has the smallest size with room for each open need. No grant could shrink unless another grew."""
    spare = Budget(budget.limit * _SHARE_OF_STEPS, budget.pace)

    def attempt(ceilings: _Ceilings, steps: Budget) -> list[Pick] | None:
        narrowed = [(n.between(floors[n], size) if size else n, n, count) for (n, size), count in ceilings.items()]
        origins = {need: origin for need, origin, _ in narrowed}
        picks = search([(need, count) for need, _, count in narrowed], steps)
        return picks and [pick._replace(need=origins[pick.need]) for pick in picks]

    with suppress(TooComplex):
        if picks := attempt(Counter({(need, floors.get(need)): count for need, count in wanted}), spare):
            return picks
    if (picks := search(wanted, budget)) is None:
        return None

    ladders = {need: [size for size in need.sizes() if size >= floor] for need, floor in floors.items()}
    rungs = [(need, ladder[i], ladder[i - 1]) for need, ladder in ladders.items() for i in range(1, len(ladder))]
    with suppress(TooComplex):
        # Ceilings only fall, so a unit that cannot step down now never can.
        for need, size, smaller in sorted(rungs, key=lambda rung: rung[1], reverse=True):
            stride = 1
            while stride := min(stride, (ceilings := _ceilings(picks))[need, size]):
                lowered = ceilings - Counter({(need, size): stride}) + Counter({(need, smaller): stride})
                better = attempt(lowered, spare)
                picks, stride = (better, stride * 2) if better else (picks, stride // 2)
    return picks


def _ceilings(picks: list[Pick]) -> _Ceilings:
    return Counter(
        (need, size_of(device.model, choice.partition.profile) if need.open else None) for need, device, choice in picks
    )
