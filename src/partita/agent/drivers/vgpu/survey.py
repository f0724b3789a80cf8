"""A card's vGPU types and vGPUs, written on its sheet."""

import re
from collections import Counter
from contextlib import suppress

from partita.agent.drivers.family import Card, Family, Sheet
from partita.agent.drivers.interface import DriverError, Present
from partita.agent.drivers.nvidia.backing import Backer
from partita.agent.drivers.vgpu import cards, functions, owners
from partita.agent.drivers.vgpu.backed import Backed
from partita.agent.drivers.vgpu.capacity import VFS, Learnt, Offer, offer_of
from partita.agent.drivers.vgpu.learning import keep, learn
from partita.agent.drivers.vgpu.view import View, look
from partita.agent.drivers.whole import WHOLE

_MOST_NAMED = 4


def survey(family: Family, card: Card, sheet: Sheet) -> None:
    host, backed = family.host, Backed(family.host)
    view = look(cards.parents_of(host.kernel, card))
    learnt = learn(host, card, view, str(sheet.attributes.get("driver_version")))
    sheet.vfs_spoken_for |= cards.is_nvidia_gpu(card) or learnt.vfs > 0
    if not (learnt.types or view.parents):
        if card.pci and cards.is_nvidia_gpu(card) and card.pci.total_vfs and functions.has_manager(host):
            command = f"{functions.script(host)} -e {card.pci}"
            sheet.remarks.append(f"its vGPU types cannot be read until it has had VFs; run `{command}` once")
        return

    offer = offer_of(learnt, view, card.options.get("mdev_types"))
    keep(card, learnt)
    _name(card, sheet, learnt)
    sheet.attributes["vgpu_interface"] = learnt.interface
    if learnt.is_partial:
        sheet.is_partial = True
        sheet.profiles.pop(WHOLE, None)
        sheet.builders.pop(WHOLE, None)
    profiles = offer.profiles | backed.profiles(card, learnt)
    takes_vfs = any(VFS in profile.consumes for profile in profiles.values())
    sheet.counters |= offer.counters | ({VFS: learnt.vfs} if takes_vfs else {})
    for type_id, profile in profiles.items():
        sheet.offer(family, learnt.types[type_id].profile, profile)

    places: dict[str, Backer] = {}
    is_mig = backed.has_mig(card)
    # NVIDIA's own family pauses a card whose instances cannot be listed.
    with suppress(DriverError):
        is_mig = is_mig and backed.backing.is_on(card)
        places = backed.places(card, learnt, view.vgpus)
    own = _presents(card, learnt, view, places)
    carrying = {backer.handle for backer in places.values()}
    others = [one for one in sheet.partitions if one.handle not in carrying]
    sheet.partitions = [*others, *own]
    sheet.paused = sheet.paused or _unplaced(sheet, own, others)
    if not (sheet.paused or is_mig):
        _compare(sheet, learnt, view, offer)


def _presents(card: Card, learnt: Learnt, view: View, places: dict[str, Backer]) -> list[Present]:
    presents = []
    for vgpu in view.vgpus:
        known, place = learnt.types.get(vgpu.type_id or ""), places.get(vgpu.handle)
        name = known.profile if known else vgpu.type_id or "unreadable"
        start = place.start if place else None
        presents.append(Present(vgpu.handle, name, start, use="vm", owner=owners.shown(card, vgpu)))
    return presents


def _name(card: Card, sheet: Sheet, learnt: Learnt) -> None:
    """Unless an earlier family knew better than the PCI id."""
    if card.pci is None:
        # The kernel puts the driver's name before each type's. A parent's own name may be a mere bus address.
        sheet.name = _dashed(next((type_id.partition("-")[0] for type_id in learnt.types), card.path.name))
        sheet.model_attributes.setdefault("product", sheet.name)
        return
    products = Counter(one.product for one in learnt.types.values() if one.product)
    if products and sheet.name in (card.kind, f"{card.pci.vendor_name}-{(card.pci.pci_id or '')[-4:]}"):
        product = products.most_common(1)[0][0]
        sheet.name = _dashed(f"{functions.NVIDIA} {product}")
        sheet.model_attributes |= {"vendor": functions.NVIDIA, "product": f"NVIDIA {product}"}


def _dashed(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def _unplaced(sheet: Sheet, own: list[Present], others: list[Present]) -> str | None:
    """The ledger gives nothing from a card that holds what its model lacks. This says why."""
    if unknown := sorted({one.profile for one in own if one.profile not in sheet.profiles}):
        return f"it holds vGPUs of types that cannot be read, or are not offered: {_some(unknown)}"
    if adrift := [one.handle for one in own if sheet.profiles[one.profile].starts and one.start is None]:
        return f"its driver does not show which MIG instances these vGPUs are on: {_some(adrift)}"
    if bare := [one.handle for one in others if one.start is not None and one.profile not in sheet.profiles]:
        return f"it has MIG instances with no vGPU, which a new vGPU could land on: {_some(bare)}"
    return None


def _compare(sheet: Sheet, learnt: Learnt, view: View, offer: Offer) -> None:
    """What the model leaves free against what the driver would make."""
    if not view.parents:
        sheet.paused = None if learnt.vfs else "its driver shows no mdev types now"
        return
    offered = [type_id for type_id, n in offer.room(view.made).items() if n]
    if lacking := [learnt.types[type_id].profile for type_id in offered if not view.room.get(type_id)]:
        why = f"its driver has no room for {_some(lacking)}, though the vGPUs that can be seen leave some"
        if len(lacking) == len(offered):
            sheet.paused = why
        else:
            sheet.remarks.append(why)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
