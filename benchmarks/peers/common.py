"""Installing and starting the peers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from rig.figures import require
from rig.processes import ROOT

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "partita/peers"


@dataclass
class Rate:
    name: str
    clients: int | str
    claims: int
    seconds: float
    # Seconds, by program.
    cpu: dict[str, float]

    @property
    def per_second(self) -> float:
        return self.claims / self.seconds


def since(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {name: after[name] - before[name] for name in after}


def _installed(home: Path, *commands: list[str | Path]) -> Path:
    if not (home / "installed").exists():
        shutil.rmtree(home, ignore_errors=True)
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
        (home / "installed").touch()
    return home / "bin"


def kubernetes_programs() -> Path:
    home = CACHE / "kubernetes"
    only_conda_forge = ("--override-channels", "-c", "conda-forge")
    return _installed(
        home, ["micromamba", "create", "-y", "-p", home, *only_conda_forge, "kubernetes-server=1.34", "etcd"]
    )


def placement_programs() -> Path:
    home, uv = CACHE / "placement", ROOT / ".tools/bin/uv"
    packages = ("openstack-placement==16.0.0", "gunicorn", "psycopg2-binary")
    return _installed(
        home,
        [uv, "venv", "--python", sys.executable, home],
        [uv, "pip", "install", "--python", home / "bin/python", "--compile-bytecode", *packages],
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def started(folder: Path, program: Path, *arguments: str, **env: str) -> Iterator[int]:
    """Gives its process id. On a failure, the end of its log is shown."""
    with (
        (folder / f"{program.name}.log").open("w+") as log,
        subprocess.Popen(
            [program, *arguments], env=os.environ | env, cwd=folder, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        try:
            yield process.pid
        except Exception:
            log.seek(0)
            print(f"{program.name}: ...{log.read()[-1000:]}", file=sys.stderr)
            raise
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def wait_for(probe: Callable[[], httpx.Response]) -> None:
    deadline = time.monotonic() + 120
    while True:
        with suppress(httpx.TransportError):
            if probe().is_success:
                return
        require(time.monotonic() < deadline, "a peer did not start")
        time.sleep(0.2)
