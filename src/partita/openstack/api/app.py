"""Checks a request's version, tokens and load, decodes it, calls its operation, and answers as Cyborg would."""

from contextlib import ExitStack
from functools import cache
from typing import Any

from msgspec import json, structs

from partita.core.errors import NotFound, Rejected
from partita.formats.typed import convert, decode_json
from partita.openstack.api import arqs, attributes, deployables, devices, profiles, versions
from partita.openstack.api.callers import Challenge, Identity, PartitaTokens
from partita.openstack.api.calls import Call, Operation
from partita.openstack.api.keystone import Keystone
from partita.openstack.side import PREFIX, Side
from partita.server import wire
from partita.server.connections import HungUp, while_connected
from partita.server.errors import MAX_BODY, TooLarge, as_reply
from partita.server.load import Room, Share
from partita.server.routing import Query, Reply

OPERATIONS = [
    one
    for module in (profiles, arqs, devices, deployables, attributes)
    for one in vars(module).values()
    if isinstance(one, Operation)
]
# The API has no pages, and a list is in memory until its client has read it.
_MOST_LONG_LISTS = 16


class NotAllowed(Rejected):
    code = "method_not_allowed"

    def __init__(self, *methods: str) -> None:
        super().__init__(f"This route takes {', '.join(methods)}.")
        self.methods = methods


_STATUSES = {NotAllowed.code: 405, versions.NotAcceptable.code: 406, arqs.Unresolved.code: 423}


class Api:
    def __init__(self, side: Side) -> None:
        self._side, service, cloud = side, side.service, side.cloud
        self._identity: Identity = (
            Keystone(cloud.conf, service.settings.most_requests) if cloud.has_keystone else PartitaTokens(service)
        )
        self._long_lists = Room(_MOST_LONG_LISTS, "long lists")
        self._paths: dict[tuple[str, ...], dict[str, Operation]] = {}
        for one in OPERATIONS:
            for path in one.paths:
                self._paths.setdefault(tuple(path.split("/")), {})[one.method] = one

    async def answer(self, scope: wire.Scope, receive: wire.Receive, send: wire.Send) -> None:
        headers = [*versions.RANGE_HEADERS]
        with ExitStack() as held:
            try:
                minor = versions.minor_in(scope["headers"])
                headers.append(versions.header_for(minor))
                status, body = await self._reply(scope, receive, minor, held)
            except HungUp:
                return
            except Exception as error:
                status, body = _fault(error, headers)
            await wire.reply(scope, send, status, body, headers)

    async def _reply(self, scope: wire.Scope, receive: wire.Receive, minor: int, held: ExitStack) -> Reply:
        """All that can refuse a request without its body comes before that is read."""
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        base, parts = _base(scope, headers), [part for part in scope["path"].split("/") if part][1:]
        if parts in ([], ["v2"]):
            if scope["method"] != "GET":
                raise NotAllowed("GET")
            return 200, versions.v2_document(base) if parts else versions.root_document(base)

        caller = await self._identity.caller(scope, headers.get(b"x-auth-token", ""), headers.get(b"x-service-token"))
        operation, name = self._operation(scope["method"], parts[1:] if parts[0] == "v2" else parts)
        caller.admit(operation.rule)
        query = convert(wire.parameters(scope["query_string"], _fields(operation.query)), operation.query)
        if operation.body and int(headers.get(b"content-length", 0)) > MAX_BODY:
            raise TooLarge
        service, load = self._side.service, self._side.service.load
        call: Call[Any, Any] = Call(
            service, caller.token, name, query, None, side=self._side, caller=caller, minor=minor, base=base,
            hold_long_list=lambda: held.enter_context(Share(caller.token, self._long_lists, load.bodies)),
        )  # fmt: skip
        share = held.enter_context(Share(caller.token, load.waiting if operation.waits else load.requests, load.bodies))
        if operation.body:
            call.body = decode_json(await wire.read_body(receive, MAX_BODY, share.hold_body), operation.body)
        if not operation.waits:
            return await operation.handler(call)
        async with while_connected(scope):
            return await operation.handler(call)

    def _operation(self, method: str, parts: list[str]) -> tuple[Operation, str]:
        """And the name in its path."""
        name = parts[1] if len(parts) > 1 else ""
        shape = tuple("{}" if n % 2 and part == name else part for n, part in enumerate(parts))
        if (by_method := self._paths.get(shape)) is None:
            raise NotFound("There is no such route.")
        if method not in by_method:
            raise NotAllowed(*by_method)
        return by_method[method], name


@cache
def _fields(query: type[Query]) -> dict[str, Any]:
    return {one.encode_name: list[str] if one.default_factory is list else one.type for one in structs.fields(query)}


def _base(scope: wire.Scope, headers: dict[bytes, str]) -> str:
    """As the client reached it, which may be through a proxy that provides TLS."""
    scheme = "https" if headers.get(b"x-forwarded-proto") == "https" else scope["scheme"]
    return f"{scheme}://{headers.get(b'host', '')[:300] or 'localhost'}/{PREFIX}"


def _fault(error: Exception, headers: wire.Headers) -> Reply:
    """It adds to the headers."""
    status, reply = as_reply(error)
    status = _STATUSES.get(reply.code, status)
    if isinstance(error, Challenge):
        headers.append((b"www-authenticate", error.header.encode()))
    elif isinstance(error, NotAllowed):
        headers.append((b"allow", ", ".join(error.methods).encode()))
    elif status == 503:
        headers.append((b"retry-after", b"1"))
    said = " ".join(reply.reasons or [reply.message])
    fault = {"faultcode": "Client" if status < 500 else "Server", "faultstring": said, "debuginfo": None}
    return status, {"error_message": json.encode(fault).decode()}
