"""Turning offers into claims, and back. The ledger is the fence: an offer that cannot be built now is not given."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from partita.core import lifecycle
from partita.core.allocator.search import Placed
from partita.core.allocator.stock import Choice, Stock
from partita.core.changes import Context
from partita.core.claims import Claim
from partita.core.devices import Device
from partita.core.errors import NoCapacity
from partita.core.fleet import Fleet
from partita.core.granting import grants_for
from partita.core.model import Bitstream
from partita.core.offers import Offer, Provider, Shape
from partita.core.planning.cutting import best_choice
from partita.core.planning.room import choice_of, open_stock, seen_by, taking
from partita.core.pools import OPENSTACK
from partita.core.requests import ClaimSpec, Labels, Request

# A bitstream, and which of its functions to give.
Program = tuple[Bitstream, str]


class Ask(NamedTuple):
    provider: Provider
    # Any one of these. With None, the unit as it is offered.
    programs: Sequence[Program] | None = None


class Chosen(NamedTuple):
    offer: Offer
    device: Device
    choice: Choice


def choose(fleet: Fleet, asks: Sequence[Ask]) -> list[Chosen]:
    """An offer for each, or NoCapacity. It changes nothing."""
    stocks: dict[Device, Stock | None] = {}
    chosen: dict[str, Chosen] = {}
    for ask in asks:
        shape, devices = ask.provider.shape, fleet.nodes[ask.provider.node].devices
        by_device: dict[Device, list[Offer]] = {}
        for offer in fleet.offers.by("free", ask.provider.uuid):
            if offer.id not in chosen and (device := devices.get(offer.device_id)):
                by_device.setdefault(device, []).append(offer)
        ways = []
        for device, offers in by_device.items():
            if stock := stocks[device] if device in stocks else stocks.setdefault(device, open_stock(fleet, device)):
                ways += [(rank, one, stock) for rank, one in _ways(fleet, device, stock, offers, ask)]
        if not ways:
            what = "unit" if ask.programs is None else "unit that can hold that bitstream"
            raise NoCapacity([f"The provider {ask.provider.label} has no free {what}."])
        _, best, stock = min(ways, key=lambda way: way[0])
        stocks[best.device] = taking(stock, shape, best.choice)
        chosen[best.offer.id] = best
    return list(chosen.values())


def _ways(
    fleet: Fleet, device: Device, stock: Stock, offers: Sequence[Offer], ask: Ask
) -> Iterator[tuple[tuple[object, ...], Chosen]]:
    """Ranked as claims are: no programming, then a device in use, then the best position."""
    shape = ask.provider.shape
    stock, best = seen_by(stock, shape), best_choice(fleet, stock, shape)
    loaded = {(one.partition, one.instance, one.bitstream.name) for one in (*stock.busy, *stock.idle) if one.bitstream}
    # Units with no position are all alike.
    alike = {(one.start, one.instance, one.bitstream, one.unit, not one.withdrawal): one for one in offers}
    for offer in alike.values():
        if offered := choice_of(fleet, device, offer):
            for choice in filter(stock.allows, _choices(stock, shape, offered, ask.programs)):
                is_loaded = choice.bitstream and (choice.partition, choice.instance, choice.bitstream.name) in loaded
                is_best = best is not None and best[1][:2] == choice[:2]
                rank = (bool(offer.withdrawal), not is_loaded, -stock.state.load, not is_best, offer.device_id)
                yield (*rank, offer.start or 0, offer.instance, offer.unit or 0), Chosen(offer, device, choice)


def _choices(stock: Stock, shape: Shape, offered: Choice, programs: Sequence[Program] | None) -> Iterator[Choice]:
    if programs is None:
        yield offered
    for bitstream, function in programs or ():
        if shape.shares:
            # The region's other units are on offer too, so it holds that bitstream and no other.
            if (bitstream, function) == (offered.bitstream, offered.function):
                yield offered
        elif bitstream.fits(stock.state.model.profiles[shape.profile]):
            yield Choice(offered.partition, offered.instance, bitstream, function, 0)


def take(fleet: Fleet, context: Context, chosen: Chosen, holder: str, project: str, name: str, labels: Labels) -> Claim:
    offer, device, choice = chosen
    claim_id = context.new_id()
    grants = grants_for([Placed(0, device, choice)], claim_id, "vm", context.new_id)
    request = Request(choice.partition.profile, choice.function)
    spec = ClaimSpec((request,), name, (offer.node,), use="vm", labels=labels)
    claim = lifecycle.open_claim(fleet, context, claim_id, project, spec, grants, "reserved")
    claim.consumer = OPENSTACK
    fleet.offers.put(offer.id, replace(offer, holder=holder, grant=grants[0].id, withdrawal=None))
    return claim


def give_back(fleet: Fleet, context: Context, offer: Offer | None, claim: Claim | None, why: str) -> None:
    """The offer stays, since the scheduler may hand it out again as soon as its own allocation has gone."""
    if offer:
        fleet.offers.put(offer.id, replace(offer, holder=None))
    if claim:
        lifecycle.release(fleet, context, claim.project, claim.name, why=why, consumer=OPENSTACK)
