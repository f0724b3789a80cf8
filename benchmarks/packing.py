"""GPUs that `partita replay` needs for the five synthetic mixes, against the lower bound and two baselines."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.processes import PARTITA
from rig.yardstick import score, with_yardstick, write_a100_fleet, write_trace

MIXES = ("uniform", "small", "large", "middle", "shifting")
MOST = 1.045


def row(name: str, sums: Counter[str]) -> str:
    ratios = (f"{sums[key] / sums['lower_bound']:.3f}" for key in ("gpus", "first_fit", "one_type_per_gpu"))
    return f"| {name} | {sums['lower_bound']} | {sums['gpus']} | {' | '.join(ratios)} |"


def main() -> None:
    parser = with_yardstick(__doc__)
    # The policy was chosen on the seeds 1 to 6.
    parser.add_argument("--seeds", nargs="+", default=["101", "102", "103"])
    options = parser.parse_args()
    total: Counter[str] = Counter()
    print("| Mix | Lower bound | Partita's GPUs | Partita | First fit | One type per GPU |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as scratch:
        fleet, trace, placements = (Path(scratch) / name for name in ("fleet.json", "trace.csv", "placements.csv"))
        write_a100_fleet(fleet, nodes=100)
        for mix in MIXES:
            sums: Counter[str] = Counter()
            for seed in options.seeds:
                write_trace(options.yardstick, trace, mix, "--seed", seed)
                subprocess.check_output([*PARTITA, "replay", trace, "--fleet", fleet, "--placements", placements])
                sums.update(score(options.yardstick, trace, placements))
            print(row(mix, sums), flush=True)
            total += sums
    print(row("all", total))
    if total["gpus"] > MOST * total["lower_bound"]:
        sys.exit(f"Partita needs more than {MOST} times the lower bound")


if __name__ == "__main__":
    main()
