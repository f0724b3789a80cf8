"""Where functions are loaded, for outside weighers."""

from collections.abc import Callable, Iterator
from typing import Annotated

from msgspec import Meta

from partita.api import replies
from partita.core.accelerators import Group
from partita.core.allocator.availability import FunctionRoom, function_rooms
from partita.core.allocator.state import FUNCTION
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.offers import Shape
from partita.core.planning.room import open_stock, pool_of
from partita.openstack.groups import asked_by, can_hold
from partita.openstack.naming import repertoire_of
from partita.openstack.programs import programs_for
from partita.openstack.shapes import Repertoire
from partita.server.paging import Paged
from partita.server.routes.fleet import devices_of, nodes_from
from partita.server.routing import USERS, Call, Reply, route

_Listed = Annotated[str, Meta(description="Separated by commas. By default, all.")]
# A function, a bitstream that gives it, and whether its region may be shared.
_Way = tuple[str, str, bool]
_Wanted = Callable[[Device], set[_Way]]


class AcceleratorsQuery(Paged, frozen=True):
    hosts: _Listed = ""
    function: _Listed = ""
    device_profile: Annotated[str, Meta(description="Only what it asks for, in OpenStack's pools.")] = ""
    loaded: Annotated[bool, Meta(description="Only where a free unit needs no programming.")] = False


@route("GET", "/v1/accelerators", {200: replies.Page[replies.Accelerator]}, roles=USERS, query=AcceleratorsQuery)
async def list_accelerators(call: Call[AcceleratorsQuery, None]) -> Reply:
    """For outside weighers: each device's free units of a function, and how many need no programming.

    A host may have its short or its full name. Hosts and device profiles that Partita does not know match nothing.
    """
    query = call.query
    after = query.cursor(tuple[str, int, str, str]) or ("", 0, "", "")
    hosts, functions = ({name.strip() for name in names.split(",")} - {""} for names in (query.hosts, query.function))
    fleet = await call.read()
    named = sorted({name for host in hosts for name in _nodes_called(fleet, host)})
    nodes: Iterator[Node] = map(fleet.nodes.__getitem__, named) if hosts else nodes_from(fleet, after[0])
    profile = fleet.device_profiles.get(query.device_profile)
    wanted = [_wanted_by(fleet, group) for group in profile.groups] if profile else []

    def rooms(device: Device) -> Iterator[FunctionRoom]:
        if query.device_profile:
            return _rooms_for(fleet, device, wanted)
        return function_rooms(device, open_stock(fleet, device))

    def keyed() -> Iterator[tuple[tuple[str, int, str, str], replies.Accelerator | None]]:
        for key, device in devices_of(nodes):
            yield (*key, ""), None
            could_pass = device.report.loaded or device.grants or not query.loaded
            for room in rooms(device) if could_pass and device.shelves[0].setup.images else ():
                if (not functions or room.function in functions) and (room.loaded or not query.loaded):
                    yield (*key, room.function), replies.Accelerator(device.node.name, device.report.name, *room)

    return 200, query.page((pair for pair in keyed() if pair[0] > after), lambda accelerator: accelerator)


def _nodes_called(fleet: Fleet, host: str) -> list[str]:
    for name in (host, host.lower()):
        short, dot, _ = name.partition(".")
        # A slash follows the dot in ASCII.
        others = [short] if dot else fleet.nodes.irange(f"{name}.", f"{name}/")
        if found := [name] if name in fleet.nodes else [other for other in others if other in fleet.nodes]:
            return found
    return []


def _wanted_by(fleet: Fleet, group: Group) -> _Wanted:
    programs, passes = programs_for(fleet, group), asked_by(group).passes
    known: dict[Repertoire, set[_Way]] = {}

    def ways(device: Device, shape: Shape) -> Iterator[_Way]:
        if programs is not None:
            return ((one[1], one[0].name, shape.shares) for one in programs if can_hold(device, shape, one))
        function = shape.function or ""
        images = device.shelves[0].setup.images.get(function, {}).get(shape.profile, ())
        return ((function, image.name, shape.shares) for image in images)

    def wanted(device: Device) -> set[_Way]:
        if (repertoire := repertoire_of(device)) not in known:
            shapes = list(filter(passes, repertoire.shapes))
            # A group that a bare region would satisfy asks for no function.
            is_bare = programs is None and any(shape.function is None for shape in shapes)
            known[repertoire] = set() if is_bare else {way for shape in shapes for way in ways(device, shape)}
        return known[repertoire]

    return wanted


def _rooms_for(fleet: Fleet, device: Device, wanted: list[_Wanted]) -> Iterator[FunctionRoom]:
    ways = {way for one in wanted for way in one(device)} if pool_of(fleet, device) else set()
    stock = open_stock(fleet, device) if ways else None
    for function in sorted({function for function, _, _ in ways}):
        if stock is None:
            yield FunctionRoom(function, 0, 0)
            continue
        sharing = {name for one, name, shares in ways if one == function and shares}
        any_way = {name for one, name, _ in ways if one == function}
        usable = ((stock.idle, any_way), (stock.busy, sharing))
        loaded = (r.free(function) for some, names in usable for r in some if r.bitstream and r.bitstream.name in names)
        yield FunctionRoom(function, stock.rooms().get(FUNCTION + function, 0), sum(loaded))
