"""Giving a claim to its consumer."""

from typing import Annotated

from msgspec import Meta

from partita.api import replies
from partita.core.errors import Invalid, Rejected
from partita.formats.attach import RENDERERS, Format
from partita.formats.attach.details import Held, Part
from partita.server import views
from partita.server.routes.claims import Project
from partita.server.routing import CLAIMANTS, Call, Query, Raw, Reply, route

_ADVICE = {
    "reserved": "Wait until it is ready.",
    "lost": "It becomes ready again when its device is back.",
    "failed": "Release it and claim again.",
    "releasing": "Make a new claim.",
}


class NotReady(Rejected):
    code = "not_ready"


class AttachQuery(Query, frozen=True):
    format: Format
    project: Project = None
    grant: Annotated[int, Meta(ge=0, description="Only the grant at this index, counting from 0.")] | None = None


@route("GET", "/v1/claims/{name}/attach", {200: Raw}, roles=CLAIMANTS, query=AttachQuery, errors=(404, 409))
async def attach_claim(call: Call[AttachQuery, None]) -> Reply:
    """What a VM, a container or a shell needs to use a ready claim, as text in that consumer's format."""
    query, fleet = call.query, await call.read()
    claim = views.claim(fleet, fleet.claim(call.project(query.project), call.name))
    renderer = RENDERERS[query.format]
    text = renderer.render(Held(claim.project, claim.name, _parts(claim, query)))
    return 200, Raw(text.encode(), renderer.media_type)


def _parts(claim: replies.Claim, query: AttachQuery) -> list[Part]:
    if claim.state != "ready":
        cause = f": {claim.cause.removesuffix('.')}" if claim.cause else ""
        raise NotReady(f"The claim {claim.name} is {claim.state}{cause}. {_ADVICE[claim.state]}")
    parts = [
        Part(f"grant {index} ({grant.profile} on {grant.device})", grant.use, grant.attach or {})
        for index, grant in enumerate(claim.grants)
    ]
    if query.grant is None:
        return parts
    if query.format == "cdi":
        raise Invalid("a CDI device is a whole claim, so leave this out", ("grant",))
    if query.grant >= len(parts):
        raise Invalid(f"grants count from 0, and the last of {claim.name} is {len(parts) - 1}", ("grant",))
    return [parts[query.grant]]
