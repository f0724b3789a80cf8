"""Thousands of agents wait on one server over TLS: what they cost, and how soon a claim wakes its node's.

They are light agents in this process, each with a connection of its own. They idle for longer than it takes to count
as silent.
"""

import asyncio
import random
import time
from argparse import Namespace

from rig import fleet
from rig.agents import LightAgent
from rig.figures import heading, parser, percentiles, require, row, run
from rig.load import connect, connected, watching
from rig.processes import Server, new_store, serving

# How many shake hands and join at once.
AT_ONCE = 128


class Waiting:
    def __init__(self, server: Server, tasks: asyncio.TaskGroup) -> None:
        self._server, self._tasks = server, tasks
        self._serving: list[asyncio.Task[None]] = []
        self._woken: dict[str, asyncio.Future[float]] = {}

    async def start(self, agents: list[LightAgent]) -> None:
        left = iter(agents)

        async def start_each() -> None:
            for agent in left:
                await agent.start(link := await connect(self._server))
                self._serving.append(self._tasks.create_task(agent.serve(link, self._note)))

        await asyncio.gather(*(start_each() for _ in range(AT_ONCE)))

    def stop(self) -> None:
        for task in self._serving:
            task.cancel()

    def _note(self, agent: LightAgent) -> None:
        if agent.grants and agent.node in self._woken:
            self._woken.pop(agent.node).set_result(time.perf_counter())

    async def wake(self, nodes: list[str]) -> tuple[list[float], list[float]]:
        """The seconds from a claim on each node to its agent having the order, and to `ready`."""
        to_wake, to_ready = [], []
        async with connected(self._server) as (link,):
            for node in nodes:
                woken = self._woken[node] = asyncio.get_running_loop().create_future()
                began = time.perf_counter()
                reply = await link.ask(fleet.claim(node, "1g.5gb", query="?wait=30", nodes=[node]), 201)
                require(reply.json()["state"] == "ready", f"the claim on {node} did not become ready")
                to_wake.append(await woken - began)
                to_ready.append(reply.seconds)
        return to_wake, to_ready


async def revision(server: Server) -> object:
    async with connected(server) as (link,):
        return (await link.get("/v1/status"))["revision"]


async def main(options: Namespace) -> None:
    nodes, idle = fleet.names(options.agents), 1.1 * options.silent_after
    agents = [LightAgent(node, fleet.gpus(node)) for node in nodes]
    with (
        new_store(options.postgres) as store,
        serving(store, tls=True, silent_after_seconds=options.silent_after) as server,
    ):
        # First, so that the devices' memory does not count as the connections'.
        await fleet.fill(server, (fleet.report(agent.node, agent.devices) for agent in agents))
        heading(f"{options.agents:,} agents, on {store.name}", "Result")
        async with asyncio.TaskGroup() as tasks:
            waiting = Waiting(server, tasks)
            memory, cpu, began = server.memory(), server.cpu(), time.perf_counter()
            await waiting.start(agents)
            row("Connecting, joining and reporting, s", time.perf_counter() - began)
            row("Server CPU for that, s", server.cpu() - cpu)

            before, cpu = await revision(server), server.cpu()
            await asyncio.sleep(idle)
            row("Server CPU while they wait, % of a core", 100 * (server.cpu() - cpu) / idle)
            row("Server memory for each, KB", (server.memory() - memory) / len(agents) / 1024)
            row("Server memory in all, MB", server.memory() / 2**20)
            require(await revision(server) == before, "the ledger changed while all was idle: was a node silent?")

            async with watching(server) as stalls:
                times = await waiting.wake(random.Random(0).sample(nodes, min(options.claims, len(nodes))))
            for what, seconds in zip(("its agent waking", "`ready`"), times, strict=True):
                row(f"From a claim to {what}, p50 and p99, ms", "{:.1f}, {:.1f}".format(*percentiles(seconds)))
            row("Slowest `GET /healthz` meanwhile, ms", 1000 * max(stalls))
            async with connected(server) as (link,):
                live = sum(node["live"] for node in await link.items("/v1/nodes"))
            row("Marked silent", len(nodes) - live)
            require(live == len(nodes), "nodes were marked silent")
            waiting.stop()


if __name__ == "__main__":
    flags = parser(__doc__, agents=5000, claims=500, silent_after=60.0)
    flags.add_argument("--postgres", action="store_true")
    run(main(flags.parse_args()))
