"""vGPUs on a card that NVML can be asked about: its list of types, and those backed by MIG."""

import errno

import pytest

from fakes.bench import NODE, Bench, discover, hardware
from fakes.kernel import FakeKernel, fail
from fakes.nvml import A100, L40S
from fakes.vgpu import A100_KINDS, FakeVgpuNvml, Kind, sliced
from partita.agent.drivers.interface import DriverError, Job
from partita.agent.drivers.vgpu import functions
from partita.api.agents import Order
from support import until

each_interface = pytest.mark.parametrize("interface", ["mdev", "vfio"])


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "PAUSE_SECONDS", 0)
    return FakeKernel(tmp_path / "root")


@pytest.fixture
def nvml(kernel, monkeypatch):
    return FakeVgpuNvml(kernel, monkeypatch)


def a100(nvml, interface, **options):
    return nvml.host(A100, A100_KINDS, interface, **{"vfs": 4} | options)


def places(card):
    return sorted((instance.start, kind.name.split()[-1]) for kind, instance in card.vgpus())


def granted(*claims):
    return sorted((grant["start"], grant["profile"]) for claim in claims for grant in claim["grants"])


def handle(attach):
    return attach.get("uuid") or attach["address"]


async def test_types_and_their_true_limits_are_known_before_there_are_vfs(tmp_path, kernel, nvml):
    card = nvml.host(L40S, sliced(1147, "NVIDIA L40S", 48, "Q", (4, 24, 48), most=5), "vfio", vfs=6)
    async with Bench(tmp_path, kernel) as site:
        before = await site.devices()
        assert await site.free() == {"L40S-4Q": 5, "L40S-24Q": 2, "L40S-48Q": 1, "whole": 1}
        assert card.runs == []
        claim, _ = await site.attached("L40S-24Q")
        assert await site.release(claim) == 204
        # Only the VFs show that.
        assert before["gpu-0"]["attributes"]["vgpu_interface"] == "unknown"
        before["gpu-0"]["attributes"]["vgpu_interface"] = "vendor-vfio"
        assert await site.devices() == before


async def test_a_card_that_was_left_unbound_early_in_the_boot_is_rebound(tmp_path, kernel, nvml):
    card = nvml.host(L40S, sliced(1147, "NVIDIA L40S", 48, "Q", (24, 48)), "vfio", vfs=2)
    async with Bench(tmp_path, kernel) as site:
        claim, attach = await site.attached("L40S-24Q")
        await site.reboot(card.pf.unbind)
        await until(card.vgpus)
        assert (await site.once(claim, state="ready"))["grants"][0]["attach"] == attach


@each_interface
async def test_each_vgpu_gets_a_mig_instance_at_its_granted_position(tmp_path, kernel, nvml, interface):
    card = a100(nvml, interface)
    async with Bench(tmp_path, kernel) as site:
        big, _ = await site.attached({"where": {"mig_profile": "3g.20gb", "memory": "20Gi"}})
        small, _ = await site.attached({"profile": "A100-1-5C", "count": 2})
        assert places(card) == granted(big, small)
        assert all(instance.compute for instance in card.gpu.instances.values())
        # One VF is left, and time-sliced types are shut out.
        assert await site.free() == {"A100-1-5C": 1, "A100-1-5CME": 1}
        await site.restart()
        assert [one["state"] for one in (await site.devices())["gpu-0"]["holdings"]] == ["ready"] * 3
        assert await site.release(big) == 204
        assert card.gpu.layout() == [(start, "1g.5gb") for start, _ in granted(small)]
        assert card.runs == ["-e"]


@each_interface
async def test_a_card_goes_from_time_sliced_to_mig_to_time_sliced_to_whole(tmp_path, kernel, nvml, interface):
    card = a100(nvml, interface)
    card.manage("-e")
    async with Bench(tmp_path, kernel) as site:
        digest = (await site.devices())["gpu-0"]["model_digest"]
        for name, is_mig in (("A100-10C", False), ("A100-3-20C", True), ("A100-40C", False), ("A100-1-5C", True)):
            claim, _ = await site.attached(name)
            assert (card.names(), card.gpu.mig) == ([name], is_mig)
            assert (await site.devices())["gpu-0"]["model_digest"] == digest
            assert await site.release(claim) == 204
        await site.attached("whole")
        assert (card.pf.driver, card.gpu.mig) == ("vfio-pci", False)


@each_interface
async def test_a_reboot_brings_back_positions_and_handles(tmp_path, kernel, nvml, interface):
    card = a100(nvml, interface)
    card.shows_instances = False
    async with Bench(tmp_path, kernel) as site:
        claims = [await site.attached("A100-3-20C") for _ in range(2)]
        await site.reboot()
        await until(lambda: len(card.vgpus()) == 2)
        for claim, attach in claims:
            now = (await site.once(claim, state="ready"))["grants"][0]
            _, instance = card.parent_of(handle(attach)).vgpus[handle(attach)]
            assert (handle(now["attach"]), now["start"]) == (handle(attach), instance.start)


async def test_a_failure_after_the_instance_is_made_leaves_nothing(tmp_path, kernel, nvml):
    card = a100(nvml, "mdev")
    card.manage("-e")
    card.gpu.mig = card.gpu.pending = True
    kernel.on_write(r".*/create", lambda *_: fail(errno.EIO))
    async with Bench(tmp_path, kernel) as site:
        claim = await site.claim("A100-3-20C")
        assert (claim["state"], "Input/output error" in claim["cause"]) == ("failed", True)
        assert ("CreateGpuInstance", card.pf.address) in nvml.changes
        assert card.gpu.instances == {}


async def test_clean_up_leaves_the_instance_while_a_vm_has_the_vgpu(tmp_path, kernel, nvml):
    card = a100(nvml, "vfio")
    async with Bench(tmp_path, kernel) as site:
        claim, attach = await site.attached("A100-3-20C")
        vm = card.open(attach["address"])
        nvml.changes.clear()
        await site.release(claim, wait=0)
        await site.cause_once(claim, "in use")
        assert nvml.changes == []
        kernel.end(vm)
        await site.free_becomes("A100-3-20C", 2)
        assert card.gpu.instances == {}


@each_interface
async def test_one_made_by_hand_holds_its_slots_and_can_be_adopted(tmp_path, kernel, nvml, interface):
    card = a100(nvml, interface, mig=True)
    card.manage("-e")
    card.gpu.make("3g.20gb", 4)
    async with Bench(tmp_path, kernel, rescans=True) as site:
        # The driver would put a new vGPU on the empty instance.
        assert await site.free() == {}
        with kernel.lock:
            theirs = card.by_hand("A100-3-20C")
        await site.free_becomes("A100-3-20C", 1)
        ours, _ = await site.attached("A100-3-20C")
        assert granted(ours) == [(0, "A100-3-20C")]
        reply = await site.http.post("/v1/adopt", json={"node": NODE, "device": "gpu-0", "handles": [theirs]})
        assert await site.release(await site.once(reply.json(), state="ready")) == 204
        assert (places(card), card.gpu.layout()) == ([(0, "A100-3-20C")], [(0, "3g.20gb")])


async def test_a_type_that_shares_its_instance_is_not_offered(kernel, nvml):
    nvml.host(A100, [*A100_KINDS, Kind(900, "GRID A100-3-10C", 10, 4, "3g.20gb", 2)], "vfio")
    profiles = (await discover(kernel))["0000:08:00.0"].model.profiles
    assert ("A100-3-10C" in profiles, profiles["A100-3-20C"].starts) == (False, (0, 4))


@each_interface
async def test_an_instance_left_without_its_vgpu_is_cleared_and_both_are_made_again(tmp_path, kernel, nvml, interface):
    card = a100(nvml, interface)
    async with Bench(tmp_path, kernel) as site:
        claim, attach = await site.attached("A100-3-20C")
        await site.stop_agent(NODE)
        card.parent_of(handle(attach)).remove(handle(attach))
        await site.start_agent(NODE)
        await until(card.vgpus)
        await site.once(claim, state="ready")
        assert (places(card), len(card.gpu.instances)) == (granted(claim), 1)


async def test_vfs_are_not_enabled_over_an_instance_made_a_moment_ago(kernel, nvml):
    card = a100(nvml, "mdev", mig=True)
    driver, _ = hardware(kernel)
    (found,) = await driver.discover()
    card.gpu.make("1g.5gb", 6)
    order = Order("grant", found.report.id, found.model.partition("A100-3-20C", 0), "vm")
    with pytest.raises(DriverError, match="enabling its VFs would destroy"):
        await driver.build(Job(order, None, None))
    assert (card.runs, card.gpu.layout()) == ([], [(6, "1g.5gb")])
