"""An hour's worth of churn, as fast as it goes. It fails unless the server's memory is flat.

Claims have ever-new names, labels and `where` values. Agents confirm each build and clean-up. In each second that the
run stands for, a device gets a new driver version, and in each tenth second an agent restarts.
"""

import asyncio
import random
import time
from argparse import Namespace
from collections import deque
from statistics import median

from rig import fleet
from rig.agents import LightAgent
from rig.figures import at_most, heading, parser, require, row, run
from rig.load import Link, connect, connected, request
from rig.processes import Server, Store, new_store, serving

CLIENTS, SAMPLES, WAIT = 128, 12, "?wait=30"
# The last third of the samples against the second. The first is for caches to fill.
MOST_GROWTH = 1.03


class Agents:
    def __init__(self, server: Server, tasks: asyncio.TaskGroup) -> None:
        self._server, self._tasks = server, tasks
        self._running: dict[LightAgent, tuple[asyncio.Task[None], Link]] = {}
        self._chance, self._turn = random.Random(0), asyncio.Lock()

    async def start(self, agent: LightAgent) -> None:
        await agent.start(link := await connect(self._server))
        self._running[agent] = self._tasks.create_task(agent.serve(link)), link

    def _stop(self, agent: LightAgent) -> None:
        task, link = self._running.pop(agent)
        task.cancel()
        link.transport.abort()

    def stop_all(self) -> None:
        for agent in list(self._running):
            self._stop(agent)

    async def disturb(self, link: Link, second: int) -> None:
        # One at a time, so that no agent reports while it restarts.
        async with self._turn:
            agent = self._chance.choice(list(self._running))
            devices, at = list(agent.devices), self._chance.randrange(fleet.GPUS)
            devices[at] = fleet.with_attributes(devices[at], driver_version=f"570.{second}")
            agent.find(tuple(devices))
            if second % 10:
                await agent.ask(link, agent.report(agent.statuses()))
            else:
                self._stop(agent)
                await self.start(agent)


def new_claim(n: int, profile: str) -> bytes:
    where = {"numa": n % 2, "uuid": {"not": f"GPU-{n}"}} if n % 10 == 0 else None
    labels = {"job": f"job-{n}", f"key-{n}": "yes"}
    return fleet.claim(f"job-{n}", profile, where, WAIT, labels=labels, policy="spread" if n % 3 == 0 else "pack")


async def churn(server: Server, store: Store, agents: Agents, options: Namespace) -> list[int]:
    """Returns the samples of memory."""
    total, memory, began = options.minutes * 60 * options.rate, list[int](), time.perf_counter()
    left, held = zip(range(1, total + 1), fleet.profiles(), strict=False), deque[int]()

    async def release(link: Link, down_to: int) -> None:
        while len(held) > down_to:
            await link.ask(request("DELETE", f"/v1/claims/job-{held.popleft()}{WAIT}"), 204)

    async def client(link: Link) -> None:
        for n, profile in left:
            if n % (total // SAMPLES) == 0:
                memory.append(server.memory())
                sizes = memory[-1] / 2**20, store.size() / 2**20
                row(n // options.rate // 60, n, *sizes, time.perf_counter() - began, server.cpu())
            require((await link.ask(new_claim(n, profile), 201)).json()["state"] == "ready", f"job-{n} is not ready")
            held.append(n)
            # About half of the fleet stays in use.
            await release(link, 10 * options.nodes)
            if n % options.rate == 0:
                await agents.disturb(link, n // options.rate)

    heading("Minute", "Claims", "Server memory, MB", "Database, MB", "Real seconds", "Server CPU, s")
    async with connected(server, min(CLIENTS, options.nodes)) as links:
        await asyncio.gather(*map(client, links))
        await fleet.check_claims(server, [])
        await asyncio.gather(*(release(link, 0) for link in links))
        whole = (await links[0].get("/v1/availability"))["profiles"].get("whole")
        require(whole == options.nodes * fleet.GPUS, "not all of the capacity came back")
    return memory


async def main(options: Namespace) -> None:
    settings = {"silent_after_seconds": 60, "history_days": options.history_seconds / 86400}
    with new_store(options.postgres) as store, serving(store, **settings) as server:
        print(f"{store.name}, {options.nodes} nodes. It stands for {options.rate} claims and releases a second.")
        async with asyncio.TaskGroup() as tasks:
            agents = Agents(server, tasks)
            for node in fleet.names(options.nodes):
                await agents.start(LightAgent(node, fleet.gpus(node)))
            memory = await churn(server, store, agents, options)
            agents.stop_all()
    third = SAMPLES // 3
    growth = at_most(MOST_GROWTH, median(memory[-third:]) / median(memory[third:-third]), "the growth of memory")
    print(f"\nMemory in the last third is {growth:.3f} times that in the second.")


if __name__ == "__main__":
    flags = parser(__doc__, minutes=60, rate=50, nodes=200, history_seconds=20.0)
    flags.add_argument("--postgres", action="store_true")
    run(main(flags.parse_args()))
