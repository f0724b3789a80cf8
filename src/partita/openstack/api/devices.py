"""Devices."""

from typing import Any

from msgspec import json

from partita.core import moves
from partita.openstack.api import versions
from partita.openstack.api.callers import ADMINS, MANAGERS
from partita.openstack.api.calls import Call, Shown, operation, times, uuid_in
from partita.openstack.api.cards import Card, card_of, cards
from partita.openstack.api.filters import Filtered, filtered
from partita.openstack.hosts import is_same_host
from partita.server.routing import Query, Reply

# Any other kind of model is PCI.
_TYPES = ("GPU", "FPGA", "AICHIP", "QAT", "NIC", "SSD", "MDEV", "NVME")
_FIELDS = ("uuid", "type", "vendor", "model", "hostname")


class Wanted(Filtered, frozen=True):
    type: str = ""
    vendor: str = ""
    hostname: str = ""


@operation("GET", "devices", rule=MANAGERS, query=Wanted)
async def get_all(call: Call[Wanted, None]) -> Reply:
    query, every = call.query, cards(await call.read())
    there = [card for card in every if not query.hostname or is_same_host(query.hostname, _host(card))]
    shown = await call.each(there, lambda _, card: [_shown(call, card)])
    wanted = [one for one in shown if query.type in ("", one["type"]) and query.vendor in ("", one["vendor"])]
    return 200, {"devices": filtered(wanted, query, _FIELDS)}


@operation("GET", "devices/{}", rule=MANAGERS)
async def get_one(call: Call[Query, None]) -> Reply:
    return 200, _shown(call, card_of(await call.read(), "device", uuid_in(call.name)))


@operation("POST", "devices/{}/disable", rule=ADMINS)
async def disable(call: Call[Query, None]) -> Reply:
    return await _set_disabled(call, True)


@operation("POST", "devices/{}/enable", rule=ADMINS)
async def enable(call: Call[Query, None]) -> Reply:
    return await _set_disabled(call, False)


async def _set_disabled(call: Call[Query, None], disabled: bool) -> Reply:
    uuid = uuid_in(call.name)
    await call.write(
        lambda fleet, context: moves.set_disabled(fleet, context, card_of(fleet, "device", uuid).device, disabled)
    )
    return 200, None


def _host(card: Card) -> str:
    return card.device.node.name


def _shown(call: Call[Any, Any], card: Card) -> Shown:
    device, uuid, kind = card.device, card.uuid_of("device"), card.device.model.kind.upper()
    vendor, _, product = str(device.attribute("pci_id") or "").partition(":")
    board = {"id": device.report.id, "name": device.report.name, "product_id": product or None}
    status = "maintaining" if moves.membership_of(device).disabled else "enabled"
    return {
        "uuid": uuid,
        "type": kind if kind in _TYPES else "PCI",
        "vendor": vendor or str(device.attribute("vendor") or "unknown"),
        "model": device.model.name,
        "std_board_info": json.encode(board).decode(),
        "vendor_board_info": json.encode(device.model.attributes | device.own_attributes()).decode(),
        "hostname": _host(card),
        **({"status": status} if call.minor >= versions.DEVICE_STATUS else {}),
        **times(None),
        "links": call.links("devices", uuid),
    }
