"""The agent's loop. It dials out only, and is level-triggered: each message says all, so any may be lost."""

import asyncio
import hashlib
import logging
import random
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

from msgspec import json

from partita.agent.cdi import CdiFolder
from partita.agent.drivers.interface import BadImage, Driver, DriverError, Found
from partita.agent.images import check_image
from partita.agent.journal import Journal
from partita.agent.keeper import Keeper, Shared
from partita.agent.kubelet.claims import Preparer
from partita.agent.kubelet.health import Health
from partita.agent.metrics import write_metrics
from partita.agent.settings import AgentSettings
from partita.api.agents import Order, Poll, Wanted, WantedGrant
from partita.client.errors import PartitaError, Refused
from partita.client.link import KubeletLink, Link
from partita.core.errors import NodeTaken, NotFound, NotJoined, OtherLedger
from partita.core.inventory import DeviceReport
from partita.core.messages import GrantStatus, Join, Report, Seen, Sender
from partita.formats.signatures import TrustedKeys, Untrusted

T = TypeVar("T")

# Trying the same again would not help with these.
_FINAL = (NotJoined.code, NodeTaken.code, OtherLedger.code, "unauthorized")
_NOT_SERVED = (NotFound.code, Untrusted.code, "unauthorized")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        node: str,
        machine: str,
        drivers: Sequence[Driver],
        journal: Journal,
        link: Link,
        settings: AgentSettings,
    ) -> None:
        self.node = node
        self._machine = machine
        self._drivers = drivers
        self._journal = journal
        self._link = link
        self._settings = settings
        self._trusted = TrustedKeys(settings.trusted_keys)
        self._session = str(uuid.uuid4())
        self._keepers: dict[str, Keeper] = {}
        self._all_scanned = False
        self._wanted: dict[str, dict[str, WantedGrant]] = {}
        self._period = 0.0
        self._sequence = 0
        # What the server last acknowledged.
        self._digest: str | None = None
        self._statuses: tuple[GrantStatus, ...] = ()
        self._changed = asyncio.Event()
        # Set while the server has all that it asked for.
        self.reported = asyncio.Event()

    async def run(self) -> NoReturn:
        """Until it is cancelled, which leaves every partition alone.

        Raises Refused if the server turns it away for good, and JournalError if it cannot keep its journal.
        """
        try:
            async with asyncio.TaskGroup() as tasks:
                cdi = CdiFolder(Path(self._settings.cdi_dir)) if self._settings.cdi_dir else None
                self._shared = Shared(self._journal, self._settings, tasks, self._changed.set, self._fetch, cdi)
                if cdi and self._settings.kubelet_dir:
                    # Before the join: a kubelet that misses its plugin deletes the node's slices.
                    tasks.create_task(self._serve_kubelet(Path(self._settings.kubelet_dir), cdi))
                await self._join()
                await self._first_scan()
                tasks.create_task(self._keep_scanning())
                await self._talk()
        except ExceptionGroup as group:
            raise _first(group) from None

    async def _serve_kubelet(self, folder: Path, cdi: CdiFolder) -> NoReturn:
        try:
            from partita.agent.kubelet.serving import Plugin
        except ModuleNotFoundError:
            raise DriverError("the kubelet plugin needs grpcio: pip install 'partita[kubernetes]'") from None
        node, link = self.node, self._link
        assert isinstance(link, KubeletLink)
        await Plugin(folder, Preparer(node, link, cdi), Health(node, link, self._reports)).run()

    def _reports(self) -> dict[str, DeviceReport] | None:
        """None while a device that is missing may well be there."""
        reports = {device: keeper.found.report for device, keeper in self._keepers.items() if keeper.found}
        return reports if self._all_scanned else None

    async def _first_scan(self) -> None:
        """Nothing is reported before it, since a device that is left out is gone."""
        orders = [grant.order for grants in self._wanted.values() for grant in grants.values()]
        for driver in self._drivers:
            driver.recall({order.device: order.serial for order in orders if order.serial})
        await self._scan()
        while not self._all_scanned:
            await asyncio.sleep(self._settings.retry_seconds)
            await self._scan()
        self._hand_out()

    async def _talk(self) -> NoReturn:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._keep_reporting())
                    tasks.create_task(self._keep_polling())
            except ExceptionGroup as group:
                error = _first(group)
                if not isinstance(error, Refused) or error.code != NotJoined.code:
                    raise error from None
            await self._join()

    async def _join(self) -> None:
        journal = self._journal
        message = Join(self._machine, journal.boot, journal.agent, journal.run, self._session, journal.seen)
        self._accept(await self._persist(lambda: self._link.join(self.node, message)))
        log.info("joined as the node %s", self.node)

    async def _keep_scanning(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.rescan_seconds * random.uniform(0.75, 1))
            unchanged = await self._scan()
            self._hand_out()
            for device, keeper in self._keepers.items():
                if device not in unchanged:
                    keeper.poke()

    async def _scan(self) -> set[str]:
        """Returns the devices that need no closer look. Any other's keeper looks for itself: it may be mid-build."""
        unchanged: set[str] = set()
        all_scanned = True
        seen: list[Found] = []
        for driver in self._drivers:
            try:
                cards = await driver.discover()
            except Exception as error:
                log.warning("%s cannot list its devices: %s", type(driver).__name__, error)
                all_scanned = False
                continue
            seen += cards
            for found in cards:
                keeper = self._keepers.get(found.report.id)
                if keeper is None or (keeper.found is None and keeper.is_idle):
                    keeper = self._keepers[found.report.id] = Keeper(found.report.id, driver, found, self._shared)
                    self._changed.set()
                keeper.driver = driver
                if keeper.found == found and keeper.is_idle:
                    unchanged.add(keeper.device)
        self._all_scanned = all_scanned
        if self._settings.metrics_file:
            write_metrics(self._settings.metrics_file, seen)
        for device in [name for name, keeper in self._keepers.items() if keeper.found is None and keeper.is_idle]:
            del self._keepers[device]
        return unchanged

    async def _fetch(self, order: Order) -> bytes:
        name, file = order.bitstream or "", order.image and order.image.file
        if not file:
            raise BadImage(f"the bitstream {name} has no file; upload one")
        try:
            content = await self._persist(partial(self._link.download, name, file.checksum), final=_NOT_SERVED)
        except Refused as error:
            raise BadImage(f"the server does not give its file. {error}") from None
        await asyncio.to_thread(check_image, name, file, content, self._trusted)
        return content

    def _accept(self, wanted: Wanted) -> None:
        """Take a wanted state, unless it is older than the one in hand."""
        self._period = wanted.period
        if wanted.report:
            self._digest = None
            self.reported.clear()
            self._changed.set()
        seen = self._journal.seen
        if wanted.grants is None or (seen and seen.is_after(wanted.epoch, wanted.number)):
            return
        if seen and wanted.epoch != seen.epoch:
            log.warning("the ledger has begun epoch %d, as after a restore; all here is reported again", wanted.epoch)
        self._journal.see(Seen(wanted.ledger, wanted.epoch, wanted.number))
        self._wanted = {}
        for grant in wanted.grants:
            self._wanted.setdefault(grant.order.device, {})[grant.order.grant] = grant
        if self._shared.cdi:
            self._shared.cdi.want(wanted.grants)
        self._hand_out()

    def _hand_out(self) -> None:
        # While a driver cannot list its devices, one that is missing may well be there, and in need of cleaning.
        for device in self._wanted.keys() - self._keepers.keys() if self._all_scanned else ():
            self._keepers[device] = Keeper(device, None, None, self._shared)
        for device, keeper in self._keepers.items():
            if (wanted := self._wanted.get(device, {})) != keeper.wanted:
                keeper.want(wanted)
                self._changed.set()

    async def _keep_polling(self) -> NoReturn:
        while True:
            await self.reported.wait()
            message = Poll(self._sender(), self._digest)
            wanted = await self._persist(partial(self._link.poll, self.node, message, self._period))
            self._accept(wanted)
            if wanted.grants is None:
                # A quiet period: say again whatever the ledger has still not taken in.
                self._statuses = ()
                self._changed.set()

    async def _keep_reporting(self) -> NoReturn:
        while True:
            await self._changed.wait()
            await self._persist(self._report)

    async def _report(self) -> None:
        self._changed.clear()
        keepers = self._keepers.values()
        devices = tuple(filter(None, (keeper.report() for keeper in keepers)))
        statuses = tuple(status for keeper in keepers for status in keeper.statuses())
        digest = hashlib.sha256(json.encode(devices)).hexdigest()[:32]
        if digest != self._digest or (statuses and statuses != self._statuses):
            self._sequence += 1
            self._digest = None
            self.reported.clear()
            wanted = await self._send(Report(devices, statuses, self._sender(), digest))
            self._digest = digest
            self.reported.set()
            self._accept(wanted)
        self._statuses = statuses

    async def _send(self, report: Report) -> Wanted:
        try:
            return await self._link.report(self.node, report)
        except Refused as error:
            models = {
                keeper.found.model.digest: keeper.found.model for keeper in self._keepers.values() if keeper.found
            }
            unknown = [models[digest] for digest in error.unknown_models if digest in models]
            if not unknown:
                raise
        for model in unknown:
            await self._link.add_model(model)
        return await self._link.report(self.node, report)

    def _sender(self) -> Sender:
        seen = self._journal.seen
        assert seen is not None, "the agent speaks only after it has joined"
        return Sender(self._session, seen, self._sequence)

    async def _persist(self, call: Callable[[], Awaitable[T]], final: Collection[str] = _FINAL) -> T:
        """Repeat a call until it is answered. Each new kind of trouble is logged once."""
        pause, said = _FIRST_PAUSE, ""
        while True:
            try:
                return await call()
            except PartitaError as error:
                if isinstance(error, Refused) and error.code in final:
                    raise
                if str(error) != said:
                    log.warning("%s; the agent keeps trying", (said := str(error)).removesuffix("."))
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)


def _first(group: ExceptionGroup[Exception]) -> Exception:
    error = group.exceptions[0]
    return _first(error) if isinstance(error, ExceptionGroup) else error
