"""All that a card could give, best first. The scheduler takes the first that fits."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from partita.core.allocator.need import size_of
from partita.core.allocator.scoring import SLOTS, loss
from partita.core.allocator.state import Setup, State
from partita.core.model import Partition
from partita.kubernetes.slices.parts import Part, Shape

# Scoring every position after every other is cubic.
_MOST_SCORED, _MOST_POSITIONS = 16, 64


class Load(NamedTuple):
    """A region that holds a bitstream of the catalogue."""

    profile: str
    number: int
    bitstream: str


class Course(NamedTuple):
    """The parts of one profile with one bitstream, or with none. There can be millions, so they are not listed."""

    profile: str
    bitstream: str | None
    functions: tuple[tuple[str, int], ...]
    sites: tuple[tuple[Partition, int], ...]

    @property
    def size(self) -> int:
        return len(self.sites) * (sum(units for _, units in self.functions) or 1)

    def shapes(self) -> list[Shape]:
        functions: list[str | None] = [name for name, _ in self.functions] or [None]
        return [Shape(self.profile, self.sites[0][0].start is not None, self.bitstream, name) for name in functions]

    def parts(self, only: str | None = None) -> Iterator[Part]:
        """Region by region, so that one fills before the next is programmed."""
        for partition, number in self.sites:
            if self.bitstream is None:
                yield Part(partition, number)
            for function, units in self.functions:
                for unit in range(units if only in (None, function) else 0):
                    yield Part(partition, number, self.bitstream, function, unit)


@lru_cache(maxsize=256)
def menu(setup: Setup, loads: frozenset[Load]) -> tuple[Course, ...]:
    """Functions before raw regions, and small profiles before large, as for a claim that names neither."""
    images = {
        (profile, image.name): tuple(sorted(image.functions.items()))
        for by_profile in setup.images.values()
        for profile, some in by_profile.items()
        for image in some
    }
    courses = [] if setup.fixed else [Course(name, None, (), _sites(setup, name)) for name in setup.allowed]
    for (profile, image), functions in images.items():
        sites = _sites(setup, profile)
        loaded = [site for site in sites if (profile, site[1], image) in loads]
        others = [] if setup.fixed else [site for site in sites if (profile, site[1], image) not in loads]
        if loaded or others:
            courses.append(Course(profile, image, functions, (*loaded, *others)))
    return tuple(sorted(courses, key=lambda c: (not c.bitstream, size_of(setup.model, c.profile), c.bitstream)))


@lru_cache(maxsize=1024)
def _sites(setup: Setup, profile: str) -> tuple[tuple[Partition, int], ...]:
    partitions = setup.model.partitions[profile]
    if None in partitions:
        return tuple((partitions[None], number) for number in range(setup.model.limits[profile]))
    return tuple((one, one.start or 0) for one in _best_first(setup, list(partitions.values())))


def _best_first(setup: Setup, left: list[Partition]) -> Iterator[Partition]:
    """As the allocator would fill an idle card with them, and then another with those that are left."""
    # With no bitstreams, whose rooms cost much and do not count here.
    state = idle = Setup(setup.model, {one.layout for one in setup.allowed.values()}, False, ()).state({})
    while left:
        fitting = [one for one in left if state.conflict(one) is None]
        if fitting:
            best = _best(state, fitting)
            left.remove(best)
            yield best
        state = state.plus(best) if fitting else idle


def _best(state: State, fitting: Sequence[Partition]) -> Partition:
    # The allocator weighs the resource that is scarce now. An order that followed it would be rewritten on every node.
    def cost(partition: Partition) -> float:
        return loss(state, partition, state.plus(partition), SLOTS).blocked

    if state.model.positions > _MOST_POSITIONS:
        return fitting[-1]
    return min(reversed(fitting[-_MOST_SCORED:]), key=cost)
