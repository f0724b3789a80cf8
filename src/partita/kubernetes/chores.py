"""A queue of keys to look at. A key is in it once, and is worked on by one task at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from partita.kubernetes.troubles import Troubles

K = TypeVar("K", bound=Hashable)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


def longer(pause: float) -> float:
    return min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)


class Chores(Generic[K]):
    def __init__(self, work: Callable[[K], Awaitable[bool]], at_a_time: int, settle: float = 0) -> None:
        """`work` returns whether it is done. If not, or if it fails, it is tried again after a growing pause."""
        self._work, self._at_a_time, self._settle = work, at_a_time, settle
        self._queue: asyncio.Queue[K] = asyncio.Queue()
        self._due: set[K] = set()
        self._running: set[K] = set()
        self._retries: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self.troubles = Troubles()

    def add(self, key: K) -> None:
        """One that has failed waits out its pause, since its own attempt may be what adds it."""
        if key not in self.troubles.causes or key in self._running:
            self._add(key)

    def _add(self, key: K) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._running:
                self._enqueue(key)

    def _enqueue(self, key: K) -> None:
        asyncio.get_running_loop().call_later(self._settle, self._queue.put_nowait, key)

    async def keep_up(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._at_a_time):
                tasks.create_task(self._serve())

    async def _serve(self) -> None:
        while True:
            key = await self._queue.get()
            self._due.remove(key)
            self._running.add(key)
            pause, is_done = 0.0, False
            if key in self._retries:
                pause, timer = self._retries.pop(key)
                timer.cancel()
            with self.troubles.noted(key):
                is_done = await self._work(key)
            self._running.remove(key)
            if not is_done:
                self._retries[key] = longer(pause), asyncio.get_running_loop().call_later(longer(pause), self._add, key)
            if key in self.troubles.causes:
                self._due.discard(key)
            elif key in self._due:
                self._enqueue(key)
            # Work that needs nothing from outside never gives way by itself.
            await asyncio.sleep(0)
