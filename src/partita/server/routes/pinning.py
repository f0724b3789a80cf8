"""Claims on a place that an operator names."""

from partita.api import replies
from partita.core import lifecycle, pinning
from partita.core.changes import Context
from partita.core.errors import Rejected
from partita.core.fleet import Fleet
from partita.server import views
from partita.server.routes.claims import ClaimQuery, once_ready, wait_while
from partita.server.routing import ADMINS, Call, Reply, route


class NotProgrammed(Rejected):
    code = "not_programmed"


@route(
    "POST",
    "/v1/adopt",
    {201: replies.Claim, 200: replies.Claim},
    roles=ADMINS,
    query=ClaimQuery,
    body=pinning.Adoption,
    errors=(404, 409),
)
async def adopt(call: Call[ClaimQuery, pinning.Adoption]) -> Reply:
    """Turn foreign partitions into a claim, without touching them. Releasing it removes them."""

    def command(fleet: Fleet, context: Context) -> tuple[replies.Claim, bool]:
        claim, is_new = pinning.adopt(fleet, context, call.project(call.query.project), call.body)
        return views.claim(fleet, claim), is_new

    claim, is_new = await call.write(command)
    return 201 if is_new else 200, await once_ready(call.service.ledger, claim, call.query.wait)


@route(
    "POST",
    "/v1/bitstreams/{name}/preload",
    {204: None, 202: replies.Claim},
    roles=ADMINS,
    query=ClaimQuery,
    body=pinning.Preload,
    errors=(404, 409),
)
async def preload(call: Call[ClaimQuery, pinning.Preload]) -> Reply:
    """Program an unclaimed region ahead of its first claim.

    204 once it is loaded and free. 202 while that goes on, with the claim that does it, which releases itself.
    """
    ledger, project = call.service.ledger, call.project(call.query.project)
    made = await call.write(
        lambda fleet, context: views.claim(fleet, pinning.preload(fleet, context, project, call.name, call.body)),
    )
    claim = await wait_while(ledger, made.id, ("reserved", "releasing"), call.query.wait)
    if claim is not None and claim.state != "failed":
        return 202, claim
    if claim is not None:
        await call.write(lambda f, c: lifecycle.release(f, c, project, made.name, made.id, "it failed"))
        raise NotProgrammed(f"The preload failed: {claim.cause}")
    fleet = await call.read()
    device, bitstream = fleet.node(call.body.node).devices.get(made.grants[0].device_id), fleet.bitstream(call.name)
    if device is None or not any(loaded.holds(bitstream) for loaded in device.report.loaded):
        raise NotProgrammed(f"The claim {made.name} ended, but {call.name} is not loaded. Its history says why.")
    return 204, None
