"""Agents take over what Cyborg gave to servers: the real drivers, on the fake kernel."""

import uuid

import pytest

from fakes.bench import EVERYTHING, Bench
from fakes.cyborg import Cyborg, as_nova, attached, claim_once, delete, gone, steps
from fakes.dfl import FakeIntel
from fakes.kernel import FakeKernel, put
from fakes.nic import FakeNic
from fakes.nvme import FakeNvme
from fakes.vgpu import A2_KINDS, T4_KINDS, FakeVgpuCard
from fakes.xrt import FakeXilinx
from partita.agent.drivers import binding
from partita.agent.drivers.pci import Function

GPU = "0000:08:00.0"


@pytest.fixture
def kernel(tmp_path):
    return FakeKernel(tmp_path / "root")


@pytest.fixture
def cyborg(tmp_path):
    return Cyborg(tmp_path)


def t4(kernel, cyborg):
    card = FakeVgpuCard(kernel, T4_KINDS, "mdev", vfs=0, pci_id="10de:1eb8")
    return card, cyborg.deployable("host", GPU, "GPU", "VGPU", handles=[GPU] * 4, asked_type="nvidia-230")


def define(kernel, mdev, parent=GPU):
    """As Nova has libvirt do, for an mdev that it makes."""
    put(definition := kernel.path(f"/etc/mdevctl.d/{parent}/{mdev}"), '{"start": "auto"}')
    return definition


def start(function):
    """As libvirt does for a managed device. Returns the process id."""
    binding.bind(Function.at(function.kernel, function.address), "vfio-pci")
    return function.open()


def stop(function, pid):
    function.kernel.end(pid)
    binding.bind(Function.at(function.kernel, function.address), None)


async def cut_over(site, cyborg, *running):
    """Until the devices are handed over, nothing is written to any."""
    site.kernel.writes.clear()
    report = await cyborg.into(site)
    assert report["applied"], steps(report, "refuse")
    for server in running:
        await claim_once(site, server, lambda claim: claim.state == "ready")
    assert (site.kernel.writes, await site.free()) == ([], {})
    site.agent_settings["rules"] = EVERYTHING
    await site.restart()


async def test_mdevs_keep_their_uuids_through_reboots_and_leave_no_definition(tmp_path, kernel, cyborg):
    card, deployable = t4(kernel, cyborg)
    servers = running, stopped, started_late = [cyborg.boot(deployable, n) for n in range(3)]
    mdevs = [server.handles[0] for server in servers]
    definitions = [define(kernel, mdev) for mdev in mdevs]
    pid = card.open(card.by_hand("T4-4Q", uuid=mdevs[0]))
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cyborg.into(site)
        await claim_once(site, started_late, lambda claim: claim.state == "lost")
        card.by_hand("T4-4Q", uuid=mdevs[2])
        await cut_over(site, cyborg, running, started_late)
        assert [await attached(site, server) for server in servers] == [[mdev] for mdev in mdevs]
        assert [text for _, text in kernel.writes] == stopped.handles

        await as_nova(site, "DELETE", "accelerator_requests", instance=running.uuid)
        await claim_once(site, running, lambda claim: "in use" in (claim.cause or ""))
        kernel.end(pid)
        await gone(site, running)
        await site.reboot(lambda: card.by_hand("T4-4Q", uuid=mdevs[2]))
        assert [await attached(site, server) for server in servers[1:]] == [[mdev] for mdev in mdevs[1:]]
        assert sorted(card.parents[0].made) == sorted(mdevs[1:])
        for server in servers[1:]:
            await delete(site, server)
    assert (card.names(), [one for one in definitions if one.exists()]) == ([], [])


async def test_a_full_cards_mdevs_are_known_again_after_a_reboot_that_lost_the_agents_state(tmp_path, kernel, cyborg):
    card, deployable = t4(kernel, cyborg)
    servers = [cyborg.boot(deployable, n) for n in range(4)]
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cut_over(site, cyborg)
        for server in servers:
            await attached(site, server)

        def autostart():
            (site.state / "cards.json").unlink()
            for server in servers:
                card.open(card.by_hand("T4-4Q", uuid=server.handles[0]))

        await site.reboot(autostart)
        assert [await attached(site, server) for server in servers] == [server.handles for server in servers]


async def test_the_definition_of_an_mdev_that_is_gone_goes_with_its_claim(tmp_path, kernel, cyborg):
    card, deployable = t4(kernel, cyborg)
    never_seen = cyborg.boot(deployable)
    theirs, imported = define(kernel, uuid.uuid4()), define(kernel, never_seen.handles[0])
    async with Bench(tmp_path, kernel) as site:
        claim, attach = await site.attached("T4-4Q")
        own = define(kernel, attach["uuid"])
        await site.stop_agent("host")
        kernel.reboot()
        await site.release(claim, wait=0)
        await site.start_agent("host")
        await site.free_becomes("T4-8Q", 2)
        assert not own.exists()

        await site.restart(rules=[])
        await cyborg.into(site)
        await as_nova(site, "DELETE", "accelerator_requests", instance=never_seen.uuid)
        await claim_once(site, never_seen, lambda claim: "do not hand it" in (claim.cause or ""))
        await site.restart()
        await gone(site, never_seen)
    assert (card.names(), imported.exists(), theirs.exists()) == ([], False, True)


async def test_an_mdev_is_made_again_on_the_vf_that_its_definition_names(tmp_path, kernel, cyborg):
    card = FakeVgpuCard(kernel, A2_KINDS, "mdev", vfs=4)
    card.manage("-e")
    deployables = [cyborg.deployable("host", vf.address, "GPU", "VGPU", asked_type="nvidia-746") for vf in card.pf.vfs]
    server = cyborg.boot(deployables[2])
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cut_over(site, cyborg)
        assert await attached(site, server) == server.handles
        assert card.parent_of(server.handles[0]) is card.parents[2]


async def test_vfs_stay_with_their_servers_whether_running_or_stopped(tmp_path, kernel, cyborg):
    nic = FakeNic(kernel)
    nic.pf.set_vfs(4)
    vfs = list(nic.pf.vfs)
    about = [{"handles": [vf.address], "name": vf.address} for vf in vfs]
    deployables = [cyborg.deployable("host", nic.pf.address, "NIC", "CUSTOM_NIC", **one) for one in about]
    running, stopped = cyborg.boot(deployables[3]), cyborg.boot(deployables[1])
    pid = start(vfs[3])

    async def addresses():
        return [*await attached(site, running), *await attached(site, stopped)]

    async with Bench(tmp_path, kernel, rules=[], rescans=True) as site:
        await cut_over(site, cyborg, running)
        assert await addresses() == [vfs[3].address, vfs[1].address]
        assert [write for write in kernel.writes if vfs[3].address in "".join(write)] == []
        assert [vf.driver for vf in nic.pf.vfs] == ["igbvf", "vfio-pci", "igbvf", "vfio-pci"]
        await site.stop_agent("host")
        stop(vfs[3], pid)
        await site.start_agent("host")
        assert await addresses() == [vfs[3].address, vfs[1].address]
        await site.reboot()
        assert await addresses() == [vfs[3].address, vfs[1].address]
        for server in (running, stopped):
            await delete(site, server)
    assert [vf.driver for vf in nic.pf.vfs] == ["igbvf"] * 4


async def test_a_server_never_gets_another_vf_than_its_own(tmp_path, kernel, cyborg):
    nic = FakeNic(kernel)
    server = cyborg.boot(cyborg.deployable("host", nic.pf.address, "NIC", "CUSTOM_NIC", handles=["0000:01:10.4"]))
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cut_over(site, cyborg)
        await claim_once(site, server, lambda claim: "has no such VF" in (claim.cause or ""))
        nic.pf.set_vfs(4)
        assert await attached(site, server) == ["0000:01:10.4"]


async def test_whole_cards_and_a_region_are_taken_over_untouched(tmp_path, kernel, cyborg):
    gpu, alveo, pac = kernel.plug(GPU, "1002:744c", 0x0300, "amdgpu").probe(), FakeXilinx(kernel), FakeIntel(kernel)
    pac.release()
    pac.pf.set_vfs(1)
    pair, [vf] = [alveo.management, alveo.user], pac.pf.vfs
    both = {"handles": [one.address for one in pair], "units": 1}
    servers = {
        (gpu,): cyborg.boot(cyborg.deployable("host", GPU, "GPU", "PGPU")),
        (*pair,): cyborg.boot(
            cyborg.deployable("host", pair[0].address, "FPGA", "FPGA", "CUSTOM_FPGA_XILINX", **both), 1, 0
        ),
        (vf,): cyborg.boot(cyborg.deployable("host", pac.pf.address, "FPGA", "FPGA", handles=[vf.address])),
    }.items()
    pids = {function: start(function) for functions, _ in servers for function in functions}
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cut_over(site, cyborg, *(server for _, server in servers))
        for functions, server in servers:
            assert await attached(site, server) == [function.address for function in functions]
        assert (kernel.writes, len(site.ledger.peek().claims)) == ([], 3)
        for function, pid in pids.items():
            stop(function, pid)
        for _, server in servers:
            await delete(site, server)
    assert (gpu.driver, alveo.user.driver, pac.pf.vfs, pac.released) == ("amdgpu", "xocl", [], set())
    assert (pac.harmed, alveo.harmed) == ([], [])


async def test_a_host_may_reboot_under_cyborg_after_an_early_import(tmp_path, kernel, cyborg):
    gpu = kernel.plug(GPU, "1002:744c", 0x0300, "amdgpu").probe()
    server = cyborg.boot(cyborg.deployable("host", GPU, "GPU", "PGPU"))
    start(gpu)
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cyborg.into(site)
        await attached(site, server)
        await site.reboot(lambda: start(gpu))
        await cut_over(site, cyborg, server)
        assert (await attached(site, server), kernel.writes) == ([GPU], [])


async def test_a_stopped_servers_disk_keeps_its_data_until_the_server_is_deleted(tmp_path, kernel, cyborg):
    disk = FakeNvme(kernel)
    disk.fill()
    data = list(disk.data)
    server = cyborg.boot(cyborg.deployable("host", disk.pf.address, "SSD", "CUSTOM_SSD"))
    async with Bench(tmp_path, kernel, rules=[]) as site:
        await cut_over(site, cyborg)
        assert (await attached(site, server), disk.data) == ([disk.pf.address], data)
        await delete(site, server)
    assert (bool(data), disk.data) == (True, [])
