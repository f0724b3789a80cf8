"""What uvicorn leaves open: headers of any size, and clients that stop half way, never read, or hang up."""

import asyncio
from collections.abc import AsyncIterator, MutableMapping
from contextlib import asynccontextmanager
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

MOST_HEAD_BYTES = 128 * 2**10
MOST_PIPELINED = 64
_HOLD = "partita.hold"
_TOO_LONG = b'{"code":"too_large","message":"A request\'s address and headers may have at most 128 KiB."}'


class Connection(HttpToolsProtocol):
    # Since the end of a head or the last piece of a body, so trailers count too. The rest of that read does not.
    _head_bytes = 0
    _is_whole = False
    _unread: asyncio.TimerHandle | None = None
    # uvicorn's `cycle` is the last request to arrive, which may be waiting behind this one.
    _running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_more()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > MOST_PIPELINED:
            # uvicorn reads on after each reply, however many requests wait behind it.
            self.transport.abort()
        elif self._head_bytes > MOST_HEAD_BYTES and not self.transport.is_closing():
            head = b"HTTP/1.1 431 \r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n"
            self.transport.write(head % len(_TOO_LONG) + b"\r\n" + _TOO_LONG)
            self.transport.close()
        is_being_answered = self._is_whole and not self.cycle.response_complete
        if not is_being_answered or self.transport.is_closing():
            self._expect_more()

    def _expect_more(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def timeout_keep_alive_handler(self) -> None:
        """`close` would wait for the client to take what is still to be sent."""
        self.transport.abort()

    def on_message_begin(self) -> None:
        self._is_whole = False
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()
        if not self.pipeline:
            self._running = self.cycle

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_whole = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._running = self.pipeline[-1][0]
        super().on_response_complete()
        if self.transport.is_closing():
            self._expect_more()

    def pause_writing(self) -> None:
        super().pause_writing()
        # A timer of its own, since what the client sends puts the other off.
        self._unread = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread:
            self._unread.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._running:
            self.cycle = self._running
            scope: Any = self.cycle.scope
            if hold := scope.get(_HOLD):
                hold.reschedule(0)
            scope[_HOLD] = None
        self._unset_keepalive_if_required()
        if self._unread:
            self._unread.cancel()
        super().connection_lost(exc)


class HungUp(Exception):
    pass


@asynccontextmanager
async def while_connected(scope: MutableMapping[str, Any]) -> AsyncIterator[None]:
    """Ends the block with HungUp if the client goes. Listening for that through ASGI would take a task each."""
    if _HOLD in scope:
        raise HungUp
    try:
        async with asyncio.timeout(None) as hold:
            scope[_HOLD] = hold
            yield
    except TimeoutError:
        if not hold.expired():
            raise
        raise HungUp from None
    finally:
        if scope[_HOLD]:
            del scope[_HOLD]
