"""Classes, traits, providers' names and `accel:` keys, for the models of fleet files."""

import re
import uuid

import pytest
from msgspec.structs import replace

from fakes.bitstreams import ID, INTERFACE, gbs
from partita.core import moves
from partita.core.accelerators import AcceleratorRequest
from partita.core.claims import Grant
from partita.core.errors import Invalid
from partita.core.model import Bitstream
from partita.core.offline import OfflineFleet
from partita.core.pools import Pool
from partita.formats.catalogue import entry_for
from partita.formats.fleets import load_fleet
from partita.openstack.asking import Wanted, group_for
from partita.openstack.groups import asked_by, can_hold
from partita.openstack.handles import Unattachable, handle_of
from partita.openstack.naming import left_out, provider_for, shapes_of
from partita.openstack.programs import GLANCE_ID, programs_for

MODELS = f"""
models:
  - {{name: vgpu, kind: gpu, profiles: {{type-a: {{layout: a, max: 2}}, type-b: {{layout: b, max: 4}}}}}}
  - {{name: clock, kind: clock, profiles: {{whole: {{layout: whole, max: 1}}, share: {{max: 3}}}}}}
  - {{name: inspur, kind: accelerator, attributes: {{vendor: 1bd4, pci_id: "1bd4:a115"}}}}
  - name: pac
    kind: fpga
    attributes: {{vendor: intel, pci_id: "8086:09c4"}}
    slots: 2
    profiles:
      chip: {{layout: chip, max: 1}}
      full: {{layout: full, size: 2, starts: [0], region: {INTERFACE}}}
      half: {{layout: halves, starts: [0, 1], region: half}}
  - name: odd.card
    kind: gpu
    profiles: {{a.b: {{max: 2}}, a-b: {{max: 2}}, A_B: {{max: 2}}, 加密: {{max: 2}}, 解密: {{max: 2}}, "+": {{max: 2}},
                {"x" * 255}1: {{max: 2}}, {"x" * 255}2: {{max: 2}}}}
bitstreams:
  - {{name: security, region: half, functions: {{crypto: 2, compress: 1}}}}
"""
IMAGE = "0c5f1d6e-3a44-4b0e-9d6a-7f2e5b8c9a10"


class Host:
    def __init__(self, tmp_path, devices, name="host", **pool):
        (tmp_path / "fleet.yaml").write_text(f"{MODELS}nodes: [{{name: {name}, devices: [{devices}]}}]")
        spec = load_fleet(tmp_path / "fleet.yaml")
        offline = OfflineFleet(spec.models.values(), spec.bitstreams.values(), spec.nodes)
        self.fleet, self.node = offline.fleet, offline.fleet.nodes[name]
        self.devices = list(self.node.devices.values())
        moves.add_pool(self.fleet, offline.context, Pool("cloud", "openstack", **pool))
        moves.move(self.fleet, offline.context, self.devices, "cloud")

    def shapes(self, index=0):
        return shapes_of(self.fleet, self.devices[index])

    def passing(self, group):
        every = ((device, shape) for device in self.devices for shape in shapes_of(self.fleet, device))
        return [(device, shape) for device, shape in every if asked_by(group).passes(shape)]

    def upload(self, name, its_id=ID, functions=None, **properties):
        self.fleet.put_bitstream(entry_for(name, gbs(INTERFACE, its_id, functions), None, {}, (), properties))

    def add_provider(self, shape):
        provider = provider_for(self.fleet, self.node, shape)
        self.fleet.providers.put(provider.uuid, provider)
        return provider


def own(shape):
    return {trait for trait in shape.traits if trait.startswith("CUSTOM_") and not trait.startswith("CUSTOM_PARTITA")}


def test_an_fpga_has_a_shape_for_each_class_and_only_its_regions_are_fpga(tmp_path):
    shapes = Host(tmp_path, "{model: pac}").shapes()

    def classes(of_type):
        return [f"CUSTOM_FPGA_{stem}{of_type}" for stem in ("", "INTEL_", "INTEL_PAC_ARRIA10_")]

    def of(profile, function=None, shares=False):
        return [s.resource_class for s in shapes if (s.profile, s.function, s.shares) == (profile, function, shares)]

    assert of("chip") == classes("PF")
    assert of("full") == of("half") == of("half", "crypto") == ["FPGA", *classes("REGION")]
    assert of("half", "crypto", shares=True) == classes("VF")
    assert (shapes[0].resource_class, shapes[0].function) == ("FPGA", None)
    assert own(shapes[0]) == {
        "CUSTOM_FPGA_INTEL",
        "CUSTOM_FPGA_INTEL_PAC_ARRIA10",
        "CUSTOM_FPGA_PRODUCT_ID_09C4",
        f"CUSTOM_FPGA_REGION_INTEL_{INTERFACE.upper()}",
    }


@pytest.mark.parametrize(
    ("device", "resource_class", "traits"),
    [
        ("{model: pac, layouts: chip}", "FPGA", "FPGA_INTEL FPGA_INTEL_PAC_ARRIA10 FPGA_PRODUCT_ID_09C4"),
        ("{model: inspur}", "FPGA", "FPGA_INSPUR FPGA_INSPUR_INSPUR FPGA_PRODUCT_ID_A115"),
        ("{model: vgpu, attributes: {vendor: nvidia, pci_id: '10de:1eb8'}}", "VGPU", "NVIDIA_1EB8_TYPE_A"),
        ("{model: nvidia-a30, attributes: {pci_id: '10de:20b7'}}", "PGPU", "NVIDIA_20B7"),
        ("{model: clock}", "CUSTOM_PCI", "VF"),
    ],
)
def test_the_usual_shape(tmp_path, device, resource_class, traits):
    usual = Host(tmp_path, device).shapes()[0]
    assert (usual.resource_class, own(usual)) == (resource_class, {f"CUSTOM_{trait}" for trait in traits.split()})


def test_a_fixed_card_has_only_functions_whatever_it_holds_and_says_that_it_cannot_be_programmed(tmp_path):
    loaded = "loaded: [{profile: half, start: 0, bitstream: security}]"
    host = Host(tmp_path, f"{{model: pac, programming: fixed}}, {{model: pac, programming: fixed, {loaded}}}")
    assert host.shapes(0) == host.shapes(1)
    assert {shape.function for shape in host.shapes()} == {"crypto", "compress"}
    assert not host.passing({"resources:FPGA": "1", "trait:CUSTOM_PARTITA_PROGRAMMABLE": "required"})


def test_a_function_has_the_trait_of_its_id_only_while_all_its_bitstreams_agree(tmp_path):
    host = Host(tmp_path, "{model: pac}")
    by_id = {"resources:FPGA": "1", f"trait:CUSTOM_FPGA_FUNCTION_ID_INTEL_{ID.upper()}": "required"}
    assert not host.passing(by_id)
    host.upload("one", functions={"zip": 1, "aes": 1})
    assert [shape.function for _, shape in host.passing(by_id)] == ["zip"]
    host.upload("two", "f" * 32, {"zip": 1})
    assert not host.passing(by_id)
    assert [one.why.split()[0] for one in left_out(host.fleet, host.devices[0])] == ["zip"]


def test_names_are_legal_and_each_profile_can_be_asked_for_alone(tmp_path):
    host = Host(tmp_path, "{model: odd.card}", name="n" * 253)
    shapes = host.shapes()
    providers = [host.add_provider(shape) for shape in shapes]
    assert len({one.label for one in providers}) == len(shapes) == 8
    assert all(len(one.label) <= 200 and one.label.isascii() for one in providers)
    for shape in shapes:
        assert all(re.fullmatch(r"CUSTOM_[A-Z0-9_]{1,248}|OWNER_CYBORG", trait) for trait in shape.traits)
        assert [one for _, one in host.passing(group_for(host.fleet, Wanted(profile=shape.profile)))] == [shape]


def test_a_devices_first_provider_has_cyborgs_name_unless_that_is_taken(tmp_path):
    cards = ", ".join(f"{{model: vgpu, attributes: {{pci_address: '0000:{bus}:00.0'}}}}" for bus in ("3b", "5e"))
    host = Host(tmp_path, cards, providers="device")
    first, second = map(host.add_provider, host.shapes(0))
    assert (first.label, first.uuid) == ("host_0000:3b:00.0", str(uuid.uuid3(uuid.NAMESPACE_DNS, "host_0000:3b:00.0")))
    assert second.label.startswith("host_0000:3b:00.0_type-b_")
    assert host.add_provider(first.shape).uuid not in (first.uuid, second.uuid)

    # Another card had that slot, and Cyborg gave its provider some other UUID.
    host.fleet.providers.put(IMAGE, replace(first, uuid=IMAGE, label="host_0000:5e:00.0"))
    assert host.add_provider(host.shapes(1)[0]).label.startswith("host_0000:5e:00.0_type-a_")


def test_accel_keys_name_bitstreams_and_functions_in_any_spelling(tmp_path):
    host = Host(tmp_path, "{model: pac}")
    host.upload("new", functions={"zip": 1, "aes": 1}, **{GLANCE_ID: IMAGE})
    host.upload("old", functions={"zip": 1})
    host.fleet.put_bitstream(Bitstream("flashed", "half", {"fec": 1}, "a" * 32))

    def named(**keys):
        programs = programs_for(host.fleet, {f"accel:{key}": value for key, value in keys.items()})
        return programs and [f"{bitstream.name}/{function}" for bitstream, function in programs]

    assert named(bitstream_id=IMAGE.upper()) == named(bitstream_id="new") == ["new/zip", "new/aes"]
    assert named(bitstream_id=str(uuid.UUID(ID))) == ["new/zip", "new/aes", "old/zip"]
    for spelling in (ID, ID.upper(), str(uuid.UUID(ID)), uuid.UUID(ID).urn, f"{{{uuid.UUID(ID)}}}"):
        assert named(function_id=spelling) == named(function_name="zip") == ["new/zip", "old/zip"]
    assert named(function_id=f"{int(ID, 16) ^ 1:032x}") == named(bitstream_id=IMAGE, function_name="aes") == ["new/aes"]
    assert named(function_id="A" * 32) == ["flashed/fec"]
    assert named(bitstream_id="old", function_name="aes") == named(function_id=IMAGE) == []
    assert named(attach_target="vm") is None


def test_wherever_a_made_profile_lands_its_bitstream_can_be_loaded(tmp_path):
    host = Host(tmp_path, "{model: pac}, {model: pac, programming: fixed}, {model: inspur}")
    host.upload("zip", **{GLANCE_ID: IMAGE})
    for name, known_as in (("zip", IMAGE), ("security", "security")):
        group = group_for(host.fleet, Wanted(bitstream=name))
        assert (group["resources:FPGA"], group["accel:bitstream_id"]) == ("1", known_as)
        assert {device for device, _ in host.passing(group)} == {host.devices[0]}
        assert all(can_hold(*one, programs_for(host.fleet, group)[0]) for one in host.passing(group))


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({}, "name a profile, a function or a bitstream"),
        ({"profile": "type-c"}, "These can: chip, full, half, share, type-a, type-b, whole"),
        ({"profile": "1g.6gb"}, "left out of the offers: a MIG instance"),
        ({"profile": "whole"}, "on offer as CUSTOM_PCI, PGPU; name a model or a class"),
        ({"profile": "type-a", "resource_class": "FPGA"}, "These can: VGPU"),
        ({"profile": "full", "function": "crypto"}, "These can: none"),
        ({"profile": "full", "bitstream": "security"}, "no region that is on offer can hold"),
        ({"bitstream": "security", "function": "zip"}, "gives only compress, crypto"),
        ({"profile": "whole", "model": "t4"}, "have only clock, nvidia-a30, pac, vgpu"),
    ],
)
def test_a_profile_that_cannot_be_made_is_refused_with_what_can(tmp_path, wanted, words):
    host = Host(tmp_path, "{model: pac}, {model: vgpu}, {model: nvidia-a30}, {model: clock}")
    with pytest.raises(Invalid, match=words):
        group_for(host.fleet, Wanted(**wanted))


@pytest.mark.parametrize(
    ("attach", "words"),
    [
        ({"type": "mig", "uuid": "MIG-1"}, "of the type 'mig'"),
        ({"type": "pci", "address": "0000:08:00.4", "vendor_vfio": True}, "must stay on its vendor's driver"),
        ({"type": "pci", "address": "08:00"}, "'08:00' as `address`"),
        ({"type": "pci"}, "None as `address`"),
        ({"type": "pci", "addresses": ["0000:08:00.1", "0000:08:00.2"]}, "1 of the 2 PCI functions"),
        ({"type": "mdev", "uuid": IMAGE, "parent": "mtty"}, "parent by its PCI address"),
        ({"type": "mdev", "uuid": 7, "parent": "0000:08:00.0"}, "7 as `uuid`"),
    ],
)
def test_what_nova_would_skip_or_attach_wrongly_has_no_handle(tmp_path, attach, words):
    host = Host(tmp_path, "{model: vgpu}")
    report, model = host.devices[0].report, host.devices[0].model
    partition = model.partition("type-a", None)
    grant = Grant("g", "c", 0, "host", report.id, report.name, model.digest, partition, "vm", attach=attach)
    with pytest.raises(Unattachable, match=words):
        handle_of(host.fleet, AcceleratorRequest(IMAGE, "a", 0, {}, None, 0), grant)
