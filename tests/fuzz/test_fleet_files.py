import json

import msgspec
import pytest
from fuzz.damage import Outcomes, chances, damaged, mangled

from partita.core.messages import Report
from partita.core.model import Bitstream, Model
from partita.core.offline import OfflineFleet
from partita.formats.documents import FileError, load
from partita.formats.fleets import load_fleet
from partita.formats.typed import decode_json

FLEET = b"""\
attribute_groups:
  lab: &lab {site: lab, driver: 12.10, links: [ptp, 1]}
  far: {<<: *lab, site: "far"}
models:
  - {name: heir, extends: card, counters: {dma: 4}, profiles: {whole: null, odd: {extends: half, starts: 1}}}
  - name: card  # the parent
    kind: fpga
    attribute_groups: [lab, far]
    slots: 4
    counters: {dma: 3, memory: 8Gi}
    profiles:
      whole: {layout: whole, max: 1, for: vm}
      half: {size: 2, starts: 0-2/2, consumes: {dma: 1, memory: 1.5Gi}, region: half, units: 8}
bitstreams:
  - {name: crypto, region: half, functions: {aes: 4}, tags: [a], properties: {b: c}}
nodes:
  - name: host-{n}
    count: 2
    devices:
      - model: heir
        layouts: default
        programming: fixed
        loaded: [{profile: half, start: 0, bitstream: crypto}]
      - {model: card, name: 'c{n}', count: 2, attribute_groups: lab, attributes: {numa: 1}, pool: p, health: ok}
"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="f.yaml"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    return lambda data: load_fleet(write(json.dumps(data, indent=1).encode(), "f.json"))


def check_usable(fleet):
    """What a file gives can be sent and stored, and a ledger takes it."""
    nodes = dict(list(fleet.nodes.items())[:3])
    for kind, values in ((Model, fleet.models), (Bitstream, fleet.bitstreams)):
        assert decode_json(msgspec.json.encode(values), dict[str, kind]) == values
    for report in map(Report, nodes.values()):
        assert decode_json(msgspec.json.encode(report), Report) == report
    OfflineFleet(fleet.models.values(), fleet.bitstreams.values(), nodes)


def written_out(fleet):
    """The same fleet with no shorthand, group or inheritance."""
    models = msgspec.json.decode(
        msgspec.json.encode([model for model in fleet.models.values() if "nvidia" not in model.name])
    )

    def entry(device):
        fields = msgspec.json.decode(msgspec.json.encode(device))
        loaded = [{key: value for key, value in one.items() if key != "instance"} for one in fields.get("loaded", ())]
        kept = {key: value for key, value in fields.items() if key not in ("id", "layout")}
        return kept | {"model": fleet.models[device.model].name, "loaded": loaded}

    nodes = [{"name": name, "devices": list(map(entry, devices))} for name, devices in fleet.nodes.items()]
    return {"models": models, "bitstreams": msgspec.to_builtins(list(fleet.bitstreams.values())), "nodes": nodes}


def test_damaged_text_is_read_alike_with_windows_line_ends(write):
    with Outcomes(FileError) as outcomes:
        for chance in chances(2):
            content = damaged(FLEET, chance)
            result = outcomes.of(lambda content: load_fleet(write(content)), content)
            if not isinstance(result, FileError):
                check_usable(result)
                if b"\r" not in content and not content.startswith(b"\xef"):
                    assert load_fleet(write(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))) == result


def test_mangled_fields_give_a_usable_fleet_or_a_line(write, read):
    good = load(write(FLEET), object)
    with Outcomes(FileError) as outcomes:
        for chance in chances(20):
            result = outcomes.of(read, mangled(good, chance))
            if isinstance(result, FileError):
                assert result.line or "surrogate" in result.problem
            elif sum(map(len, result.nodes.values())) < 100:
                check_usable(result)
                # A device that is named for the kind `{n}` cannot be given that name.
                if not any("{n}" in model.kind for model in result.models.values()):
                    assert read(written_out(result)) == result


def test_attributes_are_inherited_as_if_each_ancestor_were_applied_in_turn(read):
    for chance in chances(3):

        def some(keys, chance=chance):
            return chance.sample(list(keys), chance.randint(0, len(keys)))

        groups = {group: {key: chance.randrange(99) for key in some("abcd")} for group in "gh"}
        entries, expected = [], {}
        for name in "mnopq":
            parent, used = chance.choice([None, *expected]), some(groups)
            before = expected.get(parent, {}) | {key: value for group in used for key, value in groups[group].items()}
            own = dict.fromkeys(some(before)) | {key: chance.randrange(99) for key in some("ab")}
            expected[name] = {key: value for key, value in (before | own).items() if value is not None}
            entries.append({"name": name, "kind": "k", "extends": parent, "attribute_groups": used, "attributes": own})
        chance.shuffle(entries)
        fleet = read({"attribute_groups": groups, "models": entries})
        assert {model.name: model.attributes for model in fleet.models.values()} == expected
