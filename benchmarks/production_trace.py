"""Every claim and release of the production trace, over HTTP, through a server and one agent process for each node."""

import csv
import json
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from rig.processes import TOKEN, new_store, running, serving
from rig.yardstick import score, with_yardstick, write_a100_fleet, write_trace

from partita.client import Client
from partita.formats.traces import load_trace

NODES = 10


def play(client: Client, trace: Path, placements: Path) -> dict[str, list[float]]:
    """Each claim must come to be ready, and each release confirmed. Returns how long they took."""
    seconds: dict[str, list[float]] = {"claim": [], "release": []}
    with placements.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("claim", "node", "device", "start"))
        for event in load_trace(trace):
            began = time.perf_counter()
            if event.action == "claim":
                claim = client.claim(event.profile, name=event.claim)
                if claim.state != "ready":
                    sys.exit(f"{claim.name} is {claim.state}: {claim.cause}")
                writer.writerow((claim.name, claim.node, claim.grants[0].device, claim.grants[0].start))
            elif client.release(event.claim) is not None:
                sys.exit(f"the release of {event.claim} was not confirmed")
            seconds[event.action].append(time.perf_counter() - began)
    return seconds


def main() -> None:
    options = with_yardstick(__doc__).parse_args()
    with new_store(postgres=False) as store, ExitStack() as stack:
        folder = store.folder
        fleet, trace, placements = (folder / name for name in ("fleet.json", "trace.csv", "placements.csv"))
        write_a100_fleet(fleet, NODES)
        write_trace(options.yardstick, trace, "alibaba")
        url = stack.enter_context(serving(store, silent_after_seconds=60)).url
        for n in range(NODES):
            arguments = ("--server", url, "--node", f"node-{n}", "--root", folder, "--simulate", fleet)
            stack.enter_context(running(folder, "agent", *arguments, quiet=True))
        client = stack.enter_context(Client(url, TOKEN))
        deadline = time.monotonic() + 120
        while (idle := client.availability()).profiles.get("whole") != 8 * NODES:
            if time.monotonic() > deadline:
                sys.exit("the agents have not all reported")
            time.sleep(0.2)

        seconds = play(client, trace, placements)
        boards = (json.loads(file.read_text())["cards"].values() for file in folder.rglob("hardware.json"))
        left = [state["made"] for cards in boards for card in cards for state in card.values()]
        if len(left) != 8 * NODES or any(left) or client.availability() != idle:
            sys.exit("the fleet is not as it was at the start")
        for action, took in seconds.items():
            p50, p99 = (1000 * statistics.quantiles(took, n=100)[p - 1] for p in (50, 99))
            print(f"{len(took)} {action}s, confirmed by the agent in {p50:.1f} ms (median), {p99:.1f} ms (p99)")
        print(json.dumps(score(options.yardstick, trace, placements)))


if __name__ == "__main__":
    main()
