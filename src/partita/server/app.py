"""The ASGI app: checks the token, decodes input strictly, calls the route and encodes its reply."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints
from urllib.parse import parse_qs

import msgspec
from litestar import Litestar, Request, Response
from litestar.handlers import HTTPRouteHandler
from litestar.response import Stream

from partita.api import MAX_FILE, protocol
from partita.core.access import Token
from partita.core.errors import Invalid
from partita.formats.typed import convert, decode_json, tidy
from partita.server import openapi
from partita.server.errors import MAX_BODY, as_reply
from partita.server.routes import access, agents, attach, bitstreams, claims, fleet, ledger, models, pinning
from partita.server.routing import LONGEST_NAME, PUBLIC, Call, Query, Raw, Reply, Route, route
from partita.server.service import Service

_encode = msgspec.json.Encoder().encode
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
# The caller of a route that takes no token.
_NOBODY = Token("", "join", "")


@route("GET", "/openapi.json", {200: dict[str, Any]}, roles=PUBLIC)
async def get_openapi(call: Call[Query, None]) -> Reply:
    """This document."""
    return 200, _document()


_MODULES = (claims, attach, pinning, fleet, models, bitstreams, agents, access, ledger)
ROUTES = [*(one for module in _MODULES for one in vars(module).values() if isinstance(one, Route)), get_openapi]


@cache
def _document() -> dict[str, Any]:
    return openapi.document(ROUTES)


def make_app(service: Service) -> Litestar:
    return Litestar(
        [_handler(service, one) for one in ROUTES],
        exception_handlers={Exception: _error_response},
        openapi_config=None,
        logging_config=None,
    )


def _handler(service: Service, route: Route) -> HTTPRouteHandler:
    fields = get_type_hints(route.query)
    tokens, is_for_agents = service.tokens, route.is_for_agents

    async def handle(request: Request[Any, Any, Any]) -> Response[bytes]:
        try:
            token, name = _NOBODY, request.path_params.get("name", "")
            if route.roles:
                headers = request.headers
                if is_for_agents:
                    protocol.check_version(headers.get(protocol.HEADER))
                token = await tokens.bearer(service.ledger, headers.get("authorization"))
                route.admit(token, name)
            if len(name) > LONGEST_NAME:
                raise Invalid(f"has {len(name):,} characters, and the most allowed is {LONGEST_NAME}", ("name",))
            text = request.scope["query_string"]
            query = convert(_parameters(text, fields) if text else {}, route.query)
            body = await request.body() if route.body else None
            if body is not None and route.body not in (None, bytes) and not route.undecoded:
                body = decode_json(body, route.body)
            reply = await route.handler(call := Call(service, token, name, query, body))
            if route.roles and token is not tokens.admin and reply[1] is not None:
                # Whatever the route did, and however long it waited, nothing is shown to a token that has ended.
                await (tokens.confirm(service.ledger, token) if call.is_checked or route.lags else call.read())
        except Exception as error:
            reply = as_reply(error)
        return _response(*reply)

    path, most = route.path.replace("{name}", "{name:str}"), MAX_FILE if route.body is bytes else MAX_BODY
    return HTTPRouteHandler(path, http_method=route.method, status_code=200, request_max_body_size=most)(handle)


def _parameters(text: bytes, fields: Mapping[str, Any]) -> dict[str, object]:
    """A query's text as the types that its fields have. What will not convert stays text, and is refused by name."""
    parameters: dict[str, object] = {}
    for name, values in parse_qs(text.decode(errors="replace"), keep_blank_values=True).items():
        field = fields.get(name)
        if len(values) > 1 and field != list[str]:
            raise Invalid("this parameter is given more than once", (tidy(name),))
        parameters[name] = values if field == list[str] else values[0]
        if field is bool:
            parameters[name] = {"true": True, "false": False}.get(values[0], values[0])
        if number := next((kind for kind in (int, float) if field in (kind, kind | None)), None):
            with suppress(ValueError):
                parameters[name] = number(values[0])
    return parameters


def _response(status: int, body: object, headers: Mapping[str, str] | None = None) -> Response[Any]:
    if isinstance(body, Raw):
        if isinstance(body.content, bytes):
            return Response(body.content, status_code=status, media_type=body.media_type)
        return Stream(body.content, status_code=status, media_type=body.media_type)
    content = b"" if body is None else _encode(body)
    return Response(content, status_code=status, media_type="application/json", headers=headers or _HEADERS.get(status))


def _error_response(_: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    return _response(*as_reply(error), getattr(error, "headers", None))
