"""The routes for the kubelet plugin, and for operators."""

from collections import Counter
from functools import partial
from itertools import islice
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, astuple

from partita.api import kubernetes as replies
from partita.api.kubelet import Prepared, PublishedDevices, ResourceClaimRef
from partita.api.replies import Page
from partita.core.devices import Node
from partita.core.errors import Interrupted, Rejected
from partita.core.fleet import Fleet
from partita.core.names import Word
from partita.core.pools import KUBERNETES
from partita.kubernetes import holding, preparing
from partita.kubernetes.api import ApiError
from partita.kubernetes.driver import Driver
from partita.kubernetes.objects import Ref
from partita.kubernetes.slices import Published
from partita.server.paging import Paged
from partita.server.routes.fleet import nodes_from
from partita.server.routing import ADMINS, AGENTS, Call, Query, Reply, Roles, route
from partita.server.service import Service

_OPERATORS: Roles = ("admin", "reader")
_MOST_TROUBLES = 20


class NoCluster(Rejected):
    code = "no_cluster"


class PrepareQuery(Query, frozen=True):
    wait: Annotated[float, Meta(ge=0, description="Seconds to wait for the claim to be ready.")] = 0


class NodesQuery(Paged, frozen=True):
    node: Word | None = None


def _driver_if_any(service: Service) -> Driver | None:
    driver = service.sides.get(KUBERNETES)
    return driver if isinstance(driver, Driver) else None


def _driver(service: Service) -> Driver:
    if (driver := _driver_if_any(service)) is None:
        raise NoCluster("Partita's server serves no Kubernetes cluster. Start it with --kubeconfig or --in-cluster.")
    return driver


def _wanted(driver: Driver, fleet: Fleet, node: Node) -> Published:
    if driver.cluster.abilities is None:
        raise Interrupted("The server has yet to learn what the cluster can do.")
    return driver.publisher.wanted(fleet, node.name, driver.cluster.abilities)


@route(
    "POST", "/v1/nodes/{name}/prepare", {200: Prepared}, roles=AGENTS, query=PrepareQuery, body=ResourceClaimRef,
    errors=(404, 409),
)  # fmt: skip
async def prepare_resource_claim(call: Call[PrepareQuery, ResourceClaimRef]) -> Reply:
    """Take or confirm the claim for a ResourceClaim that is allocated on this node. A refusal evicts its pods."""
    await call.read()
    driver, ref = _driver(call.service), Ref(*astuple(call.body))
    try:
        return 200, await preparing.prepare(driver, call.write, call.name, ref, call.query.wait)
    except ApiError as error:
        raise Interrupted(f"{error}.") from None


@route("POST", "/v1/nodes/{name}/unprepare", {204: None}, roles=AGENTS, body=ResourceClaimRef)
async def unprepare_resource_claim(call: Call[Query, ResourceClaimRef]) -> Reply:
    """No container on this node uses the ResourceClaim now. Its claim is released once no pod has it."""
    await call.write(partial(holding.unprepare, node=call.name, ref=Ref(*astuple(call.body))))
    return 204, None


@route("GET", "/v1/nodes/{name}/published", {200: PublishedDevices}, roles=AGENTS, errors=(404, 409))
async def get_published_devices(call: Call[Query, None]) -> Reply:
    """The names that each of the node's devices has in the ResourceSlices."""
    fleet, driver = await call.read(), _driver(call.service)
    return 200, PublishedDevices(call.name, _wanted(driver, fleet, fleet.node(call.name)).devices)


@route("GET", "/v1/kubernetes", {200: replies.Cluster}, roles=_OPERATORS)
async def get_cluster(call: Call[Query, None]) -> Reply:
    """The cluster that this server serves, what it can do, and what fails now."""
    fleet = await call.read()
    claims = dict(Counter(one.cluster for one in holding.held(fleet, fleet.claims.values())))
    if (driver := _driver_if_any(call.service)) is None:
        return 200, replies.Cluster(configured=False, claims=claims)
    cluster = driver.cluster
    troubles = (
        f"{work}: {cause}"
        for some in (cluster.troubles, driver.claims.chores.troubles)
        for work, cause in some.causes.items()
    )
    return 200, replies.Cluster(
        configured=True,
        id=cluster.id,
        version=cluster.version,
        abilities=replies.Abilities(**asdict(cluster.abilities)) if cluster.abilities else None,
        claims=claims,
        troubles=list(islice(troubles, _MOST_TROUBLES)),
    )


@route(
    "GET", "/v1/kubernetes/nodes", {200: Page[replies.NodeSlices]}, roles=_OPERATORS, query=NodesQuery,
    errors=(404, 409),
)  # fmt: skip
async def list_slices(call: Call[NodesQuery, None]) -> Reply:
    """By node: its ResourceSlices, and what was left out of them and why."""
    query = call.query
    after = query.cursor(str) or ""
    fleet, driver = await call.read(), _driver(call.service)
    nodes = nodes_from(fleet, after) if query.node is None else [fleet.node(query.node)]
    keyed = ((one.name, one if driver.publisher.has(fleet, one.name) else None) for one in nodes if one.name > after)
    return 200, query.page(keyed, partial(_slices, driver, fleet))


def _slices(driver: Driver, fleet: Fleet, node: Node) -> replies.NodeSlices:
    wanted, have = _wanted(driver, fleet, node), driver.publisher.slices.get(node.name, {})
    host = driver.cluster.hosts.of(fleet, node.name)
    unmatched = "no Node of Kubernetes has its name, or the match of a short and a full name is ambiguous"
    return replies.NodeSlices(
        node=node.name,
        host=host.name if host else None,
        slices=[
            replies.Slice(name, len(spec.get("devices") or ()), have[name].generation if name in have else None)
            for name, spec in wanted.slices.items()
        ],
        claims=len(holding.held_on(fleet, node.name)),
        left_out=[replies.LeftOut(*one) for one in wanted.left_out],
        trouble=driver.publisher.chores.troubles.causes.get(node.name, None if host else unmatched),
    )


@route("DELETE", "/v1/clusters/{name}", {200: replies.Forgotten}, roles=ADMINS, errors=(404, 409))
async def forget_cluster(call: Call[Query, None]) -> Reply:
    """Release the claims of a Kubernetes cluster that this server no longer serves. Its pods must have stopped."""
    await call.read()
    driver = _driver_if_any(call.service)
    try:
        served = await driver.cluster.identify() if driver else None
    except ApiError as error:
        raise Interrupted(f"{error}.") from None
    return 200, replies.Forgotten(await call.write(partial(holding.forget, cluster=call.name, served=served)))
