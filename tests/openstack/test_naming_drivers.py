"""From the real drivers on a fake kernel to what Nova is offered, and to the handles that it gets."""

import pytest

from fakes.bench import Bench, discover
from fakes.bitstreams import ID, INTERFACE, gbs, upload, xclbin
from fakes.dfl import FakeIntel
from fakes.mdev import sample
from fakes.nic import FakeNic
from fakes.nvme import FakeNvme
from fakes.nvml import L40S
from fakes.qat import FakeQat, QatKernel
from fakes.scheduling import add_pool, boot, delete, group, handles
from fakes.vgpu import A2_KINDS, T4_KINDS, FakeVgpuCard, FakeVgpuNvml, sliced
from fakes.xrt import FakeXilinx
from partita.agent.drivers.vgpu import functions
from partita.core.offline import OfflineFleet
from partita.openstack.handles import Unattachable
from partita.openstack.naming import left_out, shapes_of

RULES = [{"match": {"model": "*"}, "managed": True, "pool": "cloud"}]


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "PAUSE_SECONDS", 0)
    return QatKernel(tmp_path / "root")


async def seen(kernel, without=None, **settings):
    """Of the only card: each profile's usual shape, and why each of the others is left out."""
    (found,) = (await discover(kernel, **settings)).values()
    found.report.attributes.pop(without, None)
    fleet = OfflineFleet([found.model], [], {"host": [found.report]}).fleet
    (device,) = fleet.nodes["host"].devices.values()
    return {shape.profile: shape for shape in reversed(shapes_of(fleet, device))}, dict(left_out(fleet, device))


def address(handle):
    return "{domain}:{bus}:{device}.{function}".format(**handle.info)


@pytest.mark.parametrize(
    ("plug", "profile", "resource_class", "traits"),
    [
        (lambda k: FakeVgpuCard(k, T4_KINDS, "mdev", vfs=0, pci_id="10de:1eb8"), "T4-4Q", "VGPU", "NVIDIA_1EB8_T4_4Q"),
        (lambda k: FakeVgpuCard(k, T4_KINDS, "mdev", vfs=0, pci_id="10de:1eb8"), "whole", "PGPU", "NVIDIA_1EB8"),
        (FakeIntel, "region", "FPGA", f"FPGA_INTEL FPGA_REGION_INTEL_{INTERFACE.upper()}"),
        (FakeIntel, "whole", "CUSTOM_FPGA_PF", "FPGA_INTEL FPGA_PRODUCT_ID_0B2B"),
        (FakeXilinx, "vm-region", "FPGA", "FPGA_XILINX"),
        (FakeNic, "vf", "CUSTOM_NIC", "VF"),
        (FakeNic, "whole", "CUSTOM_NIC", "PF"),
        (FakeQat, "vf-dc", "CUSTOM_QAT", "VF"),
        (FakeNvme, "whole", "CUSTOM_SSD", "SSD_SAMSUNG SSD_PRODUCT_ID_A824"),
        (
            lambda k: k.plug("0000:07:00.0", "19e5:d100", 0x1200),
            "whole",
            "CUSTOM_PCI",
            "PCI_HUAWEI PCI_PRODUCT_ID_D100",
        ),
    ],
)
async def test_each_family_has_cyborgs_class_and_traits(kernel, plug, profile, resource_class, traits):
    plug(kernel)
    shape = (await seen(kernel))[0][profile]
    assert shape.resource_class == resource_class
    assert {"OWNER_CYBORG", *(f"CUSTOM_{trait}" for trait in traits.split())} <= set(shape.traits)


def two_function_card(kernel):
    kernel.plug("0000:07:00.0", "1da3:1020", 0x1200)
    kernel.plug("0000:07:00.1", "1da3:1021", 0x1200)


@pytest.mark.parametrize(
    ("plug", "profile", "why"),
    [
        (lambda k: FakeVgpuCard(k, A2_KINDS, "vfio", vfs=2).manage("-e"), "A2-16Q", "stay on the vendor's driver"),
        (lambda k: sample(k, "mbochs"), "mbochs-small", "not on PCI"),
        (lambda k: FakeIntel(k, vfs=3), "region", "3 PCI functions, and Nova would attach 1"),
        (FakeXilinx, "region", "only for processes on the host"),
        (two_function_card, "whole", "2 PCI functions, and Nova would attach 1"),
    ],
)
async def test_what_nova_cannot_attach_is_left_out(kernel, plug, profile, why):
    plug(kernel)
    shapes, causes = await seen(kernel)
    assert profile not in shapes
    assert why in causes[profile]


async def test_vgpus_are_left_out_until_their_interface_is_known(kernel, monkeypatch):
    card = FakeVgpuNvml(kernel, monkeypatch).host(L40S, sliced(1147, "NVIDIA L40S", 48, "Q", (48,)), "mdev", vfs=2)
    shapes, causes = await seen(kernel)
    assert (list(shapes), "sriov-manage" in causes["L40S-48Q"]) == (["whole"], True)
    card.manage("-e")
    assert (await seen(kernel))[0]["L40S-48Q"].resource_class == "VGPU"


async def test_vgpus_on_vfs_are_left_out_if_an_older_agent_reports_them(kernel):
    FakeVgpuCard(kernel, A2_KINDS, "vfio", vfs=2).manage("-e")
    shapes, causes = await seen(kernel, without="vgpu_interface")
    assert (list(shapes), "too old" in causes["A2-16Q"]) == (["whole"], True)


async def test_functions_that_need_a_vendors_vfio_driver_are_left_out(kernel):
    FakeNic(kernel)
    rule = {"match": {"address": "01:00.0"}, "options": {"vfio_driver": "mlx5_vfio_pci"}}
    shapes, causes = await seen(kernel, rules=[rule])
    assert (shapes, "must stay on mlx5_vfio_pci" in causes["vf"]) == ({}, True)


async def test_handles_name_an_mdevs_own_parent_a_vfs_network_and_a_gpu_without_its_audio(tmp_path, kernel):
    card = FakeVgpuCard(kernel, A2_KINDS, "mdev", vfs=2)
    card.manage("-e")
    nic = FakeNic(kernel)
    kernel.plug("0000:3b:00.0", "1002:744c", 0x0300, "amdgpu", group=77).probe()
    kernel.plug("0000:3b:00.1", "1002:ab30", 0x0403, "snd_hda_intel", group=77).probe()
    rules = [*RULES, {"match": {"kind": "nic"}, "attributes": {"physical_network": "physnet1", "nic_function": "gtp"}}]
    async with Bench(tmp_path, kernel, rules=rules) as site:
        await add_pool(site)
        (mdev,) = await handles(site, await boot(site, group("VGPU", "CUSTOM_NVIDIA_25B6_A2_4Q")))
        parent = card.parent_of(mdev.uuid)
        assert (mdev.type, address(mdev)) == ("MDEV", parent.path.name)
        assert mdev.info["asked_type"] == parent.made[mdev.uuid]

        (vf,) = await handles(site, await boot(site, group("CUSTOM_NIC", "CUSTOM_VF", "CUSTOM_PHYSNET1", "CUSTOM_GTP")))
        assert (vf.type, vf.info["physical_network"]) == ("PCI", "physnet1")
        assert address(vf) == (nic.pf.path / "virtfn0").resolve().name

        (gpu,) = await handles(site, await boot(site, group("PGPU", "CUSTOM_AMD_744C")))
        assert (gpu.type, gpu.info) == ("PCI", {"domain": "0000", "bus": "3b", "device": "00", "function": "0"})


async def test_a_xilinx_cards_two_requests_never_name_one_function_twice(tmp_path, kernel):
    card = FakeXilinx(kernel)
    async with Bench(tmp_path, kernel, rules=RULES) as site:
        await add_pool(site)
        await upload(site, "fft", content := xclbin(functions={"fft": 1}))
        bound = await boot(site, group("FPGA", "CUSTOM_FPGA_XILINX", bitstream_id="fft"))
        user, nothing = await handles(site, bound)
        assert (address(user), nothing.type, card.programmed) == (card.user.address, "NONE", [content])
        await delete(site, bound)

        bound = await boot(site, group("CUSTOM_FPGA_PF", "CUSTOM_FPGA_XILINX"))
        both = await handles(site, bound)
        assert sorted(map(address, both)) == ["0000:d8:00.0", "0000:d8:00.1"]
        assert both[0].uuid != both[1].uuid
        await delete(site, bound)

        with pytest.raises(Unattachable, match="Require the trait CUSTOM_FPGA_XILINX"):
            await handles(site, await boot(site, group("CUSTOM_FPGA_PF")))


async def test_a_region_of_several_vfs_is_programmed_for_cyborgs_profile_and_gives_one(tmp_path, kernel):
    card = FakeIntel(kernel, vfs=3)
    async with Bench(tmp_path, kernel, rules=RULES) as site:
        await add_pool(site)
        await upload(site, "nlb", gbs(functions={"nlb": 2}))
        (handle,) = await handles(site, await boot(site, group("FPGA", "CUSTOM_FPGA_INTEL", function_id=ID)))
        assert (address(handle), len(card.programmed)) == ("0000:5e:00.1", 1)
