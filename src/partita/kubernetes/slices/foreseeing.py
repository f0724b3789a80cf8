"""Finds a place for what is pending, so that the cards that publish a subset include it."""

from collections.abc import Iterator, Sequence
from itertools import chain

from partita.core.devices import Device
from partita.kubernetes.slices.attributes import Description, describe, placed
from partita.kubernetes.slices.parts import Part, Shape, Together
from partita.kubernetes.slices.pending import Option, Want
from partita.kubernetes.slices.selectors import may_pass
from partita.kubernetes.slices.subsets import Basis, Subset, subset

# The oldest. The others' turn comes as these are served.
_MOST_WANTS = 256


class Card:
    """An open card, with what is allocated on it and what is foreseen for it."""

    def __init__(self, device: Device, basis: Basis, allocated: Sequence[Part]) -> None:
        self.device, self.basis, self.allocated = device, basis, allocated
        self.foreseen: list[Part] = []
        self.present = subset(basis, allocated)
        self._descriptions: dict[Shape, Description] = {}

    def subset(self) -> Subset:
        if set(self.present.parts).issuperset(self.foreseen):
            return self.present
        return subset(self.basis, [*self.allocated, *self.foreseen])

    def together(self) -> Together:
        return Together(self.device.model, (*self.basis.outside, *self.allocated, *self.foreseen))

    def first(self, option: Option, recut: bool) -> Part | None:
        together = self.together()
        for part in self._unpublished(option) if recut else self.present.parts:
            if together.allows(part) and self._passes(option, part):
                return part
        return None

    def _unpublished(self, option: Option) -> Iterator[Part]:
        courses = () if self.present.is_whole else self.basis.courses()
        return chain.from_iterable(
            self.basis.parts(course, function) for course in courses for function, _ in course.functions or [(None, 0)]
        )

    def _passes(self, option: Option, part: Part) -> bool:
        if (common := self._descriptions.get(part.shape)) is None:
            common = self._descriptions[part.shape] = describe(self.device, part.shape)
        described = common._replace(attributes=placed(common.attributes, part))
        return all(may_pass(selector, described) for selector in option.selectors)


def foresee(cards: Sequence[Card], pending: Sequence[Want]) -> None:
    if all(card.present.is_whole for card in cards):
        return
    hopeless: set[Option] = set()
    for want in pending[:_MOST_WANTS]:
        for option in want.options:
            if option not in hopeless and _place(cards, option):
                break
            hopeless.add(option)


def _place(cards: Sequence[Card], option: Option) -> bool:
    """All of its devices or none: what is published already, or else on the fullest card that has room."""
    taken: list[Card] = []
    for _ in range(option.devices):
        ranked = sorted(cards, key=lambda card: not (card.allocated or card.foreseen or card.basis.outside))
        ways = ((card, card.first(option, recut)) for recut in (False, True) for card in ranked)
        card, part = next((way for way in ways if way[1]), (None, None))
        if card is None or part is None:
            for card in taken:
                card.foreseen.pop()
            return False
        card.foreseen.append(part)
        taken.append(card)
    return True
