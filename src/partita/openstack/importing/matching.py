"""Which device a deployable is, and which of its profiles. All of it raises Unadoptable."""

import re

import msgspec
from msgspec import Struct

from partita.core.claims import Attach
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Shape
from partita.formats.attach.machines import UUID
from partita.formats.typed import quoted, tidy
from partita.openstack.attachable import why_never
from partita.openstack.cards import TYPE_ID, Card, facts_of
from partita.openstack.hosts import is_same_host
from partita.openstack.importing.snapshot import DeployableRow, HandleRow, Unadoptable
from partita.openstack.naming import OURS

_MDEV = "MDEV"
# The second is the fake driver's.
_PCI = ("PCI", "TEST_PCI")
_STANDARD = re.compile(r"[A-Z][A-Z0-9_]{0,254}")


class _Info(Struct):
    domain: str
    bus: str
    device: str
    function: str
    asked_type: str | None = None
    physical_network: str | None = None


def _info(text: str | None) -> tuple[str, _Info]:
    try:
        info = msgspec.json.decode(text or "", type=_Info)
        domain, bus, device, function = (int(part, 16) for part in (info.domain, info.bus, info.device, info.function))
        if 0 <= domain < 2**32 and bus in range(256) and device in range(32) and function in range(8):
            return f"{domain:04x}:{bus:02x}:{device:02x}.{function}", info
    except ValueError:
        pass
    raise Unadoptable(f"{quoted(text or '')} is not a PCI address in Cyborg's form")


def checked_uuid(text: str | None, what: str) -> str:
    if not re.fullmatch(UUID, text or ""):
        raise Unadoptable(f"its {what} is {quoted(text) if text else 'missing'}, and should be a UUID")
    return str(text).lower()


def given_by(handle: HandleRow | None) -> Attach:
    """What Nova has attached."""
    if handle is None:
        raise Unadoptable("it has no attach handle")
    address, its_uuid = _info(handle.info)[0], checked_uuid(handle.uuid, "attach handle")
    if handle.type == _MDEV:
        return {"type": "mdev", "uuid": its_uuid, "parent": address}
    if handle.type not in _PCI:
        raise Unadoptable(f"its attach handle is of the type {quoted(handle.type)}")
    return {"type": "pci", "address": address}


class Devices:
    def __init__(self, fleet: Fleet) -> None:
        self._by_short_name: dict[str, list[Node]] = {}
        for name, node in fleet.nodes.items():
            self._by_short_name.setdefault(name.lower().partition(".")[0], []).append(node)

    def of(self, row: DeployableRow) -> Device:
        node, address = self._node(row.host), _info(row.control_path)[0]
        by_address = {str(one.attribute("pci_address")).lower(): one for one in node.devices.values()}
        # Cyborg takes a GPU's VF for a card, and may know an FPGA by its other function.
        slot, bus = address.rpartition(".")[0], address.rpartition(":")[0]
        others = {"GPU": [f"{bus}:00.0"], "FPGA": [f"{slot}.{n}" for n in range(8)]}.get(row.type, [])
        alike = (one for one in map(by_address.get, others) if one and one.model.kind == row.type.lower())
        if (device := by_address.get(address) or next(alike, None)) is None:
            raise Unadoptable(f"the agent of {node.name} reports no device with the pci_address {address}")
        vendor, pci_id = row.vendor.lower().removeprefix("0x"), str(device.attribute("pci_id") or "")
        if pci_id and re.fullmatch("[0-9a-f]{4}", vendor) and not pci_id.startswith(vendor):
            raise Unadoptable(f"Cyborg has a card of the vendor {vendor} at {address}, and {named(device)} is {pci_id}")
        return device

    def _node(self, host: str) -> Node:
        near = self._by_short_name.get(host.lower().partition(".")[0], ())
        nodes = [one for one in near if one.name == host] or [one for one in near if is_same_host(one.name, host)]
        if not nodes:
            raise Unadoptable(f"Partita has no node for the host {quoted(host)}; start its agent")
        if len(nodes) > 1:
            raise Unadoptable(f"the host {quoted(host)} could be {' or '.join(one.name for one in nodes)}")
        return nodes[0]


def named(device: Device) -> str:
    return f"{device.node.name}/{device.report.name}"


def profile_of(device: Device, row: DeployableRow) -> str:
    card, given = Card(device.model, facts_of(device)), given_by(row.handle)
    assert row.handle
    info, profiles, control_path = _info(row.handle.info)[1], device.model.profiles, _info(row.control_path)[0]
    if given["type"] == "mdev":
        what = f"mdev type {tidy(info.asked_type)}"
        names = [
            n for n in profiles if card.is_mediated(n) and info.asked_type == profiles[n].attributes.get(TYPE_ID, n)
        ]
    elif given["address"] != control_path:
        what, names = "VF or region", [n for n in profiles if not (card.is_whole(n) or card.is_mediated(n))]
    elif card.kind == "gpu" and control_path != str(device.attribute("pci_address")).lower():
        what, names = "plain VF", []
    else:
        what, names = "profile for the whole card", [n for n in profiles if card.is_whole(n)]
    usable = [name for name in names if not why_never(card, name)]
    if not usable:
        why = f": {why_never(card, names[0])}" if names else "".join(f"; {one}" for one in device.report.remarks[:2])
        raise Unadoptable(f"{named(device)} has no {what} that Nova could attach{why}")
    in_use = {one.profile for one in device.report.foreign if one.use != "host"}
    usable = [name for name in usable if name in in_use] or usable
    usable = [name for name in usable if profiles[name].layout == device.report.layout] or usable
    if len(usable) > 1:
        raise Unadoptable(f"nothing shows which profile of {named(device)} it is: {', '.join(usable[:8])}")
    return usable[0]


def check_network(device: Device, row: DeployableRow) -> None:
    """Nova needs it in a port's attach handle."""
    network = row.handle and _info(row.handle.info)[1].physical_network
    if network and network != facts_of(device).physical_network:
        raise Unadoptable(f"give {named(device)} the attribute physical_network: {tidy(network)}, in its agent's rules")


def shape_of(device: Device, row: DeployableRow, profile: str, provider: str) -> Shape:
    resource_class = next((value for key, value in row.attributes if key == "rc"), "")
    if not _STANDARD.fullmatch(resource_class):
        raise Unadoptable(f"its attribute rc is {quoted(resource_class)}, and should be a resource class")
    # Any other is an operator's note, which Placement would have refused.
    values = (value for key, value in row.attributes if key.startswith("trait") and _STANDARD.fullmatch(value))
    traits = {value for value in values if value.startswith("CUSTOM_") or value == "OWNER_CYBORG"}
    return Shape(resource_class, tuple(sorted({*traits, OURS})), profile, device=device.report.id, origin=provider)
