"""The independent judge of packing."""

import json
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

YARDSTICK = Path(__file__).resolve().parents[3] / "shared/packing/yardstick.py"


def with_yardstick(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--yardstick", type=Path, default=YARDSTICK, help="the script that writes and scores traces")
    return parser


def write_trace(yardstick: Path, trace: Path, *arguments: str) -> None:
    with trace.open("w") as file:
        subprocess.run([sys.executable, yardstick, "trace", *arguments], stdout=file, check=True)


def score(yardstick: Path, trace: Path, placements: Path) -> dict[str, int]:
    """Fails if any placement is one that a board would refuse."""
    scores: dict[str, int] = json.loads(
        subprocess.check_output([sys.executable, yardstick, "score", trace, placements])
    )
    return scores


def write_a100_fleet(path: Path, nodes: int) -> None:
    devices = [{"model": "nvidia-a100-40gb", "count": 8}]
    path.write_text(json.dumps({"nodes": [{"name": "node-{n}", "count": nodes, "devices": devices}]}))
