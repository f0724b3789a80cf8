"""The server's CPU for a claim and for an unchanged report, against GET /healthz.

The kinds of request take turns in rounds, so that noise falls on all. The targets hold for the busy server: a lone
client's claim has a commit to itself.
"""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice, repeat

from rig import fleet
from rig.agents import LightAgent
from rig.figures import at_most, heading, parser, percentiles, require, row, run
from rig.load import HEALTHZ, Link, Reply, connected, flood
from rig.processes import Server, Store, new_store, serving

from partita.formats.builtin import builtin_models

BASE, CLAIM = "`GET /healthz`", "claim"
# The nodes that report have GPUs of their own kind, so that they hold the same from round to round.
A30 = builtin_models()["nvidia-a30"].digest
REPORTING, HELD = 128, 16


@dataclass
class Cost:
    server: float = 0
    store: float = 0
    generator: float = 0
    seconds: float = 0
    replies: list[Reply] = field(default_factory=list)


async def unchanged_reports(links: list[Link], held: int) -> dict[str, Iterator[bytes]]:
    link = links[0]
    scripts = {node: fleet.report(node, fleet.gpus(node, A30)) for node in fleet.names(REPORTING, f"script-{held}")}
    agents = [LightAgent(node, fleet.gpus(node, A30)) for node in fleet.names(REPORTING, f"agent-{held}")]
    await flood(links, scripts.values())
    for agent in agents:
        await agent.start(link)
    nodes = [*scripts, *(agent.node for agent in agents)]
    await flood(links, (fleet.claim(f"{n}.{i}", "2g.12gb", nodes=[n]) for n in nodes for i in range(held)), 201)
    for agent in agents:
        await agent.ask(link, agent.report())
        await agent.ask(link, agent.report(agent.statuses()))
    state = f"{held} claims" if held else "idle"
    return {
        f"script's report, {state}": cycle(scripts.values()),
        f"agent's report, {state}": (agent.report() for agent in cycle(agents)),
    }


async def measure(
    store: Store, server: Server, links: list[Link], kinds: dict[str, Iterator[bytes]], rounds: int, each: int
) -> dict[str, Cost]:
    costs: dict[str, Cost] = defaultdict(Cost)
    for turn in range(1 + rounds):
        for kind, source in kinds.items():
            # The first round warms up.
            messages, cost = list(islice(source, each)), costs[kind] if turn else Cost()
            revision = (await links[0].get("/v1/status"))["revision"]
            cost.store -= store.cpu()
            cost.server -= server.cpu()
            cost.generator -= time.process_time()
            done = await flood(links, messages, 201 if kind == CLAIM else 200)
            cost.generator += time.process_time()
            cost.server += server.cpu()
            cost.store += store.cpu()
            cost.seconds += done.seconds
            cost.replies += done.replies
            if "report" in kind:
                require((await links[0].get("/v1/status"))["revision"] == revision, f"{kind} changed the ledger")
                require(not any(reply.json().get("report") for reply in done.replies), f"{kind} was not taken")
    return costs


def show(store: Store, clients: int, costs: dict[str, Cost]) -> None:
    for kind, cost in costs.items():
        count, ratio = len(cost.replies), cost.server / costs[BASE].server
        if clients > 1:
            at_most(6 if kind == CLAIM else 3, ratio, f"the ratio of '{kind}' on {store.name}")
        server, database, generator = (1e6 * cpu / count for cpu in (cost.server, cost.store, cost.generator))
        latency = percentiles(reply.seconds for reply in cost.replies)
        row(clients, kind, server, ratio, database if store.pid else "", generator, count / cost.seconds, *latency)


async def main(options: Namespace) -> None:
    granted: list[Reply] = []
    with new_store(options.postgres) as store:
        with serving(store) as server:
            await fleet.fill(server, (fleet.report(node, fleet.gpus(node)) for node in fleet.names(options.nodes)))
            kinds = {BASE: repeat(HEALTHZ), CLAIM: fleet.claims()}
            async with connected(server, options.clients) as links:
                for held in (0, HELD):
                    kinds |= await unchanged_reports(links, held)
            print(f"{store.name}, {options.nodes:,} nodes. The server is process {server.pid}.")
            cpu = ("Server CPU, µs", "Ratio", "PostgreSQL CPU, µs", "Load CPU, µs")
            heading("Clients", "Request", *cpu, "A second", "p50, ms", "p99, ms")
            for clients, each in ((options.clients, options.requests), (1, options.requests // 10)):
                async with connected(server, clients) as links:
                    costs = await measure(store, server, links, kinds, options.rounds, each)
                show(store, clients, costs)
                granted += costs[CLAIM].replies
        with serving(store) as server:
            await fleet.check_claims(server, granted)


if __name__ == "__main__":
    flags = parser(__doc__, nodes=1000, clients=64, rounds=6, requests=2000)
    flags.add_argument("--postgres", action="store_true")
    run(main(flags.parse_args()))
