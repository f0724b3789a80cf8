"""Every node sends its whole list of devices every second, each device with 20 attributes, while claims flow.

Both come at a fixed rate, and a latency counts from when its request was due.
"""

import asyncio
import random
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

from rig import fleet
from rig.agents import LightAgent
from rig.figures import heading, parser, percentiles, require, row, run
from rig.load import Reply, connected, paced
from rig.processes import Server, new_store, serving

CHANGING = {"none": 0, "1%": 0.01, "all": 1}


def reports(agents: list[LightAgent], share: float, seconds: int) -> Iterator[bytes]:
    """A device that changes has a new value for one attribute."""
    chance = random.Random(0)
    for agent in agents * seconds:
        found = (
            fleet.with_attributes(device, retired=chance.getrandbits(40)) if chance.random() < share else device
            for device in agent.devices
        )
        agent.find(tuple(found))
        yield agent.report()


async def check_devices(server: Server, agents: list[LightAgent]) -> None:
    async with connected(server) as (link,):
        known = {(one["node"], one["id"]): one["attributes"]["retired"] for one in await link.items("/v1/devices")}
    sent = {(agent.node, device.id): device.attributes["retired"] for agent in agents for device in agent.devices}
    require(known == sent, "the server's devices are not as they were last reported")


async def main(options: Namespace) -> None:
    agents = [LightAgent(node, fleet.wide(node, options.devices)) for node in fleet.names(options.nodes)]
    claims, granted = fleet.claims(), list[Reply]()
    with new_store(options.postgres) as store, serving(store) as server:
        async with connected(server) as (link,):
            for agent in agents:
                await agent.start(link)
            granted.append(await link.ask(next(claims), 201))
        size = len(agents[0].report())
        print(f"{store.name}, {options.nodes} reports of {size:,} bytes and {options.claim_rate} claims a second.")
        latencies = (f"{what} {p}, ms" for what in ("Claim", "Report") for p in ("p50", "p99"))
        heading("Devices changing", "Reports a second", "Server CPU, % of a core", "PostgreSQL CPU, %", *latencies)
        for name, share in CHANGING.items():
            messages = list(reports(agents, share, options.seconds))
            asked = list(islice(claims, options.claim_rate * options.seconds))
            async with connected(server, min(192, options.nodes)) as nodes, connected(server, 64) as clients:
                before = server.cpu(), store.cpu()
                reported, claimed = await asyncio.gather(
                    paced(nodes, messages, options.nodes), paced(clients, asked, options.claim_rate, 201)
                )
                seconds = max(reported.seconds, claimed.seconds)
                own, database = (100 * used / seconds for used in (server.cpu() - before[0], store.cpu() - before[1]))
            times = (*percentiles(claimed.latencies), *percentiles(reported.latencies))
            row(name, len(messages) / reported.seconds, own, database if store.pid else "", *times)
            granted += claimed.replies
            await check_devices(server, agents)
        await fleet.check_claims(server, granted)


if __name__ == "__main__":
    flags = parser(__doc__, nodes=500, devices=10, seconds=10, claim_rate=100)
    flags.add_argument("--postgres", action="store_true")
    run(main(flags.parse_args()))
