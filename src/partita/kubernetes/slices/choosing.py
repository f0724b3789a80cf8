"""From the devices that the scheduler picked to grants. The ledger is the fence: slices may be out of date."""

from collections.abc import Callable, Sequence

from partita.core.allocator.search import Placed
from partita.core.allocator.stock import Choice, Stock
from partita.core.claims import Grant
from partita.core.devices import Closed, Device, Node
from partita.core.errors import NoCapacity, Rejected
from partita.core.fleet import Fleet
from partita.kubernetes.slices.cards import is_ours, resolve, stock_with
from partita.kubernetes.slices.parts import Part


class Busy(Rejected):
    """Only grants that are releasing are in the way."""

    code = "busy"


def choose(fleet: Fleet, node: Node, names: Sequence[str]) -> list[Placed]:
    """One for each name, whose index is its `request`. Raises Busy or NoCapacity, and changes nothing."""
    found, placed = resolve(fleet, node, names), []
    for i, name in enumerate(names):
        card_id, part = found.get(name, ("", None))
        choice = _choice(fleet, node.devices[card_id], part) if part else None
        if choice is None:
            raise NoCapacity([f"The node {node.name} has no device {name} now."])
        if name in names[:i]:
            raise NoCapacity([f"The device {name} is allocated twice."])
        device = node.devices[card_id]
        if closed := fleet.closed_to_its_pool(device) if is_ours(fleet, device) else Closed.OTHER_POOL:
            words = "is not in a Kubernetes pool" if closed is Closed.OTHER_POOL else closed.value
            raise NoCapacity([f"The card {node.name}/{device.report.name} {words}."])
        placed.append(Placed(i, device, choice))
    if (now := _obstacle(fleet, placed, names, lambda _: True)) is None:
        return placed
    if lasting := _obstacle(fleet, placed, names, lambda grant: not grant.releasing):
        raise NoCapacity([lasting])
    raise Busy(f"{now} It is free once a release has been cleaned up.")


def _choice(fleet: Fleet, device: Device, part: Part) -> Choice | None:
    partition, profile = part.partition, device.model.profiles[part.partition.profile]
    instance = part.number if partition.start is None and profile.region else 0
    if instance >= device.model.limits[partition.profile]:
        return None
    if part.function is None:
        return Choice(partition, instance)
    bitstream = fleet.bitstreams.get(part.bitstream or "")
    if (
        bitstream is None
        or not bitstream.fits(profile)
        or (part.unit or 0) >= bitstream.functions.get(part.function, 0)
    ):
        return None
    return Choice(partition, instance, bitstream, part.function, part.unit)


def _obstacle(
    fleet: Fleet, placed: Sequence[Placed], names: Sequence[str], stays: Callable[[Grant], bool]
) -> str | None:
    stocks: dict[Device, Stock | None] = {}
    for i, device, choice in placed:
        if device not in stocks:
            stocks[device] = stock_with(fleet, device, list(filter(stays, device.grants)))
        card = f"{device.node.name}/{device.report.name}"
        if (stock := stocks[device]) is None:
            return f"The card {card} {Closed.MISFIT.value}."
        if not stock.allows(choice):
            return f"The device {names[i]}, {choice.partition} on {card}, does not fit: {_why(stock, choice)}."
        stocks[device] = stock.after(choice)
    return None


def _why(stock: Stock, choice: Choice) -> str:
    if choice.partition.profile not in stock.state.setup.allowed:
        return f"the card may not use the layout {choice.partition.layout}"
    if any(region[:2] == choice[:2] for region in stock.busy):
        return "that unit or its region is taken"
    return stock.state.conflict(choice.partition) or "it is not loaded, and cannot be programmed there"
