"""Claims a second on one fleet: Partita, kube-scheduler's DRA and OpenStack Placement, one after another.

Each gets the same mix of MIG profiles, and commits a claim to disk before it counts. None has agents. The first run
installs the peers in ~/.cache/partita/peers, with micromamba and uv.
"""

import time
from argparse import Namespace
from contextlib import AsyncExitStack
from itertools import islice

from peers import kubernetes, placement
from peers.common import Rate, since
from rig import fleet
from rig.figures import Wrong, at_least, figure, heading, parser, row, run
from rig.load import connected, flood
from rig.processes import new_store, serving

SQLITE, POSTGRES, REPLICAS = "Partita on SQLite", "Partita on PostgreSQL", "Partita on PostgreSQL, two replicas"


async def partita(name: str, nodes: int, claims: int, clients: int) -> Rate:
    """Afterwards the servers are killed, and a new one must have every claim."""
    messages = list(islice(fleet.claims(), claims))
    with new_store(postgres=name != SQLITE) as store:
        async with AsyncExitStack() as stack:
            servers = [stack.enter_context(serving(store)) for _ in range(2 if name == REPLICAS else 1)]

            def cpu() -> dict[str, float]:
                used = {"Partita": sum(server.cpu() for server in servers), "PostgreSQL": store.cpu()}
                return {program: seconds for program, seconds in used.items() if seconds} | {
                    "load": time.process_time()
                }

            await fleet.fill(servers[0], (fleet.report(node, fleet.gpus(node)) for node in fleet.names(nodes)))
            links = []
            for server in servers:
                links += await stack.enter_async_context(connected(server, clients // len(servers)))
            warming = await flood(links, messages[: claims // 10], 201)
            before = cpu()
            timed = await flood(links, messages[claims // 10 :], 201)
            rate = Rate(name, clients, len(timed.replies), timed.seconds, since(before, cpu()))
        with serving(store) as server:
            await fleet.check_claims(server, warming.replies + timed.replies)
    return rate


def kube_scheduler(nodes: int, claims: int) -> Rate:
    for _ in range(2):
        if rate := kubernetes.measure(nodes, claims):
            return rate
    raise Wrong("twice, kube-scheduler was not seen to bind every pod")


async def main(options: Namespace) -> None:
    best: dict[str, float] = {}

    def note(rate: Rate) -> float:
        cpu = "; ".join(f"{program} {figure(1e6 * used / rate.claims)}" for program, used in rate.cpu.items())
        row(rate.name, rate.clients, rate.claims, rate.seconds, rate.per_second, cpu)
        best[rate.name] = max(best.get(rate.name, 0), rate.per_second)
        return rate.per_second

    heading(f"On {options.nodes:,} nodes", "Clients", "Claims", "Seconds", "A second", "CPU for a claim, µs")
    for name in (SQLITE, POSTGRES, REPLICAS):
        for clients in options.clients:
            note(await partita(name, options.nodes, options.claims_per_node * options.nodes, clients))
    if options.alone:
        return
    kube = note(kube_scheduler(options.nodes, options.pods))
    openstack = max(map(note, placement.measure(options.nodes, options.placement_seconds)))
    heading("Each at its best", "Against kube-scheduler", "Against Placement")
    for name in (SQLITE, POSTGRES, REPLICAS):
        row(name, best[name] / kube, "" if name == SQLITE else best[name] / openstack)
    at_least(100, best[SQLITE] / kube, f"{SQLITE} against kube-scheduler")
    at_least(300, best[POSTGRES] / openstack, f"{POSTGRES} against Placement")


if __name__ == "__main__":
    flags = parser(__doc__, nodes=1000, claims_per_node=16, pods=500, placement_seconds=10.0)
    flags.add_argument("--clients", type=int, nargs="+", default=[64, 256], help="of Partita")
    flags.add_argument("--alone", action="store_true", help="without the peers")
    run(main(flags.parse_args()))
