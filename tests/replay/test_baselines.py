import importlib.util
import random
from pathlib import Path

import pytest

from partita.core.occupancy import Occupancy
from partita.formats.fleets import load_fleet
from partita.formats.traces import Event
from partita.replay.baselines import FirstFit, OneTypePerGpu
from partita.replay.run import profiles_of, run

ROOT = Path(__file__).parents[2]
YARDSTICK = ROOT.parent / "shared/packing/yardstick.py"


def fleet_of(folder, text):
    (folder / "fleet.yaml").write_text(text)
    return load_fleet(folder / "fleet.yaml")


def a100s(folder, nodes):
    devices = "[{model: nvidia-a100-40gb, count: 8}]"
    return fleet_of(folder, f"nodes: [{{name: 'n{{n}}', count: {nodes}, devices: {devices}}}]")


@pytest.mark.skipif(not YARDSTICK.exists(), reason="needs the yardstick")
@pytest.mark.parametrize("mix", ["small", "large", "shifting"])
def test_every_figure_equals_the_yardsticks(tmp_path, mix):
    spec = importlib.util.spec_from_file_location("yardstick", YARDSTICK)
    yardstick = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(yardstick)
    trace = yardstick.trace(mix, seed=7, claims=900)

    summary, placements = run(a100s(tmp_path, 60), [Event(*event, line) for line, event in enumerate(trace)])

    judged = yardstick.score(trace, {p.claim: ((p.node, p.device), p.start) for p in placements})
    judged["partita"] = judged["gpus"]
    assert {name: (score.devices, score.refused) for name, score in summary.policies.items()} == {
        name: (judged[name], 0) for name in ("partita", "first_fit", "one_type_per_gpu")
    }


@pytest.mark.parametrize("policy", [FirstFit, OneTypePerGpu])
def test_only_what_the_operator_allows_is_used(tmp_path, policy):
    fleet = fleet_of(
        tmp_path,
        """
        nodes:
          - name: host
            devices:
              - {model: nvidia-a100-40gb, layouts: [whole]}
              - {model: nvidia-a100-40gb, health: failed}
              - {model: nvidia-a100-40gb, managed: false}
              - {model: nvidia-a100-40gb, pool: other}
              - {model: nvidia-a100-40gb, programming: fixed}
              - {model: nvidia-a30}
              - {model: nvidia-a100-40gb}
        """,
    )
    baseline = policy(fleet, ["3g.20gb"])
    for n in range(5):
        baseline.claim(f"c{n}", "3g.20gb")
    assert (baseline.most_in_use, baseline.refused) == (1, 3)


def test_a_tied_device_stays_tied_while_idle(tmp_path):
    fleet = a100s(tmp_path, 1)
    free, tied = FirstFit(fleet, ["1g.5gb", "whole"]), OneTypePerGpu(fleet, ["1g.5gb", "whole"])
    for baseline in (free, tied):
        baseline.claim("a", "1g.5gb")
        baseline.release("a")
        baseline.claim("b", "whole")
    assert (free.most_in_use, tied.most_in_use) == (1, 2)


def test_first_fit_agrees_with_a_plain_scan_on_mixed_hardware(tmp_path):
    fleet = fleet_of(tmp_path, (ROOT / "examples/fleet.yaml").read_text().replace("count: 8", "count: 1"))
    models = [fleet.models[d.model] for node in fleet.nodes.values() for d in node if d.programming != "fixed"]
    profiles = profiles_of(fleet)
    baseline, rng = FirstFit(fleet, profiles), random.Random(1)
    live, most, refused = {}, 0, 0

    def places(profile):
        for index, model in enumerate(models):
            occupancy = Occupancy(model)
            for device, partition in live.values():
                occupancy = occupancy.plus(partition) if device == index else occupancy
            yield from ((index, p) for p in (occupancy.fitting(profile) if profile in model.profiles else ()))

    for n in range(1000):
        if live and rng.random() < 0.4:
            name = rng.choice(list(live))
            del live[name]
            baseline.release(name)
            continue
        profile = rng.choice(profiles)
        baseline.claim(f"c{n}", profile)
        if place := next(places(profile), None):
            live[f"c{n}"] = place
        refused += place is None
        most = max(most, len({device for device, _ in live.values()}))
        assert (baseline.most_in_use, baseline.refused) == (most, refused)
    assert refused


def test_a_claims_cost_does_not_follow_the_number_of_full_devices(tmp_path, monkeypatch):
    baseline = FirstFit(a100s(tmp_path, 250), ["7g.40gb"])
    looks = []
    fitting = Occupancy.fitting
    monkeypatch.setattr(Occupancy, "fitting", lambda self, profile: looks.append(profile) or fitting(self, profile))
    for n in range(2000):
        baseline.claim(f"c{n}", "7g.40gb")
    assert baseline.most_in_use == 2000
    assert len(looks) <= 2 * 2000
