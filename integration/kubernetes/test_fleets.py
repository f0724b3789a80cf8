"""`partita fleet import` on what a real API server makes of slices: its defaults, its quantities and its YAML."""

import pytest

from cluster.control import ALL_GATES, path_of
from fakes.resource_slices import NVIDIA, OWN, example, partitionable, pool, published, static_mig, whole_gpu
from partita.cli import main
from partita.formats.fleets import load_fleet
from partita.kubernetes.slices import Abilities


@pytest.fixture
def loaded(tmp_path):
    def load(text):
        (tmp_path / "fleet.yaml").write_text(text)
        return load_fleet(tmp_path / "fleet.yaml")

    return load


def test_listed_slices_give_the_cards_that_were_published(start_cluster, loaded, tmp_path, capsys):
    cluster, own = start_cluster(*ALL_GATES, scheduler=False, controllers=False), loaded(OWN)
    static = pool("c", [whole_gpu("c", 0), static_mig("c", 1, "3g.20gb", 4)], driver=NVIDIA)
    slices = [*published(own, Abilities(binding_conditions=True)), *partitionable("b", 2), *static, *example("d", 2)]
    for n, one in enumerate(slices):
        cluster.create({"kind": "ResourceSlice", "metadata": {"name": f"slice-{n}"}, "spec": one["spec"]})

    fleets = []
    for form in ("json", "yaml"):
        reply = cluster.api.get(path_of("resourceslices"), headers={"Accept": f"application/{form}"})
        assert reply.headers["Content-Type"] == f"application/{form}"
        (tmp_path / "slices").write_bytes(reply.content)
        assert main(["fleet", "import", str(tmp_path / "slices")]) == 0
        fleets.append(loaded(capsys.readouterr().out))
    fleet = fleets[0]
    assert fleet == fleets[1]
    assert {node: len(cards) for node, cards in fleet.nodes.items()} == {"a": 7, "b": 2, "c": 2, "d": 2}
    assert [card for card in fleet.nodes["a"] if card.name in ("gpu-0", "gpu-1", "gpu-2")] == list(own.nodes["a"][:3])
    [model] = {card.model for card in fleet.nodes["b"]}
    profiles = fleet.models[model].profiles
    assert (profiles["2g.10gb"].starts, profiles["2g.10gb"].attributes["memory"]) == ((0, 2, 4), "9856Mi")
