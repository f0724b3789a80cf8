"""The health of the node's cards, under the names that the ResourceSlices have for their parts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping

from partita.agent.kubelet.messages import HEALTHY, UNHEALTHY, DeviceHealth, DeviceId, Healths
from partita.api.kubelet import PublishedDevices
from partita.client.errors import PartitaError
from partita.client.link import KubeletLink
from partita.core.inventory import DeviceReport

# The kubelet forgets what it has not heard for 30 s.
REPEAT_SECONDS = 10.0
LOOK_SECONDS = 0.5
_ASK_SECONDS = 5


class Health:
    def __init__(self, node: str, link: KubeletLink, reports: Callable[[], Mapping[str, DeviceReport] | None]) -> None:
        self._node = node
        self._link = link
        self._reports = reports
        self._published: PublishedDevices | None = None
        # The names that were prepared since the server was last asked.
        self._fresh: set[str] = set()
        self._next_try = 0.0

    def prepared(self, name: str) -> None:
        """The kubelet shows health only for devices that pods have, so no other new name is worth a call."""
        self._fresh.add(name)

    async def watch(self) -> AsyncIterator[Healths]:
        said, due = None, 0.0
        while True:
            if self._reports() is not None:
                await self._learn_names()
            if self._published and (reports := self._reports()) is not None:
                now = self._published, {card: _fault(reports.get(card)) for card in self._published.devices}
                if now != said or time.monotonic() >= due:
                    said, due = now, time.monotonic() + REPEAT_SECONDS
                    yield _message(*now)
            await asyncio.sleep(LOOK_SECONDS)

    async def _learn_names(self) -> None:
        if self._published:
            self._fresh.difference_update(*self._published.devices.values())
        if (self._published and not self._fresh) or time.monotonic() < self._next_try:
            return
        asked_for = set(self._fresh)
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                self._published = await self._link.published(self._node)
        except (PartitaError, TimeoutError):  # the agent's loop tells of a server that is down
            self._next_try = time.monotonic() + REPEAT_SECONDS
        else:
            self._fresh -= asked_for


def _fault(report: DeviceReport | None) -> str:
    if report is None:
        return "the device is gone"
    return "" if report.health == "ok" else report.fault or f"the device is {report.health}"


def _message(published: PublishedDevices, faults: Mapping[str, str]) -> Healths:
    now = int(time.time())
    return Healths(
        [
            DeviceHealth(DeviceId(published.pool, name), UNHEALTHY if faults[card] else HEALTHY, now, faults[card])
            for card, names in published.devices.items()
            for name in names
        ]
    )
