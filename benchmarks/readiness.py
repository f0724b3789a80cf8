"""The time from a claim to `reserved`, to `ready`, and from its release to the capacity being back.

The agents are real processes with journals on disk. Their hardware is simulated, and acts without delay.
"""

import asyncio
import time
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack

from rig import fleet
from rig.figures import heading, parser, percentiles, require, row, run
from rig.load import Link, connected, request
from rig.processes import Server, new_store, running, serving
from rig.yardstick import write_a100_fleet

WAIT = "?wait=30"
# Whether on PostgreSQL, and how many servers. Clients use the first, and agents the last.
SETUPS = {"SQLite": (False, 1), "PostgreSQL": (True, 1), "PostgreSQL, agents on another replica": (True, 2)}


async def all_idle(server: Server, nodes: int) -> None:
    deadline = time.monotonic() + 120
    async with connected(server) as (link,):
        while (await link.get("/v1/availability"))["profiles"].get("whole") != nodes * fleet.GPUS:
            require(time.monotonic() < deadline, "the GPUs are not all there and idle")
            await asyncio.sleep(0.1)


async def measure(server: Server, clients: int, claims: int) -> dict[str, list[float]]:
    """Every other claim waits to be ready. Each is released before its client makes the next."""
    seconds: dict[str, list[float]] = defaultdict(list)
    left = zip(range(2 * claims), fleet.profiles(), strict=False)

    async def client(link: Link) -> None:
        for n, profile in left:
            name, state = f"job-{n}", "ready" if n % 2 else "reserved"
            reply = await link.ask(fleet.claim(name, profile, query=WAIT if state == "ready" else ""), 201)
            seconds[state].append(reply.seconds)
            held = reply.json() if state == "ready" else await link.get(f"/v1/claims/{name}{WAIT}")
            require(held["state"] == "ready" and held["grants"][0]["attach"], f"{name} is {held['state']}")
            seconds["released"].append((await link.ask(request("DELETE", f"/v1/claims/{name}{WAIT}"), 204)).seconds)

    async with connected(server, clients) as links:
        await asyncio.gather(*map(client, links))
    return seconds


async def main(options: Namespace) -> None:
    heading(
        "Store", "Clients", *(f"{state}, {p} ms" for state in ("Reserved", "Ready", "Released") for p in ("p50", "p99"))
    )
    for name, (postgres, replicas) in SETUPS.items():
        with new_store(postgres) as store, ExitStack() as stack:
            servers = [stack.enter_context(serving(store, silent_after_seconds=60)) for _ in range(replicas)]
            write_a100_fleet(file := store.folder / "fleet.json", options.nodes)
            for n in range(options.nodes):
                flags = ("--server", servers[-1].url, "--node", f"node-{n}", "--root", store.folder, "--simulate", file)
                stack.enter_context(running(store.folder, "agent", *flags, quiet=True))
            await all_idle(servers[0], options.nodes)
            # Warms up.
            await measure(servers[0], options.clients, options.clients)
            for clients in (1, options.clients):
                seconds = await measure(servers[0], clients, options.claims)
                row(
                    name,
                    clients,
                    *(ms for state in ("reserved", "ready", "released") for ms in percentiles(seconds[state])),
                )
            await all_idle(servers[0], options.nodes)


if __name__ == "__main__":
    run(main(parser(__doc__, nodes=4, claims=200, clients=16).parse_args()))
