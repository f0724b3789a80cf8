"""Tokens and projects."""

from functools import partial
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from partita.api import replies
from partita.api.tokens import hashed, new_token
from partita.core import tokens
from partita.core.access import Enrolment, NewProject, Project, ProjectSpec, Role, Token, TokenSpec
from partita.core.names import Name, NodeName
from partita.formats.typed import convert
from partita.server.paging import Paged
from partita.server.routing import ADMINS, ANY_TOKEN, USERS, Call, Query, Reply, route


class TokensQuery(Paged, frozen=True):
    role: Role | None = None
    project: Annotated[Name, Meta(description="Only its members' tokens.")] | None = None


def _token(token: Token) -> replies.Token:
    return replies.Token(**{field: getattr(token, field) for field in replies.Token.__struct_fields__})


def _project(project: Project) -> replies.Project:
    return replies.Project(project.name, project.raw)


@route("GET", "/v1/token", {200: replies.Token}, roles=ANY_TOKEN)
async def get_own_token(call: Call[Query, None]) -> Reply:
    """What the caller's token is."""
    return 200, _token((await call.read()).tokens.get(call.token.name, call.token))


@route("GET", "/v1/tokens", {200: replies.Page[replies.Token]}, roles=ADMINS, query=TokensQuery)
async def list_tokens(call: Call[TokensQuery, None]) -> Reply:
    """Tokens, by name. The server's own admin token is not among them."""
    query = call.query
    matching = (
        (name, token if query.role in (None, token.role) and query.project in (None, token.project) else None)
        for name, token in (await call.read()).tokens.after(query.cursor(str) or "")
    )
    return 200, query.page(matching, _token)


@route("POST", "/v1/tokens", {201: replies.NewToken}, roles=ADMINS, body=TokenSpec, errors=(404, 409))
async def create_token(call: Call[Query, TokenSpec]) -> Reply:
    """Make a token. Only its hash is stored, so no other reply has its `secret`."""
    secret = new_token(tokens.name_for(call.body))
    token = await call.write(partial(tokens.create_token, spec=call.body, hashed=hashed(secret)))
    return 201, replies.NewToken(**asdict(_token(token)), secret=secret)


@route("DELETE", "/v1/tokens/{name}", {204: None}, roles=ADMINS, errors=(404,))
async def revoke_token(call: Call[Query, None]) -> Reply:
    """Revoke a token, on every replica. Its claims stay."""
    await call.write(partial(tokens.revoke_token, name=call.name))
    return 204, None


@route("POST", "/v1/nodes/{name}/enrol", {204: None}, roles=("join",), body=Enrolment, errors=(409,))
async def enrol_node(call: Call[Query, Enrolment]) -> Reply:
    """Register the token that a node's agent has made for itself. A node that exists needs a join token made for it."""
    convert(call.name, NodeName, ("name",))
    await call.write(partial(tokens.enrol, join_token=call.token.name, node=call.name, hashed=call.body.hash))
    return 204, None


@route("GET", "/v1/projects", {200: replies.Page[replies.Project]}, roles=USERS, query=Paged)
async def list_projects(call: Call[Paged, None]) -> Reply:
    """Projects, by name. A member sees only its own."""
    keyed = (await call.read()).projects.after(call.query.cursor(str) or "")
    return 200, call.query.page((pair for pair in keyed if call.token.project in (None, pair[0])), _project)


@route("POST", "/v1/projects", {201: replies.Project}, roles=ADMINS, body=NewProject, errors=(409,))
async def create_project(call: Call[Query, NewProject]) -> Reply:
    """Make a project, so that it can have members. Claims that admins have made under its name are in it."""
    project = Project(call.body.name, call.body.raw)
    await call.write(partial(tokens.create_project, new=project))
    return 201, _project(project)


@route("PUT", "/v1/projects/{name}", {200: replies.Project}, roles=ADMINS, body=ProjectSpec, errors=(404,))
async def change_project(call: Call[Query, ProjectSpec]) -> Reply:
    """Set what a project's members may claim from now on. Its claims stay."""
    project = Project(call.name, call.body.raw)
    await call.write(partial(tokens.change_project, new=project))
    return 200, _project(project)


@route("DELETE", "/v1/projects/{name}", {204: None}, roles=ADMINS, errors=(404, 409))
async def delete_project(call: Call[Query, None]) -> Reply:
    """Delete a project, unless it has claims or tokens. Its history stays."""
    await call.write(partial(tokens.delete_project, name=call.name))
    return 204, None
