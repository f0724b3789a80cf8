"""A request's attach handle, as Nova's libvirt driver reads it."""

import re
import uuid
from typing import NamedTuple

from partita.core.accelerators import AcceleratorRequest
from partita.core.claims import Grant
from partita.core.devices import Device
from partita.core.fleet import Fleet
from partita.formats.attach.details import Part, Unattachable
from partita.formats.attach.machines import ADDRESS, UUID
from partita.openstack.attachable import TWO_FUNCTIONS, functions_needed
from partita.openstack.cards import TYPE_ID, Card, facts_of

__all__ = ["Handle", "Unattachable", "handle_of"]

# Nova skips it. It is for the second of two requests, if the first has all that there is to attach.
_NOTHING = "NONE"


class Handle(NamedTuple):
    type: str
    uuid: str
    info: dict[str, str]


def handle_of(fleet: Fleet, request: AcceleratorRequest, grant: Grant) -> Handle:
    """Of a grant that has been ready. Raises Unattachable if Nova would skip it, or attach it wrongly."""
    part = Part(str(grant), grant.use, grant.attach or {})
    if grant.use != "vm" or part.type not in ("pci", "mdev"):
        raise Unattachable(f"Nova attaches PCI functions and mdevs, and {grant} is of the type {part.type!r}.")
    if part.attach.get("vendor_vfio"):
        raise Unattachable(f"Nova would rebind {grant}, which must stay on its vendor's driver.")
    its_uuid = request.handle_uuid or str(uuid.uuid5(uuid.NAMESPACE_OID, f"{grant.id}/{request.uuid}"))
    if part.type == "mdev":
        return Handle(_NOTHING, its_uuid, {}) if request.twin else _mdev(fleet, grant, part)

    node = fleet.nodes.get(grant.node)
    device = node.devices.get(grant.device_id) if node else None
    addresses = part.matching("addresses", ADDRESS) or [_one(part, "address", ADDRESS)]
    # An imported server goes on with what Cyborg gave it.
    if request.handle_uuid is None:
        _check_enough(request, grant, device, len(addresses))
    if request.twin and len(addresses) == 1:
        return Handle(_NOTHING, its_uuid, {})
    info = _address(addresses[1 if request.twin else 0])
    if network := device and device.attribute("physical_network"):
        info["physical_network"] = str(network)
    return Handle("PCI", its_uuid, info)


def _mdev(fleet: Fleet, grant: Grant, part: Part) -> Handle:
    parent = part.text("parent") or ""
    if not re.fullmatch(ADDRESS, parent):
        raise Unattachable(f"Nova names an mdev's parent by its PCI address, and that of {grant} is {parent!r}.")
    name = grant.partition.profile
    type_id = fleet.models[grant.model].profiles[name].attributes.get(TYPE_ID, name)
    return Handle("MDEV", _one(part, "uuid", UUID).lower(), _address(parent) | {"asked_type": str(type_id)})


def _check_enough(request: AcceleratorRequest, grant: Grant, device: Device | None, functions: int) -> None:
    attached = 2 if request.group.get(f"trait:{TWO_FUNCTIONS}") == "required" else 1
    if functions <= attached or device is None or grant.partition.profile not in device.model.profiles:
        return
    card = Card(device.model, facts_of(device))
    needed = functions_needed(card) if card.is_whole(grant.partition.profile) else functions
    if needed > attached:
        advice = f" Require the trait {TWO_FUNCTIONS} in the device profile." if card.vendor == "xilinx" else ""
        raise Unattachable(f"Nova would attach {attached} of the {needed} PCI functions of {grant}.{advice}")


def _one(part: Part, key: str, pattern: str) -> str:
    if len(found := part.matching(key, pattern)) != 1:
        raise part.malformed(key, part.attach.get(key))
    return found[0]


def _address(address: str) -> dict[str, str]:
    return dict(zip(("domain", "bus", "device", "function"), re.split("[:.]", address.lower()), strict=True))
