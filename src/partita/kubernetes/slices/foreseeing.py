"""Finds a place for what is pending, so that the cards that publish a subset include it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from partita.core.devices import Device
from partita.kubernetes.slices.attributes import PLACE, Description, describe, placed
from partita.kubernetes.slices.parts import Part, Shape, Together
from partita.kubernetes.slices.pending import Option, Want
from partita.kubernetes.slices.selectors import may_pass
from partita.kubernetes.slices.subsets import Basis, Subset, subset

# Different claims that find no place, after which the younger ones wait for their turn.
_MOST_MISSES = 64
_PLACE = re.compile(rf"\b(?:{'|'.join(PLACE)})\b")


class Card:
    """An open card, with what is allocated on it and what is foreseen for it."""

    def __init__(self, device: Device, basis: Basis, allocated: Sequence[Part]) -> None:
        self.device, self.basis, self.allocated = device, basis, allocated
        self.foreseen: list[Part] = []
        self.present = subset(basis, allocated)
        self._descriptions: dict[Shape, Description] = {}
        self._verdicts: dict[tuple[tuple[str, ...], Shape], bool] = {}

    def subset(self) -> Subset:
        if set(self.present.parts).issuperset(self.foreseen):
            return self.present
        return subset(self.basis, [*self.allocated, *self.foreseen])

    def held(self) -> tuple[Part, ...]:
        return (*self.basis.outside, *self.allocated, *self.foreseen)

    def first(self, option: Option, recut: bool) -> Part | None:
        """The best part for it that has room: of those that are published, or else of all."""
        together = Together(self.device.model, self.held())
        by_place = any(map(_PLACE.search, option.selectors))
        for part in self._menu(option) if recut else self.present.parts:
            is_candidate = self._may_pass(option, part.shape) and together.allows(part)
            if is_candidate and (not by_place or self._passes(option, part)):
                return part
        return None

    def _menu(self, option: Option) -> Iterator[Part]:
        for course in () if self.present.is_whole else self.basis.courses():
            for shape in course.shapes():
                if self._may_pass(option, shape):
                    yield from self.basis.parts(course, shape.function)

    def _may_pass(self, option: Option, shape: Shape) -> bool:
        key = (option.selectors, shape)
        if key not in self._verdicts:
            if shape not in self._descriptions:
                self._descriptions[shape] = describe(self.device, shape)
            self._verdicts[key] = all(may_pass(one, self._descriptions[shape]) for one in option.selectors)
        return self._verdicts[key]

    def _passes(self, option: Option, part: Part) -> bool:
        common = self._descriptions[part.shape]
        described = common._replace(attributes=placed(common.attributes, part))
        return all(may_pass(selector, described) for selector in option.selectors)


def foresee(cards: Sequence[Card], pending: Iterable[Want]) -> None:
    if all(card.present.is_whole for card in cards):
        return
    missed: set[Want] = set()
    for want in pending:
        if len(missed) < _MOST_MISSES and want not in missed:
            groups = [[card] for card in _in_use_first(cards)] if want.one_card else [cards]
            # A re-cut races with the scheduler, so what is published already comes first.
            if not any(_place(group, want, recut) for recut in (False, True) for group in groups):
                missed.add(want)


def _place(cards: Sequence[Card], want: Want, recut: bool) -> bool:
    """All of it or nothing."""
    marks = [len(card.foreseen) for card in cards]
    if all(any(_take(cards, option, recut) for option in options) for options in want.requests):
        return True
    _undo(cards, marks)
    return False


def _take(cards: Sequence[Card], option: Option, recut: bool) -> bool:
    marks = [len(card.foreseen) for card in cards]
    for _ in range(option.devices):
        ways = ((card, card.first(option, again)) for again in sorted({False, recut}) for card in _in_use_first(cards))
        card, part = next((way for way in ways if way[1]), (None, None))
        if card is None or part is None:
            _undo(cards, marks)
            return False
        card.foreseen.append(part)
    return True


def _undo(cards: Sequence[Card], marks: Sequence[int]) -> None:
    for card, mark in zip(cards, marks, strict=True):
        del card.foreseen[mark:]


def _in_use_first(cards: Sequence[Card]) -> list[Card]:
    return sorted(cards, key=lambda card: not card.held())
