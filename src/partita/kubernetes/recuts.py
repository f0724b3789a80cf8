"""Cuts a card again in two steps. The scheduler may still be allocating what has just left a slice.

So a card that loses devices gains none for a while. An allocation that turns up meanwhile is cut around.
"""

from collections.abc import Collection
from typing import NamedTuple

from partita.kubernetes.slices import Published


class Shown(NamedTuple):
    """Of one card."""

    names: set[str]
    gains_at: float = 0


def held_back(
    published: Published, allocated: Collection[str], before: dict[str, Shown], now: float, seconds: float
) -> tuple[Published, dict[str, Shown], float | None]:
    """What to publish now, what that shows of each card, and when to look again."""
    shown: dict[str, Shown] = {}
    hidden: set[str] = set()
    due = []
    for card, listed in published.devices.items():
        names = set(listed)
        was = before.get(card, Shown(names))
        gains_at = now + seconds if was.names - names else was.gains_at
        if now < gains_at and (new := names.difference(was.names, allocated)):
            hidden |= new
            names -= new
            due.append(gains_at)
        shown[card] = Shown(names, gains_at)
    slices = {
        name: spec | {"devices": [one for one in spec["devices"] if one["name"] not in hidden]}
        for name, spec in published.slices.items()
        if hidden and "devices" in spec
    }
    return published._replace(slices=published.slices | slices), shown, min(due, default=None)
