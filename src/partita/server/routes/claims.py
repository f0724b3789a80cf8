"""Making, reading and releasing claims."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Annotated

from msgspec import Meta, field

from partita.api import LONGEST_WAIT, replies
from partita.core import lifecycle
from partita.core.changes import Context
from partita.core.claims import Claim, State
from partita.core.errors import NoCapacity, NotFound
from partita.core.fleet import Fleet
from partita.core.granting import Decide, grants_for
from partita.core.names import Name, NodeName, Text
from partita.core.requests import ClaimSpec
from partita.formats.typed import convert
from partita.ledger.ledger import Ledger
from partita.server import views
from partita.server.paging import Paged
from partita.server.routing import Call, Query, Reply, pairs, route

DEFAULT_PROJECT = "default"


class ClaimQuery(Query, frozen=True):
    project: Name = DEFAULT_PROJECT
    wait: Annotated[float, Meta(ge=0, description=f"Seconds; more than {LONGEST_WAIT} counts as that.")] = 0


class ReleaseQuery(ClaimQuery, frozen=True):
    id: (
        Annotated[Text, Meta(description="Release only the claim with this id, and no later one of its name.")] | None
    ) = None
    why: Annotated[Text, Meta(description="For the history.")] | None = None


class ClaimsQuery(Paged, frozen=True):
    project: Annotated[Text, Meta(description="A project, or `*` for all.")] = DEFAULT_PROJECT
    state: State | None = None
    node: NodeName | None = None
    label: Annotated[list[str], Meta(description="`KEY=VALUE`; all must match.")] = field(default_factory=list)


async def wait_while(ledger: Ledger, claim_id: str, states: tuple[State, ...], seconds: float) -> replies.Claim | None:
    """The claim once it has left the states or the time is up, or None if it is gone. Call it after a read."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + min(seconds, LONGEST_WAIT)
    while True:
        fleet = await ledger.recent()
        claim = fleet.claims.get(claim_id)
        left = deadline - loop.time()
        if claim is None or claim.state not in states or left <= 0 or ledger.claims.closed:
            return None if claim is None else views.claim(fleet, claim)
        # Not held while it waits, since a reload replaces them.
        del fleet, claim
        await ledger.claims.wait(claim_id, left)


async def once_ready(ledger: Ledger, claim: replies.Claim, seconds: float) -> replies.Claim:
    waited = await wait_while(ledger, claim.id, ("reserved",), seconds) if seconds else claim
    if waited is None:
        # Somebody released it meanwhile. The reply must not promise what is no longer held.
        claim.state, claim.grants = "releasing", []
    return waited or claim


@route(
    "POST",
    "/v1/claims",
    {201: replies.Claim, 200: replies.Claim},
    query=ClaimQuery,
    body=ClaimSpec,
    errors=(409, 422),
)
async def create_claim(call: Call[ClaimQuery, ClaimSpec]) -> Reply:
    """Claim parts of devices on one node, all or nothing.

    The reply comes once the claim is durable or, with `wait`, no longer `reserved`. The same name and
    body again give 200 and the same claim.
    """

    def command(decide: Decide, fleet: Fleet, context: Context) -> tuple[replies.Claim, bool]:
        claim, is_new = lifecycle.make_claim(fleet, context, call.query.project, call.body, decide)
        return views.claim(fleet, claim), is_new

    ledger, searches = call.service.ledger, call.service.searches
    claim, is_new = await searches.run(call.body, lambda decide: ledger.write(call.who, partial(command, decide)))
    return 201 if is_new else 200, await once_ready(ledger, claim, call.query.wait)


@route("POST", "/v1/explain", {200: replies.Explanation}, body=ClaimSpec, errors=(422,))
async def explain_claim(call: Call[Query, ClaimSpec]) -> Reply:
    """A dry run: where this claim would go now, or why it would be refused. Nothing is held."""

    async def attempt(decide: Decide) -> replies.Explanation:
        fleet = await call.service.ledger.read()
        try:
            grants = grants_for(decide(fleet, call.body), "", call.body.use, lambda: "")
        except NoCapacity as refusal:
            return replies.Explanation(False, None, [], refusal.reasons)
        return replies.Explanation(True, grants[0].node, [views.grant(fleet, grant) for grant in grants], [])

    return 200, await call.service.searches.run(call.body, attempt)


@route("GET", "/v1/claims/{name}", {200: replies.Claim}, query=ClaimQuery, errors=(404,))
async def get_claim(call: Call[ClaimQuery, None]) -> Reply:
    """One claim. With `wait`, once it is no longer `reserved`."""
    ledger = call.service.ledger
    claim_id = (await ledger.read()).claim(call.query.project, call.name).id
    claim = await wait_while(ledger, claim_id, ("reserved",), call.query.wait)
    if claim is None:
        raise NotFound(f"The claim {call.name} was released while this request waited.")
    return 200, claim


@route("DELETE", "/v1/claims/{name}", {204: None, 202: replies.Claim}, query=ReleaseQuery, errors=(404,))
async def release_claim(call: Call[ReleaseQuery, None]) -> Reply:
    """Release a claim: 204 once the capacity is back, 202 while the agent has yet to confirm the clean-up."""
    ledger, query = call.service.ledger, call.query
    claim_id = await ledger.write(
        call.who,
        lambda fleet, context: lifecycle.release(fleet, context, query.project, call.name, query.id, query.why).id,
    )
    claim = await wait_while(ledger, claim_id, ("releasing",), query.wait)
    return (204, None) if claim is None else (202, claim)


@route("GET", "/v1/claims", {200: replies.Page[replies.Claim]}, query=ClaimsQuery, errors=(404,))
async def list_claims(call: Call[ClaimsQuery, None]) -> Reply:
    """Claims, by project and name."""
    query = call.query
    if query.project != "*":
        convert(query.project, Name, ("project",))
    labels = pairs(query.label, "label")
    fleet = await call.service.ledger.read()
    matching = (
        ((claim.project, claim.name), claim)
        for claim in _claims_after(fleet, query, query.cursor(tuple[str, str]) or ("", ""))
        if query.state in (None, claim.state) and all(claim.spec.labels.get(key) == value for key, value in labels)
    )
    return 200, query.page(matching, partial(views.claim, fleet))


def _claims_after(fleet: Fleet, query: ClaimsQuery, after: tuple[str, str]) -> Iterator[Claim]:
    last = None
    if query.project != "*":
        after, last = max(after, (query.project, "")), (query.project, "\x7f")
    if query.node is None:
        return map(fleet.named.__getitem__, fleet.named.irange(after, last, inclusive=(False, False)))
    claims = (fleet.claims[grant.claim] for grant in fleet.node(query.node).grants.values())
    names = sorted({(claim.project, claim.name) for claim in claims})
    return (fleet.named[name] for name in names if after < name and (last is None or name < last))
