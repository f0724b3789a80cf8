"""A card's types, from sysfs and from NVML. Either may be silent for a while, so what they said is kept."""

from contextlib import suppress

from msgspec.structs import replace

from partita.agent.drivers.family import Card, Host
from partita.agent.drivers.interface import DriverError
from partita.agent.drivers.nvidia.backing import Backing
from partita.agent.drivers.vgpu import cards, functions
from partita.agent.drivers.vgpu.capacity import Learnt
from partita.agent.drivers.vgpu.vendor_vfio import PREFIX
from partita.agent.drivers.vgpu.vgpu_type import VgpuType, described
from partita.agent.drivers.vgpu.view import View

_LEARNT = "vgpu"
# For this boot.
_HAD_PARENTS = "vgpu parents"
_ASKED = "vgpu driver asked"


def learnt_of(card: Card) -> Learnt:
    return card.notes.get(_LEARNT, Learnt) or Learnt()


def keep(card: Card, learnt: Learnt) -> None:
    card.notes.put(_LEARNT, learnt, lasting=True)


def learn(host: Host, card: Card, view: View, driver_version: str) -> Learnt:
    learnt = learnt_of(card)
    if view.parents:
        _from_sysfs(card, view, learnt)
    elif not _may_return(host, card, learnt):
        return Learnt()
    if cards.is_nvidia_gpu(card) and functions.has_manager(host) and card.notes.get(_ASKED, str) != driver_version:
        # NVIDIA's own family has already remarked on any trouble with NVML.
        with suppress(DriverError):
            if _from_nvml(host, card, view, learnt):
                keep(card, learnt)
                card.notes.put(_ASKED, driver_version)
    first = {one.profile: one.id for one in reversed(learnt.types.values())}
    # Of types that share a name, the first has it.
    learnt.types = {k: one if first[one.profile] == k else replace(one, profile=k) for k, one in learnt.types.items()}
    return learnt


def _may_return(host: Host, card: Card, learnt: Learnt) -> bool:
    """Whether a card with no parent now can get one. Its vGPU driver may be gone for good."""
    can_enable = functions.has_manager(host) if cards.is_nvidia_gpu(card) else learnt.vfs > 0
    return can_enable or bool(card.notes.get(_HAD_PARENTS, bool))


def _from_sysfs(card: Card, view: View, learnt: Learnt) -> None:
    card.notes.put(_HAD_PARENTS, True)
    # Every parent of a card has the same types, and a GPU has dozens of each.
    whole_list = next(filter(None, (parent.types() for parent in view.parents if parent.lists_all)), None)
    listed = {one.id: one for one in whole_list or [one for parent in view.parents for one in parent.types()]}
    known = {key: _completed(one, learnt.types.get(key)) for key, one in listed.items()}
    learnt.types = known if whole_list else learnt.types | known
    learnt.interface = view.parents[0].interface if card.pci else "platform-mdev"
    learnt.is_partial = card.pci is not None and cards.is_vf(card.pci)
    own = set() if learnt.is_partial else {card.path.name, *map(str, card.functions)}
    on_vfs = {parent.name for parent in view.parents} - own
    # By their links too, since they become parents one by one.
    learnt.vfs = len(on_vfs) and max(len(on_vfs), len(card.pci.vfs()) if card.pci else 0)


def _completed(one: VgpuType, before: VgpuType | None) -> VgpuType:
    """With what only NVML tells."""
    return replace(one, most=one.most or before.most, mig_profile=before.mig_profile) if before else one


def _from_nvml(host: Host, card: Card, view: View, learnt: Learnt) -> bool:
    """NVML lists every type with its limit, also before there are VFs."""
    supported = Backing(host).vgpu_types(card)
    if not supported.types:
        return False
    types = {}
    for one in supported.types:
        base = learnt.types.get(key := f"{PREFIX}{one.id}") or described(key, one.name)
        types[key] = replace(base, most=one.most, mig_profile=one.mig_profile)
    learnt.types = types
    if supported.on_vfs and card.pci and not view.parents:
        learnt.vfs = learnt.vfs or card.pci.total_vfs
    return True
