"""What the benchmarks share: real processes on loopback, and the independent judge of packing."""

import json
import os
import secrets
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTITA = [sys.executable, "-m", "partita"]
TOKEN = secrets.token_urlsafe()
YARDSTICK = Path(__file__).resolve().parents[2] / "shared/packing/yardstick.py"


def with_yardstick(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--yardstick", type=Path, default=YARDSTICK, help="the script that writes and scores traces")
    return parser


def write_trace(yardstick: Path, trace: Path, *arguments: str) -> None:
    with trace.open("w") as file:
        subprocess.run([sys.executable, yardstick, "trace", *arguments], stdout=file, check=True)


def score(yardstick: Path, trace: Path, placements: Path) -> dict[str, int]:
    """Fails if any placement is one that a board would refuse."""
    return json.loads(subprocess.check_output([sys.executable, yardstick, "score", trace, placements]))


def write_a100_fleet(path: Path, nodes: int) -> None:
    devices = [{"model": "nvidia-a100-40gb", "count": 8}]
    path.write_text(json.dumps({"nodes": [{"name": "node-{n}", "count": nodes, "devices": devices}]}))


@contextmanager
def running(folder: Path, *arguments: object, quiet: bool = False) -> Iterator[subprocess.Popen[str]]:
    env = os.environ | {"PARTITA_ADMIN_TOKEN": TOKEN, "PARTITA_TOKEN": TOKEN, "XDG_CACHE_HOME": str(folder)}
    command, log = [*PARTITA, *map(str, arguments)], subprocess.DEVNULL if quiet else None
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def address_of(server: subprocess.Popen[str]) -> str:
    """Waits until it serves."""
    assert server.stdout is not None
    return server.stdout.readline().split()[-1]
