"""Finds a place for what is pending, so that the cards that publish a subset include it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from partita.core.allocator.state import Setup
from partita.core.devices import Device
from partita.kubernetes.slices.attributes import PLACE, Description, describe, outline, placed
from partita.kubernetes.slices.menus import Course, Load, menu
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
        together = None
        by_place = any(map(_PLACE.search, option.selectors))
        for part in self._menu(option) if recut else self._published(option):
            together = together or Together(self.device.model, self.held())
            if together.allows(part) and (not by_place or self._passes(option, part)):
                return part
        return None

    @cached_property
    def _by_shape(self) -> dict[Shape, list[Part]]:
        by_shape: dict[Shape, list[Part]] = {}
        for part in self.present.parts:
            by_shape.setdefault(part.shape, []).append(part)
        return by_shape

    def _published(self, option: Option) -> Iterator[Part]:
        for shape, parts in self._by_shape.items():
            if self._may_pass(option, shape):
                yield from parts

    def _menu(self, option: Option) -> Iterator[Part]:
        basis = self.basis
        for course, shape in () if self.present.is_whole else _shapes(basis.setup, basis.loads, option.selectors):
            if self._may_pass(option, shape):
                yield from basis.parts(course, shape.function)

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


@lru_cache(maxsize=256)
def _shapes(setup: Setup, loads: frozenset[Load], selectors: tuple[str, ...]) -> list[tuple[Course, Shape]]:
    """Those that may pass on some card. A large catalogue gives thousands, so cards that are alike share this."""
    every = ((course, shape) for course in menu(setup, loads) for shape in course.shapes())
    return [(course, shape) for course, shape in every if all(may_pass(one, outline(shape)) for one in selectors)]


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
