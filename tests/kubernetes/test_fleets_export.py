"""`partita fleet export`, and the writer that it shares with `import`."""

import asyncio
import random
import re
from importlib import resources

import msgspec
import pytest
from fuzz.damage import NUMBERS, TEXTS
from msgspec.structs import replace

from fakes.bitstreams import INTERFACE, gbs
from partita.cli import main
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport
from partita.core.model import Model, Profile
from partita.core.offline import OfflineFleet
from partita.formats import fleet_writer
from partita.formats.exports import export_fleet
from partita.formats.fleet_spec import FleetSpec
from partita.formats.fleet_writer import write_fleet
from partita.formats.fleets import load_fleet
from partita.server import views
from support import TOKEN, Site, gpu

FLEET = """
models:
  - {name: unused, kind: clock, counters: {memory: 3Gi}, profiles: {share: {consumes: {memory: 1Gi}}, one: {}}}
  - name: card
    kind: fpga
    attributes: {vendor: intel, shell: 12.10, fast: 1}
    slots: 6
    profiles:
      whole: {layout: whole, max: 1, for: vm}
      half: {size: 2, starts: [0, 1, 4], max: 3, region: half, units: 8}
      vf: {max: 2, region: half, attributes: {links: [ptp, 1.5]}}
bitstreams:
  - {name: aes, region: half, functions: {crypto: 2}}
  - {name: zip, region: half, functions: {compress: 1}}
nodes:
  - name: host-{n}
    count: 2
    devices:
      - {model: nvidia-a100-40gb, count: 11, layouts: mig, attributes: {numa: 0}}
      - {model: nvidia-a30, name: 'small-{n}', count: 2, pool: lab, managed: false}
  - name: radio
    devices:
      - model: card
        attributes: {fast: true}
        programming: fixed
        loaded:
          [{profile: half, start: 0, bitstream: aes}, {profile: vf, bitstream: zip}, {profile: vf, bitstream: aes}]
      - {model: card, health: failed}
  - {name: empty}
"""


def loaded(folder, text):
    (folder / "out.yaml").write_bytes(text.encode())
    return load_fleet(folder / "out.yaml")


def essence(fleet):
    """repr tells 1 from true."""
    nodes = {
        name: {d.name: (replace(d, loaded=set(d.loaded)), repr(sorted(d.attributes.items()))) for d in devices}
        for name, devices in fleet.nodes.items()
    }
    return set(fleet.models), {b.name: (b.region, b.functions) for b in fleet.bitstreams.values()}, nodes


@pytest.fixture
def export(capsys, monkeypatch):
    monkeypatch.setenv("PARTITA_TOKEN", TOKEN)

    async def run(site, *flags):
        capsys.readouterr()
        code = await asyncio.to_thread(main, ["fleet", "export", "--server", site.url, *flags])
        return code, *capsys.readouterr()

    return run


async def test_the_live_fleet_loads_back_the_same_without_its_claims(tmp_path, export):
    async with Site(tmp_path, FLEET) as site:
        [unused] = [model for model in site.spec.models.values() if model.name == "unused"]
        await site.http.post("/v1/models", content=msgspec.json.encode(unused))
        code, out, err = await export(site)
        assert (code, err) == (0, "")
        assert essence(loaded(tmp_path, out)) == essence(site.spec)
        assert re.search(r'name: "host-{n}"\n +count: 2\n.*\n.*nvidia-a100-40gb, count: 11', out)
        assert "name: nvidia" not in out

        await site.claim("3g.20gb", nodes=["host-1"])
        await site.claim({"function": "compress"})
        code, out, err = await export(site, "--json")
        assert essence(loaded(tmp_path, out)) == essence(site.spec)
        assert re.fullmatch(r"Left out: the claims on host-1/gpu-\d+, radio/fpga-0.\n", err)


async def test_a_moved_card_is_written_in_its_new_pool(tmp_path, export):
    async with Site(tmp_path, "nodes: [{name: a, devices: [{model: nvidia-a30, count: 2}]}]") as site:
        await site.http.post("/v1/pools", json={"name": "pods", "consumer": "kubernetes"})
        await site.http.post("/v1/pools/pods/move?wait=30", json={"devices": ["gpu-1"]})
        _, out, err = await export(site)
        assert [device.pool for device in loaded(tmp_path, out).nodes["a"]] == ["native", "pods"]
        assert "the consumers and rules of pools: pods (kubernetes)" in err


async def test_what_a_fleet_file_cannot_say_is_refused_by_name(tmp_path, export):
    async with Site(tmp_path) as site:
        digests = []
        for name, slots in (("card", 1), ("card", 2), ("card", 3), ("nvidia-a30", 1)):
            model = {"name": name, "kind": "fpga", "slots": slots, "profiles": {"r": {"region": INTERFACE}}}
            digests.append((await site.http.post("/v1/models", json=model)).json()["digest"])
        await site.http.post("/v1/bitstreams", json={"name": "astray", "region": "other", "functions": {"f": 1}})
        reply = await site.http.post("/v1/bitstreams/filed/file", content=gbs())
        assert reply.status_code == 201, reply.text
        await site.report(
            "a",
            gpu(0, model=digests[0], loaded=[{"profile": "r", "bitstream": "mystery"}], serial="S1"),
            gpu(1, model=digests[0], loaded=[{"profile": "r", "bitstream": "filed"}]),
            gpu(2, model=digests[1], paused="busy"),
            gpu(3, model=digests[3]),
            gpu(4, name="gpu-{n}"),
            gpu(5, layouts=[], foreign=[{"profile": "1g.5gb", "start": 0, "handle": "h"}]),
        )
        named = [
            f"the name of the model card ({digests[1]})",
            "the name of the model nvidia-a30",
            "the bitstream astray",
            "the file of the bitstream filed",
            "mystery, loaded in r of a/gpu-0",
            "the device a/gpu-{n}",
            "the layouts of a/gpu-5",
        ]
        code, out, err = await export(site)
        assert (code, out) == (1, "")
        assert [one for one in named if f"Cannot be represented: {one}" not in err] == []

        code, out, err = await export(site, "--partial")
        named += [
            f"the model card ({digests[2]})",
            "the foreign partitions on a/gpu-5",
            "the serial numbers of a/gpu-0",
            "the pauses of a/gpu-2",
        ]
        assert [one for one in named if f"Left out: {one}" not in err or f"# Left out: {one}" not in out] == []
        fleet = loaded(tmp_path, out)
        models = [fleet.models[device.model].name for device in fleet.nodes["a"]]
        assert models == ["card", "card", "card-2", "nvidia-a30-2", "nvidia-a100-40gb"]
        assert [len(device.loaded) for device in fleet.nodes["a"]] == [0, 1, 0, 0, 0]
        assert not fleet.bitstreams["filed"].is_offline


def test_a_model_that_the_server_lists_in_part_is_refused():
    model = Model("m", "fpga", profiles={"r": Profile(region="r", units=4)})
    listed = views.model(OfflineFleet([model], [], {}).fleet, model)
    assert export_fleet([], [], [listed], [], [])[1].refused == []
    listed.profiles["r"].units = None
    assert "some of the model m " in export_fleet([], [], [listed], [], [])[1].refused[0]


@pytest.mark.parametrize("as_json", [False, True])
def test_the_demos_fleet_is_written_as_it_was_read(tmp_path, as_json):
    fleet = loaded(tmp_path, (resources.files("partita.simulator") / "demo.yaml").read_text())
    again = loaded(tmp_path, write_fleet(fleet, as_json=as_json))
    assert (essence(again), again.bitstreams) == (essence(fleet), fleet.bitstreams)


def test_awkward_values_stay_what_they_are(tmp_path):
    texts = [text for text in TEXTS if len(text) < 300 and text != "\ud800"]
    texts += [
        "No",
        "y",
        "1e3",
        "1E",
        "0b1",
        "0o7",
        "1_000",
        "1.5",
        "1.2.3",
        "2026-01-02",
        "1:30",
        "a: b",
        "a #b",
        "=",
        "-",
    ]
    values = [
        *texts,
        *(n for n in NUMBERS if abs(n) < 2**64 or isinstance(n, float)),
        1e16,
        1e-7,
        100.0,
        True,
        [1, "1"],
        [],
    ]
    attributes = {f"v{n}": value for n, value in enumerate(values)}
    attributes |= {text: 1 for text in texts if 0 < len(text) <= 256 and text.isprintable() and text != "kind"}
    model = Model("m", "k", attributes)
    fleet = FleetSpec({model.digest: model}, {}, {"1.0": (DeviceReport("1.0:7", "7", model.digest, attributes),)})
    for as_json in (False, True):
        text = write_fleet(fleet, as_json=as_json, comments=["one\nnodes: []\u2028x"])
        assert essence(loaded(tmp_path, text)) == essence(fleet)


def test_folding_keeps_every_name(tmp_path):
    models = [Model("a", "gpu"), Model("b", "gpu"), Model("c", "fpga")]
    names = [
        f"{stem}{n}{end}" for stem, end in (("gpu-", ""), ("fpga-", ""), ("r0", ""), ("r", "-0")) for n in range(3)
    ]
    folded = 0
    for chance in map(random.Random, range(40)):
        kinds = [
            [
                (name, chance.choice(models[: chance.randint(1, 3)]))
                for name in chance.sample(names, chance.randint(0, 9))
            ]
            for _ in range(2)
        ]
        nodes = {
            node: tuple(DeviceReport(f"{node}:{name}", name, model.digest) for name, model in chance.choice(kinds))
            for node in chance.sample(names, 8)
        }
        fleet = FleetSpec({model.digest: model for model in models}, {}, nodes)
        text = write_fleet(fleet, as_json=True)
        assert essence(loaded(tmp_path, text)) == essence(fleet)
        folded += "{n}" in text
    assert folded > 10


def test_a_fleet_too_large_for_a_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_writer, "MAX_BYTES", 100)
    with pytest.raises(Invalid, match="would pass the limit"):
        write_fleet(loaded(tmp_path, FLEET))
