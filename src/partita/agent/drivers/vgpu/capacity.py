"""From a card's types, and what it has shown so far, to profiles and counters."""

from collections import Counter
from typing import Literal, NamedTuple

from msgspec import Struct

from partita.agent.drivers.vgpu import pool
from partita.agent.drivers.vgpu.vgpu_type import VgpuType, mebibytes
from partita.agent.drivers.vgpu.view import View
from partita.core.model import MAX_INSTANCES, Model, Profile
from partita.core.occupancy import Occupancy

Mixing = Literal["shared", "exclusive"]

VFS = "vfs"


class Learnt(Struct, omit_defaults=True):
    """What a card shows only at times, and so is kept over reboots."""

    types: dict[str, VgpuType] = {}
    # How many VFs are its parents.
    vfs: int = 0
    # Only some of its VFs can be seen, so it may hold vGPUs that cannot.
    is_partial: bool = False
    # The room that it had when it was last idle.
    idle: dict[str, int] | None = None
    # For types that state no limit, until it has been idle.
    guess: pool.Pool | None = None
    # Types that it would not make beside others of their layout.
    apart: list[str] = []
    # That of its parents.
    interface: str = "unknown"


class Offer(NamedTuple):
    counters: dict[str, int]
    # By type id.
    profiles: dict[str, Profile]

    def room(self, made: Counter[str]) -> dict[str, int]:
        """What the ledger would hand out beside these."""
        if not self.profiles or not made.keys() <= self.profiles.keys():
            return dict.fromkeys(self.profiles, 0)
        model = Model("", "", counters=self.counters, profiles=self.profiles)
        held = Occupancy(model, {model.partitions[type_id][None]: n for type_id, n in made.items()})
        return {type_id: held.room(type_id) for type_id in self.profiles}


def offer_of(learnt: Learnt, view: View, mixing: Mixing | None) -> Offer:
    """The types that MIG does not back. It adds to `learnt` what the view teaches."""
    types = [one for one in learnt.types.values() if not (one.is_backed or one.mig_profile)]
    room = {one.id: view.room.get(one.id, 0) for one in types}
    # With no room at all, the driver is still starting, or the card is in another mode.
    if not view.vgpus and any(room.values()) and not learnt.is_partial:
        learnt.idle, learnt.guess = room, None
    if any(one.size is not None for one in types):
        _learn_exclusions(learnt, _stated(learnt, types, view, mixing), view)
        return _stated(learnt, types, view, mixing)

    made = Counter({type_id: n for type_id, n in view.made.items() if type_id in room})
    # One VF's figures say nothing of what the card could hold.
    is_settled = learnt.idle is not None and learnt.idle.keys() == room.keys() and not learnt.vfs
    kept = pool.shared(learnt.idle) if learnt.idle and is_settled else learnt.guess
    if kept and kept.costs.keys() <= room.keys():
        _learn_exclusions(learnt, _pooled(learnt, kept, mixing), view)
        offer = _pooled(learnt, kept, mixing)
        offered = offer.room(made)
        is_safe = all(n <= room[type_id] for type_id, n in offered.items())
        if not view.parents or (is_safe and (is_settled or kept.room(made) == room)):
            return offer
    learnt.guess = pool.solved(room, made)
    return _pooled(learnt, learnt.guess, mixing)


def _pooled(learnt: Learnt, shared: pool.Pool, mixing: Mixing | None) -> Offer:
    # Grants keep what they took of a counter by its name, so another unit needs another name.
    counter = f"pool_of_{shared.total}"
    profiles = {
        type_id: _profile(learnt, learnt.types[type_id], "mdev", mixing, shared.total // cost, {counter: cost})
        for type_id, cost in shared.costs.items()
    }
    return _with_vfs(learnt, {counter: shared.total} if profiles else {}, profiles)


def _stated(learnt: Learnt, types: list[VgpuType], view: View, mixing: Mixing | None) -> Offer:
    """NVIDIA's rule: types mix only if their frame buffers are of one size."""
    counters, profiles = {}, {}
    for size in sorted({one.size or 0 for one in types}):
        most = {one.id: _most(learnt, one, types, view) for one in types if (one.size or 0) == size}
        shared, counter = pool.shared(most), f"vgpus_of_{mebibytes(size)}"
        for type_id, cost in shared.costs.items():
            layout = f"vgpu-{mebibytes(size)}" if size else type_id
            profiles[type_id] = _profile(learnt, learnt.types[type_id], layout, mixing, most[type_id], {counter: cost})
            counters[counter] = shared.total
    return _with_vfs(learnt, counters, profiles)


def _most(learnt: Learnt, one: VgpuType, types: list[VgpuType], view: View) -> int:
    most = one.most
    if most is None:
        # The largest type is the whole frame buffer, but a card that has vGPUs lists only those of their size.
        most = max(other.size or 0 for other in types) // one.size if one.size else 1
        if learnt.idle is None:
            there = sum(view.made[other.id] for other in types if other.size == one.size)
            most = max(most, there + view.room.get(one.id, 0))
    idle = (learnt.idle or {}).get(one.id)
    # A VF shows 1 at the most. A card that is its own parent shows fewer than it states while ECC takes memory.
    if idle is not None and not (idle and learnt.vfs) and not view.made[one.id] > idle:
        most = min(most, idle)
    return min(most, learnt.vfs) if learnt.vfs and not learnt.is_partial else most


def _profile(
    learnt: Learnt, one: VgpuType, layout: str, mixing: Mixing | None, most: int, consumes: dict[str, int]
) -> Profile:
    is_apart = mixing == "exclusive" or (mixing is None and one.id in learnt.apart)
    return Profile(
        one.profile if is_apart else layout,
        max=min(most, MAX_INSTANCES),
        consumes=consumes | ({VFS: 1} if learnt.vfs and one.size is not None else {}),
        uses=("vm",),
        attributes=one.attributes,
    )


def _with_vfs(learnt: Learnt, counters: dict[str, int], profiles: dict[str, Profile]) -> Offer:
    takes_vfs = any(VFS in profile.consumes for profile in profiles.values())
    return Offer(counters | ({VFS: learnt.vfs} if takes_vfs else {}), profiles)


def _learn_exclusions(learnt: Learnt, offer: Offer, view: View) -> None:
    """A type is shut out if it has no room, while one that is there has room for as much as it would take.

    The types that are there keep their layout, since their grants name it.
    """

    def cost(type_id: str) -> int:
        return sum(n for counter, n in offer.profiles[type_id].consumes.items() if counter != VFS)

    made = view.made
    spare = max((view.room.get(one, 0) * cost(one) for one in made if one in offer.profiles), default=0)
    for type_id, n in offer.room(made).items():
        if n and not view.room.get(type_id) and type_id not in made and cost(type_id) <= spare:
            learnt.apart = sorted({*learnt.apart, type_id})
