"""Which faults a run has, and when one strikes. Each seed takes its own few, since all at once hide each other."""

import asyncio

from .loop import current

# The greatest chance at each opportunity.
CHANCES = {
    "request-lost": 0.1,
    "request-repeated": 0.15,
    "request-late": 0.1,
    "reply-lost": 0.1,
    "reply-late": 0.15,
    "notice-lost": 0.9,
    "notice-late": 0.5,
    "thread-slow": 0.05,
    "batch-slow": 0.3,
    "statement-crash-before": 0.002,
    "statement-crash-after": 0.002,
    "statement-fails-before": 0.01,
    "statement-fails-after": 0.01,
    "commit-crash-before": 0.02,
    "commit-crash-after": 0.02,
    "commit-fails-before": 0.1,
    "commit-fails-after": 0.1,
    "commit-lands-late": 0.1,
    "frozen-with-lock": 0.01,
    "journal-crash-before": 0.04,
    "journal-crash-after": 0.04,
    "journal-fails-before": 0.03,
    "journal-fails-after": 0.03,
    "hardware-crash-before": 0.05,
    "hardware-crash-after": 0.05,
    "hardware-fails-before": 0.15,
    "hardware-slow": 0.15,
    "reading-fails": 0.05,
    "busy-after-release": 0.5,
}
PLACEMENT_CHANCES = {
    "placement-request-lost": 0.03,
    "placement-request-late": 0.1,
    "placement-reply-lost": 0.03,
    "placement-reply-late": 0.1,
}
_CHANCES = CHANCES | PLACEMENT_CHANCES
# Under these alone, no node may ever count as silent.
SPARE_LIVENESS = (
    *("notice-lost", "notice-late", "batch-slow", "connections-cut", "store-unreachable", "store-unwritable"),
    *("command-fumbles", "hardware-fails-before", "hardware-slow", "card-fails", "card-reset", "by-hand"),
)


class Faults:
    def __init__(self, world, kinds):
        self._world = world
        self.strengths = {kind: world.chance.uniform(0.3, 1) for kind in kinds}
        self.active = False
        self.spares_liveness = set(kinds) <= set(SPARE_LIVENESS) and not world.plan.strike
        # Each side of each write so far, which is what a sweep counts.
        self.writes = []

    def fires(self, kind):
        if not (self.active and kind in self.strengths):
            return False
        if fires := self._world.chance.random() < _CHANCES[kind] * self.strengths[kind]:
            self._world.reach(kind)
        return fires

    def at(self, what, side, error, writes=True):
        """Before or after something that a process does to the outside. It may die there, or be given the error."""
        process, world = current(), self._world
        if not process.alive:
            raise asyncio.CancelledError
        struck = None
        if writes and self.active:
            if len(self.writes) == world.plan.at:
                struck = world.plan.strike
                world.reach(f"{what}-{struck}-{side}")
            self.writes.append((what, side))
        if struck == "crash" or self.fires(f"{what}-crash-{side}"):
            process.kill()
            raise asyncio.CancelledError
        if struck == "fails" or self.fires(f"{what}-fails-{side}"):
            raise error
