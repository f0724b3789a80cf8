"""Whose partition is whose, and whether a new one would touch it. Position alone never proves ownership."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from partita.agent.drivers.interface import Found, Present
from partita.agent.journal import Entry
from partita.agent.settings import why_unmanaged
from partita.api.agents import Order, WantedGrant
from partita.core.inventory import DeviceReport
from partita.core.model import Partition
from partita.core.occupancy import Occupancy


def occupants(found: Found, entries: Iterable[Entry]) -> list[Present]:
    """All that the hardware shows, and what the journal has that leaves no trace there."""
    shown = {present.handle: present for present in found.partitions}
    for entry in entries:
        if entry.handle is not None:
            order = entry.order
            present = shown.get(entry.handle) or Present(
                entry.handle, *order.place, order.function, order.unit, order.use
            )
            shown[entry.handle] = replace(present, owner=order.grant)
    return list(shown.values())


def is_another_card(order: Order, found: Found) -> bool:
    return None not in (order.serial, found.report.serial) and order.serial != found.report.serial


def recognised(found: Found, entries: Sequence[Entry], grant: WantedGrant, boot: str) -> Entry | None:
    """The entry for a grant that the journal lacks, if the hardware names it or the ledger has its handle from this
    boot. A restored ledger can want a grant that was released long ago, whose handle or place is now another's."""
    order = grant.order
    owners = {order.grant, order.replaces} - {None}
    named = next((present.handle for present in found.partitions if present.owner in owners), None)
    handle = named or (grant.handle if grant.boot == boot else None)
    if handle is None or is_another_card(order, found):
        return None
    others = occupants(found, entries)
    if there := next((present for present in others if present.handle == handle), None):
        return Entry(order, handle) if there.is_at(order) and order.owns(there.owner) else None
    return None if overlap(order, found, others) else Entry(order, handle)


def taken_over(found: Found, entries: Sequence[Entry], order: Order, handle: str) -> Entry | None:
    """The entry for an inherited grant whose partition is set up for a VM, and is no other grant's."""
    there = next((present for present in occupants(found, entries) if present.handle == handle), None)
    if there is None or there.use == "host" or is_another_card(order, found):
        return None
    return Entry(order, handle) if there.is_at(order) and order.owns(there.owner) else None


def obstacle(order: Order, report: DeviceReport, found: Found, others: Iterable[Present]) -> str | None:
    """Why the order must not be built. The agent does not take the ledger's word that the place is free."""
    model, partition = found.model, order.partition
    known = model.partition(partition.profile, partition.start)
    if known is None or (known.layout, known.size) != (partition.layout, partition.size):
        return f"the device's model no longer has {partition}"
    if is_another_card(order, found):
        return f"the card there is now {found.report.serial}, and not {order.serial}"
    if not report.managed:
        return why_unmanaged(found)
    if report.layouts is not None and partition.layout not in report.layouts:
        return f"the agent's settings do not allow the layout {partition.layout}"
    is_loaded = order.is_loaded(report.loaded)
    if order.image and order.image.is_offline and not is_loaded:
        return f"the bitstream {order.bitstream} has no file, and is not loaded there"
    if report.programming == "fixed" and not is_loaded:
        return "the device is never reprogrammed, and does not have this function loaded there"
    return overlap(order, found, others)


def overlap(order: Order, found: Found, others: Iterable[Present]) -> str | None:
    """Why the order cannot be beside these."""
    model, is_loaded = found.model, order.is_loaded(found.report.loaded)
    if (known := model.partition(order.partition.profile, order.partition.start)) is None:
        return None
    places: dict[object, Partition] = {}
    shares_region = False
    for other in others:
        if other.owner == order.grant:
            continue
        if (theirs := model.partition(other.profile, other.start)) is None:
            return f"the device holds {other.handle}, which is no partition of its model"
        is_region = model.profiles[other.profile].region is not None
        place = (theirs, other.instance) if is_region else other.handle
        if place == (known, order.instance):
            if not (is_loaded and other.function) or other.is_at(order):
                return f"its place is taken by {other.handle}"
            shares_region = True
        elif theirs.mask & known.mask:
            return f"its slots are taken by {other.handle}"
        places[place] = theirs
    held: dict[Partition, int] = {}
    for theirs in places.values():
        held[theirs] = held.get(theirs, 0) + 1
    return None if shares_region else Occupancy(model, held).conflict(known)
