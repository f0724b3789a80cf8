"""A card, a partition or a tenant's data is never taken for another's: after restores, moves and lost state."""

import threading

import pytest

from fakes.bench import NODE, Bench, discover
from fakes.bitstreams import gbs, upload
from fakes.clocks import FakeClocks
from fakes.dfl import FakeIntel
from fakes.kernel import put
from fakes.nic import FakeNic
from fakes.nvme import FakeNvme
from support import until

VM, HOST = {"for": "vm"}, {"for": "host"}


def disk(kernel, n, serial):
    one = FakeNvme(kernel, f"0000:0{n + 2}:00.0", number=n)
    one.serial = serial

    def show(pf, driver):
        if driver == "nvme":
            put(pf.path / "nvme" / one.name / "serial", one.serial)

    one.pf.on_bind.append(show)
    show(one.pf, "nvme")
    return one


def swap(a, b):
    a.serial, b.serial = b.serial, a.serial
    for one in (a, b):
        one.pf.unbind()
        one.pf.probe()


def at(one):
    return {"profile": "whole", "where": {"pci_address": one.pf.address}}


def park(function):
    function.kernel.write(function.path / "driver_override", "vfio-pci")
    function.unbind()
    return function.probe()


async def adopt(site, device, handle):
    body = {"node": NODE, "device": device, "handles": [handle]}
    return await site.http.post("/v1/adopt", json=body, params={"wait": 30})


@pytest.mark.parametrize("reboots", [False, True])
async def test_a_restored_adoption_neither_gets_nor_erases_a_later_tenants_disk(tmp_path, kernel, reboots):
    one = disk(kernel, 0, "A")
    vm = park(one.pf).open()
    async with Bench(tmp_path, kernel) as site:
        old = (await adopt(site, "nvme-0", "whole")).json()
        await site.back_up()
        kernel.end(vm)
        assert await site.release(old) == 204
        await site.attached("whole", **VM)
        one.fill()
        if reboots:
            await site.reboot()
        await site.restore()
        await site.once(old, state="lost")
        assert (await site.release(old), bool(one.data)) == (204, True)
        # Only an operator who adopts it as it now is can have it erased.
        assert await site.release((await adopt(site, "nvme-0", "whole")).json()) == 204
        assert one.data == []


async def test_a_restored_adoption_does_not_get_a_later_tenants_vf(tmp_path, kernel):
    nic = FakeNic(kernel)
    nic.pf.set_vfs(4)
    park(nic.vfs[0])
    async with Bench(tmp_path, kernel) as site:
        old = (await adopt(site, "nic-0", "vf0")).json()
        await site.back_up()
        assert await site.release(old) == 204
        assert (await site.attached("vf", **VM))[1]["address"] == nic.vfs[0].address
        await site.restore()
        await site.device_once("nic-0", lambda device: any(one["state"] == "foreign" for one in device["holdings"]))
        assert (await site.release(old), nic.vfs[0].driver) == (204, "vfio-pci")


@pytest.mark.parametrize(("first", "later"), [("region", {"function": "nlb"}), ("whole", {"function": "nlb"})])
async def test_a_restored_claim_is_not_ready_over_a_later_one_with_another_handle(tmp_path, kernel, first, later):
    card = FakeIntel(kernel)
    async with Bench(tmp_path, kernel) as site:
        await upload(site, "nlb", gbs())
        old, _ = await site.attached(first, **HOST)
        await site.back_up()
        assert await site.release(old) == 204
        await site.attached(later, **HOST)
        kernel.hold(card.nodes[0])
        await site.restore()
        await site.once(old, state="lost")
        assert await site.release(old) == 204
        claim = (await adopt(site, "fpga-0", "region0/nlb/0")).json()
        assert (claim["state"], card.harmed) == ("ready", [])


async def test_what_is_in_a_lost_claims_place_cannot_be_adopted_beside_it(tmp_path, kernel):
    gpu = park(kernel.plug("0000:3b:00.0", "1002:740f", 0x0380, "amdgpu").probe())
    async with Bench(tmp_path, kernel) as site:
        first, _ = await site.attached("whole", name="first", **VM)
        await site.reboot(lambda: park(gpu).open())
        await site.once(first, state="lost")
        assert "The claim first holds that place" in (await adopt(site, "gpu-0", "whole")).json()["message"]
        assert await site.release(first) == 204
        assert (await adopt(site, "gpu-0", "whole")).json()["state"] == "ready"


@pytest.mark.parametrize("were_seen_together", [True, False])
async def test_disks_with_one_serial_number_do_not_swap_when_one_cannot_show_it(tmp_path, kernel, were_seen_together):
    a, b = disk(kernel, 0, "0000"), disk(kernel, 1, "0000")
    if not were_seen_together:
        b.pf.unbind()
    async with Bench(tmp_path, kernel) as site:
        first, _ = await site.attached(at(a), **VM)
        a.fill()
        b.pf.probe()
        await site.restart()
        second, _ = await site.attached(at(b), **VM)
        b.fill()
        assert await site.release(second) == 204
        await site.restart()
        assert (await site.once(first, state="ready"))["grants"][0]["attach"]["address"] == a.pf.address
        assert (bool(a.data), b.data) == (True, [])


@pytest.mark.parametrize("unbound", ["a", "b", "ab"])
async def test_disks_that_change_bays_are_told_apart_even_before_their_driver_binds(tmp_path, kernel, unbound):
    a, b = disk(kernel, 0, "AAA"), disk(kernel, 1, "BBB")
    async with Bench(tmp_path, kernel, rescans=True) as site:
        (leaving, _), (staying, _) = await site.attached(at(a), **VM), await site.attached(at(b), **VM)
        a.fill()
        b.fill()
        await site.stop_agent(NODE)
        await site.release(leaving, wait=0)
        kernel.reboot()
        swap(a, b)
        for name in unbound:
            {"a": a, "b": b}[name].pf.unbind()
        await site.start_agent(NODE)
        await site.free_becomes("whole", 1)
        assert (await site.once(staying, state="ready"))["grants"][0]["attach"]["address"] == a.pf.address
        assert {one.serial: bool(one.data) for one in (a, b)} == {"AAA": False, "BBB": True}


async def test_a_disk_that_cannot_be_told_from_a_claimed_one_is_not_offered(tmp_path, kernel):
    old = disk(kernel, 0, "AAA")
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claim, _ = await site.attached("whole", **VM)
        await site.stop_agent(NODE)
        kernel.reboot()
        old.pf.unplug()
        (moved := disk(kernel, 1, "AAA")).pf.unbind()
        await site.start_agent(NODE)
        assert "takes no new claims" in await site.refusal("whole", **VM)
        moved.pf.probe()
        assert (await site.once(claim, state="ready"))["grants"][0]["attach"]["address"] == moved.pf.address


@pytest.mark.parametrize("change", [swap, lambda a, b: (setattr(b, "serial", "NEW"), swap(a, b))], ids=["moved", "new"])
async def test_with_the_state_folder_lost_the_ledger_says_which_disk_is_whose(tmp_path, kernel, change):
    a, b = disk(kernel, 0, "AAA"), disk(kernel, 1, "BBB")
    async with Bench(tmp_path, kernel) as site:
        await site.reboot(lambda: change(a, b))
        (leaving, _), (staying, attach) = await site.attached(at(a), **HOST), await site.attached(at(b), **HOST)
        a.fill()
        b.fill()
        await site.stop_agent(NODE)
        (site.state / "cards.json").unlink()
        await site.start_agent(NODE)
        assert await site.free() == {}
        assert (await site.release(leaving), a.data, bool(b.data)) == (204, [], True)
        assert (await site.once(staying, state="ready"))["grants"][0]["attach"] == attach


async def test_two_disks_in_one_iommu_group_do_not_go_to_a_vm_as_one(tmp_path, kernel, monkeypatch):
    plug = kernel.plug
    monkeypatch.setattr(kernel, "plug", lambda *arguments, **options: plug(*arguments, group=5, **options))
    FakeNvme(kernel, "0000:02:00.0")
    FakeNvme(kernel, "0000:02:00.1", number=1)
    assert [found.model.profiles["whole"].uses for found in (await discover(kernel)).values()] == [("host",)] * 2


async def test_a_disk_that_is_released_while_the_host_is_down_stays_on_the_operators_vfio(tmp_path, kernel):
    one = disk(kernel, 0, "A")
    park(one.pf)
    async with Bench(tmp_path, kernel) as site:
        claim, _ = await site.attached("whole", **VM)
        one.fill()
        await site.stop_agent(NODE)
        await site.release(claim, wait=0)
        kernel.reboot()
        park(one.pf)
        await site.start_agent(NODE)
        await site.free_becomes("whole", 1)
        assert (one.pf.driver, one.data) == ("vfio-pci", [])


async def test_a_card_that_was_pulled_while_lent_returns_free(tmp_path, kernel):
    gpu = kernel.plug("0000:3b:00.0", "1002:740f", 0x0380, "amdgpu").probe()
    async with Bench(tmp_path, kernel, rescans=True) as site:
        claim, _ = await site.attached("whole", **VM)
        gpu.unplug()
        await site.cause_once(claim, "has vanished")
        assert await site.release(claim) == 204
        kernel.plug("0000:3b:00.0", "1002:740f", 0x0380, "amdgpu").probe()
        await site.free_becomes("whole", 1)


async def test_a_serial_number_of_control_characters_spoils_no_report(tmp_path, kernel):
    disk(kernel, 0, "AB\x01\x02CD")
    async with Bench(tmp_path, kernel) as site:
        await site.attached("whole")
        assert (await site.devices())["nvme-0"]["serial"] is None


@pytest.mark.parametrize("file", ["sriov_totalvfs", "clock_name"])
async def test_a_file_that_hangs_from_the_start_fails_its_own_card_alone(tmp_path, kernel, monkeypatch, file):
    FakeNic(kernel)
    sick = FakeClocks(kernel, monkeypatch).time_card("0000:11:00.0", "aa:bb").probe()
    sick = kernel.plug("0000:3b:00.0", "1234:0001", 0xFF00).with_sriov(2, "0002") if file != "clock_name" else sick
    hang, read = threading.Event(), kernel.read

    def slow(path):
        if path.name == file and path.is_relative_to(sick.path):
            hang.wait()
        return read(path)

    async def failed():
        return [one["attributes"]["pci_address"] for one in (await site.devices()).values() if one["health"] != "ok"]

    async with Bench(tmp_path, kernel, answer_seconds=1) as site:
        claim, _ = await site.attached({"profile": "vf", "where": {"kind": "nic"}}, **VM)
        monkeypatch.setattr(kernel, "read", slow)
        try:
            await site.restart()
            assert await until(failed) == [sick.address]
            assert await site.release(claim) == 204
        finally:
            hang.set()
