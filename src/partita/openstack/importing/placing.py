"""Plans an import's providers, and a place for each bound request. It changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from partita.core.accelerators import AcceleratorRequest, Imported
from partita.core.claims import Attach, Grant
from partita.core.devices import Closed, Device
from partita.core.fleet import Fleet
from partita.core.inventory import Foreign
from partita.core.model import MAX_INSTANCES, Partition
from partita.core.moves import is_held, membership_of
from partita.core.occupancy import Occupancy
from partita.core.offers import Provider
from partita.core.planning.room import pool_of
from partita.core.pools import member_name
from partita.formats.typed import tidy
from partita.openstack.attachable import TWO_FUNCTIONS
from partita.openstack.importing import matching
from partita.openstack.importing.matching import named
from partita.openstack.importing.plan import Plan, Takeover
from partita.openstack.importing.snapshot import DeployableRow, RequestRow, Unadoptable

_LOADED = "CUSTOM_FPGA_FUNCTION_ID_"
_DISABLED = "disabled"


class Bound(NamedTuple):
    row: RequestRow
    # Or why it is refused.
    request: AcceleratorRequest | Unadoptable


def place(fleet: Fleet, deployables: Sequence[DeployableRow], bound: Sequence[Bound], plan: Plan) -> None:
    """What is new of a provider is adopted together or not at all."""
    by_provider: dict[str, list[Bound]] = {}
    for one in bound:
        by_provider.setdefault(str(one.row.provider).lower(), []).append(one)
    devices, rooms, seen = matching.Devices(fleet), dict[Device, _Room](), set[str]()
    for row in deployables:
        if row.provider is None:
            plan.say("ignore", "provider", tidy(row.name), "Cyborg has made no provider for this deployable")
            continue
        uuid, room = row.provider.lower(), None
        its, known = by_provider.pop(uuid, []), fleet.providers.get(uuid)
        if known and known.shape.origin and not its:
            plan.unchanged += 1
            device = fleet.nodes[known.node].devices.get(known.shape.device or "")
            if device and pool_of(fleet, device):
                rooms.setdefault(device, _Room(fleet, device, plan)).note_status(row)
            continue
        try:
            device = devices.of(row)
            room = rooms.get(device) or rooms.setdefault(device, _Room(fleet, device, plan))
            room.note_status(row)
            if not seen.isdisjoint((uuid, row.name)):
                raise Unadoptable("another deployable has the same name or provider")
            seen |= {uuid, row.name}
            room.adopt(row, known, its)
        except Unadoptable as error:
            plan.say("refuse", "provider", tidy(row.name), error)
            _refuse(its, plan, f"its provider {tidy(row.name)} is refused")
            if room:
                room.why_disabled = f"Cyborg's provider {tidy(row.name)} is refused, and may still hand it out"
    for uuid, its in by_provider.items():
        _refuse(its, plan, f"no deployable has its provider {tidy(uuid)}")
    for room in rooms.values():
        room.settle()


def _refuse(bound: Sequence[Bound], plan: Plan, otherwise: str) -> None:
    for row, request in bound:
        cause = request if isinstance(request, Unadoptable) else otherwise
        plan.refused_servers.add(str(row.instance).lower())
        plan.say("refuse", "request", tidy(row.uuid), f"of the server {tidy(row.instance)}: {cause}")


def _identities(attach: Attach | None) -> set[object]:
    addresses = (attach or {}).get("addresses")
    own = [attach.get("uuid") or attach.get("address")] if attach else []
    return {*own, *(addresses if isinstance(addresses, list) else ())} - {None}


class _Room:
    """One device, with what the plan has put on it so far."""

    def __init__(self, fleet: Fleet, device: Device, plan: Plan) -> None:
        self._fleet, self._device, self._plan = fleet, device, plan
        self._taken: list[Takeover] = []
        self.why_disabled: str | None = None

    def note_status(self, row: DeployableRow) -> None:
        if row.status == "maintaining":
            self.why_disabled = self.why_disabled or "Cyborg has it disabled"

    def _why_not_ours(self) -> str | None:
        fleet, device = self._fleet, self._device
        was = membership_of(device)
        if was.to:
            return f"{named(device)} is moving to the pool {was.to}; cancel that, or let it end"
        if not pool_of(fleet, device) and is_held(fleet, device.node, device.report.id):
            return f"{named(device)} has claims in the pool {was.pool}; release them"
        return f"{named(device)} {Closed.MOVED.value}" if fleet.is_moved(device) else None

    def adopt(self, row: DeployableRow, known: Provider | None, bound: Sequence[Bound]) -> None:
        device, plan = self._device, self._plan
        if why := self._why_not_ours():
            raise Unadoptable(why)
        provider, remark = self._provider(row, known, bool(bound))
        units = _units(provider, bound)
        # Those that the hardware shows first, since their positions are not a matter of choice.
        shown = {one.handle for one in device.report.foreign}
        taken = list(self._taken)
        for requests, given in sorted(units, key=lambda unit: unit[1].get("uuid") not in shown):
            taken.append(self._takeover(requests, given, provider.shape.profile, taken))

        new, self._taken = taken[len(self._taken) :], taken
        plan.takeovers += new
        if known:
            plan.unchanged += 1
        else:
            plan.providers.append((provider, min(row.units - len(new), MAX_INSTANCES)))
            shape = provider.shape
            what = f"{shape.resource_class}, {len(new)} of {row.units} in use, as {shape.profile} on {named(device)}"
            plan.say("adopt", "provider", row.name, (what if shape.profile else shape.resource_class) + remark)
        for one in new:
            [(kind, its)] = [(key, one.given[key]) for key in ("uuid", "address") if key in one.given]
            what = f"the {'mdev' if kind == 'uuid' else 'function'} {its}, {one.partition} on {named(device)}"
            for request in one.requests:
                plan.say("adopt", "request", request.uuid, f"of the server {request.instance}: {what}")

    def _provider(self, row: DeployableRow, known: Provider | None, is_used: bool) -> tuple[Provider, str]:
        """One that is not `imported` keeps its servers, and is offered no more."""
        device, uuid, why = self._device, matching.checked_uuid(row.provider, "rp_uuid"), None
        if not (row.name and row.name.isprintable()):
            raise Unadoptable("its name is not printable")
        try:
            profile = matching.profile_of(device, row)
        except Unadoptable as error:
            if is_used:
                raise
            profile, why = "", str(error)
        else:
            matching.check_network(device, row)
        shape = matching.shape_of(device, row, profile, uuid)
        if known:
            its = known.shape
            if (known.node, its.device, its.resource_class, its.profile, its.function) != (
                device.node.name, shape.device, shape.resource_class, profile, None
            ):  # fmt: skip
                raise Unadoptable(f"Partita has it as {its.resource_class}, {its.profile} on {known.node}, for life")
            return known, ""
        if self._fleet.providers.by("label", row.name):
            raise Unadoptable("Partita has another provider of that name")
        if any(trait.startswith(_LOADED) for trait in shape.traits):
            why = why or "a trait names its function, and Partita may reprogram it"
        remark = f"; it takes no more servers, since {why}" if why else ""
        return Provider(uuid, row.name, device.node.name, shape, imported=why is None), remark

    def _takeover(
        self, requests: tuple[AcceleratorRequest, ...], given: Attach, profile: str, taken: Sequence[Takeover]
    ) -> Takeover:
        device, identities, server = self._device, _identities(given), requests[0].instance
        whose = f"the server {server} has {given.get('uuid') or given['address']}"
        for other in taken:
            if identities & _identities(other.given):
                raise Unadoptable(f"{whose}, and so has the server {other.requests[0].instance}")
        for grant in device.grants:
            if identities & (_identities(grant.attach) | _identities(grant.inherited)):
                if grant.inherited != given or grant.partition.profile != profile or not self._is_ending(grant):
                    raise Unadoptable(f"{whose}, and so has the claim {self._fleet.claims[grant.claim].name}")
                return Takeover(requests, device, given, grant.partition, grant.instance, earlier=grant)

        holders: list[Grant | Takeover] = [*device.grants, *(one for one in taken if not one.earlier)]
        counts: dict[Partition, int] = {}
        for holder in holders:
            counts[holder.partition] = counts.get(holder.partition, 0) + 1
        held, places = Occupancy(device.model, counts), {(one.partition, one.instance) for one in holders}
        shown = self._shown(given, profile, places)
        if shown and shown.profile != profile:
            raise Unadoptable(f"{whose}, which is of the type {shown.profile} on {named(device)}, and not {profile}")
        positions = list(device.model.partitions[profile].values())
        positions = [one for one in positions if shown and one.start == shown.start] or positions
        if not (fitting := [one for one in positions if held.conflict(one) is None]):
            raise Unadoptable(f"{whose}, which does not fit {named(device)}: {held.conflict(positions[0])}")
        foreign = [
            p for one in device.foreign() if one != shown and (p := device.model.partition(one.profile, one.start))
        ]
        partition = min(fitting, key=lambda one: any(one.mask & other.mask for other in foreign))
        instance = shown.instance if shown else 0
        while not shown and device.model.profiles[profile].region and (partition, instance) in places:
            instance += 1
        # An mdev that no grant has is under its own UUID.
        owner = (shown and shown.owner) or str(given.get("uuid", "")) or None
        return Takeover(requests, device, given, partition, instance, owner)

    def _is_ending(self, grant: Grant) -> bool:
        claim = self._fleet.claims[grant.claim]
        requests = self._fleet.requests.by("instance", claim.spec.labels.get("server"))
        return grant.releasing or any(one.claim == claim.id and one.uuid in self._plan.removed for one in requests)

    def _shown(self, given: Attach, profile: str, places: set[tuple[Partition, int]]) -> Foreign | None:
        """What the agent reports of it. Which VF is which, only the agent knows."""
        model, foreign = self._device.model, self._device.foreign()
        if "uuid" in given:
            return next((one for one in foreign if one.handle == given["uuid"]), None)
        if model.profiles[profile].region is None and model.limits[profile] > 1:
            return None
        alike = (one for one in foreign if one.profile == profile and one.use != "host")
        return next((one for one in alike if (model.partition(profile, one.start), one.instance) not in places), None)

    def settle(self) -> None:
        """Its pool. What Cyborg may still hand out goes there too, disabled, so that no claim can have it."""
        fleet, device, plan = self._fleet, self._device, self._plan
        if self._why_not_ours():
            return
        changes, key = [], f"device/{member_name(device.node.name, device.report.id)}"
        if not pool_of(fleet, device):
            plan.joining.append(device)
            changes.append(f"it joins the pool {plan.pool}")
        mark = Imported(_DISABLED if self.why_disabled else None)
        if mark != fleet.imports.get(key, Imported()) or (self.why_disabled and changes):
            plan.marks[key], plan.disabled[device] = mark, bool(self.why_disabled)
            changes.append(f"it is disabled, since {self.why_disabled}" if self.why_disabled else "it is enabled again")
        if changes and not device.report.managed:
            changes.append("nothing is offered of it until its agent's rules say `managed: true`")
        if changes:
            plan.say("change", "device", named(device), "; ".join(changes))


def _units(provider: Provider, bound: Sequence[Bound]) -> list[tuple[tuple[AcceleratorRequest, ...], Attach]]:
    """A card with two functions is one unit, and has a request for each."""
    units: dict[object, list[tuple[AcceleratorRequest, Attach]]] = {}
    for row, request in bound:
        if isinstance(request, Unadoptable):
            raise Unadoptable(f"its request {tidy(row.uuid)} is refused")
        key = request.instance if TWO_FUNCTIONS in provider.shape.traits else request.uuid
        units.setdefault(key, []).append((request, matching.given_by(row.handle)))
    made = []
    for pairs in units.values():
        pairs.sort(key=lambda pair: str(pair[1].get("address")))
        (first, given), *others = pairs
        if others:
            given = given | {"addresses": [str(its.get("address")) for _, its in pairs]}
        made.append(((first, *(replace(one, twin=first.uuid) for one, _ in others)), given))
    return made
