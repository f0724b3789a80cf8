"""A node: its machine, and an agent that is started again whenever it ends."""

import asyncio
import errno
import shutil

from partita.agent.drivers.interface import DriverError
from partita.agent.files import replace_file
from partita.agent.journal import Journal, JournalError
from partita.agent.loop import Agent
from partita.agent.settings import AgentSettings
from partita.client.errors import Refused
from partita.core.inventory import DeviceReport
from partita.simulator.card import Card
from partita.simulator.machine import Machine

from .fleet import MODELS
from .loop import Process
from .network import Link

_CHANGE_SECONDS = 4


def journal_writes(world):
    def write(path, content, *, durable):
        full = OSError(errno.ENOSPC, "No space left on device")
        world.faults.at("journal", "before", full)
        replace_file(path, content, durable=False)
        world.note("writes its journal", content)
        world.faults.at("journal", "after", full)

    return write


class WatchedCard(Card):
    def __init__(self, world, report, model):
        self._judge = world.judge
        self._judge.cards.append(self)
        super().__init__(len(self._judge.cards), report, model)

    def begin(self, order):
        made = super().begin(order)
        self._judge.hardware.built(self, made, order.grant)
        return made

    def power_on(self):
        self._judge.hardware.wiped(self)
        super().power_on()


class Hardware(Machine):
    def __init__(self, world, name, kinds):
        super().__init__([], {})
        self._world = world
        for n, kind in enumerate(kinds):
            device = f"{name}-{kind}-{n}"
            report = DeviceReport(device, device, MODELS[kind].digest, serial=device)
            self.cards[device] = WatchedCard(world, report, MODELS[kind])

    def _maybe_fail(self, device, step):
        error = DriverError(f"simulated failure to {step}")
        if step not in ("discover", "inspect"):
            self._world.faults.at("hardware", "before", error)
        elif self._world.faults.fires("reading-fails"):
            raise error

    async def _take_time(self):
        is_slow = self._world.faults.fires("hardware-slow")
        await asyncio.sleep(self._world.chance.uniform(0, 2 * _CHANGE_SECONDS if is_slow else 0.1))

    async def _answer(self, call):
        """What a driver has read is a little old when the agent gets it."""
        result = await call
        await asyncio.sleep(self._world.chance.uniform(0, 0.005))
        return result

    async def discover(self):
        return await self._answer(super().discover())

    async def inspect(self, device):
        return await self._answer(super().inspect(device))

    async def verify(self, order, handle):
        return await self._answer(super().verify(order, handle))

    async def build(self, job):
        async def record(handle):
            self._changed()
            await job.record(handle)
            self._world.judge.hardware.journalled(job.order.grant)

        await super().build(job._replace(record=record))
        self._changed()

    async def remove(self, order, handle):
        await super().remove(order, handle)
        self._changed()

    def _changed(self):
        self._world.faults.at("hardware", "after", DriverError("simulated failure"))


class Host:
    """`name` is the machine's, and `node` the name that its agent asks for."""

    def __init__(self, world, name, node=None):
        self._world, self.name, self.node = world, name, node or name
        self.kinds = (
            ["fpga", "vgpu"] if world.plan.strike else world.chance.choices(list(MODELS), k=world.chance.randint(1, 3))
        )
        self.machine = Hardware(world, name, self.kinds)
        # Wherever they are plugged in now.
        self.cards = list(self.machine.cards.values())
        self._folder = world.folder / name
        # Frequent scans would mend, and so hide, some of the agent's own faults.
        rescan = world.chance.choice([2, 15])
        self._settings = AgentSettings(rescan_seconds=rescan, retry_seconds=1, change_seconds=_CHANGE_SECONDS)
        self.process = None

    def start(self):
        """Does nothing if it runs."""
        if not (self.process and self.process.alive):
            self.process, self._restarts = Process(self._world.loop, f"{self.name}", self._ended), True
            self.process.spawn(self._run())

    def stop(self):
        self._restarts = False
        self.process.kill()

    def reboot(self):
        self.process.kill()
        self.machine.reboot()

    def lose_journal(self):
        self.process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _ended(self):
        world = self._world
        world.note(f"the agent of {self.name} is dead")
        pause = world.chance.uniform(0.1, world.chance.choice([0.2, 2, 2, 20]) if world.faults.active else 2)
        world.outside.later(pause, lambda: self._restarts and self.start())

    async def _run(self):
        world = self._world
        try:
            journal = Journal(self._folder, self.machine.boot)
            link = Link(world.network, self.name)
            await Agent(self.node, self.name, [self.machine], journal, link, self._settings).run()
        except (JournalError, Refused) as error:
            world.reach("agent-gave-up", str(error).replace(str(world.folder), ""))
            self.process.kill()
