"""Models."""

from functools import partial

from msgspec.structs import replace

from partita.api import replies
from partita.core import catalogue
from partita.core.changes import Context
from partita.core.errors import NotFound, suggest
from partita.core.fleet import Fleet
from partita.core.model import Model
from partita.server import views
from partita.server.paging import Paged
from partita.server.routing import AGENTS, USERS, Call, Query, Reply, route


@route("GET", "/v1/models", {200: replies.Page[replies.Model]}, roles=USERS, query=Paged)
async def list_models(call: Call[Paged, None]) -> Reply:
    """Models, by name and digest."""
    after = call.query.cursor(tuple[str, str]) or ("", "")
    fleet = await call.read()
    keyed = sorted({(model.name, digest): model for digest, model in fleet.models.items()}.items())
    return 200, call.query.page((pair for pair in keyed if pair[0] > after), partial(views.model, fleet))


@route("GET", "/v1/models/{name}", {200: replies.Model}, roles=USERS, errors=(404,))
async def get_model(call: Call[Query, None]) -> Reply:
    """The model with this digest, or the newest with this name."""
    fleet = await call.read()
    model = catalogue.find_model(fleet, call.name)
    if model is None:
        raise NotFound(f"There is no model {call.name!r}.{suggest(call.name, fleet.newest_models)}")
    return 200, views.model(fleet, model)


@route("POST", "/v1/models", {201: replies.Model, 200: replies.Model}, roles=AGENTS, body=Model)
async def add_model(call: Call[Query, Model]) -> Reply:
    """Add a model. Models never change: other content under the same name is another model.

    The name then means the new one, unless only agents' tokens have sent it.
    """
    model = replace(call.body, reported=call.token.role == "agent")

    def command(fleet: Fleet, context: Context) -> Reply:
        return 201 if catalogue.add_model(fleet, context, model) else 200, views.model(fleet, model)

    return await call.write(command)
