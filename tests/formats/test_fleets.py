import re
from pathlib import Path

import pytest

from partita.core.inventory import Loaded
from partita.core.model import Profile
from partita.formats.builtin import builtin_models
from partita.formats.documents import FileError
from partita.formats.fleets import load_fleet

FLEET = """\
attribute_groups:
  intel: {vendor: intel, tier: 1}
models:
  - name: card
    kind: fpga
    attribute_groups: intel
    slots: 4
    counters: {dma: 3, memory: 8Gi}
    profiles:
      whole: {layout: whole, max: 1}
      half:
        layout: halves
        size: 2
        starts: 0-2/2
        consumes: {dma: 1, memory: 1.5Gi}
        region: half
      pr: {layout: loose, max: 2, region: pr}
bitstreams:
  - {name: crypto, region: half, functions: {aes: 4}}
  - {name: video, region: pr, functions: {h264: 1}}
nodes:
  - name: host-{n}
    count: 2
    devices:
      - model: card
        layouts: [halves, loose]
        loaded:
          - {profile: half, start: 0, bitstream: crypto}
          - {profile: half, start: 2, bitstream: crypto}
      - {model: nvidia-a30, count: 2, attributes: {numa: 1}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "fleet.yaml").write_text(text)
        return load_fleet(tmp_path / "fleet.yaml")

    return load


@pytest.fixture
def models(load):
    return lambda text: {model.name: model for model in load(text).models.values()}


def with_model(entry):
    return FLEET.replace("bitstreams:", f"  - {entry}\nbitstreams:")


def test_a_fleet_is_expanded(load):
    fleet = load(FLEET)
    card, a30 = fleet.models.values()
    assert list(fleet.models) == [card.digest, builtin_models()["nvidia-a30"].digest]
    assert (card.attributes, card.counters) == ({"vendor": "intel", "tier": 1}, {"dma": 3, "memory": 8 * 2**30})
    assert card.profiles["half"] == Profile("halves", 2, (0, 2), None, {"dma": 1, "memory": 3 * 2**29}, "half")
    assert list(fleet.nodes) == ["host-0", "host-1"]
    fpga, first, second = fleet.nodes["host-1"]
    assert [device.id for device in (fpga, first, second)] == ["host-1:fpga-0", "host-1:gpu-0", "host-1:gpu-1"]
    assert (fpga.model, fpga.layouts, fpga.layout) == (card.digest, ("halves", "loose"), "halves")
    assert fpga.loaded == (Loaded("half", "crypto", 0), Loaded("half", "crypto", 2))
    assert (second.name, second.model, second.attributes, second.layouts) == ("gpu-1", a30.digest, {"numa": 1}, None)


def test_device_fields(load):
    entry = "{model: nvidia-a30, count: 2, name: 'big-{n}', pool: nova, managed: false, health: failed, layouts: mig,"
    entry += " programming: fixed, attribute_groups: [intel], attributes: {tier: 2}}"
    *_, named, last = load(f"{FLEET}      - {entry}\n      - model: nvidia-h200\n").nodes["host-0"]
    assert (named.name, named.pool, named.managed, named.health) == ("big-1", "nova", False, "failed")
    assert (named.layouts, named.programming, named.attributes) == (("mig",), "fixed", {"vendor": "intel", "tier": 2})
    assert last.name == "gpu-4"


def test_regions_without_positions_are_numbered(load):
    fleet = load(re.sub(r"half, start: ., bitstream: crypto", "pr, bitstream: video", FLEET))
    assert fleet.nodes["host-0"][0].loaded == (Loaded("pr", "video", None, 0), Loaded("pr", "video", None, 1))


def test_a_model_without_profiles_has_whole(models):
    assert models("models: [{name: disk, kind: nvme}]")["disk"].profiles == {"whole": Profile(max=1)}


def test_models_and_profiles_inherit_in_any_order(models):
    child = """
  - name: child
    extends: card
    attributes: {tier: null, speed: 2}
    counters: {dma: 5}
    profiles:
      tiny: {extends: half, size: 1, starts: [3, 0-1], region: null, for: vm}
      half: {consumes: {memory: null}, max: 1}
      renamed: {extends: pr}
      pr: null"""
    found = models(FLEET.replace("models:", "models:" + child))
    child, card = found["child"], found["card"]
    assert (child.kind, child.slots, child.attributes) == ("fpga", 4, {"vendor": "intel", "speed": 2})
    assert child.counters == {"dma": 5, "memory": 8 * 2**30}
    assert child.profiles == {
        "whole": card.profiles["whole"],
        "tiny": Profile("halves", 1, (0, 1, 3), 1, {"dma": 1}, None, ("vm",)),
        "half": Profile("halves", 2, (0, 2), 1, {"dma": 1}, "half"),
        "renamed": card.profiles["pr"],
    }
    assert card.profiles["half"].max is None


def test_a_built_in_model_can_be_extended(models):
    mine = models("models: [{name: mine, extends: nvidia-a30, profiles: {whole: null}}]")["mine"]
    a30 = builtin_models()["nvidia-a30"]
    assert mine.profiles == {name: profile for name, profile in a30.profiles.items() if name != "whole"}
    assert (mine.counters, mine.attributes, mine.slots) == (a30.counters, a30.attributes, 4)


def test_equal_content_gives_an_equal_digest(load):
    template = "models: [{name: m, kind: k, slots: 4, counters: {c: %s}, profiles: {p: {%s}}}]"
    short = load(template % ("1Ki", "starts: 0-3"))
    long = load(template % (1024, "starts: [3, 2, 0-1], for: [vm, host], layout: default, size: 1, consumes: {c: 0}"))
    assert list(short.models) == list(long.models) != list(load(template % (1000, "starts: 0-3")).models)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind:", "knd:", "5: models[0].knd: unknown field 'knd'. Did you mean 'kind'?"),
        ("    kind: fpga\n", "", "4: models[0].kind: this field is required"),
        ("name: card", "name: nvidia-a30", "4: models[0].name: 'nvidia-a30' is a built-in model"),
        ("groups: intel", "groups: intl", "6: models[0].attribute_groups: unknown attribute group 'intl'. Did you"),
        ("tier: 1", "kind: 1", "2: attribute_groups.intel.kind: 'kind' has its own meaning"),
        ("slots: 4", "slots: 400", "7: models[0].slots: must be at most 256"),
        ("slots: 4", "slots: 3", "14: models[0].profiles.half.starts: start 2 with size 2 runs past the last slot"),
        ("0-2/2", "2-0", "14: models[0].profiles.half.starts: the range 2-0 must run upwards"),
        ("0-2/2", "0..2", "14: models[0].profiles.half.starts: '0..2' is not a slot, a range"),
        ("0-2/2", "0-99999999", "14: models[0].profiles.half.starts: 99999999 is past the last slot"),
        ("0-2/2", "[0, 0-2]", "14: models[0].profiles.half.starts: a start is listed twice"),
        ("{dma: 1,", "{dmaa: 1,", "15: models[0].profiles.half.consumes.dmaa: the model has no counter 'dmaa'. Did"),
        ("8Gi", "8GB", "8: models[0].counters.memory: '8GB' is not a whole number or a quantity"),
        ("dma: 3", "dma: 2.5", "8: models[0].counters.dma: 2.5 is not a whole amount"),
        ("dma: 3", "dma: -3", "8: models[0].counters.dma: must be at least 0"),
        ("{layout: whole, max: 1}", "", "10: models[0].profiles.whole: unknown inherited profile 'whole'. A null"),
        ("layout: whole", "extends: halff", "10: models[0].profiles.whole.extends: unknown profile 'halff'. Did you"),
        ("layout: whole", "extends: whole", "10: models[0].profiles.whole.extends: a cycle of `extends`: whole ->"),
        ("region: pr, f", "region: prr, f", "20: bitstreams[1].region: unknown region type 'prr'. Did you mean 'pr'?"),
        ("name: video", "name: crypto", "20: bitstreams[1].name: duplicate bitstream 'crypto'"),
        ("host-{n}", "host", "22: nodes[0].name: with a count of 2 the name needs {n}"),
        ("host-{n}", "my host-{n}", "22: nodes[0].name: 'my host-1' is not allowed"),
        ("numa: 1}}\n", "numa: 1}}\n  - name: host-1\n", "31: nodes[1].name: duplicate node 'host-1'"),
        ("model: card", "model: crad", "25: nodes[0].devices[0].model: unknown model 'crad'. Did you mean 'card'?"),
        ("loose]", "lose]", "26: nodes[0].devices[0].layouts[1]: the model card has no layout 'lose'. Did you"),
        ("[halves, loose]", "[]", "26: nodes[0].devices[0].layouts: is empty"),
        ("[halves, loose]", "whole", "28: nodes[0].devices[0].loaded[0].profile: half is in the layout halves"),
        ("half, start: 2", "haf, start: 2", "29: nodes[0].devices[0].loaded[1].profile: unknown profile 'haf'. Did"),
        ("half, start: 2", "whole", "29: nodes[0].devices[0].loaded[1].profile: whole has no `region`"),
        ("half, start: 2", "pr, start: 2", "29: nodes[0].devices[0].loaded[1].start: pr has no positions"),
        ("start: 2", "start: 1", "29: nodes[0].devices[0].loaded[1].start: half cannot start at slot 1"),
        ("start: 2", "start: 0", "29: nodes[0].devices[0].loaded[1]: half at slot 0 does not fit beside"),
        ("2, bitstream: crypto", "2, bitstream: video", "29: nodes[0].devices[0].loaded[1].bitstream: video is for"),
        ("2, bitstream: crypto", "2, bitstream: cryto", "29: nodes[0].devices[0].loaded[1].bitstream: unknown bit"),
        ("a30, count: 2", "a30, name: fpga-0", "30: nodes[0].devices[1].name: duplicate device 'fpga-0'"),
        ("numa: 1", "model: 1", "30: nodes[0].devices[1].attributes.model: 'model' has its own meaning"),
        ("a30, count: 2", "a30, count: 1024", "24: nodes[0].devices: this makes 1,025 devices on a node"),
        ("count: 2\n", "count: 1000000\n", "23: nodes[0].count: this makes 3,000,000 devices in the fleet"),
        ("count: 2\n", "count: 1000001\n", "23: nodes[0].count: must be at most 1,000,000"),
        (FLEET, "", "1: the file is empty"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_refused_at_its_line(load, old, new, message):
    assert FLEET.count(old) == 1
    with pytest.raises(FileError, match=re.escape(f"fleet.yaml:{message}")):
        load(FLEET.replace(old, new))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{name: card, kind: gpu}", "18: models[1].name: duplicate model 'card'"),
        ("{name: b, extends: cart}", "18: models[1].extends: unknown model 'cart'. Did you mean 'card'?"),
        (
            "{name: b, extends: c}\n  - {name: c, extends: b}",
            "19: models[2].extends: a cycle of `extends`: b -> c -> b",
        ),
        (
            "{name: b, extends: card, slots: 2}",
            "14: models[0].profiles.half.starts: as inherited by profiles.half.starts of the model b: start 2 with",
        ),
        (
            "name: b\n    extends: nvidia-a30\n    counters: {sm: 50}",
            "19: models[1].extends: as inherited by profiles.4g.24gb.consumes.sm of the model b: takes 56",
        ),
    ],
)
def test_a_mistake_in_inheritance_is_refused_where_it_was_written(load, entry, message):
    with pytest.raises(FileError, match=re.escape(f"fleet.yaml:{message}")):
        load(with_model(entry))


def test_a_character_that_does_not_show_is_spelt_out(load):
    with pytest.raises(FileError, match=re.escape("unknown attribute group 'intel'. Known: \\u200b.")):
        load(FLEET.replace("  intel:", "  \u200b:"))


def test_a_region_may_limit_its_units(models):
    assert models(FLEET.replace("region: pr}", "region: pr, units: 3}"))["card"].profiles["pr"].units == 3


def test_the_nodes_of_one_entry_share_their_attributes(load):
    nodes = load(FLEET.replace("count: 2\n", "count: 5000\n")).nodes
    assert len({device.id for devices in nodes.values() for device in devices}) == 15_000
    assert nodes["host-0"][1].attributes is nodes["host-4999"][2].attributes


def test_the_longest_node_name_still_gives_valid_ids(load):
    [devices] = load(f"nodes: [{{name: {'n' * 253}, devices: [{{model: nvidia-a30, count: 2}}]}}]").nodes.values()
    assert len({device.id for device in devices if len(device.id) <= 256}) == 2


def test_the_examples_in_the_manual_load(load):
    manual, _ = (Path(__file__).parents[2] / "docs/fleet-files.md").read_text().split("\n## Import\n")
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    assert len(examples) >= 2
    assert all(load(example).models for example in examples)
