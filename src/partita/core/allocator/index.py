"""Finds devices by state and by attribute, at a cost that does not follow the size of the fleet."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from msgspec import json

from partita.core.allocator.choosing import Chooser
from partita.core.allocator.need import Need
from partita.core.allocator.pace import Pace, Unindexed
from partita.core.allocator.rooms import Rooms
from partita.core.allocator.state import Setup
from partita.core.allocator.stock import LoadedShelf, Shelf, closed_shelves, stock_of
from partita.core.allocator.views import EVERY_DEVICE, Filter, L, View
from partita.core.attributes import members, required
from partita.core.bitstreams import Bitstreams
from partita.core.devices import Closed, Device, Node
from partita.core.model import Model
from partita.core.requests import ClaimSpec, Request

_MOST_NEEDS = 1024
_MOST_VIEWS = 1024
_MOST_VIEWS_OF_A_DEVICE = 8  # on average
# For the needs' keys, and for the views'. One that is larger stays alone, and only until the next is made.
_MOST_KEY_BYTES = 2**20


class Index:
    def __init__(self, bitstreams: Bitstreams) -> None:
        self.bitstreams = bitstreams
        self.devices: dict[int, Device] = {}
        self.everything = View(EVERY_DEVICE, [])
        self._only_everything: tuple[View, ...] = (self.everything,)
        self.rooms = Rooms()
        self.pace = Pace()
        self.chooser = Chooser(self.pace)
        # The models that some device has, and every attribute key that a device has had.
        self.models: dict[str, Model] = {}
        self.device_keys: set[str] = set()

        self.devices_of_model: Counter[str] = Counter()
        self._setups: dict[tuple[str, tuple[str, ...] | None, bool], Setup] = {}
        self._needs: dict[bytes, Need] = {}
        self._need_bytes = 0
        # These two are built for the filters and keys that claims really use, and kept current from then on.
        self._views: dict[bytes, View] = {}
        self._by_value: dict[str, dict[Hashable, set[int]]] = {}
        self._unvalued: dict[str, list[int]] = {}

    def add(self, device: Device, closed: Closed | None) -> None:
        self.devices[device.ordinal] = device
        self.devices_of_model[device.model.digest] += 1
        if device.model.digest not in self.models or not self.device_keys.issuperset(device.keys):
            self.models[device.model.digest] = device.model
            self.device_keys.update(device.keys)
            self._needs.clear()
        for key, by_value in self._by_value.items():
            for value in members(device.attribute(key)):
                by_value.setdefault(value, set()).add(device.ordinal)
        device.views = self._only_everything
        if self._views:
            device.views += tuple([view for view in self._views.values() if view.filter.passes(device)])
        self.file(device, closed)

    def remove(self, device: Device) -> None:
        """Call before the device's model or attributes change, and `add` it again afterwards."""
        self._shelve(device, ())
        device.views, device.stock = (), None
        for key, by_value in self._by_value.items():
            for value in by_value.keys() & members(device.attribute(key)):
                by_value[value].discard(device.ordinal)
                if not by_value[value]:
                    del by_value[value]
        del self.devices[device.ordinal]
        digest = device.model.digest
        self.devices_of_model[digest] -= 1
        if not self.devices_of_model[digest]:
            del self.models[digest], self.devices_of_model[digest]
            self._needs.clear()

    def file(self, device: Device, closed: Closed | None) -> None:
        """Derive what the device can give from what it holds, and shelve it by that."""
        report = device.report
        # What was programmed offline could not be put back.
        fixed = report.programming == "fixed"
        for entry in report.loaded:
            fixed |= bool((bitstream := self.bitstreams.in_region(device.model, entry)) and bitstream.is_offline)
        key = (device.model.digest, report.layouts, fixed)
        setup = self._setups.get(key)
        if setup is None:
            setup = self._setups[key] = Setup(device.model, report.layouts, fixed, self.bitstreams.values())
        device.stock = stock = None if closed else stock_of(device, setup, self.bitstreams)
        why = closed or Closed.MISFIT
        device.closed = None if stock else why
        self._shelve(device, stock.shelves() if stock else closed_shelves(setup, why, device.why_closed() or ""))

    def _shelve(self, device: Device, shelves: tuple[Shelf, ...]) -> None:
        for view in device.views if shelves is not device.shelves else ():
            view.move(device.ordinal, device.shelves, shelves)
        device.shelves = shelves
        self.rooms.touch(device.node)

    def forget_regions(self, regions: set[str]) -> list[Device]:
        """After the bitstreams for these region types changed: the devices that must be filed again."""
        self._needs.clear()
        stale = [key for key, s in self._setups.items() if any(p.region in regions for p in s.allowed.values())]
        setups = {self._setups.pop(key) for key in stale}
        return [
            self.devices[ordinal]
            for shelf, ordinals in self.everything.shelves.items()
            if shelf.setup in setups and not isinstance(shelf, LoadedShelf)
            for ordinal in ordinals
        ]

    def need(self, request: Request, spec: ClaimSpec) -> Need:
        key = json.encode((request.profile, request.function, request.where, spec.use, spec.raw))
        need = self._needs.get(key)
        if need is None:
            if len(self._needs) >= _MOST_NEEDS or self._need_bytes + len(key) > _MOST_KEY_BYTES:
                self._needs.clear()
            self._need_bytes = len(key) + (self._need_bytes if self._needs else 0)
            need = Need(request, spec.use, spec.raw, self.models.values(), self.bitstreams.values(), self.device_keys)
            self._needs[key] = need
        return need

    def attribute_keys(self) -> set[str]:
        """Every attribute that a device could have a value for."""
        keys = {"kind", "model", *self.device_keys}
        for model in self.models.values():
            keys.update(model.attributes, *(profile.attributes for profile in model.profiles.values()))
        return keys

    def has_view(self, filter: Filter) -> bool:
        return not filter.tests or (filter.key in self._views and not self._views[filter.key].unseen)

    def view(self, filter: Filter) -> View:
        if not filter.tests:
            return self.everything
        view = self._views.pop(filter.key, None)
        if view is None:
            view = View(filter, sorted(self.candidates(filter), reverse=True))
            self._make_room(view)
        self._views[filter.key] = view
        for device in self._go_through(view.unseen) if view.unseen else ():
            if filter.passes(device):
                view.take(device)
        return view

    def _go_through(self, unseen: list[int]) -> Iterator[Device]:
        """It can be stopped, and the fleet can change before it goes on: `add` and `remove` keep the rest true."""
        while unseen:
            self.pace.spend(1, Unindexed)
            if device := self.devices.get(unseen.pop()):
                yield device

    def _make_room(self, new: View) -> None:
        """Drop the views that were used longest ago."""
        views, most = self._views, _MOST_VIEWS_OF_A_DEVICE * len(self.devices)
        size = sum(view.size + len(view.unseen) for view in (new, *views.values()))
        key_bytes = sum(map(len, views), len(new.filter.key))
        while views and (len(views) >= _MOST_VIEWS or size > most or key_bytes > _MOST_KEY_BYTES):
            oldest = views.pop(next(iter(views)))
            size -= oldest.size + len(oldest.unseen)
            key_bytes -= len(oldest.filter.key)
            oldest.drop()

    def candidates(self, filter: Filter) -> Collection[int]:
        """Includes the ordinal of every device that passes."""
        narrowest: set[int] | None = None
        for key, test in filter.tests.items():
            if (values := required(test)) is not None:
                by_value = self._values_of(key)
                ordinals = set[int]().union(*(by_value.get(value, ()) for value in values))
                narrowest = ordinals if narrowest is None else narrowest & ordinals
        return self.devices.keys() if narrowest is None else narrowest

    def _values_of(self, key: str) -> dict[Hashable, set[int]]:
        if key not in self._by_value:
            self._by_value[key], self._unvalued[key] = {}, list(self.devices)
        by_value = self._by_value[key]
        for device in self._go_through(self._unvalued[key]):
            for value in members(device.attribute(key)):
                by_value.setdefault(value, set()).add(device.ordinal)
        return by_value

    def tally(
        self, filter: Filter, nodes: Sequence[Node] | None, label: Callable[..., L], *arguments: Hashable
    ) -> Counter[L]:
        """The devices that pass the filter, on these nodes or on all, counted by `label(shelf, *arguments)`."""
        if nodes is None:
            return self.view(filter).tally((label, arguments), lambda shelf: label(shelf, *arguments))
        devices = (device for node in nodes for device in node.devices.values() if filter.passes(device))
        return Counter(label(device.shelves[0], *arguments) for device in devices)
