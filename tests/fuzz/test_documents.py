"""YAML and JSON as such, in request bodies and in settings files."""

import json
import re

import msgspec
import pytest
from fuzz.damage import Outcomes, chances, damaged, mangled, places

from partita.agent import settings as agent
from partita.cli.running import settings_from
from partita.core.errors import Invalid
from partita.core.messages import Report
from partita.core.model import Model
from partita.core.requests import ClaimSpec
from partita.formats.documents import FileError, load
from partita.formats.json_lines import lines_of
from partita.formats.json_size import has_more_values
from partita.formats.typed import decode_json, tidy
from partita.server import settings as server

DATA = {"a": [1, 2.5, "x,[", {"b": None, "c": [[], {}, [{}]]}], 'd"\\': {"e": True, "f": ['\\"{', ""]}}
YAML = b"""\
a: &a {b: [1, 0.50, '2'], "c": ~}
? d
: - <<: *a
    e: |
      text
  - !!str "\\u00e9"  # note
"""
DEVICE = {"id": "a", "name": "b", "model": "m", "attributes": {"x": [1]}, "foreign": [{"profile": "p", "start": 1}]}
BODIES = {
    ClaimSpec: {
        "requests": [{"profile": "p", "count": 2, "where": {"a": 1, "b": {"min": "1Gi", "in": [1], "not": "x"}}}],
        "name": "n",
        "nodes": ["n"],
        "same": ["a"],
        "for": "vm",
        "labels": {"a": "b"},
    },
    Report: {
        "devices": [DEVICE],
        "grants": [{"grant": "g", "status": "ready", "attach": {"type": "t", "nodes": ["/dev/x"]}}],
        "sender": {"session": "s", "seen": {"ledger": "l", "epoch": 1, "number": 2}},
    },
    Model: {"name": "m", "kind": "k", "counters": {"c": 1}, "profiles": {"p": {"starts": [0], "for": ["vm"]}}},
}
RULE = {"match": {"pci_id": "10de:20b0"}, "managed": True, "layouts": ["mig"], "attributes": {"a": 1}, "options": {}}
SETTINGS = {
    "server": (server.ServerSettings, server.checked, {"port": 1, "data": "d", "silent_after_seconds": 1.5}),
    "agent": (agent.AgentSettings, agent.checked, {"node": "n", "state": "s", "trusted_keys": ["k"], "rules": [RULE]}),
}


def test_damaged_yaml(tmp_path):
    def read(content):
        (tmp_path / "f.yaml").write_bytes(content)
        return load(tmp_path / "f.yaml", object)

    with Outcomes(FileError) as outcomes:
        for chance in chances(10):
            outcomes.of(read, damaged(YAML, chance))


def test_json_gives_the_same_when_read_as_yaml(tmp_path):
    def read(text):
        (tmp_path / "f.yaml").write_text(text)
        return load(tmp_path / "f.yaml", object)

    with Outcomes(FileError) as outcomes:
        for chance in chances(4):
            text = json.dumps(mangled(DATA, chance), indent=chance.choice((None, 1)))
            as_json, as_yaml = outcomes.of(read, text), outcomes.of(read, text + "\n# not JSON")
            # YAML allows no key of over 1,024 characters.
            if not isinstance(as_json, FileError) and not re.search('x{1000}": |9{1000}": ', text):
                assert repr(as_yaml) == repr(as_json)


def test_values_and_lines_are_counted_exactly():
    for chance in chances(10):
        data = mangled(DATA, chance)
        text = json.dumps(data, indent=chance.choice((None, 1, "\t"))).replace("[]", chance.choice(("[]", "[ ]")))
        values = 1 + len(list(places(data)))
        assert has_more_values(text.encode(), values - 1), text
        assert not has_more_values(text.encode(), values), text
        if data:
            path, holder = chance.choice(list(places(data)))
            holder[path[-1]] = "the mark"
            text = json.dumps(data, indent=1)
            assert list(lines_of(text, path)) == [text[: text.index("the mark")].count("\n") + 1], text


@pytest.mark.parametrize("kind", BODIES)
def test_a_body_is_read_back_as_it_was_or_refused_at_a_field_that_it_has(kind):
    with Outcomes(Invalid) as outcomes:
        for chance in chances(25):
            data = mangled(BODIES[kind], chance)
            outcomes.of(lambda body: decode_json(body, kind), damaged(json.dumps(data).encode(), chance))
            result = outcomes.of(lambda body: decode_json(body, kind), json.dumps(data).encode())
            if not isinstance(result, Invalid):
                assert decode_json(msgspec.json.encode(result), kind) == result
            elif "not valid JSON" not in result.problem:
                there = {(), *(tuple(map(tidy, path)) for path, _ in places(data))}
                assert tuple(map(str, result.path[: -1 if "required" in result.problem else None])) in there
                assert "`" not in result.problem, "these are msgspec's words"


@pytest.mark.parametrize("which", SETTINGS)
def test_settings(tmp_path, which):
    kind, checked, good = SETTINGS[which]

    def read(content):
        (tmp_path / "s.json").write_bytes(content)
        return settings_from(tmp_path / "s.json", kind, checked, {})

    with Outcomes((FileError, Invalid)) as outcomes:
        for chance in chances(15):
            outcomes.of(read, json.dumps(mangled(good, chance, kind.__struct_fields__)).encode())
            outcomes.of(read, damaged(json.dumps(good).encode(), chance))
