"""One simulated card. It checks each step as a board would, with no help from the allocator's own rule."""

import re
import uuid
from collections import Counter
from itertools import count

from msgspec import Struct

from partita.agent.drivers.interface import DriverError, Missing, Present
from partita.api.agents import Order
from partita.core.claims import Attach
from partita.core.inventory import DeviceReport, Loaded
from partita.core.model import Model

_Place = tuple[str, int | None, int]  # profile, start, instance
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])")


class Made(Struct):
    present: Present
    attach: Attach
    # Its number among the card's functions, which is reused as real ones are.
    number: int
    # False between the two steps of a build.
    complete: bool = False
    # A process or VM has it open.
    busy: bool = False


class CardState(Struct):
    """What a card loses with its power."""

    layout: str | None = None
    loaded: list[Loaded] = []
    made: dict[str, Made] = {}


class Card:
    __slots__ = ("index", "model", "report", "state")

    def __init__(self, index: int, report: DeviceReport, model: Model) -> None:
        self.index = index
        self.report = report
        self.model = model
        self.power_on()

    def power_on(self) -> None:
        """The regions that the fleet file lists come from flash, so they are always there at the start."""
        self.state = CardState(self.report.layout, list(self.report.loaded))

    @property
    def address(self) -> str:
        return str(self.report.attributes.get("pci_address") or self._function_address(0))

    def _function_address(self, number: int) -> str:
        """From 1. With the attribute `vf_offset` they follow the card's own address, as SR-IOV has it."""
        domain, offset = self.index + 1, self.report.attributes.get("vf_offset")
        if isinstance(offset, int) and (own := _ADDRESS.fullmatch(str(self.report.attributes.get("pci_address")))):
            domain, bus, device, function = (int(part, 16) for part in own.groups())
            number += (bus << 8 | device << 3 | function) + offset - 1
        return f"{domain:04x}:{number >> 8:02x}:{number >> 3 & 31:02x}.{number & 7}"

    def locate(self, order: Order, given: Attach) -> str:
        return str(given.get("uuid") or self._function_address(self._given_number(order) or 1))

    def _given_number(self, order: Order) -> int | None:
        """Of the VF that an order has inherited."""
        address = (order.inherited or {}).get("address", self.address)
        if address == self.address:
            return None
        for number in range(1, sum(self.model.limits.values()) + 1):
            if self._function_address(number) == address:
                return number
        raise DriverError(f"no such device: this card has no function {address}")

    def begin(self, order: Order) -> Made:
        """The first step of a build, as a GPU instance is before its compute instance."""
        state, partition = self.state, order.partition
        profile = self.model.profiles.get(partition.profile)
        if profile is None or partition.start not in (profile.starts or (None,)):
            raise DriverError(f"invalid argument: this card has no {partition}")
        if order.bitstream is not None and profile.region is None:
            raise DriverError(f"invalid argument: {partition.profile} is no region")
        if state.layout != profile.layout and state.made:
            raise DriverError(f"in use: the card cannot leave the layout {state.layout} while it has partitions")

        numbers = {made.number for made in state.made.values()}
        if (given := self._given_number(order)) in numbers:
            raise DriverError(f"in use: {self._function_address(given)} is taken")

        place = (partition.profile, partition.start, order.instance)
        image = _image_of(order)
        held = self._held()
        if profile.region is not None and place in held:
            neighbours = [made.present for made in state.made.values() if _place_of(made.present) == place]
            if not order.is_loaded(self.state.loaded) or any(
                one.function is None or one.is_at(order) for one in neighbours
            ):
                raise DriverError(f"in use: {partition} is open")
        else:
            held.append(place)
            if why := self._refusal(held):
                raise DriverError(f"insufficient resources: {why}")
        if not order.is_loaded(self.state.loaded):
            if self.report.programming == "fixed":
                raise DriverError("permission denied: the card is locked against programming")
            state.loaded = self._surviving(held, place) + ([image] if image else [])
        state.layout = profile.layout

        number = given or next(n for n in count(1) if n not in numbers)
        handle, attach = self._details(order, number)
        made = state.made[handle] = Made(Present(handle, *place, order.function, order.unit), attach, number)
        return made

    def _held(self) -> list[_Place]:
        """One place for each partition, however many units of it are open."""
        places = [_place_of(made.present) for made in self.state.made.values()]
        is_region = {name for name, profile in self.model.profiles.items() if profile.region is not None}
        return [p for p in places if p[0] not in is_region] + list({p: None for p in places if p[0] in is_region})

    def _refusal(self, places: list[_Place]) -> str | None:
        slots: Counter[int] = Counter()
        counters: Counter[str] = Counter()
        for name, start, _ in places:
            profile = self.model.profiles[name]
            slots.update(() if start is None else range(start, start + profile.size))
            counters.update(profile.consumes)
        if len({self.model.profiles[name].layout for name, _, _ in places}) > 1:
            return "two layouts at once"
        if shared := [slot for slot, n in slots.items() if n > 1]:
            return f"slot {shared[0]} is taken"
        if short := [counter for counter, n in counters.items() if n > self.model.counters[counter]]:
            return f"not enough {short[0]}"
        many = [name for name, n in Counter(name for name, _, _ in places).items() if n > self.model.limits[name]]
        return f"too many of {many[0]}" if many else None

    def _surviving(self, held: list[_Place], new: _Place) -> list[Loaded]:
        """The loaded regions that are still there once a new partition is made."""
        surviving, places = [], list(held)
        for region in self.state.loaded:
            place = (region.profile, region.start, region.instance)
            if place != new and (place in held or not self._refusal([*places, place])):
                surviving.append(region)
                places += [] if place in held else [place]
        return surviving

    def _details(self, order: Order, number: int) -> tuple[str, Attach]:
        """Details of the sort that real hardware of this shape gives."""
        model, name = self.model, order.partition.profile
        is_whole = model.sizes[name][0] == 1 and not model.profiles[name].starts and order.function is None
        attributes, has_type = model.attributes | self.report.attributes, "type_id" in model.profiles[name].attributes
        attach: Attach
        if model.profiles[name].layout == "mig":
            attach = {"type": "mig", "uuid": f"MIG-{uuid.uuid4()}"}
        elif is_whole and not has_type:
            attach = {"type": "pci", "address": self.address}
            if isinstance(functions := attributes.get("pci_functions"), int) and functions > 1:
                attach["addresses"] = [f"{self.address[:-1]}{n}" for n in range(min(functions, 8))]
        elif attributes.get("vgpu_interface") == "vendor-vfio":
            attach = {"type": "pci", "address": self._function_address(number), "parent": self.address}
            attach["vendor_vfio"] = True
        elif model.kind == "gpu" or has_type:
            parent = self.report.name if attributes.get("vgpu_interface") == "platform-mdev" else self.address
            its_uuid = (order.inherited or {}).get("uuid") or str(uuid.uuid4())
            attach = {"type": "mdev", "uuid": its_uuid, "parent": parent}
        else:
            attach = {"type": "pci", "address": self._function_address(number), "parent": self.address}
        return str(attach.get("uuid") or self._function_address(number)), attach | {"simulated": True}

    def verify(self, order: Order, handle: str) -> Attach:
        made = self.state.made.get(handle)
        if made is None or not made.present.is_at(order) or not made.complete:
            raise Missing(f"{handle} is not there")
        if order.bitstream is not None:
            now = next((one.bitstream for one in self.state.loaded if one.place == order.place), "nothing")
            if not order.is_loaded(self.state.loaded):
                raise DriverError(f"the region was reprogrammed from outside, with {now}")
        return made.attach

    def remove(self, order: Order, handle: str) -> None:
        made = self.state.made.get(handle)
        if made is not None and made.present.is_at(order):
            if made.busy:
                raise DriverError(f"in use: a process has {handle} open")
            del self.state.made[handle]


def _image_of(order: Order) -> Loaded | None:
    """As a real card, it shows an id where the bitstream has one."""
    image, (profile, start, instance) = order.image, order.place
    if image and image.id and image.file:
        return Loaded(profile, image.id, start, instance, image.file.checksum)
    return Loaded(profile, order.bitstream, start, instance) if order.bitstream else None


def _place_of(present: Present) -> _Place:
    return present.profile, present.start, present.instance
