"""How an agent reaches the ledger. This is not part of the public surface."""

import asyncio
import logging
import random
from typing import Any, Protocol, TypeVar, runtime_checkable

import httpx
import msgspec

from partita.api import protocol
from partita.api.agents import Poll, Wanted
from partita.api.kubelet import Prepared, PublishedDevices, ResourceClaimRef
from partita.api.replies import Model as ModelReply
from partita.client.connection import Connection, bearer
from partita.client.credentials import Credentials, GivenToken
from partita.client.errors import PartitaError, Refused, Unauthorized, decoded, retry_after, succeeded, unreachable
from partita.core.access import Enrolment
from partita.core.messages import Join, Report
from partita.core.model import Model

T = TypeVar("T")

_TIMEOUT = 30

log = logging.getLogger(__name__)


class Link(Protocol):
    """Each call may raise a PartitaError."""

    async def join(self, node: str, message: Join) -> Wanted: ...

    async def report(self, node: str, message: Report) -> Wanted: ...

    async def poll(self, node: str, message: Poll, period: float) -> Wanted: ...

    async def add_model(self, model: Model) -> None: ...

    async def download(self, bitstream: str, checksum: str) -> bytes: ...


@runtime_checkable
class KubeletLink(Protocol):
    """What the kubelet's plugin needs besides."""

    async def prepare(self, node: str, claim: ResourceClaimRef, wait: float) -> Prepared: ...

    async def unprepare(self, node: str, claim: ResourceClaimRef) -> None: ...

    async def published(self, node: str) -> PublishedDevices: ...


class HttpLink:
    """It raises Unauthorized only for an operator's token that has never worked. Any other refusal may be mended."""

    def __init__(self, connection: Connection, credentials: Credentials | None = None) -> None:
        self._server = connection.server
        self._trust = connection.trust
        self._credentials = credentials or GivenToken(connection.token)
        self._is_patient = self._credentials.is_patient
        self._renewing = asyncio.Lock()
        self._renewals = 0
        self._http = self._client()

    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._server,
            headers={"Content-Type": "application/json", protocol.HEADER: str(protocol.NEWEST)},
            verify=self._trust,
            trust_env=False,
            timeout=_TIMEOUT,
            # One connection polls, and is never idle. The other reports, and closes before the server would.
            # No limit on their number: a cancelled request can keep its place, and reports would wait for the poll.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=60),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def join(self, node: str, message: Join) -> Wanted:
        return await self._send("POST", f"/v1/nodes/{node}/join", message, Wanted)

    async def report(self, node: str, message: Report) -> Wanted:
        return await self._send("PUT", f"/v1/nodes/{node}", message, Wanted)

    async def poll(self, node: str, message: Poll, period: float) -> Wanted:
        return await self._send("POST", f"/v1/nodes/{node}/poll", message, Wanted, period)

    async def add_model(self, model: Model) -> None:
        await self._send("POST", "/v1/models", model, ModelReply)

    async def download(self, bitstream: str, checksum: str) -> bytes:
        # Its own connection, or a long download would hold up the reports.
        async with self._client() as http:
            path = f"/v1/bitstreams/{bitstream}/file"
            return (await self._as_agent(http, "GET", path, params={"checksum": checksum})).content

    async def prepare(self, node: str, claim: ResourceClaimRef, wait: float) -> Prepared:
        return await self._send("POST", f"/v1/nodes/{node}/prepare?wait={wait:g}", claim, Prepared, wait)

    async def unprepare(self, node: str, claim: ResourceClaimRef) -> None:
        await self._as_agent(self._http, "POST", f"/v1/nodes/{node}/unprepare", content=msgspec.json.encode(claim))

    async def published(self, node: str) -> PublishedDevices:
        return decoded(await self._as_agent(self._http, "GET", f"/v1/nodes/{node}/published"), PublishedDevices)

    async def _send(self, method: str, path: str, message: object, reply: type[T], held: float = 0) -> T:
        content = msgspec.json.encode(message)
        return decoded(await self._as_agent(self._http, method, path, content=content, timeout=_TIMEOUT + held), reply)

    async def _as_agent(self, http: httpx.AsyncClient, method: str, path: str, **request: Any) -> httpx.Response:
        credentials, renewals = self._credentials, self._renewals
        try:
            try:
                response = await self._request(http, credentials.token, method, path, **request)
            except Unauthorized:
                async with self._renewing:
                    # A poll and a report are refused together, and one renewal serves both.
                    if renewals == self._renewals:
                        await credentials.renew(self._enrol)
                        self._renewals += 1
                response = await self._request(http, credentials.token, method, path, **request)
        except Unauthorized as error:
            if self._is_patient:
                raise PartitaError(str(error)) from None
            raise
        self._is_patient = True
        return response

    async def _enrol(self, node: str, join_token: str, message: Enrolment) -> None:
        content = msgspec.json.encode(message)
        try:
            await self._request(self._http, join_token, "POST", f"/v1/nodes/{node}/enrol", content=content)
        except Refused as error:
            error.args = (f"The agent cannot enrol with its join token. {error}",)
            raise
        log.info("enrolled as the node %s", node)

    async def _request(
        self, http: httpx.AsyncClient, token: str | None, method: str, path: str, **request: Any
    ) -> httpx.Response:
        try:
            response = await http.request(method, path, headers=bearer(token), **request)
        except httpx.RequestError as error:
            raise unreachable(self._server, error) from error
        if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            # Here, so that whoever tries again has waited. Jittered, since a whole fleet is told the same.
            await asyncio.sleep(retry_after(response) * random.uniform(1, 1.5))
        return succeeded(response)
