"""How many of each profile and function could be granted now, if nothing else were asked for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from partita.core.allocator.state import FUNCTION, PROFILE
from partita.core.allocator.stock import Stock
from partita.core.devices import Device


class Available(NamedTuple):
    profiles: dict[str, int]
    functions: dict[str, int]


class FunctionRoom(NamedTuple):
    function: str
    free: int
    loaded: int


def available(rooms: Mapping[str, int]) -> Available:
    profiles, functions = (
        {name.removeprefix(prefix): n for name, n in sorted(rooms.items()) if name.startswith(prefix)}
        for prefix in (PROFILE, FUNCTION)
    )
    return Available(profiles, functions)


def function_rooms(device: Device, stock: Stock | None = None) -> Iterator[FunctionRoom]:
    """Each function that the device's regions could hold, by name, whether or not it has room.

    A device of an outside pool has no stock of its own, so the caller gives it.
    """
    stock = device.stock or stock
    rooms = stock.rooms() if stock else {}
    for function in sorted(device.shelves[0].setup.images):
        yield FunctionRoom(function, rooms.get(FUNCTION + function, 0), stock.loaded(function) if stock else 0)
