"""Keeps the agent off GPUs that NVIDIA's own software for Kubernetes hands out or cuts up."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from partita.agent.drivers.family import Card, Family, Host, Sheet
from partita.agent.drivers.interface import DriverError
from partita.agent.drivers.kernel import Kernel
from partita.agent.drivers.nvidia.gpus import is_on_nvidias_driver
from partita.api.agents import Order

# One look at every process serves all the cards of a scan.
FRESH_SECONDS = 2.0
_KUBELET = "/var/lib/kubelet"
_COMM_LENGTH = 15

log = logging.getLogger(__name__)


class _Software(NamedTuple):
    title: str
    programs: tuple[str, ...]
    # A folder of the kubelet's, and the names of its sockets there.
    sockets: tuple[str, str] | None
    # Whether it also takes GPUs that are on vfio-pci.
    takes_all: bool


_SOFTWARE = (
    _Software("device plugin", ("nvidia-device-plugin",), ("device-plugins", r"nvidia-.+\.sock"), False),
    _Software("DRA driver", ("gpu-kubelet-plugin",), ("plugins_registry", r"gpu\.nvidia\.com(-.+)?\.sock"), True),
    _Software("MIG manager", ("nvidia-mig-manager", "nvidia-mig-parted"), None, True),
)


class Neighbours(Family):
    """What is built stays, and can be released. Nothing is built, not even again, or the two would undo each other."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._lock = threading.Lock()
        self._running: dict[_Software, str] = {}
        self._looked = -float("inf")

    def survey(self, card: Card, sheet: Sheet) -> None:
        sheet.paused = self._why_not(card, FRESH_SECONDS) or sheet.paused

    def make_way(self, card: Card, order: Order) -> None:
        if why := self._why_not(card, 0):
            raise DriverError(why)

    def _why_not(self, card: Card, age: float) -> str | None:
        is_driven = is_on_nvidias_driver(card)
        if not (is_driven or (card.kind == "gpu" and card.pci and card.pci.vendor_name == "nvidia")):
            return None
        running = [_named(one, sign) for one, sign in self._look(age).items() if is_driven or one.takes_all]
        return f"it is left to {' and '.join(running)}" if running else None

    def _look(self, age: float) -> dict[_Software, str]:
        with self._lock:
            if time.monotonic() - self._looked >= age:
                before, self._running, self._looked = self._running, _running(self.kernel), time.monotonic()
                for one in self._running.keys() - before.keys():
                    log.warning("%s runs here, so its GPUs are left alone", _named(one, self._running[one]))
                for one in before.keys() - self._running.keys():
                    log.info("NVIDIA's %s has stopped", one.title)
            return self._running


def _named(software: _Software, sign: str) -> str:
    return f"NVIDIA's {software.title} ({sign})"


def _running(kernel: Kernel) -> dict[_Software, str]:
    """Each with a sign of it. A socket tells where its process cannot be seen, or has another name."""
    signs = dict(_sockets(kernel)) | dict(_processes(kernel))
    return {software: signs[software] for software in _SOFTWARE if software in signs}


def _processes(kernel: Kernel) -> Iterator[tuple[_Software, str]]:
    wanted = {program[:_COMM_LENGTH]: (one, program) for one in _SOFTWARE for program in one.programs}
    for process in kernel.children(kernel.path("/proc"), "[0-9]+"):
        # One that has ended, and is not yet reaped, has no command line.
        if (found := wanted.get(kernel.read(process / "comm") or "")) and kernel.read(process / "cmdline"):
            yield found[0], f"{found[1]}, process {process.name}"


def _sockets(kernel: Kernel) -> Iterator[tuple[_Software, str]]:
    for software in _SOFTWARE:
        if software.sockets:
            folder, pattern = software.sockets
            for path in filter(kernel.listens, kernel.children(kernel.path(f"{_KUBELET}/{folder}"), pattern)):
                yield software, f"listening at {kernel.shown(path)}"
