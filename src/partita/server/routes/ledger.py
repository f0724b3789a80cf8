"""The server's health, the ledger's revision, and its history."""

import asyncio
from importlib.metadata import version
from typing import Annotated, Literal

from msgspec import Meta

from partita.api import protocol, replies
from partita.core.errors import Interrupted, Invalid
from partita.core.names import Name, NodeName
from partita.server.auth import UNREADABLE
from partita.server.paging import Paged
from partita.server.routing import PUBLIC, USERS, Call, Query, Reply, route

VERSION = version("partita")
_READY_SECONDS = 5


class HistoryQuery(Paged, frozen=True):
    project: Annotated[Name, Meta(description="By default, all that the token may see.")] | None = None
    claim: Annotated[Name, Meta(description="Every claim that has had this name.")] | None = None
    node: NodeName | None = None
    what: Annotated[Name, Meta(description="One kind of event, such as `programmed`.")] | None = None
    order: Literal["oldest", "newest"] = "oldest"


@route("GET", "/healthz", {200: replies.Health}, roles=PUBLIC, errors=(503,))
async def get_health(call: Call[Query, None]) -> Reply:
    """200 once the server is serving."""
    if call.service.healthy:
        return 200, replies.Health("ok")
    return 503, replies.Error("starting", "The server is starting.")


@route("GET", "/readyz", {200: replies.Health}, roles=PUBLIC, errors=(503,))
async def get_readiness(call: Call[Query, None]) -> Reply:
    """For load balancers: as /healthz, and the server can read its ledger."""
    try:
        async with asyncio.timeout(_READY_SECONDS):
            await call.service.tokens.read_for_stranger(call.service.ledger)
    except TimeoutError:
        raise Interrupted(UNREADABLE) from None
    return await get_health.handler(call)


@route("GET", "/v1/status", {200: replies.Status}, roles=USERS)
async def get_status(call: Call[Query, None]) -> Reply:
    """The revision rises with every change to the ledger, and with nothing else."""
    fleet = await call.read()
    protocols = protocol.OLDEST, protocol.NEWEST
    return 200, replies.Status(call.service.ledger.revision, fleet.ledger_id, fleet.epoch, VERSION, protocols)


@route("GET", "/v1/history", {200: replies.Page[replies.Event]}, roles=USERS, query=HistoryQuery)
async def list_history(call: Call[HistoryQuery, None]) -> Reply:
    """Who did what, when and why."""
    query = call.query
    after = query.cursor(int)
    if after is not None and not 0 <= after < 2**63:
        raise Invalid("this is not a cursor that this list gave out", ("after",))
    matching = {key: value for key in ("claim", "node", "what") if (value := getattr(query, key)) is not None}
    if project := call.only_project(query.project):
        matching["project"] = project
    rows = await call.service.ledger.history(matching, after, query.size + 1, query.order == "newest")
    return 200, query.page(((row["id"], row) for row in rows), lambda row: replies.Event(**row))
