import json
from io import BytesIO
from pathlib import Path

import pytest
from fuzz.damage import Outcomes, chances, damaged, mangled

from fakes.resource_slices import NVIDIA, TEMPLATED, example, listed, pool, published, static_mig, whole_gpu
from partita.core.errors import Invalid
from partita.core.offline import OfflineFleet
from partita.formats.documents import FileError, load
from partita.formats.fleet_writer import write_fleet
from partita.formats.fleets import load_fleet
from partita.formats.imports.reading import import_fleet
from partita.kubernetes.slices import Abilities

OWN = """
models: [{name: m, kind: fpga, slots: 2, counters: {c: 1}, profiles: {p: {starts: 0-1, region: r, consumes: {c: 1}}}}]
bitstreams: [{name: b, region: r, functions: {f: 2}}]
nodes: [{name: a, devices: [{model: m}]}]
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "f").write_bytes(text.encode())
        return tmp_path / "f"

    return write


@pytest.fixture
def read(write):
    def read(content):
        """What is printed loads back to what was meant, and a ledger takes it."""
        meant, omissions = import_fleet(Path("f"), BytesIO(content))
        try:
            fleet = load_fleet(path := write(write_fleet(meant, comments=omissions.refused)))
        except Invalid as error:
            raise FileError(Path("f"), str(error)) from None
        except FileError as error:
            raise AssertionError((error, path.read_text())) from None
        cards = [{(n, d.name): (d.model, d.attributes) for n in f.nodes for d in f.nodes[n]} for f in (meant, fleet)]
        assert cards[0] == cards[1]
        return OfflineFleet(fleet.models.values(), fleet.bitstreams.values(), fleet.nodes)

    return read


@pytest.mark.parametrize("form", ["templates", "others", "own"])
def test_mangled_fields_give_a_usable_fleet_or_an_error(write, read, form):
    nvidia = pool("b", [whole_gpu("b", 0), static_mig("b", 1, "2g.10gb", 2)], driver=NVIDIA)
    good = {
        "templates": lambda: load(write(TEMPLATED), object),
        "others": lambda: listed(example("a", 1, partitions=2), nvidia),
        "own": lambda: listed(published(load_fleet(write(OWN)), Abilities())),
    }[form]()
    with Outcomes(FileError) as outcomes:
        for chance in chances(1.5):
            outcomes.of(read, json.dumps(mangled(json.loads(json.dumps(good)), chance)).encode())


def test_damaged_text_gives_a_usable_fleet_or_an_error(read):
    slices = "".join(f"---\n{json.dumps(one)}\n" for one in example("a", 1))
    with Outcomes(FileError) as outcomes:
        for chance in chances(1):
            outcomes.of(read, damaged(chance.choice((TEMPLATED, slices)).encode(), chance))
