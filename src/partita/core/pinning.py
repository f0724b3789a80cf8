"""Claims on a place that an operator names: adopting what was made by hand, and preloading a region."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from partita.core.allocator.search import Placed
from partita.core.allocator.stock import Choice
from partita.core.changes import Context
from partita.core.claims import Claim, Grant
from partita.core.devices import Closed, Device
from partita.core.errors import Invalid, NameTaken, NoCapacity, NotFound, Rejected, suggest
from partita.core.fleet import Fleet
from partita.core.granting import grants_for
from partita.core.inventory import Foreign, Instance
from partita.core.lifecycle import open_claim
from partita.core.model import Bitstream, Slot, Use
from partita.core.names import Name, NodeName, Text, Word
from partita.core.occupancy import first_conflict
from partita.core.planning.room import open_stock
from partita.core.requests import ClaimSpec, Labels, Request


class NotAdoptable(Rejected):
    code = "not_adoptable"


class Adoption(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Foreign partitions of one device, by the handles that its holdings show."""

    node: NodeName
    # Its name or its id.
    device: Word
    handles: Annotated[tuple[Text, ...], Meta(min_length=1, max_length=256)]
    name: Name | None = None
    use: Use | None = field(default=None, name="for")
    labels: Labels = {}


class Preload(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Without the last three, any unclaimed region of the device that fits."""

    node: NodeName
    device: Word
    profile: Word | None = None
    start: Slot | None = None
    instance: Instance | None = None


def _device(fleet: Fleet, node: str, name: str) -> Device:
    devices = fleet.node(node).devices
    by_name = {device.report.name: device for device in devices.values()}
    if (device := by_name.get(name) or devices.get(name)) is None:
        raise NotFound(f"The node {node} has no device {name!r}.{suggest(name, by_name)}")
    return device


def adopt(fleet: Fleet, context: Context, project: str, adoption: Adoption) -> tuple[Claim, bool]:
    """The claim, and whether it is new. The agent takes the partitions over as they are."""
    device = _device(fleet, adoption.node, adoption.device)
    where, handles = f"{adoption.node}/{device.report.name}", list(dict.fromkeys(adoption.handles))
    if adoption.name is not None and (known := fleet.named.get((project, adoption.name))):
        held = [(grant.node, grant.device_id, grant.handle) for grant in known.grants if grant.adopted]
        if known.state == "releasing" or held != [(adoption.node, device.report.id, handle) for handle in handles]:
            raise NameTaken(f"The project {project} has a different claim named {adoption.name}.")
        return known, False
    if (binding := device.node.record.binding) is None or not device.node.live:
        raise NotAdoptable(f"No agent is running on {adoption.node}, so what is there is not known.")
    if not device.report.managed:
        raise NotAdoptable(f"{where} is not managed by its agent, so a claim on it could never be released.")
    if fleet.is_moved(device):
        raise NotAdoptable(f"{where} {Closed.MOVED.value}.")
    if device.closed is Closed.MOVING or (device.membership or device.report).pool in fleet.pools:
        raise NotAdoptable(f"{where} {device.why_closed()}, so nothing on it can become a native claim.")

    by_handle = {foreign.handle: foreign for foreign in device.foreign()}
    for handle in handles:
        if handle not in by_handle:
            there = f" It has {', '.join(by_handle)}." if 0 < len(by_handle) <= 8 else ""
            raise NotFound(f"{where} has no foreign partition {handle!r}.{suggest(handle, by_handle) or there}")
    chosen = [by_handle[handle] for handle in handles]
    asked = [Request(foreign.profile, foreign.function) for foreign in chosen]
    counts = Counter((request.profile, request.function) for request in asked)
    numbers = {key: n for n, key in enumerate(counts)}
    placed = [Placed(numbers[f.profile, f.function], device, _choice(fleet, device, f, adoption.use)) for f in chosen]

    _check_unclaimed(fleet, device, chosen, [one.choice for one in placed])

    claim_id = context.new_id()
    grants = [
        replace(grant, use=one.use or grant.use, adopted=True, replaces=one.owner, handle=one.handle, boot=binding.boot)
        for grant, one in zip(grants_for(placed, claim_id, adoption.use, context.new_id), chosen, strict=True)
    ]
    requests = tuple(Request(*key, count=n) for key, n in counts.items())
    spec = ClaimSpec(requests, adoption.name, (adoption.node,), use=adoption.use, labels=adoption.labels)
    claim = open_claim(fleet, context, claim_id, project, spec, grants, "adopted")
    # Somebody may be using it already.
    claim.was_ready = True
    return claim, True


def _check_unclaimed(fleet: Fleet, device: Device, chosen: Sequence[Foreign], choices: Sequence[Choice]) -> None:
    """A claim that is lost, or yet to be built, keeps its place although something foreign is in it."""

    def taken(holder: Grant | Choice) -> object:
        """Units share their region."""
        return (holder.partition, holder.instance) if holder.function else id(holder)

    units = {(choice.partition, choice.instance, choice.function, choice.unit) for choice in choices if choice.function}
    handles = {foreign.handle for foreign in chosen}
    partitions = {taken(choice): choice.partition for choice in choices}
    for grant in device.grants:
        partitions[taken(grant)] = (
            device.model.partition(grant.partition.profile, grant.partition.start) or grant.partition
        )
        is_same = grant.handle in handles or (grant.partition, grant.instance, grant.function, grant.unit) in units
        is_known = grant.partition.profile in device.model.profiles
        if is_same or not is_known or first_conflict(device.model, partitions.values()):
            name = fleet.claims[grant.claim].name
            raise NotAdoptable(f"The claim {name} holds that place. Stop whatever uses it, or release {name} first.")


def _choice(fleet: Fleet, device: Device, foreign: Foreign, use: Use | None) -> Choice:
    model = device.model
    if (partition := model.partition(foreign.profile, foreign.start)) is None:
        raise NotAdoptable(
            f"{foreign.handle} is a {foreign.profile}, which the model {model.name} does not have there."
        )
    uses = (foreign.use,) if foreign.use else model.profiles[foreign.profile].uses
    if use not in (None, *uses):
        raise Invalid(f"{foreign.handle} is set up for a {'VM' if uses == ('vm',) else 'host'}", ("for",))
    if foreign.function is None:
        return Choice(partition, foreign.instance)
    loaded = (one for one in device.report.loaded if one.place == (foreign.profile, foreign.start, foreign.instance))
    bitstream = next((fleet.bitstreams.in_region(model, one) for one in loaded), None)
    if bitstream is None or (foreign.unit or 0) >= bitstream.functions.get(foreign.function, 0):
        raise NotAdoptable(f"{foreign.handle} is a unit of a bitstream that is not in the catalogue.")
    return Choice(partition, foreign.instance, bitstream, foreign.function, foreign.unit)


def preload(fleet: Fleet, context: Context, project: str, name: str, asked: Preload) -> Claim:
    """A claim on one unit, which releases itself once it is ready and so leaves the region loaded."""
    bitstream, device = fleet.bitstream(name), _device(fleet, asked.node, asked.device)
    choice = _region_for(fleet, device, bitstream, asked)
    claim_id = context.new_id()
    grants = grants_for([Placed(0, device, choice)], claim_id, None, context.new_id)
    spec = ClaimSpec((Request(choice.partition.profile, choice.function),), nodes=(asked.node,))
    claim = open_claim(fleet, context, claim_id, project, spec, grants, "reserved", prefix="preload")
    claim.preloads = True
    return claim


def _region_for(fleet: Fleet, device: Device, bitstream: Bitstream, asked: Preload) -> Choice:
    where, model = f"{asked.node}/{device.report.name}", device.model
    if bitstream.is_offline:
        raise Invalid(f"the bitstream {bitstream.name} has no file to program")
    places = [
        (partition, instance)
        for name, profile in model.profiles.items()
        if bitstream.fits(profile) and asked.profile in (None, name)
        for start, partition in model.partitions[name].items()
        for instance in range(model.limits[name] if start is None else 1)
        if asked.start in (None, start) and asked.instance in (None, instance)
    ]
    if not places:
        types = sorted({profile.region for profile in model.profiles.values() if profile.region})
        if bitstream.region in types:
            raise Invalid(f"{where} has no such region with addresses for all the units of {bitstream.name}")
        has = f"has {', '.join(types)}" if types else "has no regions"
        raise Invalid(f"{bitstream.name} is for the region type {bitstream.region}, and {where} {has}")
    if (stock := device.stock or open_stock(fleet, device)) is None:
        raise NoCapacity([f"{where} {device.why_closed()}."])
    if stock.state.setup.fixed:
        raise NoCapacity([f"{where} is never reprogrammed."])
    busy = {(region.partition, region.instance) for region in stock.busy}
    free = [
        (partition, instance)
        for partition, instance in places
        if partition.profile in stock.state.setup.allowed
        and (partition, instance) not in busy
        and stock.state.conflict(partition) is None
    ]
    if not free:
        raise NoCapacity([f"{where} has no such region that is unclaimed and in an allowed layout."])

    def damage(n: int) -> tuple[bool, int]:
        """One that holds it already, and then the one that overwrites least."""
        is_there = any((r.partition, r.instance) == free[n] and r.bitstream == bitstream for r in stock.idle)
        return not is_there, -len(stock.after(Choice(*free[n])).idle)

    return stock.choice(*free[min(range(len(free)), key=damage)], bitstream, next(iter(bitstream.functions)))
