"""What a device of an outside pool can give. The index has nothing of it, since no native claim may have it."""

from partita.core.allocator.stock import Choice, Stock, stock_of
from partita.core.devices import Device
from partita.core.fleet import Fleet
from partita.core.moves import membership_of
from partita.core.offers import Offer, Shape
from partita.core.pools import OPENSTACK, Pool, member_name


def pool_of(fleet: Fleet, device: Device) -> Pool | None:
    """If it is OpenStack's."""
    pool = fleet.pools.get(membership_of(device).pool)
    return pool if pool and pool.consumer == OPENSTACK else None


def open_stock(fleet: Fleet, device: Device) -> Stock | None:
    """Beside its grants, and whatever is offered. None unless it is OpenStack's, and takes new claims."""
    if pool_of(fleet, device) is None or fleet.closed_to_its_pool(device):
        return None
    stock = stock_of(device, device.shelves[0].setup, fleet.bitstreams)
    if stock and stock.busy:
        for offer in fleet.offers.by("device", member_name(device.node.name, device.report.id)):
            shape = fleet.providers[offer.provider].shape
            if offer.grant in device.node.grants and not shape.shares:
                stock = _sealed(stock, (shape.profile, offer.start, offer.instance))
    return stock


def choice_of(fleet: Fleet, device: Device, offer: Offer) -> Choice | None:
    """None if the model or the catalogue no longer has it."""
    shape = fleet.providers[offer.provider].shape
    if (partition := device.model.partition(shape.profile, offer.start)) is None:
        return None
    if shape.function is None:
        return Choice(partition, offer.instance)
    bitstream = fleet.bitstreams.get(offer.bitstream or "")
    if bitstream is None or not bitstream.fits(device.model.profiles[shape.profile]):
        return None
    has_unit = (offer.unit or 0) < bitstream.functions.get(shape.function, 0)
    return Choice(partition, offer.instance, bitstream, shape.function, offer.unit) if has_unit else None


def seen_by(stock: Stock, shape: Shape) -> Stock:
    """A shape that takes all of its region has no use for a free unit in another's."""
    if shape.shares or not stock.busy:
        return stock
    return stock._replace(busy=tuple(region._replace(bitstream=None) for region in stock.busy))


def taking(stock: Stock, shape: Shape, choice: Choice) -> Stock:
    after, partition = stock.after(choice), choice.partition
    if shape.shares or choice.function is None:
        return after
    return _sealed(after, (partition.profile, partition.start, choice.instance))


def _sealed(stock: Stock, place: tuple[str, int | None, int]) -> Stock:
    busy = (
        one._replace(bitstream=None) if (one.partition.profile, one.partition.start, one.instance) == place else one
        for one in stock.busy
    )
    return stock._replace(busy=tuple(busy))
