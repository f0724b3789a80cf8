"""A simulated machine: the driver for its cards, and the things that can happen to them."""

import asyncio
import random
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace

from partita.agent.drivers.interface import DriverError, Found, Job
from partita.api.agents import Order
from partita.core.claims import Attach
from partita.core.inventory import DeviceReport, Loaded
from partita.core.model import Model
from partita.simulator.card import Card, CardState

# `finish` is a build's second step, so failing there leaves a partition half made.
Step = Literal["discover", "inspect", "build", "finish", "remove"]


@dataclass
class Faults:
    # Seconds that each build and removal takes.
    delay: float = 0
    # The chance that a build fails.
    failure_rate: float = 0
    chance: random.Random = field(default_factory=random.Random)


class _Saved(Struct):
    boot: str
    # By device id and model digest: another model under the same id is another card.
    cards: dict[str, dict[str, CardState]]


class Machine:
    simulated = True

    def __init__(
        self,
        devices: Iterable[DeviceReport],
        models: Mapping[str, Model],
        faults: Faults | None = None,
    ) -> None:
        self.faults = faults or Faults()
        self.boot = str(uuid.uuid4())
        self.cards: dict[str, Card] = {}
        self._file: Path | None = None
        self._slots = count()
        self._failing: Counter[tuple[str, Step]] = Counter()
        for report in devices:
            self.plug(report, models[report.model])

    def keep_in(self, file: Path) -> None:
        """From now on its state outlives the process, as real hardware outlives its agent."""
        self._file = file
        if file.exists():
            saved = json.decode(file.read_bytes(), type=_Saved)
            self.boot = saved.boot
            for device, card in self.cards.items():
                card.state = saved.cards.get(device, {}).get(card.model.digest, card.state)
        self.save()

    def save(self) -> None:
        if self._file:
            cards = {device: {card.model.digest: card.state} for device, card in self.cards.items()}
            draft = self._file.with_suffix(".new")
            draft.write_bytes(json.encode(_Saved(self.boot, cards)))
            draft.replace(self._file)

    # The driver.

    def recall(self, serials: Mapping[str, str]) -> None:
        """Its ids come from the fleet file."""

    async def discover(self) -> list[Found]:
        self._maybe_fail("", "discover")
        return [_found(card) for card in self.cards.values()]

    async def inspect(self, device: str) -> Found | None:
        self._maybe_fail(device, "inspect")
        return _found(self.cards[device]) if device in self.cards else None

    async def locate(self, order: Order, given: Attach) -> str:
        return self._card(order.device).locate(order, given)

    async def build(self, job: Job) -> None:
        order = job.order
        self._maybe_fail(order.device, "build")
        if order.image and order.image.file and not order.is_loaded(self._working(order.device).state.loaded):
            await job.fetch()
        made = self._working(order.device).begin(order)
        await job.record(made.present.handle)
        self.save()
        await self._take_time()
        self._maybe_fail(order.device, "finish")
        if self.faults.failure_rate and self.faults.chance.random() < self.faults.failure_rate:
            raise DriverError("simulated failure")
        made.complete = True
        self.save()

    async def verify(self, order: Order, handle: str) -> Attach:
        return self._working(order.device).verify(order, handle)

    async def remove(self, order: Order, handle: str) -> None:
        await self._take_time()
        self._maybe_fail(order.device, "remove")
        self._card(order.device).remove(order, handle)
        self.save()

    async def scrub(self, order: Order) -> None:
        """A simulated card keeps nothing of its tenants."""

    def _card(self, device: str) -> Card:
        if device not in self.cards:
            raise DriverError("no such device")
        return self.cards[device]

    def _working(self, device: str) -> Card:
        card = self._card(device)
        if card.report.health != "ok":
            raise DriverError("the card has failed")
        return card

    async def _take_time(self) -> None:
        if self.faults.delay:
            await asyncio.sleep(self.faults.delay)

    def _maybe_fail(self, device: str, step: Step) -> None:
        if self._failing[device, step] > 0:
            self._failing[device, step] -= 1
            raise DriverError(f"simulated failure to {step}")

    # What happens to it from outside.

    def fail(self, step: Step, device: str = "", times: int = 1) -> None:
        """Make the next attempts at a step fail."""
        self._failing[device, step] = times

    def plug(self, report: DeviceReport, model: Model) -> None:
        self.cards[report.id] = Card(next(self._slots), report, model)

    def set_fault(self, device: str, fault: str | None) -> None:
        card = self.cards[device]
        card.report = replace(card.report, health="failed" if fault else "ok", fault=fault)

    def set_busy(self, device: str, handle: str, busy: bool) -> None:
        self.cards[device].state.made[handle].busy = busy

    def reprogram(self, device: str, region: Loaded) -> None:
        """As a vendor's tool would, with no regard for who uses the region."""
        state = self.cards[device].state
        state.loaded = [old for old in state.loaded if old.place != region.place] + [region]

    def reboot(self) -> None:
        self.boot = str(uuid.uuid4())
        for card in self.cards.values():
            card.power_on()
        self.save()


def _found(card: Card) -> Found:
    state, report = card.state, card.report
    if (report.layout, list(report.loaded)) != (state.layout, state.loaded):
        report = replace(report, layout=state.layout, loaded=tuple(state.loaded))
    pci_id = report.attributes.get("pci_id") or card.model.attributes.get("pci_id")
    partitions = tuple(made.present for made in state.made.values())
    return Found(report, card.model, card.address, str(pci_id) if pci_id else None, partitions)
