"""The real NVIDIA driver, on a host where NVIDIA's own software for Kubernetes runs."""

import contextlib
import logging
import shutil
import socket

import pytest

from fakes.bench import Bench, discover
from fakes.kernel import FakeKernel, put
from fakes.nvml import A100, H100, FakeNvml
from partita.agent.drivers.nvidia import neighbours
from partita.cli import main

GPU, ON_VFIO, AMD = "0000:3b:00.0", "0000:3c:00.0", "0000:3d:00.0"
PLUGIN_SOCKET = "device-plugins/nvidia-gpu.sock"


@pytest.fixture
def kernel(tmp_path):
    return FakeKernel(tmp_path / "root")


@pytest.fixture
def nvml(kernel, monkeypatch):
    monkeypatch.setattr(neighbours, "FRESH_SECONDS", 0)
    return FakeNvml(kernel, monkeypatch)


def start(kernel, program, *arguments, pid=77):
    put(kernel.path(f"/proc/{pid}/comm"), program[:15])
    put(kernel.path(f"/proc/{pid}/cmdline"), "\0".join((f"/usr/bin/{program}", *arguments, "")))


def listening(kernel, name, backlog=8):
    path = kernel.path(f"/var/lib/kubelet/{name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(path.parent):
        listener.bind(path.name)
    listener.listen(backlog)
    return listener


async def paused(kernel):
    return {address: found.report.paused for address, found in (await discover(kernel)).items() if found.report.paused}


@pytest.mark.parametrize(
    ("program", "title", "cards"),
    [
        ("nvidia-device-plugin", "device plugin", [GPU]),
        ("gpu-kubelet-plugin", "DRA driver", [GPU, ON_VFIO]),
        ("nvidia-mig-manager", "MIG manager", [GPU, ON_VFIO]),
        ("nvidia-mig-parted", "MIG manager", [GPU, ON_VFIO]),
    ],
)
async def test_a_process_keeps_the_cards_that_it_can_reach(kernel, nvml, program, title, cards):
    nvml.plug(GPU, H100)
    kernel.plug(ON_VFIO, H100.pci_id, 0x0302, "vfio-pci").probe()
    kernel.plug(AMD, "1002:740f", 0x0380, "amdgpu").probe()
    start(kernel, program)
    assert await paused(kernel) == dict.fromkeys(cards, f"it is left to NVIDIA's {title} ({program}, process 77)")


async def test_what_only_looks_like_them_keeps_nothing(kernel, nvml):
    nvml.plug(GPU, H100)
    others = ("nvidia-persistenced", "gpu-feature-discovery", "compute-domain-kubelet-plugin", "less")
    for pid, program in enumerate(others, 10):
        start(kernel, program, "nvidia-device-plugin", pid=pid)
    start(kernel, "nvidia-device-plugin")
    kernel.path("/proc/77/cmdline").write_text("")  # a zombie
    put(kernel.path("/var/lib/kubelet/device-plugins/nvidia-file.sock"))
    with (
        listening(kernel, "device-plugins/kubelet.sock"),
        listening(kernel, "plugins_registry/compute-domain.nvidia.com-reg.sock"),
        listening(kernel, "plugins_registry/partita.dev-reg.sock"),
    ):
        assert await paused(kernel) == {}


@pytest.mark.parametrize(
    "name", [PLUGIN_SOCKET, "device-plugins/nvidia-mig-1g.5gb.sock", "plugins_registry/gpu.nvidia.com-reg.sock"]
)
async def test_a_socket_counts_only_while_something_listens(kernel, nvml, name):
    nvml.plug(GPU, H100)
    # It accepts nothing, so the second look meets a full queue.
    with listening(kernel, name, backlog=0):
        for _ in range(2):
            assert f"listening at /var/lib/kubelet/{name}" in (await paused(kernel))[GPU]
    assert kernel.path(f"/var/lib/kubelet/{name}").is_socket()
    assert await paused(kernel) == {}


def test_discover_says_why(kernel, nvml, capsys):
    nvml.plug(GPU, H100)
    start(kernel, "nvidia-device-plugin")
    assert main(["discover", "--root", str(kernel.root)]) == 0
    assert "no new claims: it is left to NVIDIA's device plugin" in " ".join(capsys.readouterr().out.split())


async def test_claims_stay_and_can_be_released_but_no_more_are_taken(tmp_path, kernel, nvml, caplog):
    gpu = nvml.plug(GPU, A100)
    async with Bench(tmp_path, kernel, rescans=True) as site:
        (kept, _), (other, _) = await site.attached("3g.20gb"), await site.attached("1g.5gb")
        changes, files = list(nvml.changes), {file: file.read_text() for file in site.cdi.iterdir()}
        start(kernel, "gpu-kubelet-plugin")
        await site.free_becomes("1g.5gb", 0)
        assert "NVIDIA's DRA driver" in str((await site.devices())["gpu-0"])
        await site.refusal("1g.5gb")
        assert (nvml.changes, {file: file.read_text() for file in site.cdi.iterdir()}) == (changes, files)

        assert await site.release(other) == 204
        assert (await site.get(f"/v1/claims/{kept['name']}"), len(gpu.instances)) == (kept, 1)
        warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
        assert warnings == [
            "NVIDIA's DRA driver (gpu-kubelet-plugin, process 77) runs here, so its GPUs are left alone"
        ]

        shutil.rmtree(kernel.path("/proc/77"))
        await site.free_becomes("3g.20gb", 1)


async def test_one_that_starts_between_two_scans_stops_the_build(tmp_path, kernel, nvml, monkeypatch):
    monkeypatch.setattr(neighbours, "FRESH_SECONDS", 1000)
    nvml.plug(GPU, H100)
    async with Bench(tmp_path, kernel) as site:
        start(kernel, "nvidia-device-plugin")
        claim = await site.claim("1g.10gb")
        assert claim["state"] == "failed"
        assert "it is left to NVIDIA's device plugin" in claim["cause"]
    assert (nvml.changes, kernel.writes) == ([], [])


async def test_after_a_reboot_a_claim_waits_for_it_to_stop(tmp_path, kernel, nvml):
    gpu = nvml.plug(GPU, H100)
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claim, _ = await site.attached("1g.10gb")
        await site.reboot(lambda: start(kernel, "nvidia-mig-manager"))
        assert (await site.cause_once(claim, "MIG manager"))["state"] == "lost"
        assert not gpu.instances
        shutil.rmtree(kernel.path("/proc/77"))
        assert (await site.once(claim, state="ready"))["grants"][0]["id"] == claim["grants"][0]["id"]
