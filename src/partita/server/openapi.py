"""The OpenAPI document, from the routes' declarations and the very types that decode their input."""

import inspect
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from partita.api import protocol
from partita.api.replies import Error
from partita.server.routes.ledger import VERSION
from partita.server.routing import ANY_TOKEN, LONGEST_NAME, Raw, Route


def document(routes: Sequence[Route]) -> dict[str, Any]:
    used = (one for route in routes for one in (route.query, route.body, *route.replies.values()))
    types = list(dict.fromkeys([Error, *(one for one in used if one not in (None, bytes, Raw))]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    # A query's fields become parameters, so it is no schema of its own.
    queries = {query: components.pop(schemas[query]["$ref"].rpartition("/")[2]) for query in {r.query for r in routes}}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas, queries[route.query])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Partita", "version": VERSION, "description": "Hands out parts of accelerators."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[Any, Any], query: dict[str, Any]) -> dict[str, Any]:
    def content(body: Any) -> dict[str, Any]:
        if body in (bytes, Raw):
            return {"content": {"application/octet-stream" if body is bytes else "*/*": {}}}
        return {} if body is None else {"content": {"application/json": {"schema": schemas[body]}}}

    errors = {400, *route.errors, *((401, 503) if route.roles else ()), *((413,) if route.body else ())}
    errors |= {403} if route.roles and route.roles != ANY_TOKEN else set()
    summary, _, description = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    parameters = [
        {"name": name, "in": "query", "required": name in query["required"], "schema": _given(schema)}
        for name, schema in query["properties"].items()
    ]
    if "{name}" in route.path:
        schema = {"type": "string", "maxLength": LONGEST_NAME}
        parameters.insert(0, {"name": "name", "in": "path", "required": True, "schema": schema})
    if route.is_for_agents:
        schema = {"type": "integer", "minimum": protocol.OLDEST, "maximum": protocol.NEWEST, "default": 1}
        parameters.append({"name": protocol.HEADER, "in": "header", "required": False, "schema": schema})
    callers = f"Roles: {', '.join(route.roles)}." if route.roles else "It needs no token."
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{description}\n\n{callers}".strip(),
        "x-roles": list(route.roles),
        "parameters": parameters,
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, **content(body)}
            for status, body in {**route.replies, **dict.fromkeys(sorted(errors), Error)}.items()
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, **content(route.body)}
    return operation | ({} if route.roles else {"security": []})


def _given(schema: dict[str, Any]) -> dict[str, Any]:
    """A parameter can be left out, but never null."""
    options: list[dict[str, Any]] = schema.get("anyOf", [schema])
    return next(option for option in options if option.get("type") != "null")
