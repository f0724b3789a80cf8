"""The agent's journal and cards.json, as a bad disk or an editor may leave them."""

import json

import pytest
from fuzz.damage import Outcomes, chances, damaged, mangled

from partita.agent.drivers.memory import Memory, Notes, Sighting
from partita.agent.journal import Entry, Journal, JournalError
from partita.api.agents import Order
from partita.core.messages import Seen
from partita.core.model import Partition

CARDS = {"pci-10de-0000:01:00.0": Sighting("gpu", "s1"), "pci-10de-0000:02:00.0": Sighting("gpu", None)}


def write_journal(folder):
    journal = Journal(folder, "boot", durable=False)
    journal.see(Seen("ledger", 1, 2))
    journal.put(Entry(Order("g", "d", Partition("p", "l", 0, 1, (("c", 1),)), "host"), "handle"))


def read_journal(folder):
    first, again = (Journal(folder, "boot", durable=False) for _ in range(2))
    assert (again.agent, again.run, again.seen, again.on("d")) == (
        first.agent,
        first.run + 1,
        first.seen,
        first.on("d"),
    )


def write_cards(folder):
    memory = Memory(folder, "boot", writable=True)
    for card in memory.identify(CARDS).values():
        Notes(memory, card).put("made", {"a": [1]}, lasting=True)


def read_cards(folder):
    memory = Memory(folder, "boot", writable=False)
    ids = memory.identify(CARDS)
    assert len(set(ids.values())) == len(CARDS)


@pytest.mark.parametrize(("write", "read"), [(write_journal, read_journal), (write_cards, read_cards)])
def test_a_damaged_file_is_read_or_is_refused_and_left_as_it_is(tmp_path, write, read):
    write(tmp_path)
    [file] = tmp_path.glob("*.json")
    good = file.read_bytes()

    def reading(content):
        file.write_bytes(content)
        read(tmp_path)

    with Outcomes(JournalError) as outcomes:
        for chance in chances(15):
            for content in (damaged(good, chance), json.dumps(mangled(json.loads(good), chance)).encode()):
                if outcomes.of(reading, content):
                    assert file.read_bytes() == content
        assert outcomes.of(reading, b'{"x": ' + b"[" * 100_000)
