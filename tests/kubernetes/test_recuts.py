from partita.kubernetes.cluster import features
from partita.kubernetes.objects import digest_of
from partita.kubernetes.recuts import held_back
from partita.kubernetes.slices import Published


def cut(**cards):
    devices = [{"name": name} for names in cards.values() for name in names]
    return Published({"slice": {"devices": devices}}, [], {card: list(names) for card, names in cards.items()})


def test_a_card_that_loses_devices_gains_none_until_late_allocations_can_have_turned_up():
    shown = {}

    def publish(now, wanted, allocated=""):
        nonlocal shown
        published, shown, due = held_back(wanted, allocated, shown, now, 3)
        return "".join(one["name"] for one in published.slices["slice"]["devices"]), due

    assert publish(0, cut(one="ab", two="x")) == ("abx", None)
    assert publish(10, cut(one="bcd", two="xy")) == ("bxy", 13)
    # The scheduler had picked `a`, which overlaps `c`.
    assert publish(11, cut(one="abd", two="xy"), allocated="a") == ("abxy", 13)
    assert publish(13, cut(one="abd", two="xy"), allocated="a") == ("abdxy", None)


def test_a_slice_with_no_devices_reads_back_as_the_api_server_gives_it():
    sent, stored = ({"metadata": {}, "spec": {"pool": {"name": "n"}, "devices": none}} for none in ([], None))
    assert digest_of(stored) == digest_of(sent)
    assert features(stored["spec"]) == features(sent["spec"])
