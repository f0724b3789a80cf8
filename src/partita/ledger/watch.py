"""Lets requests sleep until something that they care about has been committed."""

import asyncio
from collections.abc import Hashable, Iterable


class Watch:
    def __init__(self) -> None:
        self._sleepers: dict[Hashable, set[asyncio.Future[None]]] = {}
        # Once set, nobody should start to wait.
        self.closed = False

    async def wait(self, key: Hashable, seconds: float) -> None:
        """Returns when the key is woken or the time is up. The caller looks again either way."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        timer = loop.call_later(seconds, _wake, future)
        sleepers = self._sleepers.setdefault(key, set())
        sleepers.add(future)
        try:
            await future
        finally:
            timer.cancel()
            sleepers.remove(future)
            if not sleepers:
                del self._sleepers[key]

    def wake(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            for future in self._sleepers.get(key, ()):
                _wake(future)

    def wake_all(self) -> None:
        self.wake(self._sleepers)

    def close(self) -> None:
        self.closed = True
        self.wake_all()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
