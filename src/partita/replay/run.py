"""One pass over a trace. Each policy is told of one event at a time, so none can use the future."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct

from partita.core.claims import Claim
from partita.core.errors import Invalid, NoCapacity
from partita.core.granting import decide
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec, Request
from partita.formats.fleet_spec import FleetSpec
from partita.formats.traces import Event
from partita.replay.baselines import FirstFit, OneTypePerGpu

T = TypeVar("T")


class Track(Protocol):
    """Yields the items, and may show how far it has come."""

    def __call__(self, items: Collection[T], what: str, /) -> Iterable[T]: ...


class Placement(NamedTuple):
    claim: str
    node: str
    device: str
    start: int | None


class Score(Struct):
    # The most in use at once.
    devices: int
    refused: int


class Refusal(Struct):
    claim: str
    profile: str
    time: float
    line: int
    reasons: list[str]


class Summary(Struct):
    claims: int
    nodes: int
    devices: int
    policies: dict[str, Score]
    # Partita's.
    first_refusal: Refusal | None


class Ambiguous(Exception):
    """A server would ask for `kind`, which a trace cannot give."""

    def __init__(self, event: Event) -> None:
        super().__init__(f"several kinds of device have the profile {event.profile}; use a fleet in which one does")
        self.line = event.line


def profiles_of(fleet: FleetSpec) -> list[str]:
    """Those that a trace may name."""
    present = dict.fromkeys(device.model for devices in fleet.nodes.values() for device in devices)
    return list(dict.fromkeys(profile for digest in present for profile in fleet.models[digest].profiles))


def run(
    fleet: FleetSpec, events: Sequence[Event], track: Track = lambda items, _: items
) -> tuple[Summary, list[Placement]]:
    allocator = _Allocator(fleet, track)
    first_of_profile = {event.profile: event for event in reversed(events)}
    # So that a bad row is reported now, and not at the end of a long run.
    for event in first_of_profile.values():
        allocator.check(event)
    baselines = {
        "first_fit": FirstFit(fleet, first_of_profile),
        "one_type_per_gpu": OneTypePerGpu(fleet, first_of_profile),
    }
    for event in track(events, "events"):
        if event.action == "claim":
            allocator.claim(event)
            for baseline in baselines.values():
                baseline.claim(event.claim, event.profile)
        else:
            allocator.release(event.claim)
            for baseline in baselines.values():
                baseline.release(event.claim)
    scores = {"partita": Score(allocator.most_in_use, allocator.refused)}
    scores |= {name: Score(baseline.most_in_use, baseline.refused) for name, baseline in baselines.items()}
    claims = len(allocator.placements) + allocator.refused
    devices = sum(map(len, fleet.nodes.values()))
    return Summary(claims, len(fleet.nodes), devices, scores, allocator.first_refusal), allocator.placements


class _Allocator:
    """Partita itself. It names the claims, so a trace's names may be anything."""

    def __init__(self, fleet: FleetSpec, track: Track) -> None:
        self.most_in_use = 0
        self.refused = 0
        self.first_refusal: Refusal | None = None
        self.placements: list[Placement] = []
        self._claims: dict[str, Claim] = {}
        self._in_use: Counter[tuple[str, str]] = Counter()
        self._offline = OfflineFleet(fleet.models.values(), fleet.bitstreams.values(), {})
        for node, devices in track(fleet.nodes.items(), "nodes"):
            self._offline.report(node, devices)

    def check(self, event: Event) -> None:
        try:
            with suppress(NoCapacity):
                decide(self._offline.fleet, _spec(event))
        except Invalid:
            raise Ambiguous(event) from None

    def claim(self, event: Event) -> None:
        try:
            claim = self._claims[event.claim] = self._offline.claim(_spec(event))
        except NoCapacity as refusal:
            self.refused += 1
            if self.first_refusal is None:
                self.first_refusal = Refusal(event.claim, event.profile, event.time, event.line, refusal.reasons)
            return
        [grant] = claim.grants
        self.placements.append(Placement(event.claim, grant.node, grant.device, grant.partition.start))
        self._in_use[grant.node, grant.device] += 1
        self.most_in_use = max(self.most_in_use, len(self._in_use))

    def release(self, name: str) -> None:
        if claim := self._claims.pop(name, None):
            [grant] = claim.grants
            self._offline.release(claim)
            self._in_use[grant.node, grant.device] -= 1
            if not self._in_use[grant.node, grant.device]:
                del self._in_use[grant.node, grant.device]


def _spec(event: Event) -> ClaimSpec:
    return ClaimSpec((Request(event.profile),))
