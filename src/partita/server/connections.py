"""What uvicorn leaves open: a request's head of any size, a client that stops half way, and one that hangs up."""

import asyncio
from collections.abc import AsyncIterator, MutableMapping
from contextlib import asynccontextmanager
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEAD_BYTES = 128 * 2**10
_HOLD = "partita.hold"
_TOO_LONG = b'{"code":"too_large","message":"A request\'s address and headers may have at most 128 KiB."}'


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    _is_whole = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_more()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_whole or self.transport.is_closing():
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MOST_HEAD_BYTES:
                head = b"HTTP/1.1 431 \r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n"
                self.transport.write(head % len(_TOO_LONG) + b"\r\n" + _TOO_LONG)
                self.transport.close()
                return
        self._expect_more()

    def _expect_more(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def on_message_begin(self) -> None:
        self._head_bytes, self._is_whole = 0, False
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_whole = True
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:
            # It was answered before its body came, and that body has stopped the idle timer.
            self._unset_keepalive_if_required()
            self._expect_more()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.cycle:
            scope: Any = self.cycle.scope
            if hold := scope.get(_HOLD):
                hold.reschedule(0)
            scope[_HOLD] = None
        self._unset_keepalive_if_required()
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
