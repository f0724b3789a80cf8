"""Lets the ledger stop a decision that is taking long, so that it can be finished where it holds up nobody."""

from math import inf

from partita.core.errors import Rejected


class Lengthy(Rejected):
    """Never shown to a user. Unlike TooComplex, it says nothing of the claim, and no part of the search catches it."""


class Unindexed(Lengthy):
    """It was stopped while building an index. The next try goes on from there."""


class Pace:
    def __init__(self) -> None:
        self.left: float = inf

    def spend(self, steps: float, stop: type[Lengthy] = Lengthy) -> None:
        self.left -= steps
        if self.left < 0:
            raise stop
