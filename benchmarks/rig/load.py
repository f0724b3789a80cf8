"""The load generator. It shares the cores with the server, so requests are encoded first and replies read later."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from msgspec import json

from rig.figures import require
from rig.processes import TOKEN, Server

_HEADERS = f"HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {TOKEN}\r\n"
_LENGTH = b"\r\ncontent-length:"


def request(method: str, path: str, body: object = None) -> bytes:
    if body is None:
        return f"{method} {path} {_HEADERS}\r\n".encode()
    content = json.encode(body)
    head = f"{method} {path} {_HEADERS}content-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n"
    return head.encode() + content


HEALTHZ = request("GET", "/healthz")


class Reply(NamedTuple):
    # 0 if the connection was lost.
    status: int
    body: bytes
    seconds: float

    def expect(self, status: int) -> "Reply":
        if self.status != status:
            require(False, f"expected {status}, and got {self.status}: {self.body[:400]!r}")
        return self

    def json(self) -> Any:
        return json.decode(self.body)


class Link(asyncio.Protocol):
    """One kept-alive connection, with one request at a time."""

    def __init__(self) -> None:
        self._received = b""
        self._then: Callable[[Reply], object] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._answer(0, b"the connection was lost")

    def send(self, message: bytes, then: Callable[[Reply], object]) -> None:
        self._then, self._began = then, time.perf_counter()
        if self.transport.is_closing():
            self.connection_lost(None)
        else:
            self.transport.write(message)

    def data_received(self, data: bytes) -> None:
        self._received = data = self._received + data
        if (end := data.find(b"\r\n\r\n")) < 0:
            return
        at = data[:end].lower().find(_LENGTH)
        length = 0 if at < 0 else int(data[at + len(_LENGTH) : data.index(b"\r", at + 2)])
        if len(data) >= end + 4 + length:
            self._received = b""
            self._answer(int(data[9:12]), data[end + 4 :])

    def _answer(self, status: int, body: bytes) -> None:
        then, self._then = self._then, None
        if then:
            then(Reply(status, body, time.perf_counter() - self._began))

    async def ask(self, message: bytes, status: int = 200) -> Reply:
        answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.send(message, lambda reply: None if answered.done() else answered.set_result(reply))
        return (await answered).expect(status)

    async def get(self, path: str) -> Any:
        return (await self.ask(request("GET", path))).json()

    async def items(self, path: str) -> list[Any]:
        """All pages of a list."""
        pages = [await self.get(f"{path}?limit=1000")]
        while pages[-1]["next"]:
            pages.append(await self.get(f"{path}?limit=1000&after={pages[-1]['next']}"))
        return [item for page in pages for item in page["items"]]


async def connect(server: Server) -> Link:
    port = int(server.url.rpartition(":")[2])
    return (await asyncio.get_running_loop().create_connection(Link, "127.0.0.1", port, ssl=server.trust))[1]


@asynccontextmanager
async def connected(server: Server, count: int = 1) -> AsyncIterator[list[Link]]:
    links = [await connect(server) for _ in range(count)]
    try:
        yield links
    finally:
        for link in links:
            link.transport.abort()


@dataclass
class Run:
    # In the order of their arrival.
    replies: list[Reply]
    seconds: float

    @property
    def latencies(self) -> list[float]:
        return [reply.seconds for reply in self.replies]


async def flood(links: Sequence[Link], messages: Iterable[bytes], status: int = 200) -> Run:
    """A closed loop: each connection sends the next request as soon as it has its reply."""
    left, began = iter(messages), time.perf_counter()
    replies: list[Reply] = []

    def work(link: Link) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def step(reply: Reply | None = None) -> None:
            if reply:
                replies.append(reply)
            if (reply is None or reply.status == status) and (message := next(left, None)):
                link.send(message, step)
            elif not done.done():
                done.set_result(None)

        step()
        return done

    await asyncio.gather(*map(work, links))
    seconds = time.perf_counter() - began
    return Run([reply.expect(status) for reply in replies], seconds)


@asynccontextmanager
async def watching(server: Server) -> AsyncIterator[list[float]]:
    """How long `GET /healthz` takes meanwhile, which shows what stalls the server."""
    seconds: list[float] = []
    over = False

    async def watch(link: Link) -> None:
        while not over:
            seconds.append((await link.ask(HEALTHZ)).seconds)
            await asyncio.sleep(0.005)

    async with connected(server) as (link,), asyncio.TaskGroup() as tasks:
        tasks.create_task(watch(link))
        await asyncio.sleep(0)
        yield seconds
        over = True


async def paced(links: Sequence[Link], messages: Iterable[bytes], rate: float, status: int = 200) -> Run:
    """An open loop: a latency counts from when its request was due, so a stall shows in all that it holds up."""
    left, began = enumerate(messages), time.perf_counter()
    replies: list[Reply] = []

    async def work(link: Link) -> None:
        for index, message in left:
            due = began + index / rate
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(early)
                # The timer's own lateness is not the server's.
                due = time.perf_counter()
            reply = await link.ask(message, status)
            replies.append(reply._replace(seconds=time.perf_counter() - due))

    await asyncio.gather(*map(work, links))
    return Run(replies, time.perf_counter() - began)
