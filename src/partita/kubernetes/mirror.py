"""A copy of one kind of object, kept by a list and a watch. It may be behind, so nothing is released on its word."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from partita.kubernetes.api import Api, Json
from partita.kubernetes.chores import longer
from partita.kubernetes.troubles import Troubles

T = TypeVar("T")

_LONGEST_PAUSE = 5
# However often it is doubted, it watches for this many times as long as its list took.
_REST_PER_LIST = 4
# So that a server which ends every watch at once is not hammered.
_BETWEEN_WATCHES = 0.1


def key_of(metadata: Json) -> str:
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])


class Mirror(Generic[T]):
    def __init__(
        self, api: Api, troubles: Troubles, path: str, slim: Callable[[Json], T | None], page: int = 250, **params: str
    ) -> None:
        """`slim` gives what is kept of an object, or None."""
        self._api, self._troubles, self._path, self._slim, self._params = api, troubles, path, slim, params
        self._page = page
        self._work = f"watching {path.rpartition('/')[2]}"
        # By name, or by NAMESPACE/NAME.
        self.items: dict[str, T] = {}
        # Told the old and the new of each change. They only take note.
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        # It has been listed, and nothing has failed since.
        self.is_current = False
        # The loop's time at which the last whole list began.
        self.listed_at = float("-inf")
        # Called after each list.
        self.on_listed: Callable[[], object] = lambda: None
        self._doubted = asyncio.Event()

    def doubt(self) -> None:
        """List it again."""
        self._doubted.set()

    def put(self, key: str, found: Json | None) -> None:
        old, new = self.items.get(key), None if found is None else self._slim(found)
        if old != new:
            if new is None:
                del self.items[key]
            else:
                self.items[key] = new
            for listener in self.listeners:
                listener(old, new)

    async def keep_up(self) -> None:
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            began = loop.time()
            with self._troubles.noted(self._work):
                self._doubted.clear()
                version = await self._list()
                self.is_current, self.listed_at = True, began
                self._troubles.end(self._work)
                self.on_listed()
                await self._watch_until_doubted(version, _REST_PER_LIST * (loop.time() - began))
                pause = 0
                continue
            self.is_current = False
            pause = min(longer(pause if loop.time() - began < _LONGEST_PAUSE else 0), _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _list(self) -> str:
        gone, version = set(self.items), ""
        async for page in self._api.pages(self._path, self._params | {"limit": str(self._page)}):
            version = page["metadata"]["resourceVersion"]
            for one in page["items"]:
                gone.discard(key := key_of(one["metadata"]))
                self.put(key, one)
        for key in gone:
            self.put(key, None)
        return version

    async def _watch_until_doubted(self, version: str, least: float) -> None:
        async def doubt() -> None:
            await asyncio.sleep(least)
            await self._doubted.wait()

        tasks = [asyncio.create_task(self._watch(version)), asyncio.create_task(doubt())]
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self, version: str) -> None:
        while True:
            async for kind, one in self._api.events(self._path, self._params, version):
                version = one["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    self.put(key_of(one["metadata"]), None if kind == "DELETED" else one)
            await asyncio.sleep(_BETWEEN_WATCHES)
