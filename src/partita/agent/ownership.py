"""Whose partition is whose, and whether a new one would touch it. Position alone never proves ownership."""

from collections.abc import Iterable, Iterator, Sequence

from partita.agent.drivers.interface import Found, Present
from partita.agent.journal import Entry
from partita.api.agents import Order, WantedGrant
from partita.core.inventory import DeviceReport, Loaded
from partita.core.model import Partition
from partita.core.occupancy import Occupancy


def occupants(found: Found, entries: Iterable[Entry]) -> list[Present]:
    """All that the hardware shows, and what the journal has that leaves no trace there."""
    shown = {present.handle: present for present in found.partitions}
    for entry in entries:
        if entry.handle is not None and entry.handle not in shown:
            order, partition = entry.order, entry.order.partition
            place = (partition.profile, partition.start, order.instance, order.function, order.unit)
            shown[entry.handle] = Present(entry.handle, *place)
    return list(shown.values())


def recognised(found: Found, entries: Sequence[Entry], wanted: Iterable[WantedGrant], boot: str) -> Iterator[Entry]:
    """Entries for grants that the journal lacks, but whose handle the ledger has from this very boot."""
    owned = {entry.handle for entry in entries}
    journalled = {entry.order.grant for entry in entries}
    for grant in wanted:
        if grant.order.grant in journalled or grant.handle is None or grant.handle in owned or grant.boot != boot:
            continue
        if all(present.is_at(grant.order) for present in found.partitions if present.handle == grant.handle):
            owned.add(grant.handle)
            yield Entry(grant.order, grant.handle)


def obstacle(order: Order, report: DeviceReport, found: Found, others: Iterable[Present]) -> str | None:
    """Why the order must not be built. The agent does not take the ledger's word that the place is free."""
    model, partition = found.model, order.partition
    known = model.partition(partition.profile, partition.start)
    if known is None or (known.layout, known.size) != (partition.layout, partition.size):
        return f"the device's model no longer has {partition}"
    if not report.managed:
        return "the agent's settings do not hand it this device"
    if report.layouts is not None and partition.layout not in report.layouts:
        return f"the agent's settings do not allow the layout {partition.layout}"
    is_loaded = Loaded(partition.profile, order.bitstream or "", partition.start, order.instance) in report.loaded
    if report.programming == "fixed" and not is_loaded:
        return "the device is never reprogrammed, and does not have this function loaded there"

    places: dict[object, Partition] = {}
    shares_region = False
    for other in others:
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
