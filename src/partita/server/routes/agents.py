"""The routes that agents call."""

from partita.api.agents import Poll, Wanted
from partita.core.messages import Join, Report
from partita.core.names import NodeName
from partita.formats.typed import convert
from partita.server.routing import AGENTS, Call, Query, Reply, route


def _node(name: str) -> str:
    convert(name, NodeName, ("name",))
    return name


@route("POST", "/v1/nodes/{name}/join", {200: Wanted}, roles=AGENTS, body=Join, errors=(409,))
async def join_node(call: Call[Query, Join]) -> Reply:
    """Bind the node to one machine and one running agent."""
    return 200, await call.service.nodes.join(_node(call.name), call.body, call.guarded)


@route("PUT", "/v1/nodes/{name}", {200: Wanted}, roles=AGENTS, body=Report, undecoded=True, lags=True, errors=(409,))
async def report_node(call: Call[Query, bytes]) -> Reply:
    """Report a node's whole device list. A device left out is gone. A report that changes nothing writes nothing."""
    return 200, await call.service.nodes.report(call.token.holder, _node(call.name), call.body, call.guarded)


@route("POST", "/v1/nodes/{name}/poll", {200: Wanted}, roles=AGENTS, body=Poll, lags=True, waits=True, errors=(409,))
async def poll_node(call: Call[Query, Poll]) -> Reply:
    """The heartbeat: held until the agent has something to do, or for at most `period` seconds."""
    return 200, await call.service.nodes.poll(call.name, call.body)
