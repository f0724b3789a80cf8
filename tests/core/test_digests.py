import pytest
from core.hardware import A100
from msgspec import json

from partita.core.model import Model


def digest(profile=None, **fields):
    profiles = {} if profile is None else {"profiles": {"p": profile}}
    return json.decode(json.encode({"name": "m", "kind": "gpu", **profiles, **fields}), type=Model).digest


@pytest.mark.parametrize(
    "default",
    [
        {"layout": "default"},
        {"size": 1},
        {"starts": []},
        {"max": None},
        {"consumes": {}},
        {"consumes": {"dma": 0}},
        {"for": ["vm", "host"]},
        {"attributes": {}},
    ],
)
def test_spelling_out_a_profiles_default_changes_nothing(default):
    assert digest(default) == digest({})


def test_spelling_out_a_models_defaults_changes_nothing():
    assert digest(slots=0, counters={}, attributes={}, profiles={"whole": {"max": 1}}) == digest()


def test_order_changes_nothing():
    one = digest(attributes={"a": 1, "b": 2}, profiles={"p": {"starts": [0, 1]}, "q": {}})
    assert one == digest(profiles={"q": {}, "p": {"starts": [1, 0]}}, attributes={"b": 2, "a": 1})


def test_every_difference_shows():
    profiles = [{}, {"max": 2}, {"layout": "x"}, {"for": ["vm"]}, {"region": "r"}, {"starts": [0]}]
    profiles += [{"attributes": {"a": value}} for value in (1, True, "1", [1])]
    assert len({digest(profile) for profile in profiles} | {digest({}, name="n")}) == len(profiles) + 1


def test_a_digest_survives_storage():
    assert json.decode(json.encode(A100), type=Model).digest == A100.digest
