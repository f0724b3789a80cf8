"""The partitions and function units of a card, each of which is a device to Kubernetes."""

from collections.abc import Iterable
from typing import NamedTuple

from partita.core.model import Model, Partition
from partita.core.occupancy import Occupancy

# A profile, and its start or instance.
Site = tuple[str, int]


class Shape(NamedTuple):
    """Parts that differ only in their place and unit."""

    profile: str
    positioned: bool
    bitstream: str | None = None
    function: str | None = None


class Part(NamedTuple):
    partition: Partition
    # The start, or else the instance.
    number: int
    bitstream: str | None = None
    function: str | None = None
    unit: int | None = None

    @property
    def site(self) -> Site:
        return self.partition.profile, self.number

    @property
    def shape(self) -> Shape:
        return Shape(self.partition.profile, self.partition.start is not None, self.bitstream, self.function)

    @property
    def key(self) -> tuple[str, int, str, str, int]:
        """Tells the parts of a card apart, and sorts them."""
        return *self.site, self.bitstream or "", self.function or "", self.unit or 0


class Together:
    """Parts that are all held at once."""

    def __init__(self, model: Model, parts: Iterable[Part] = ()) -> None:
        self.occupancy = Occupancy(model)
        self._bitstreams: dict[Site, str | None] = {}
        self._keys: set[object] = set()
        for part in parts:
            self.add(part)

    def allows(self, part: Part) -> bool:
        if part.site not in self._bitstreams:
            return self.occupancy.conflict(part.partition) is None
        return (
            part.bitstream is not None and self._bitstreams[part.site] == part.bitstream and part.key not in self._keys
        )

    def add(self, part: Part) -> None:
        """If it overlaps what is held, all that either excludes stays excluded."""
        if part.site not in self._bitstreams:
            self.occupancy = self.occupancy.plus(part.partition)
        if self._bitstreams.setdefault(part.site, part.bitstream) != part.bitstream:
            self._bitstreams[part.site] = None
        self._keys.add(part.key)


def all_fit(model: Model, parts: Iterable[Part], beside: Iterable[Part] = ()) -> bool:
    together = Together(model, beside)
    for part in parts:
        if not together.allows(part):
            return False
        together.add(part)
    return True
