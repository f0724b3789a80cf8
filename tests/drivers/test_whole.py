import pytest

from fakes.bench import Bench, discover
from fakes.kernel import FakeKernel, put

VM = {"for": "vm"}


def gpu_with_audio(kernel):
    gpu = kernel.plug("0000:3b:00.0", "1002:744c", 0x0300, "amdgpu", group=7, numa=1).probe()
    return gpu, kernel.plug("0000:3b:00.1", "1002:ab30", 0x0403, "snd_hda_intel", group=7).probe()


async def test_a_card_goes_to_a_vm_with_its_whole_group_and_comes_back(tmp_path, kernel):
    gpu, audio = gpu_with_audio(kernel)
    async with Bench(tmp_path, kernel, rescans=True) as site:
        before = await site.devices()
        assert before["gpu-0"]["attributes"] == {
            "vendor": "amd",
            "pci_id": "1002:744c",
            "product": "1002:744c",
            "pci_address": "0000:3b:00.0",
            "numa": 1,
            "pcie_root": "pci0000:00",
            "pci_functions": 2,
        }
        claim, attach = await site.attached("whole", **VM)
        assert attach == {
            "type": "pci",
            "address": gpu.address,
            "addresses": [gpu.address, audio.address],
            "nodes": ["/dev/vfio/7", "/dev/vfio/vfio"],
        }
        assert (gpu.driver, audio.driver) == ("vfio-pci", "vfio-pci")
        await site.restart()
        assert await site.release(claim) == 204
        assert [(f.driver, f.override) for f in (gpu, audio)] == [("amdgpu", None), ("snd_hda_intel", None)]
        assert await site.devices() == before


@pytest.mark.parametrize("is_seen", [True, False])
async def test_a_release_waits_for_the_vm_and_touches_nothing(tmp_path, kernel, is_seen):
    gpu, _ = gpu_with_audio(kernel)
    async with Bench(tmp_path, kernel) as site:
        claim, _ = await site.attached("whole", **VM)
        vm = gpu.open()
        if not is_seen:
            kernel.hide(vm)
        kernel.writes.clear()
        await site.release(claim, wait=0)
        await site.cause_once(claim, f"/dev/vfio/7 is open in qemu ({vm})" if is_seen else "has /dev/vfio/7 open")
        assert kernel.writes == []
        kernel.end(vm)
        await site.free_becomes("whole", 1)
        assert gpu.driver == "amdgpu"


async def test_for_the_host_it_stays_on_its_driver_and_gives_its_nodes(tmp_path, kernel):
    gpu, _ = gpu_with_audio(kernel)
    put(gpu.path / "drm/renderD128/uevent", "MAJOR=226\nMINOR=128\nDEVNAME=dri/renderD128")
    kernel.node("/dev/dri/renderD128")
    async with Bench(tmp_path, kernel) as site:
        claim, attach = await site.attached("whole")
        assert attach == {"type": "device", "address": gpu.address, "nodes": ["/dev/dri/renderD128"]}
        job = kernel.hold("/dev/dri/renderD128")
        await site.release(claim, wait=0)
        await site.cause_once(claim, "in use")
        kernel.end(job)
        await site.free_becomes("whole", 1)
    assert kernel.writes == []


async def test_a_card_that_the_operator_keeps_on_vfio_stays_there(tmp_path, kernel):
    gpu = kernel.plug("0000:3b:00.0", "1002:740f", 0x0380, "amdgpu")
    kernel.write(gpu.path / "driver_override", "vfio-pci")
    gpu.probe()
    async with Bench(tmp_path, kernel, rescans=True) as site:
        vm = gpu.open()
        await site.free_becomes("whole", 0)
        kernel.end(vm)
        await site.free_becomes("whole", 1)
        claim, _ = await site.attached("whole")
        assert claim["grants"][0]["for"] == "vm"
        assert await site.release(claim) == 204
    assert (gpu.driver, gpu.override) == ("vfio-pci", "vfio-pci")


async def test_a_card_that_is_not_isolated_is_for_the_host_only(tmp_path, kernel):
    for bus in ("3b", "3c"):
        kernel.plug(f"0000:{bus}:00.0", "1002:740f", 0x0380, "amdgpu", group=3).probe()
    found = (await discover(kernel))["0000:3b:00.0"]
    assert found.model.profiles["whole"].uses == ("host",)
    assert found.report.remarks == ("it cannot go whole to a VM: its IOMMU group also holds 0000:3c:00.0",)

    bare = FakeKernel(tmp_path / "bare", iommu=False)
    bare.plug("0000:3b:00.0", "1002:740f", 0x0380, "amdgpu").probe()
    assert "is the IOMMU on?" in (await discover(bare))["0000:3b:00.0"].report.remarks[0]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda kernel: setattr(kernel, "privileged", False), "Permission denied. The agent needs root"),
        (lambda kernel: kernel.path("/sys/bus/pci/drivers/vfio-pci").rename(kernel.path("x")), "modprobe vfio-pci"),
    ],
)
async def test_what_is_lacking_is_named_and_the_card_is_as_it_was(tmp_path, kernel, spoil, words):
    gpu, audio = gpu_with_audio(kernel)
    spoil(kernel)
    async with Bench(tmp_path, kernel) as site:
        claim = await site.claim("whole", **VM)
        assert claim["state"] == "failed"
        assert words in claim["cause"]
        assert await site.release(claim) == 204
    assert (gpu.driver, audio.driver, gpu.override) == ("amdgpu", "snd_hda_intel", None)
