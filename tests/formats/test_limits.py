"""Input at and past the stated limits."""

import json

import pytest

from partita.core.attributes import Bounds, describe
from partita.core.errors import Invalid, suggest
from partita.core.messages import Report
from partita.core.requests import ClaimSpec
from partita.formats import traces, yaml_tree
from partita.formats.documents import FileError, load
from partita.formats.fleets import load_fleet
from partita.formats.typed import decode_json

GROUP = {f"a{n}": n for n in range(256)}
STATUS = {"grant": "g", "status": "ready"}
HEADER = "time,action,claim,profile\n"


@pytest.fixture
def write(tmp_path):
    def write(content, name="f.yaml"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return tmp_path / name

    return write


def refusal(read, path):
    with pytest.raises(FileError) as caught:
        read(path)
    return str(caught.value).removeprefix(str(path))


def anything(path):
    return load(path, object)


def test_a_body_may_have_half_a_million_values():
    assert len(decode_json(json.dumps([[]] * 499_999).encode(), list)) == 499_999
    assert len(decode_json(json.dumps('",[{\\' * 500_000).encode(), str)) == 2_500_000
    with pytest.raises(Invalid, match=r"^the JSON has more than the limit of 500,000 values$"):
        decode_json(json.dumps({"requests": [{}] * 499_999}).encode(), ClaimSpec)


@pytest.mark.parametrize(
    ("grants", "message"),
    [
        ([STATUS] * 65_537, "grants: has 65,537 entries, and the most allowed is 65,536"),
        (
            [STATUS | {"attach": {"a": [""] * 1025}}],
            "grants[0].attach.a: has 1,025 entries, and the most allowed is 1,024",
        ),
    ],
)
def test_the_lists_of_a_report(grants, message):
    with pytest.raises(Invalid) as caught:
        decode_json(json.dumps({"devices": [], "grants": grants}).encode(), Report)
    assert str(caught.value) == message


def test_a_refusal_does_not_repeat_a_long_list():
    assert len(describe("a", Bounds(one_of=["x" * 1000] * 1000))) < 300


def test_of_many_names_a_near_one_is_suggested():
    assert suggest("job-4711x", [f"job-{n}" for n in range(20_000)]).startswith(" Did you mean 'job-4711'")
    assert suggest("x" * 81, ["x" * 80]) == ""


def test_the_positions_of_a_model(write):
    def fleet(profiles):
        starts = {f"p{n}": {"starts": "0-255"} for n in range(profiles)}
        return {"models": [{"name": "m", "kind": "k", "slots": 256, "profiles": starts}]}

    assert load_fleet(write(fleet(8))).models
    message = refusal(load_fleet, write(fleet(9)))
    assert message.endswith(": models[0].profiles: the profiles have 2,304 starts in all, and the limit is 2,048")


def test_a_file_may_have_two_million_values(write):
    tiny = "[" + "{}," * 2_000_000 + "not read"
    assert refusal(anything, write(tiny, "f.json")) == ": the file has more than the limit of 2,000,000 values"
    levels = "a0: &a0 ['']\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(6))
    assert refusal(anything, write(levels)).startswith(": with its aliases written out, the file has more than")


def test_yaml_is_not_read_past_its_last_allowed_value(write, monkeypatch):
    monkeypatch.setattr(yaml_tree, "MAX_VALUES", 4)
    assert anything(write("a: [1, 2]")) == {"a": [1, 2]}
    assert refusal(anything, write("a:\n- 1\n- 2\n- 3\n- *not_read")).startswith(":2: the file has more than the limit")


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: "[" * depth + "1" + "]" * depth,
        lambda depth: "- " * depth + "1",
        lambda depth: "- &a0 1\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(depth - 1)),
    ],
    ids=["json", "yaml", "aliases"],
)
def test_nesting(write, nested):
    assert anything(write(nested(64)))
    assert refusal(anything, write(nested(65))).endswith(": nested more than 64 levels deep")


def test_a_mistake_behind_a_long_chain_of_merges_has_its_line(write):
    chain = "".join(f"  a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(1100))
    text = f"attribute_groups:\n  a0: &a0 {{x: 1}}\n{chain}nodes: [*a1100]"
    assert refusal(load_fleet, write(text)).startswith(":2: nodes[0].x: unknown field 'x'")


@pytest.mark.parametrize(("text", "words"), [("? {}\n: !x a", "is not supported"), ("a: *{}", "undefined alias")])
def test_a_message_does_not_repeat_long_input(write, text, words):
    message = refusal(anything, write(text.format("k" * 5000)))
    assert words in message
    assert len(message) < 500


def test_json_gets_its_lines_though_yaml_could_not_read_it(write):
    start = '{"attribute_groups": {"g": {"a": "\x7f"}},\n"nodes"\n: [\n'
    assert refusal(load_fleet, write(start + '{"name": 1}]}', "f.json")).startswith(":4: nodes[0].name: expected text")
    twice = refusal(load_fleet, write(start + '{"name": "a",\n"name": "b"}]}', "f.json"))
    assert twice == ":5: nodes[0].name: duplicate key 'name', first on line 4"


@pytest.mark.parametrize("order", [1, -1], ids=["parents first", "heirs first"])
@pytest.mark.parametrize("of", ["models", "profiles"])
def test_the_depth_of_extends_does_not_depend_on_the_order(write, of, order):
    def fleet(depth):
        chain = [("x0", {}), *((f"x{n + 1}", {"extends": f"x{n}"}) for n in range(depth))][::order]
        if of == "profiles":
            return {"models": [{"name": "m", "kind": "k", "profiles": dict(chain)}]}
        return {"models": [{"name": name, "kind": "k", **fields} for name, fields in chain]}

    assert load_fleet(write(fleet(64))).models
    assert refusal(load_fleet, write(fleet(65))).endswith(".extends: `extends` goes more than 64 levels deep")


def test_inheritance_cannot_blow_a_small_file_up(write):
    profiles = {f"p{n}": {"attribute_groups": "g"} for n in range(256)}
    heirs = [{"name": f"m{n}", "extends": "m"} for n in range(20)]
    fleet = {
        "attribute_groups": {"g": {f"a{n}": "x" * 1000 for n in range(10)}},
        "models": [{"name": "m", "kind": "k", "profiles": profiles}, *heirs],
    }
    message = refusal(load_fleet, write(fleet))
    assert message.endswith(": models[6]: written out in full, the models up to here pass the limit of 16 MiB")


def test_ranges_are_not_expanded_past_the_slots(write):
    text = "models: [{name: m, kind: k, slots: 256, profiles: {p: {starts: [0-255, 0-255, never read]}}}]"
    assert refusal(load_fleet, write(text)) == ":1: models[0].profiles.p.starts[1]: a start is listed twice"


@pytest.mark.parametrize(
    ("nodes", "device", "message"),
    [
        (1_000_000, {"loaded": [{"profile": "p", "bitstream": "b"}] * 11}, "11,000,000 loaded regions in the fleet"),
        (1, {"attribute_groups": ["g"] * 256}, "10,027,008 attributes that device entries take from groups"),
    ],
)
def test_what_counts_and_groups_multiply(write, nodes, device, message):
    devices = [{"model": "nvidia-a30", **device}] * (153 if nodes == 1 else 1)
    fleet = {"attribute_groups": {"g": GROUP}, "nodes": [{"name": "n{n}", "count": nodes, "devices": devices}]}
    assert refusal(load_fleet, write(fleet)).endswith(f"this makes {message}, and the limit is 10,000,000")


def test_groups_count_towards_the_attributes_of_a_device(write):
    def fleet(own):
        device = {"model": "nvidia-a30", "attribute_groups": "g", "attributes": own}
        return {"attribute_groups": {"g": GROUP}, "nodes": [{"name": "n", "devices": [device]}]}

    assert load_fleet(write(fleet({"a0": "x"}))).nodes["n"][0].attributes == GROUP | {"a0": "x"}
    assert refusal(load_fleet, write(fleet({"b": 1}))).endswith("has 257 entries, and the most allowed is 256")


def test_the_lines_of_a_trace(write):
    longest = "1,claim,a,p,".ljust(2**17, "x")
    assert len(traces.load_trace(write(HEADER + longest + "\n"))) == 1
    too_long = refusal(traces.load_trace, write(HEADER + longest + ",\n"))
    assert too_long == ":2: this line is longer than the limit of 131,072 characters"
    too_many = refusal(traces.load_trace, write(HEADER + "\n" * 10_000_000))
    assert too_many == ": the file has more than the limit of 10,000,000 lines"
