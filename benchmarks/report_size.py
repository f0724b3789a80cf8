"""The size of an 8-GPU node's report, as a real agent sends it. The real drivers run on the tests' fake kernel."""

import asyncio
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import pytest
from rig.figures import at_most, heading, parser, require, row, run
from rig.fleet import GPUS
from rig.load import connected
from rig.processes import ROOT, TOKEN, new_store, serving

from partita.agent.drivers.interface import Driver
from partita.agent.journal import Journal
from partita.agent.loop import Agent
from partita.agent.settings import AgentSettings
from partita.api.agents import Wanted
from partita.client.connection import Connection
from partita.client.link import HttpLink
from partita.core.messages import Report
from partita.formats.fleets import load_fleet
from partita.simulator.machine import Machine

sys.path.append(str(ROOT / "tests"))
from fakes import bench, kernel, nvml, vgpu  # type: ignore[import-not-found]

# Makes a machine in a folder.
Maker = Callable[[Path, pytest.MonkeyPatch], tuple[Driver, AgentSettings]]


class Recording(HttpLink):
    last: Report

    async def report(self, node: str, message: Report) -> Wanted:
        self.last = message
        return await super().report(node, message)


def simulated(model: str, *models: object) -> Maker:
    def make(folder: Path, _: pytest.MonkeyPatch) -> tuple[Driver, AgentSettings]:
        nodes = [{"name": "node", "devices": [{"model": model, "count": GPUS}]}]
        (folder / "fleet.json").write_text(json.dumps({"models": models, "nodes": nodes}))
        spec = load_fleet(folder / "fleet.json")
        return Machine(spec.nodes["node"], spec.models), AgentSettings()

    return make


def real(plug: Callable[[Any, str], object]) -> Maker:
    def make(folder: Path, patch: pytest.MonkeyPatch) -> tuple[Driver, AgentSettings]:
        machine = kernel.FakeKernel(folder / "root")
        library = vgpu.FakeVgpuNvml(machine, patch)
        for i in range(GPUS):
            plug(library, f"0000:{0x17 + 0x10 * i:02x}:00.0")
        driver, settings = bench.hardware(machine, folder, rules=bench.EVERYTHING)
        return driver, settings

    return make


MANY = {"name": "many", "kind": "gpu", "profiles": {f"p{n}": {"max": 1 + n % 32} for n in range(200)}}
VGPU_TYPES = vgpu.sliced(1145, "NVIDIA L40S", 48, "QABC", (1, 2, 3, 4, 6, 8, 12, 16, 24, 48))
MACHINES = {
    "simulated A100": simulated("nvidia-a100-40gb"),
    "simulated, with many profiles": simulated("many", MANY),
    "NVIDIA driver, T4": real(lambda library, address: library.plug(address, nvml.T4)),
    "NVIDIA driver, A100 with MIG": real(lambda library, address: library.plug(address, nvml.A100, mig=True)),
    "vGPU driver, L40S": real(lambda library, at: library.host(nvml.L40S, VGPU_TYPES, "mdev", address=at, vfs=0)),
}


async def first_report(url: str, node: str, folder: Path, make: Maker) -> Report:
    with pytest.MonkeyPatch.context() as patch:
        driver, settings = make(folder, patch)
        link = Recording(Connection(url, TOKEN))
        agent = Agent(node, node, [driver], Journal(folder, "boot", durable=False), link, settings)
        async with asyncio.TaskGroup() as tasks, asyncio.timeout(60):
            running = tasks.create_task(agent.run())
            await agent.reported.wait()
            running.cancel()
        await link.close()
    return link.last


async def main() -> None:
    heading("Eight GPUs", "Profiles", "Report, bytes")
    with new_store(postgres=False) as store, serving(store) as server:
        for n, (name, make) in enumerate(MACHINES.items()):
            (folder := store.folder / f"node-{n}").mkdir()
            report = await first_report(server.url, folder.name, folder, make)
            require([device.health for device in report.devices] == ["ok"] * GPUS, f"{name}: {report}")
            async with connected(server) as (link,):
                model = await link.get(f"/v1/models/{report.devices[0].model}")
            size = at_most(4096, len(msgspec.json.encode(report)), f"the report of '{name}'")
            row(name, len(model["profiles"]), size)


if __name__ == "__main__":
    parser(__doc__).parse_args()
    run(main())
