"""What a claim costs in the allocator alone, on 10,000 nodes against 500. scale.py does so over HTTP.

The two fleets take turns claim by claim, so that noise falls on both.
"""

import argparse
import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from partita.core.attributes import Attributes
from partita.core.claims import Claim
from partita.core.errors import NoCapacity
from partita.core.inventory import DeviceReport
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec, Request
from partita.formats.builtin import builtin_models
from partita.formats.typed import convert

A100 = builtin_models()["nvidia-a100-40gb"]
MIX = {"1g.5gb": 3, "1g.10gb": 1, "2g.10gb": 2, "3g.20gb": 2, "4g.20gb": 2, "7g.40gb": 2}
RACKS = 50
EIGHT = ["3g.20gb", "2g.10gb", "2g.10gb", "1g.10gb", "1g.10gb", "1g.5gb", "1g.5gb", "1g.5gb"]

Body = dict[str, object]
# Returns the seconds that one claim took, and whether it was granted.
Timed = Callable[[Body], tuple[float, bool]]


def one(profile: str, **where: object) -> Body:
    return {"requests": [{"profile": profile, "where": where}]}


SHAPES: dict[str, Callable[[int], Body]] = {
    "one request": lambda _: one("1g.5gb"),
    "`where` on half of each node": lambda _: one("1g.5gb", numa=1),
    "`where` on one rack of 50, in turn": lambda i: one("1g.5gb", rack=f"r{i % RACKS}"),
    "`where` with no profile": lambda _: {"requests": [{"where": {"memory": {"min": "9Gi"}, "numa": 0}}]},
    "a refusal": lambda _: one("1g.5gb", numa=2),
    "eight requests": lambda _: {"requests": [{"profile": profile} for profile in EIGHT]},
    "eight requests, one NUMA node": lambda _: {"requests": [{"profile": p} for p in EIGHT], "same": ["numa"]},
}


def fleet_of(nodes: int, nearly_full: bool) -> OfflineFleet:
    """Nearly full: random claims until every profile is refused, and then one in ten of them released."""
    offline = OfflineFleet([A100], [], {})
    for n in range(nodes):
        attributes: Iterator[Attributes] = (
            {"numa": i // 4, "rack": f"r{n % RACKS}", "uuid": f"GPU-{n}-{i}"} for i in range(8)
        )
        offline.report(
            f"node-{n}", [DeviceReport(f"{i}", f"gpu-{i}", A100.digest, a) for i, a in enumerate(attributes)]
        )
    chance, mix, claims = random.Random(0), dict(MIX) if nearly_full else {}, []
    while mix:
        (profile,) = chance.choices(list(mix), list(mix.values()))
        try:
            claims.append(offline.claim(ClaimSpec((Request(profile),))))
        except NoCapacity:
            del mix[profile]
    for claim in chance.sample(claims, len(claims) // 10):
        offline.release(claim)
    return offline


@contextmanager
def in_the_allocator(offline: OfflineFleet) -> Iterator[Timed]:
    made: list[Claim] = []

    def timed(body: Body) -> tuple[float, bool]:
        spec, before = convert(body, ClaimSpec), len(made)
        began = time.perf_counter()
        with suppress(NoCapacity):
            made.append(offline.claim(spec))
        return time.perf_counter() - began, len(made) > before

    yield timed
    for claim in made:
        offline.release(claim)


def compare(label: str, pair: list[Timed], claims: int) -> None:
    for shape, body in SHAPES.items():
        rounds = claims if "eight" not in shape else claims // 10
        small, large = zip(*([timed(body(i)) for timed in pair] for i in range(rounds)), strict=True)
        medians = [1e6 * statistics.median(seconds for seconds, _ in results) for results in (small, large)]
        granted = " / ".join(str(sum(ok for _, ok in results)) for results in (small, large))
        slowest = 1e3 * max(seconds for seconds, _ in large)
        figures = f"{medians[0]:.0f} | {medians[1]:.0f} | {medians[1] / medians[0]:.2f} | {slowest:.0f}"
        print(f"| {label} | {shape} | {figures} | {granted} of {rounds} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=(500, 10_000))
    parser.add_argument("--claims", type=int, default=150)
    options = parser.parse_args()
    print("| Fleet | Claim | Small, µs | Large, µs | Ratio | Slowest, ms | Granted |\n" + "|---" * 7 + "|")
    for nearly_full in (False, True):
        fleets = [fleet_of(nodes, nearly_full) for nodes in options.nodes]
        gc.freeze()
        with in_the_allocator(fleets[0]) as small, in_the_allocator(fleets[1]) as large:
            compare("nearly full" if nearly_full else "empty", [small, large], options.claims)


if __name__ == "__main__":
    main()
