"""A decision that was made on a copy of the fleet, and whether it still holds."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import json

from partita.core.allocator.pace import Lengthy
from partita.core.allocator.search import Placed
from partita.core.allocator.stock import Choice, Stock
from partita.core.devices import Device
from partita.core.fleet import Fleet


class Planned(NamedTuple):
    request: int
    node: str
    device_id: str
    # All that the claim's tests could have seen of the device.
    facts: bytes
    choice: Choice


def _facts(device: Device) -> bytes:
    return json.encode((device.model.digest, device.own_attributes()), order="deterministic")


def plan_of(placed: Sequence[Placed]) -> list[Planned]:
    return [Planned(i, device.node.name, device.report.id, _facts(device), choice) for i, device, choice in placed]


def carry_out(fleet: Fleet, plan: Sequence[Planned]) -> list[Placed]:
    """Raises Lengthy if the search has to be made again."""
    stocks: dict[Device, Stock | None] = {}
    placed = []
    for request, name, device_id, facts, choice in plan:
        device = node.devices.get(device_id) if (node := fleet.nodes.get(name)) else None
        if device is None or _facts(device) != facts:
            raise Lengthy
        stock = stocks.get(device, device.stock)
        is_in_catalogue = choice.bitstream is None or choice.bitstream == fleet.bitstreams.get(choice.bitstream.name)
        if not (stock and is_in_catalogue and stock.allows(choice)):
            raise Lengthy
        stocks[device] = stock.after(choice)
        placed.append(Placed(request, device, choice))
    return placed
