import json
from fractions import Fraction
from pathlib import Path

import msgspec
import pytest

from partita.core.attributes import quantity
from partita.core.model import Model
from partita.core.occupancy import Occupancy
from partita.formats.builtin import builtin_models

DATA = Path(__file__).parents[3] / "shared/data/mig-profiles.json"
BOARDS = {
    "nvidia-a100-40gb": "A100-40GB",
    "nvidia-a100-80gb": "A100-80GB",
    "nvidia-a30": "A30-24GB",
    "nvidia-h100-80gb": "H100-80GB-SXM",
    "nvidia-h200": "H200-141GB",
    "nvidia-b200": "B200-180GB",
}
ENGINES = ("compute_slices", "sm", "copy_engines", "decoders", "jpeg", "ofa")

each_model = pytest.mark.parametrize("name", BOARDS)


def board(name):
    if not DATA.exists():
        pytest.skip("the table of MIG profiles is not beside this checkout")
    return next(gpu for gpu in json.loads(DATA.read_text())["gpus"] if gpu["model"] == BOARDS[name])


def test_there_are_six_and_each_keeps_its_digest_over_the_wire():
    assert list(builtin_models()) == list(BOARDS)
    for model in builtin_models().values():
        assert msgspec.json.decode(msgspec.json.encode(model), type=Model).digest == model.digest


@each_model
def test_whole_is_the_largest_profile_without_mig(name):
    model = builtin_models()[name]
    whole = model.profiles["whole"]
    largest = next(profile for profile in model.profiles.values() if profile.size == model.slots)
    assert (whole.layout, whole.max, whole.starts, whole.consumes, whole.uses) == ("whole", 1, (), {}, ("host", "vm"))
    assert whole.attributes == largest.attributes
    assert (model.kind, model.attributes["vendor"], model.layouts) == ("gpu", "nvidia", ("whole", "mig"))


@each_model
def test_the_figures_are_those_of_the_listings(name):
    model, gpu = builtin_models()[name], board(name)
    assert (model.slots, model.attributes["architecture"]) == (gpu["memory_slices"], gpu["architecture"])
    assert list(model.profiles) == ["whole", *(row["name"] for row in gpu["profiles"])]
    for row in gpu["profiles"]:
        profile = model.profiles[row["name"]]
        attributes = dict(profile.attributes)
        assert quantity(attributes.pop("memory")) == Fraction(str(row["memory_gib"])) * 2**30
        assert attributes == {engine: row[engine] for engine in ENGINES if row[engine] is not None}
        assert profile.consumes == {engine: row[engine] for engine in model.counters if row[engine]}
        assert (profile.layout, profile.uses) == ("mig", ("host",))
        assert (profile.size, list(profile.starts)) == (row["placement_size"], row["placement_starts"])
        assert Occupancy(model).room(row["name"]) == row["max_instances"]


@each_model
def test_exactly_the_legal_mixes_fit(name):
    model, rows = builtin_models()[name], board(name)["profiles"]
    totals = {engine: rows[-1][engine] for engine in ENGINES if rows[-1][engine] is not None}
    mixes = 0

    def is_legal(mix):
        return all(mix.count(row) <= row["max_instances"] for row in mix) and all(
            sum(row[engine] for row in mix) <= total for engine, total in totals.items()
        )

    def extend(mix, occupancy, free_from):
        nonlocal mixes
        mixes += 1
        for row in rows:
            for start in (start for start in row["placement_starts"] if start >= free_from):
                partition = model.partition(row["name"], start)
                fits = occupancy.conflict(partition) is None
                assert fits == is_legal([*mix, row]), [*occupancy.held, partition]
                if fits:
                    extend([*mix, row], occupancy.plus(partition), start + row["placement_size"])

    extend([], Occupancy(model), 0)
    assert mixes > 50


def test_an_a30_has_one_set_of_media_engines():
    model = builtin_models()["nvidia-a30"]
    held = Occupancy(model).plus(model.partition("1g.6gb+me", 0))
    assert (held.room("2g.12gb+me"), held.room("2g.12gb")) == (0, 1)
