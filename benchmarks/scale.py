"""A very large fleet against a small one: a claim's cost, memory, start-up and fleet-wide availability.

Both are filled through reports, killed and started again. Then they take turns, so that noise falls on both. The memory
for a device is the difference between the two servers, divided by the difference in devices.
"""

import random
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import count, islice

from rig import fleet
from rig.figures import at_most, heading, parser, percentiles, require, row, run
from rig.load import Reply, connected, flood, request, watching
from rig.processes import Server, Store, new_store, serving

CLIENTS = 64
_NAMES = (f"job-{n}" for n in count())


@dataclass
class Site:
    store: Store
    server: Server
    nodes: list[str]
    granted: list[Reply] = field(default_factory=list)

    async def claim(self, clients: int, batch: list[bytes]) -> tuple[float, list[float]]:
        """The server's CPU, and the latencies."""
        async with connected(self.server, clients) as links:
            before = self.server.cpu()
            done = await flood(links, batch, 201)
            used = self.server.cpu() - before
        self.granted += done.replies
        return used, done.latencies


def of_the_mix(_: Site) -> Iterator[bytes]:
    return map(fleet.claim, _NAMES, fleet.profiles())


def on_half_of_each_node(_: Site) -> Iterator[bytes]:
    return (fleet.claim(name, "1g.5gb", {"numa": 1}) for name in _NAMES)


def on_one_gpu(site: Site) -> Iterator[bytes]:
    """Each has a `where` that the server has not seen before."""
    used = {reply.json()["node"] for reply in site.granted}
    chance = random.Random(0)
    idle = (node for node in chance.sample(site.nodes, len(site.nodes)) if node not in used)
    serials = (chance.choice(fleet.gpus(node)).serial for node in idle)
    return (fleet.claim(name, "1g.5gb", {"uuid": serial}) for serial, name in zip(serials, _NAMES, strict=False))


Shape = Callable[[Site], Iterator[bytes]]
SHAPES: dict[str, Shape] = {"of the mix": of_the_mix, "`where` on half of each node": on_half_of_each_node}


class Figures:
    """Two tables, which fill as the steps come."""

    def __init__(self) -> None:
        self._steps: list[tuple[object, ...]] = []
        self._memory: list[tuple[object, ...]] = []

    @asynccontextmanager
    async def step(self, name: str, server: Server) -> AsyncIterator[None]:
        async with watching(server) as stalls:
            began, cpu = time.perf_counter(), server.cpu()
            yield
            took = 1000 * (time.perf_counter() - began), 1000 * (server.cpu() - cpu)
        self._steps.append((name, *took, 1000 * max(stalls)))

    def started(self, server: Server) -> None:
        self._steps.append(("Start-up", 1000 * server.seconds_to_start, 1000 * server.cpu(), ""))

    def memory(self, name: str, less: int, more: int, things: int, limit: float = float("inf")) -> None:
        each = at_most(limit, (more - less) / things, f"the memory for {name}")
        self._memory.append((name, less / 2**20, more / 2**20, things, each))

    def device_memory(self, name: str, small: Site, large: Site, limit: float = 2048) -> None:
        devices = (len(large.nodes) - len(small.nodes)) * fleet.GPUS
        self.memory(name, small.server.memory(), large.server.memory(), devices, limit)

    def show(self) -> None:
        heading("On the large fleet", "Time, ms", "Server CPU, ms", "Slowest `GET /healthz`, ms")
        for values in self._steps:
            row(*values)
        heading("Memory for", "Without, MB", "With, MB", "How many", "Each, bytes")
        for values in self._memory:
            row(*values)


@asynccontextmanager
async def restarted_pair(
    sizes: tuple[int, int],
    postgres: bool,
    devices: Callable[[str], fleet.Devices],
    note: Callable[[str, Site, Site], None],
    figures: Figures,
) -> AsyncIterator[tuple[Site, Site]]:
    with ExitStack() as stores:
        with ExitStack() as servers:
            sites = []
            for size in sizes:
                store = stores.enter_context(new_store(postgres))
                sites.append(Site(store, servers.enter_context(serving(store)), fleet.names(size)))
            small, large = sites
            await fleet.fill(small.server, (fleet.report(node, devices(node)) for node in small.nodes))
            async with figures.step("Every node's first report", large.server):
                await fleet.fill(large.server, (fleet.report(node, devices(node)) for node in large.nodes))
            note("after the reports", small, large)
        for site in sites:
            site.server = stores.enter_context(serving(site.store))
        figures.started(large.server)
        note("after a restart", small, large)
        yield small, large


async def whole_gpus(figures: Figures, site: Site, when: str) -> int:
    async with connected(site.server) as (link,), figures.step(f"`GET /v1/availability`, {when}", site.server):
        reply = await link.ask(request("GET", "/v1/availability"))
    return int(reply.json()["profiles"].get("whole", 0))


async def compare(name: str, shape: Shape, sites: tuple[Site, Site], clients: int, rounds: int, each: int) -> None:
    sources, cpu = [shape(site) for site in sites], [0.0, 0.0]
    latencies: list[list[float]] = [[], []]
    slowest = [0.0, 0.0]
    for turn in range(1 + rounds):
        for n, site in enumerate(sites):
            used, seconds = await site.claim(clients, list(islice(sources[n], each)))
            require(len(seconds) == each, "the fleet is too small for so many claims")
            slowest[n] = max(slowest[n], *seconds)
            # The first round builds indexes, and counts only for the slowest.
            if turn:
                cpu[n] += used
                latencies[n] += seconds
    ratio = at_most(1.5, cpu[1] / cpu[0], f"the ratio for a claim {name}, with {clients} clients")
    costs = (1e6 * used / len(seconds) for used, seconds in zip(cpu, latencies, strict=True))
    pairs = ("{:.2f} / {:.2f}".format(*pair) for pair in zip(*map(percentiles, latencies), strict=True))
    row(name, clients, *costs, ratio, *pairs, 1000 * slowest[1])


async def claims_on(small: Site, large: Site, figures: Figures, options: Namespace) -> None:
    require(await whole_gpus(figures, large, "first") == len(large.nodes) * fleet.GPUS, "GPUs are missing")
    times = ("p50, ms", "p99, ms", "Slowest on the large, ms")
    heading("Claim", "Clients", "CPU, small, µs", "CPU, large, µs", "Ratio", *times)
    for name, shape in SHAPES.items():
        for clients, each in ((CLIENTS, options.claims), (1, options.claims // 10)):
            await compare(name, shape, (small, large), clients, options.rounds, each)
    # Both hold as many claims, so the difference is still the devices', with their indexes.
    figures.device_memory("a GPU, after claims", small, large)
    await compare("`where` on one GPU's `uuid`", on_one_gpu, (small, large), 1, options.rounds, options.claims // 25)
    figures.device_memory("a GPU, after claims by `uuid` too", small, large)

    before, batch = large.server.memory(), list(islice(of_the_mix(large), len(large.nodes) // 5))
    async with figures.step(f"{len(batch):,} more claims", large.server):
        await large.claim(CLIENTS, batch)
    figures.memory("a claim", before, large.server.memory(), len(batch))
    used = {(held["node"], held["grants"][0]["device_id"]) for held in map(Reply.json, large.granted)}
    idle = len(large.nodes) * fleet.GPUS - len(used)
    require(await whole_gpus(figures, large, "after the claims") == idle, "the availability is wrong")
    for site in (small, large):
        await fleet.check_claims(site.server, site.granted)


async def main(options: Namespace) -> None:
    figures = Figures()

    def note_gpus(when: str, small: Site, large: Site) -> None:
        figures.device_memory(f"a GPU, {when}", small, large)

    def note_wide(when: str, small: Site, large: Site) -> None:
        figures.device_memory(f"a device of 20 attributes, {when}", small, large, float("inf"))

    print(f"{options.small:,} nodes and {options.large:,}, each of {fleet.GPUS} GPUs.")
    async with restarted_pair((options.small, options.large), options.postgres, fleet.gpus, note_gpus, figures) as pair:
        await claims_on(*pair, figures, options)
    async with restarted_pair((options.small, options.wide), options.postgres, fleet.wide, note_wide, Figures()):
        figures.show()


if __name__ == "__main__":
    flags = parser(__doc__, small=500, large=100_000, wide=5000, rounds=6, claims=500)
    flags.add_argument("--postgres", action="store_true")
    run(main(flags.parse_args()))
