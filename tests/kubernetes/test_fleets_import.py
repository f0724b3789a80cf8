"""`partita fleet import`. What a source allows is worked out here from its own words, and compared set by set."""

import io
import json
import os
import random
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from fakes.resource_slices import (
    NVIDIA,
    OWN,
    TEMPLATED,
    device,
    example,
    listed,
    partitionable,
    pool,
    published,
    static_mig,
    whole_gpu,
    wrapped,
)
from partita.cli import main
from partita.core.errors import NoCapacity
from partita.core.occupancy import first_conflict
from partita.core.offline import OfflineFleet
from partita.core.requests import ClaimSpec, Request
from partita.formats import yaml_tree
from partita.formats.builtin import builtin_models
from partita.formats.fleet_writer import write_fleet
from partita.formats.fleets import load_fleet
from partita.formats.imports.reading import import_fleet
from partita.kubernetes.slices import Abilities

SEEDS = int(os.environ.get("PARTITA_SEEDS", "20"))
SAMPLE = Path(__file__).parents[3] / "shared/data/templated-devices.yaml"


class Importer:
    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys

    def source(self, content):
        path = self.folder / "source"
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def run(self, content, *flags):
        code = main(["fleet", "import", str(self.source(content)), *flags])
        self.out, self.err = self.capsys.readouterr()
        return code

    def load(self, text):
        (self.folder / "fleet.yaml").write_text(text)
        return load_fleet(self.folder / "fleet.yaml")

    def __call__(self, content, *flags):
        assert self.run(content, *flags) == 0, self.err
        return self.load(self.out)

    def quickly(self, content):
        spec, omissions = import_fleet(self.source(content))
        return self.load(write_fleet(spec, as_json=True)), omissions.refused

    def refusal(self, content):
        assert (self.run(content), self.out) == (1, "")
        return self.err


@pytest.fixture
def imported(tmp_path, capsys):
    return Importer(tmp_path, capsys)


def subsets(items, fit, chosen=()):
    """All that fit. Whatever fits still does with an item less."""
    yield chosen
    items = [item for item in items if fit((*chosen, item))]
    for i, item in enumerate(items):
        yield from subsets(items[i + 1 :], fit, (*chosen, item))


def number(text):
    digits, unit = re.fullmatch(r"([0-9]+)(\w*)", text).groups()
    return int(digits) * {"": 1, "m": Fraction(1, 1000), "k": 1000, "Mi": 2**20, "Gi": 2**30}[unit]


def scheduler_allows(slices, label):
    specs = [one["spec"] for one in slices]

    def amounts(entries, key):
        return [((one[key], c), number(v["value"])) for one in entries for c, v in one["counters"].items()]

    totals = dict(amounts([one for spec in specs for one in spec.get("sharedCounters", ())], "name"))
    devices = [one for spec in specs for one in spec.get("devices", ())]
    takes = [(label(one), amounts(one.get("consumesCounters", ()), "counterSet")) for one in devices]

    def fit(chosen):
        used = Counter()
        for counter, amount in (pair for _, pairs in chosen for pair in pairs):
            used[counter] += amount
        return all(amount <= totals[counter] for counter, amount in used.items())

    return {frozenset(name for name, _ in chosen) for chosen in subsets(takes, fit)}


def partita_allows(fleet, cards, label):
    """Sets of partitions, each labelled by its card, profile and start or number."""
    places = []
    for card in cards:
        model = fleet.models[card.model]
        for name, profile in model.profiles.items():
            if card.layouts is None or profile.layout in card.layouts:
                for at in profile.starts or range(model.limits[name]):
                    places.append((card, model.partition(name, at if profile.starts else None), label(card, name, at)))

    def fit(chosen):
        card = chosen[-1][0]
        return first_conflict(fleet.models[card.model], [one for its, one, _ in chosen if its is card]) is None

    return {frozenset(name for *_, name in chosen) for chosen in subsets(places, fit)}


def attribute(fleet, card, profile, at, key):
    model = fleet.models[card.model]
    seen = model.attributes | card.attributes | model.profiles[profile].attributes
    return card.attributes.get(f"{profile}/{at}/{key}", seen.get(key))


def granted(fleet, request):
    """How many of these claims the real allocator grants in a row."""
    offline = OfflineFleet(fleet.models.values(), fleet.bitstreams.values(), fleet.nodes)
    for n in range(1000):
        try:
            offline.claim(ClaimSpec((request,)))
        except NoCapacity:
            return n
    raise AssertionError


def as_yaml(*documents):
    text = io.StringIO()
    YAML().dump_all(json.loads(json.dumps(documents)), text)
    return text.getvalue()


def test_nvidias_partitionable_card_allows_what_its_counters_do_in_both_layouts(imported):
    slices = partitionable("a", 1)
    fleet = imported(listed(slices))
    assert imported(listed(partitionable("a", 1, later=True))) == fleet

    def label(one):
        profile = one["attributes"].get("profile", {"string": "whole"})["string"]
        return profile, int(one["name"].rpartition("-")[2])

    allowed = partita_allows(fleet, fleet.nodes["a"], lambda _, profile, at: (profile, at))
    assert allowed == scheduler_allows(slices, label)
    assert {("3g.20gb", 4), ("4g.20gb", 0)} in allowed
    assert {("1g.5gb+me", 0), ("1g.5gb+me", 1)} not in allowed
    assert "starts: 0-6/2" in imported.out
    assert not imported.err


def test_a_cluster_folds_once_the_cards_own_attributes_are_left_out_and_replay_takes_it(imported, tmp_path, capsys):
    cluster = listed(*(partitionable(node, 2) for node in ("gpu-0", "gpu-1", "gpu-2", "spare")))
    full = imported(cluster)
    assert len(full.models) == 1
    assert granted(full, Request("3g.20gb", where={"parentUUID": "GPU-spare-1"})) == 2

    fleet = imported(cluster, "--without", "uuid,parentUUID", "--without", "pciBusID")
    assert imported.out.partition("nodes:\n")[2].splitlines() == [
        '  - name: "gpu-{n}"',
        "    count: 3",
        "    devices: &like-1",
        "      - {model: nvidia-a100-sxm4-40gb, count: 2}",
        "  - {name: spare, devices: *like-1}",
    ]
    assert imported.err == "Left out: the attributes uuid, parentUUID, pciBusID.\n"
    assert list(fleet.nodes) == list(full.nodes)
    (tmp_path / "t.csv").write_text(
        "time,action,claim,profile\n" + "".join(f"0,claim,{n},3g.20gb\n" for n in range(17))
    )
    assert main(["replay", str(tmp_path / "t.csv"), "--fleet", str(tmp_path / "fleet.yaml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["policies"]["partita"] == {"devices": 8, "refused": 1}
    assert imported.run(cluster, "--without", "uid") == 1
    assert "Did you mean 'uuid'" in imported.err


def test_whole_gpus_static_mig_and_vfio(imported):
    places = [("3g.20gb", 4), ("1g.5gb", 0), ("1g.5gb", 3)]
    vfio = device("gpu-vfio-7", {"type": "vfio", "resource.kubernetes.io/pciBusID": "0000:13:00.0"})
    devices = [whole_gpu("a", 0), whole_gpu("a", 1, "NVIDIA L4", "23034Mi"), vfio, whole_gpu("a", 3)]
    fleet = imported(listed(pool("a", [*devices, *(static_mig("a", 2, *one) for one in places)], driver=NVIDIA)))
    cards = {card.name: card for card in fleet.nodes["a"]}
    assert list(cards) == ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]
    assert granted(fleet, Request("whole", where={"memory": "40Gi"})) == 2
    assert granted(fleet, Request("whole", where={"productName": "NVIDIA L4", "dra-driver": NVIDIA})) == 1
    uuids = partita_allows(fleet, [cards["gpu-2"]], lambda *place: attribute(fleet, *place, "uuid"))
    assert max(uuids, key=len) == {"MIG-a-2-0", "MIG-a-2-3", "MIG-a-2-4"}
    assert fleet.models[cards["gpu-2"].model].profiles["1g.5gb"].starts == (0, 3)
    assert partita_allows(fleet, [cards["gpu-3"]], lambda _, name, __: name) == set(
        map(frozenset, ([], ["whole"], ["vfio"]))
    )


def test_the_example_driver(imported):
    fleet = imported(listed(example("a", 3), example("b", 2, partitions=4)))
    assert [card.attributes["index"] for card in fleet.nodes["a"]] == [0, 1, 2]
    assert granted(fleet, Request("whole", where={"gpu.example.com/model": "LATEST-GPU-MODEL"})) == 5
    assert granted(fleet, Request("partition", where={"memory": "20Gi"})) == 8


def test_every_way_to_print_the_same_slices_gives_the_same_file(imported, monkeypatch, capsys):
    slices = example("a", 1, partitions=2)
    imported(listed(slices))
    expected = imported.out
    beta = json.loads(json.dumps(slices))
    for one in beta:
        one["apiVersion"] += "beta1"
        if devices := one["spec"].get("devices"):
            one["spec"]["devices"] = [{"name": entry.pop("name"), "basic": entry} for entry in devices]
    raw = {"kind": "ResourceSliceList", "items": [{"spec": one["spec"]} for one in slices]}
    for content in (as_yaml(listed(slices)), f"---\n{as_yaml(*reversed(slices))}---\n", slices, listed(beta), raw):
        imported(content)
        assert imported.out == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(raw).encode())))
    assert (main(["fleet", "import", "-"]), capsys.readouterr().out) == (0, expected)
    assert imported(raw, "--json") == imported.load(expected)


def test_only_the_highest_generation_of_each_pool_counts(imported):
    old, new = (pool("a", [device(name)], generation=n) for name, n in (("old", 9), ("new", 10)))
    fleet = imported(listed(old, new, old, pool("a", [device("new")], driver="fpga.example.com")))
    assert [(card.name, fleet.models[card.model].kind) for card in fleet.nodes["a"]] == [
        ("new", "gpu"),
        ("new-2", "fpga"),
    ]
    assert "before its generation 10" in imported.err


def test_in_1_34_two_slices_may_each_have_a_set_of_one_name(imported):
    slices = [pool("a", [device(name, consumes={"s": {"c": 1}})], {"s": {"c": 1}})[0] for name in "xy"]
    assert granted(imported(listed(slices)), Request("whole")) == 2


def shifted(amounts, counters):
    """The same, a slot further on."""
    moved = {re.sub(r"[0-9]+", lambda n: str(int(n[0]) + 1), counter): amount for counter, amount in amounts.items()}
    return moved if moved.keys() <= counters.keys() else amounts


def random_pool(chance):
    """Counters that are slots or only look like them, fractions, twins, and devices that draw on two sets."""
    sets = {}
    for name in "st"[: chance.randint(1, 2)]:
        first = chance.choice((0, 0, 3, 1000))
        numbered = {f"slice-{first + n}": chance.choice((1,) * 9 + (2,)) for n in range(chance.randint(0, 5))}
        sets[name] = numbered | {
            c: chance.choice((2, 3, 5, "2500m")) for c in chance.sample("abc", chance.randint(1, 3))
        }
    devices, consumes = [], {}
    for n in range(chance.randint(1, 8)):
        if not consumes or chance.random() < 0.5:
            consumes = {}
            for name in chance.sample(list(sets), chance.choice((0, 1, 1, 1, 1, len(sets)))):
                numbered = [c for c in sets[name] if "-" in c]
                start = chance.randint(0, len(numbered) // 2)
                taken = numbered[start :: chance.choice((1, 1, 1, 1, 2))][: chance.randint(0, 3)]
                others = {c: chance.choice((0, 1, 1, 2, "500m")) for c in sets[name] if "-" not in c}
                consumes[name] = dict.fromkeys(taken, 1) | (others if chance.random() < 0.6 else {})
        elif chance.random() < 0.7:
            consumes = {name: shifted(amounts, sets[name]) for name, amounts in consumes.items()}
        attributes = {"tag": f"t{n}"} | chance.choice(({}, {"profile": "p"}, {"profile": "p"}, {"profile": "p-2"}))
        devices.append(device(f"d-{n}", attributes, consumes=consumes))
    return pool("a", devices, sets, later=chance.random() < 0.5)


def test_any_counter_sets_allow_the_same_devices_together(imported):
    seen = Counter()
    for seed in range(SEEDS * 3):
        slices = random_pool(random.Random(seed))
        fleet, refused = imported.quickly(listed(slices))
        found = partita_allows(fleet, fleet.nodes["a"], lambda *place, fleet=fleet: attribute(fleet, *place, "tag"))
        assert (found, refused) == (scheduler_allows(slices, lambda one: one["attributes"]["tag"]["string"]), []), seed
        for profile in (one for model in fleet.models.values() for one in model.profiles.values()):
            seen.update(starts=len(profile.starts) > 1, counted=(profile.max or 0) > 1)
    assert min(seen.values()) > 3


def _changed(**fields):
    [one] = pool("b", [device("odd")])
    return [wrapped({key: value for key, value in (one["spec"] | fields).items() if value is not None})]


@pytest.mark.parametrize(
    ("slices", "named"),
    [
        (_changed(nodeName=None, allNodes=True), "device odd in the pool b of gpu.example.com: it is not on one node"),
        (
            _changed(pool={"name": "b", "resourceSliceCount": 3}, devices=[]),
            "pool b .*: the file has 1 of its 3 slices",
        ),
        (pool("b", [device("odd", allowMultipleAllocations=True)]), "odd .* allowMultipleAllocations"),
        (pool("b", [device("odd", taints=[{"key": "x/ecc", "effect": "NoExecute"}])]), "odd .* the taint x/ecc"),
        (pool("b", [device("odd", consumes={"s": {"c": 1}})]), "odd .* has no set s"),
        (pool("b", [device("odd", consumes={"s": {"d": 1}})], {"s": {"c": 1}}), "odd .* has no counter d"),
        (pool("b", [device("odd", consumes={"s": {"c": 2}})], {"s": {"c": 1}}), "odd .* can never be allocated"),
        (
            pool("b", [device("odd", consumes={"s": {"0": 2}})], {"s": dict.fromkeys(map(str, range(65)), 2)}),
            "card b/s: counters: has 65 entries, and the most allowed is 64",
        ),
        (
            pool("b", [device(n, consumes={"s": {"c": 1}}, nodeName=n) for n in "bc"], {"s": {"c": 1}}),
            "device c .* shares counters with devices of other nodes",
        ),
        ([{"kind": "DeviceClass", "metadata": {"name": "odd"}}], "the DeviceClass 'odd'"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(imported, slices, named):
    content = listed(example("a", 1), slices)
    assert re.search(named, imported.refusal(content))
    fleet = imported(content, "--partial")
    assert re.search(f"Left out: .*{named}", imported.err)
    assert re.search(f"# Left out: .*{named}", imported.out)
    assert [(node, card.name) for node, cards in fleet.nodes.items() for card in cards] == [("a", "gpu-0")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "source: the file is empty"),
        ("nodes: []", "source:1: .* a fleet file already"),
        (listed(), "source: the file has no ResourceSlices"),
        (as_yaml(*pool("a", []), *pool("b", [device("x", shiny=1)])), r"source:31: spec.devices\[0\].shiny: unknown"),
        (listed(pool("a", [device("x"), device("x")])), r"source:\d+: items\[0\].spec.devices\[1\].name: .* twice"),
        (listed(pool("a", [device("x", capacity={"memory": "4GB"})])), "memory.value: '4GB' is not a quantity"),
        (listed(pool("a", [device("x", capacity={"memory": "1e99"})])), "'1e99' is not a quantity"),
        ([pool("a", [])[0] | {"apiVersion": "resource.k8s.io/v1alpha3"}], "apiVersion: expected resource.k8s.io/v1,"),
        ("---\nkind: List\n---\nkind: a\nkind: b\n", "source:5: kind: duplicate key"),
    ],
)
def test_mistakes_are_reported_with_their_line(imported, content, message):
    assert re.search(message, imported.refusal(content))


@pytest.mark.parametrize("layout", ["1.34", "later"])
def test_a_fleet_goes_to_partitas_own_slices_and_back(imported, layout):
    before = imported.load(OWN)
    after = imported(listed(published(before, Abilities(layout, binding_conditions=True))))
    was, now = ({card.name: card for card in fleet.nodes["a"]} for fleet in (before, after))
    assert was.keys() == now.keys()
    for name in ("gpu-0", "gpu-1", "gpu-2"):
        assert now[name] == was[name]
    assert "{model: nvidia-a100-40gb, count: 2, " in imported.out
    for name in ("gpu-3", "gpu-4", "fpga-0"):
        allowed = [partita_allows(f, [c[name]], lambda _, *place: place) for f, c in ((before, was), (after, now))]
        assert allowed[0] == allowed[1]
    assert (now["fpga-1"].programming, now["fpga-1"].loaded) == ("fixed", was["fpga-1"].loaded)
    assert {name: one.functions for name, one in after.bitstreams.items()} == {
        "aes": {"crypto": 2},
        "zip": {"compress": 1},
    }
    assert [granted(fleet, Request(function="crypto")) for fleet in (before, after)] == [6, 6]


def test_a_built_in_models_name_is_not_believed_against_the_counters(imported):
    slices = published(imported.load("nodes: [{name: a, devices: [{model: nvidia-a30}]}]"), Abilities())
    spec = slices[0]["spec"]
    spec["sharedCounters"][0]["counters"]["extra"] = {"value": "3"}
    for one in spec["devices"]:
        one["consumesCounters"][0]["counters"]["extra"] = {"value": "1"}
    fleet = imported(listed(slices))
    assert builtin_models()["nvidia-a30"].digest not in fleet.models
    assert granted(fleet, Request("1g.6gb")) == 3


def test_functions_of_which_only_some_units_are_published_are_refused_by_name(imported):
    slices = published(imported.load(OWN), Abilities())
    for spec in (one["spec"] for one in slices):
        is_dropped = {"function": {"string": "compress"}, "start": {"int": 2}}.items()
        spec["devices"] = [one for one in spec["devices"] if not is_dropped <= one["attributes"].items()]
    assert "the functions of the card a/fpga-0" in imported.refusal(listed(slices))


def random_fleet(chance):
    profiles = {}
    for name in "pqr"[: chance.randint(1, 3)]:
        size = chance.randint(1, 2)
        place = {"size": size, "starts": chance.sample(range(5 - size), chance.randint(1, 3))}
        profiles[name] = chance.choice((place, place, place | {"max": 1}, {"max": chance.randint(1, 3)})) | {
            "layout": chance.choice("xxy"),
            "consumes": {c: chance.randint(0, 2) for c in "cd"},
        }
    model = {"name": "m", "kind": "gpu", "slots": 4, "counters": {"c": 3, "d": 4}, "profiles": profiles}
    return {"models": [model], "nodes": [{"name": "a", "devices": [{"model": "m"}]}]}


def allowed_on(fleet):
    """Without positions, one partition of a profile is as good as another."""
    [model] = fleet.models.values()
    sets = partita_allows(fleet, fleet.nodes["a"], lambda _, *place: place)
    return {tuple(sorted((name, at if model.profiles[name].starts else -1) for name, at in one)) for one in sets}


def test_any_model_goes_to_partitas_own_slices_and_back(imported):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        before = imported.load(json.dumps(random_fleet(chance)))
        after, refused = imported.quickly(listed(published(before, Abilities(chance.choice(("1.34", "later"))))))
        assert (allowed_on(after), refused) == (allowed_on(before), []), seed


def test_templates_inherit_and_instances_are_apart(imported):
    fleet = imported(TEMPLATED)
    first, second = fleet.nodes["node-0"]
    low, high, greedy = ("half", 0), ("half", 2), ("greedy", 0)
    assert partita_allows(fleet, [first], lambda _, *place: place) == set(
        map(frozenset, ([], [low], [high], [greedy], [low, high], [low, greedy], [high, greedy]))
    )
    assert [attribute(fleet, first, *place, "tier") for place in (low, high, greedy)] == [1, 2, None]
    assert (second.name, attribute(fleet, second, *high, "maker")) == ("npu-1", "acme")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "- name: base\n",
            "- name: base\n  deviceTemplateName: high\n",
            ":17: .* a cycle of templates: base -> high -> base",
        ),
        ("deviceTemplateName: base\n", "deviceTemplateName: bass\n", ":16: .* Did you mean 'base'"),
        ("0-3", "0-999999999999", ":8: .* more than 256 numbers"),
        ("0-3", "3-0", ":8: .* must run upwards"),
        ("2-3", "2-4", ":18: .* takes 4, which is outside the range"),
        ('quantity: "2"', 'quantity: "6"', ":14: .* takes 6, but 'board' has only 5"),
        ('quantity: "2"', "intRange: 2", ":14: .* it is a quantity"),
        ("name: cores, quantity: 3", "name: core, quantity: 3", ":24: .* unknown capacity 'core'"),
        ("  sharedCapacityInstances: *npu\n", "", ":22: .* names no instance"),
        ("name: other", "name: low", ":25: .* duplicate name 'low'"),
        ("int: 2", "int: 2, bool: true", ":21: .* needs one of"),
        ("[common]", "[rare]", ":11: .* unknown attribute group 'rare'"),
    ],
)
def test_mistakes_in_templates(imported, old, new, message):
    assert re.search(message, imported.refusal(TEMPLATED.replace(old, new, 1)))


@pytest.mark.parametrize("order", [1, -1])
def test_templates_nest_only_so_deep(imported, order):
    chain = [{"name": "0"}, *({"name": str(n + 1), "deviceTemplateName": str(n)} for n in range(2000))]
    assert "more than 64 levels" in imported.refusal({"deviceTemplates": chain[::order], "devices": [{"name": "a"}]})


def test_expansion_stops_at_the_limits(imported, monkeypatch):
    assert "1,025 devices on node-0" in imported.refusal({"devices": [{"name": f"gpu-{n}"} for n in range(1025)]})
    monkeypatch.setattr(yaml_tree, "MAX_VALUES", 700)
    assert "with its templates and ranges written out" in imported.refusal(re.sub("-[13]", "-255", TEMPLATED))


def said_by(sample):
    """By GPU: the sets of device names that the templated file allows."""
    by_name = {section: {one["name"]: one for one in entries} for section, entries in sample.items()}

    def amounts(capacities):
        for one in capacities:
            ends = [int(n) for n in str(one.get("intRange", 0)).split("-")]
            numbered = {(one["name"], n): 1 for n in range(ends[0], ends[-1] + 1)}
            yield from ({one["name"]: int(one["quantity"])} if "quantity" in one else numbered).items()

    def takes(entry):
        parent = by_name["deviceTemplates"].get(entry.get("deviceTemplateName"))
        own = [one for consumed in entry.get("sharedCapacitiesConsumed", ()) for one in consumed["capacities"]]
        return Counter(dict(amounts(own))) + (takes(parent) if parent else Counter())

    gpus = {}
    for one in sample["devices"]:
        [instance] = one["sharedCapacityInstances"]
        totals = Counter(dict(amounts(by_name["sharedCapacityTemplates"][instance["templateName"]]["capacities"])))
        gpus.setdefault(instance["instanceName"], (totals, []))[1].append((one["name"], takes(one)))
    for gpu, (totals, devices) in gpus.items():
        fitting = subsets(devices, lambda chosen, totals=totals: sum((one for _, one in chosen), Counter()) <= totals)
        yield gpu, {frozenset(name for name, _ in chosen) for chosen in fitting}


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs ../shared")
def test_the_sample_lacks_six_colons_and_mended_gives_three_gpus(imported):
    text = SAMPLE.read_text()
    assert re.search(r"source:29: .* is a colon missing\?", imported.refusal(text))
    mended, colons = re.subn(r'(?m)^(  - name|    string) "', r'\1: "', text)
    fleet = imported(mended)
    assert (colons, imported.err) == (6, "")

    def label(card, profile, start):
        return card.name if profile == "whole" else f"{card.name}-mig-{profile}-{start}"

    allowed = {card.name: partita_allows(fleet, [card], label) for card in fleet.nodes["node-0"]}
    assert allowed == dict(said_by(YAML(typ="safe").load(mended)))
    assert {name: len(sets) for name, sets in allowed.items()} == {"gpu-0": 2, "gpu-1": 128, "gpu-2": 129}
    assert granted(fleet, Request(where={"k8s.io/pcie-root": "pci_1", "memory": "4.75Gi"})) == 7
