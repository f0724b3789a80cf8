"""Which offers a node should have. It changes nothing.

Capacity goes, in this order, to what the scheduler has allocated and not yet taken, to pins, to the shapes that it
leans towards, to what is on offer already, and then to anything that could be asked for.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from partita.core.allocator.choosing import Cost
from partita.core.allocator.stock import Choice, Stock
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Offer, Shape
from partita.core.planning.room import choice_of, open_stock, seen_by, taking
from partita.core.requests import ClaimSpec, Request

MOST_OFFERS = 4096  # that are not taken, on one node

# The shapes that a device can be offered as, the usual one first.
ShapesOf = Callable[[Fleet, Device], Sequence[Shape]]


class Wish(NamedTuple):
    """So many units of one provider."""

    accepts: Callable[[Device, Shape], bool]
    units: int = 1
    # What the scheduler would take for it, if that is more than would do.
    seems_right: Callable[[Shape], bool] | None = None

    def is_misled_by(self, device: Device, shape: Shape) -> bool:
        return self.seems_right is not None and self.seems_right(shape) and not self.accepts(device, shape)


class Demand(NamedTuple):
    # By provider: how many units the scheduler has allocated, taken or not.
    used: Mapping[str, int] = {}
    pinned: Sequence[Wish] = ()
    # These share what is idle.
    leaning: Sequence[Wish] = ()
    # All that anyone could ask for.
    known: Sequence[Wish] = ()


class Unit(NamedTuple):
    shape: Shape
    device: Device
    choice: Choice


class Cut(NamedTuple):
    units: list[Unit]
    # How many of the pinned wishes found no room.
    unmet: int


def cut(fleet: Fleet, node: Node, demand: Demand, shapes_of: ShapesOf, only_needed: bool = False) -> Cut:
    """With `only_needed`, it stops after the pins."""
    cutter = _Cutter(fleet, node, shapes_of)
    awaited: Counter[Shape] = Counter()
    for uuid, used in sorted(demand.used.items()):
        if (provider := fleet.providers.get(uuid)) and provider.node == node.name:
            for _ in range(min(used - cutter.taken[uuid], MOST_OFFERS)):
                awaited[provider.shape] += cutter.add_one(provider.shape)

    # A pin lasts until its bind, so an allocation may be the very one that it was for. Those pins come last.
    unmet, perhaps_met = 0, []
    for wish in demand.pinned:
        if shape := next((one for one in cutter.accepted(wish) if awaited[one] >= wish.units), None):
            awaited[shape] -= wish.units
            perhaps_met.append(wish)
        else:
            unmet += not cutter.add(wish)
    for wish in perhaps_met:
        cutter.add(wish)

    if only_needed:
        return Cut(cutter.units, unmet)
    leaning = list(demand.leaning)
    cutter.hide_decoys(leaning)
    while leaning := [wish for wish in leaning if cutter.add(wish)]:
        pass
    cutter.keep()
    cutter.fill(demand.known)
    return Cut(cutter.units, unmet)


def shapes_on(fleet: Fleet, device: Device, shapes_of: ShapesOf) -> list[Shape]:
    providers = sorted(fleet.providers.by("node", device.node.name), key=lambda provider: provider.uuid)
    imported = [one.shape for one in providers if one.imported and one.shape.device == device.report.id]
    return list(dict.fromkeys([*imported, *shapes_of(fleet, device)]))


class _Cutter:
    def __init__(self, fleet: Fleet, node: Node, shapes_of: ShapesOf) -> None:
        self._fleet = fleet
        self.units: list[Unit] = []
        self._counts: Counter[Shape] = Counter()
        self._stocks: dict[Device, Stock] = {}
        self._shapes: dict[Device, list[Shape]] = {}
        self._devices: dict[Shape, list[Device]] = {}
        for _, device in sorted(node.devices.items()):
            # A preload may displace what has been allocated, so nothing else gets the device until it has ended.
            is_preloading = any(fleet.claims[grant.claim].preloads and not grant.trouble for grant in device.grants)
            if not is_preloading and (stock := open_stock(fleet, device)):
                self._stocks[device], self._shapes[device] = stock, shapes_on(fleet, device, shapes_of)
                for shape in self._shapes[device]:
                    self._devices.setdefault(shape, []).append(device)

        self.taken: Counter[str] = Counter()
        self._offered: Counter[Shape] = Counter()
        self._old: list[Unit] = []
        for offer in sorted(fleet.offers.by("node", node.name), key=_place):
            shape, there = fleet.providers[offer.provider].shape, node.devices.get(offer.device_id)
            choice = choice_of(fleet, there, offer) if there in self._stocks and there else None
            if offer.holder is None:
                self._offered[shape] += 1
                if there and choice and shape in self._shapes[there]:
                    self._old.append(Unit(shape, there, choice))
            else:
                self.taken[offer.provider] += 1
                # Its build has failed, and the place is still this provider's once the holder has gone.
                if there and choice and offer.grant not in node.grants and self._allows(Unit(shape, there, choice)):
                    self._stocks[there] = taking(self._stocks[there], shape, choice)
        self._was_on = {(unit.shape, unit.device) for unit in self._old}
        self._accepted: dict[Wish, dict[Shape, list[Device]]] = {}

    def accepted(self, wish: Wish) -> dict[Shape, list[Device]]:
        if wish not in self._accepted:
            passing = ((one, [d for d in devices if wish.accepts(d, one)]) for one, devices in self._devices.items())
            self._accepted[wish] = {shape: devices for shape, devices in passing if devices}
        return self._accepted[wish]

    def add(self, wish: Wish) -> bool:
        """All of its units or none. A shape that is on offer already comes first, since that changes least."""
        accepted = self.accepted(wish)
        ways = (way for shape, devices in accepted.items() if (way := self._best(shape, devices)))
        for _, unit in sorted(ways, key=lambda way: (not self._has_spare(way[1].shape), way[0][:2])):
            stocks, before = dict(self._stocks), len(self.units)
            self._take(unit)
            if all(self.add_one(unit.shape, accepted[unit.shape]) for _ in range(wish.units - 1)):
                return True
            self._counts[unit.shape] -= len(self.units) - before
            self._stocks, self.units = stocks, self.units[:before]
        return False

    def add_one(self, shape: Shape, devices: Sequence[Device] | None = None) -> bool:
        if way := self._best(shape, self._devices.get(shape, ()) if devices is None else devices):
            self._take(way[1])
        return way is not None

    def hide_decoys(self, wishes: Sequence[Wish]) -> None:
        """From here on, nothing is cut that the scheduler could mistake for one of these. A bind to it would fail."""
        if not (wishes := [wish for wish in wishes if wish.seems_right]):
            return
        for device, shapes in self._shapes.items():
            for shape in [one for one in shapes if any(wish.is_misled_by(device, one) for wish in wishes)]:
                shapes.remove(shape)
                self._devices[shape].remove(device)
        self._old = [unit for unit in self._old if unit.shape in self._shapes[unit.device]]
        self._accepted = {}

    def keep(self) -> None:
        """As many of each shape as there were: where they were, or else anywhere."""
        for unit in self._old:
            if self._has_spare(unit.shape) and self._allows(unit):
                self._take(unit)
        for shape in self._offered:
            while self._has_spare(shape) and self.add_one(shape):
                pass

    def fill(self, known: Sequence[Wish]) -> None:
        """Each device with the shape that is asked for and least on offer, so that a node has some of each."""
        for device, shapes in self._shapes.items():
            with_room = [shape for shape in shapes if self._best(shape, [device])]
            asked = [shape for shape in with_room if any(wish.accepts(device, shape) for wish in known)]
            for shape in (*sorted(asked, key=self._counts.__getitem__), *with_room):
                while self.add_one(shape, [device]):
                    pass

    def _has_spare(self, shape: Shape) -> bool:
        return self._counts[shape] < self._offered[shape]

    def _allows(self, unit: Unit) -> bool:
        return seen_by(self._stocks[unit.device], unit.shape).allows(unit.choice)

    def _take(self, unit: Unit) -> None:
        self._stocks[unit.device] = taking(self._stocks[unit.device], unit.shape, unit.choice)
        self.units.append(unit)
        self._counts[unit.shape] += 1

    def _best(self, shape: Shape, devices: Sequence[Device]) -> tuple[tuple[object, ...], Unit] | None:
        """Packed as claims are. Of equally idle devices, the one that has the shape on offer."""
        ways = (
            ((cost.fresh > 0, cost.work, (shape, unit.device) not in self._was_on, cost), unit)
            for cost, unit in self._ways(shape, devices)
        )
        return min(ways, key=lambda way: way[0], default=None) if len(self.units) < MOST_OFFERS else None

    def _ways(self, shape: Shape, devices: Sequence[Device]) -> Iterator[tuple[Cost, Unit]]:
        for device in devices:
            if way := best_choice(self._fleet, self._stocks[device], shape):
                yield way[0], Unit(shape, device, way[1])


def best_choice(fleet: Fleet, stock: Stock, shape: Shape) -> tuple[Cost, Choice] | None:
    request = Request(shape.profile, shape.function)
    need = fleet.index.need(request, ClaimSpec((request,)))
    if not need.allows(stock.state.setup, shape.profile):
        return None
    return fleet.index.chooser.best(seen_by(stock, shape), need, [shape.profile], "pack")


def _place(offer: Offer) -> tuple[object, ...]:
    return offer.device_id, offer.start or 0, offer.instance, offer.unit or 0, offer.provider
