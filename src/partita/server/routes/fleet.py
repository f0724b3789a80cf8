"""Looking at nodes, devices and what they could give."""

from collections.abc import Iterable, Iterator
from functools import partial

from partita.api import replies
from partita.core.devices import Device, Node
from partita.core.fleet import Fleet
from partita.core.names import Word
from partita.server import views
from partita.server.paging import Paged
from partita.server.routing import USERS, Call, Query, Reply, route


class NodeQuery(Query, frozen=True):
    node: Word | None = None


class DevicesQuery(Paged, frozen=True):
    node: Word | None = None
    kind: Word | None = None


def nodes_from(fleet: Fleet, first: str) -> Iterator[Node]:
    return map(fleet.nodes.__getitem__, fleet.nodes.irange(first))


def devices_of(nodes: Iterable[Node]) -> Iterator[tuple[tuple[str, int, str], Device]]:
    for node in nodes:
        # Shorter names first, so that gpu-2 comes before gpu-10.
        keyed = {(node.name, len(device.report.name), device.report.name): device for device in node.devices.values()}
        yield from sorted(keyed.items())


@route("GET", "/v1/nodes", {200: replies.Page[replies.Node]}, roles=USERS, query=Paged)
async def list_nodes(call: Call[Paged, None]) -> Reply:
    """Nodes, by name."""
    after = call.query.cursor(str) or ""
    fleet = await call.read()
    keyed = ((node.name, node) for node in nodes_from(fleet, after) if node.name != after)
    return 200, call.query.page(keyed, partial(views.node, fleet))


@route("GET", "/v1/nodes/{name}", {200: replies.Node}, roles=USERS, errors=(404,))
async def get_node(call: Call[Query, None]) -> Reply:
    """One node."""
    fleet = await call.read()
    return 200, views.node(fleet, fleet.node(call.name))


@route("GET", "/v1/devices", {200: replies.Page[replies.Device]}, roles=USERS, query=DevicesQuery, errors=(404,))
async def list_devices(call: Call[DevicesQuery, None]) -> Reply:
    """Devices by node, each with what it holds and what it could give. A member is not told who else holds it."""
    query = call.query
    after = query.cursor(tuple[str, int, str]) or ("", 0, "")
    fleet = await call.read()
    nodes = nodes_from(fleet, after[0]) if query.node is None else [fleet.node(query.node)]
    keyed = (
        (key, device if query.kind in (None, device.model.kind) else None)
        for key, device in devices_of(nodes)
        if key > after
    )
    return 200, query.page(keyed, partial(views.device, fleet, project=call.token.project))


@route("GET", "/v1/availability", {200: replies.Availability}, roles=USERS, query=NodeQuery, errors=(404,))
async def get_availability(call: Call[NodeQuery, None]) -> Reply:
    """How many of each profile and function could be granted now, if nothing else were asked for."""
    fleet = await call.read()
    rooms = fleet.index.rooms
    return 200, views.availability(rooms.total() if call.query.node is None else rooms.of(fleet.node(call.query.node)))
