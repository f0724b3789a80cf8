import pytest

from fakes.bench import NODE, Bench, discover
from fakes.nvml import A100
from partita.agent.drivers.nvidia.health import QUIET_SECONDS

ADDRESS = "0000:3b:00.0"


@pytest.fixture
def gpu(nvml):
    return nvml.plug(ADDRESS, A100)


async def fault_after_restart(site):
    await site.restart()
    return (await site.devices())["gpu-0"]["fault"]


async def two_shares(site, gpu):
    claims = [(await site.attached("3g.20gb"))[0] for _ in range(2)]
    return claims, next(one for one in gpu.instances.values() if one.start == claims[0]["grants"][0]["start"])


async def test_what_is_no_fault_of_this_gpu(kernel, nvml, gpu):
    for xid in (13, 31, 43, 45, 68, 109):
        gpu.xid(xid)
    nvml.plug("0000:5e:00.0", A100).xid(79)
    nvml.log("NVRM: Xid (PCI:0000:3b:00): 79, says a user", by_user=True)
    gpu.remap_pending = True
    ours, other = (found.report for found in (await discover(kernel)).values())
    assert (ours.health, other.health) == ("ok", "failed")
    assert "remapped at the next reset" in ours.remarks[0]


async def test_a_first_look_counts_only_what_still_holds(kernel, nvml, gpu):
    gpu.xid(119)
    nvml.reload()
    gpu.xid(32)
    assert "Xid 32" in (await discover(kernel))[ADDRESS].report.fault
    nvml.pass_time(QUIET_SECONDS)
    assert (await discover(kernel))[ADDRESS].report.fault is None


async def test_a_passing_card_fault_marks_every_share_until_a_check_passes(tmp_path, kernel, nvml, gpu):
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claims, _ = await two_shares(site, gpu)
        nvml.changes.clear()
        gpu.xid(32)
        for claim in claims:
            assert "Xid 32 on the GPU" in (await site.once(claim, state="lost"))["cause"]
        # Time alone is no check.
        nvml.broken["nvmlInitWithFlags"] = 999
        await site.stop_agent(NODE)
        nvml.pass_time(QUIET_SECONDS)
        await site.start_agent(NODE)
        assert "Xid 32" in (await site.devices())["gpu-0"]["fault"]
        nvml.broken.clear()
        for claim in claims:
            await site.once(claim, state="ready")
    assert nvml.changes == []


async def test_an_instance_fault_marks_only_that_share(tmp_path, kernel, nvml, gpu):
    async with Bench(tmp_path, kernel, rescans=True) as site:
        (hit, spared), instance = await two_shares(site, gpu)
        gpu.xid(94, instance)
        gpu.uncorrected += 1
        assert "Xid 94 on this instance" in (await site.once(hit, state="lost"))["cause"]
        assert await fault_after_restart(site) is None
        assert (await site.get(f"/v1/claims/{spared['name']}"))["state"] == "ready"
        nvml.pass_time(QUIET_SECONDS)
        await site.once(hit, state="ready")


async def test_the_next_tenant_does_not_inherit_an_instances_fault(tmp_path, kernel, gpu):
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claim, attach = await site.attached("7g.40gb")
        gpu.xid(94, *gpu.instances.values())
        await site.once(claim, state="lost")
        assert await site.release(claim) == 204
        assert (await site.attached("7g.40gb"))[1]["uuid"] == attach["uuid"]


@pytest.mark.parametrize(
    "mend",
    [
        lambda nvml: nvml.kernel.reboot(),
        lambda nvml: nvml.reload(),
        lambda nvml: nvml.log(f"partita: clear {ADDRESS}", by_user=True),
    ],
    ids=["reboot", "reload", "operator"],
)
async def test_a_lasting_fault_survives_a_restart_until_it_is_mended(tmp_path, kernel, nvml, gpu, mend):
    async with Bench(tmp_path, kernel) as site:
        claim, _ = await site.attached("1g.5gb")
        gpu.xid(95, *gpu.instances.values())
        assert f"partita: clear {ADDRESS}" in await fault_after_restart(site)
        # The log has moved on.
        kernel.path("/dev/kmsg").write_text("")
        nvml.log("partita: clear 0000:5e:00.0", by_user=True)
        nvml.pass_time(100 * QUIET_SECONDS)
        assert "Xid 95" in await fault_after_restart(site)
        mend(nvml)
        assert await fault_after_restart(site) is None
        await site.once(claim, state="ready")


async def test_without_the_kernels_log_an_ecc_error_fails_the_card_until_a_reset(tmp_path, kernel, gpu):
    kernel.path("/dev/kmsg").unlink()
    async with Bench(tmp_path, kernel) as site:
        assert "Xid errors are not watched: cannot open /dev/kmsg" in (await site.devices())["gpu-0"]["remarks"][0]
        gpu.uncorrected = 1
        for _ in range(2):
            assert "uncorrectable ECC error" in await fault_after_restart(site)
        gpu.reset()
        assert await fault_after_restart(site) is None


async def test_a_failed_row_remap_outlasts_a_reboot_and_instances_that_hide_it(tmp_path, kernel, gpu):
    gpu.mig = gpu.pending = gpu.remap_failed = True
    async with Bench(tmp_path, kernel) as site:
        await site.reboot(lambda: gpu.make("1g.5gb", 0))
        assert "needs service" in (await site.devices())["gpu-0"]["fault"]


async def test_a_lost_gpu_keeps_its_claims_and_leaves_the_other_alone(tmp_path, kernel, nvml, gpu):
    nvml.plug("0000:5e:00.0", A100)
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claim, _ = await site.attached("1g.5gb")
        gpu.lost = True
        assert "fallen off the bus" in (await site.once(claim, state="lost"))["cause"]
        # The grant's trouble can be reported before the card's.
        await site.free_becomes("1g.5gb", 7)
        await site.attached("1g.5gb")
        await site.reboot()
        await site.once(claim, state="ready")


async def test_the_drivers_own_advice_is_followed(kernel, gpu):
    gpu.recovery = 4
    report = (await discover(kernel))[ADDRESS].report
    assert (report.health, "once its work has ended" in report.paused) == ("ok", True)
    gpu.recovery = 1
    assert "needs a reset" in (await discover(kernel))[ADDRESS].report.fault
