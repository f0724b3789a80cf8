import re

import pytest

from partita.formats.documents import FileError
from partita.formats.traces import Event, load_trace

CLEAN = "time,action,claim,profile\n0.5,claim,a,1g.5gb\n2,claim,b,3g.20gb\n1200.25,release,a,1g.5gb\n"
EVENTS = [(0.5, "claim", "a", "1g.5gb"), (2, "claim", "b", "3g.20gb"), (1200.25, "release", "a", "1g.5gb")]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def load(tmp_path):
    def load(text, profiles=("1g.5gb", "3g.20gb")):
        (tmp_path / "trace.csv").write_bytes(text.encode())
        return load_trace(tmp_path / "trace.csv", profiles)

    return load


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace("0.5", "0,5").replace("1200.25", "1.200,25"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "letter case": CLEAN.upper().replace(",A,", ",a,").replace(",B,", ",b,"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": 'Load test, 5" rack\nclaim, then release\n\n' + CLEAN,
    "comments and a second header": CLEAN.replace("\n2,", "\n# day two\ntime,action,claim,profile\n2,"),
    "other order": "\n".join(",".join(reversed(line.split(","))) for line in CLEAN.splitlines()),
    "extra column": CLEAN.replace("\n", ',"two\nlines"\n').replace('"two\nlines"', "note", 1),
    "no profile on release": CLEAN.removesuffix(",1g.5gb\n"),
    "out of order": "\n".join(CLEAN.splitlines()[n] for n in (0, 3, 2, 1)),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_however_it_was_saved_the_events_are_the_same(load, text):
    assert [event[:4] for event in load(text)] == EVENTS


def test_events_of_one_time_keep_their_order_and_their_lines(load):
    text = "Title\ntime,action,claim,profile\n5,release,a,\n\n5,claim,a,Y\n1,claim,a,X\n"
    assert load(text, None) == [
        Event(1, "claim", "a", "X", 6),
        Event(5, "release", "a", "X", 3),
        Event(5, "claim", "a", "Y", 5),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5,", "soon,", "2: time: 'soon' is not a number of seconds"),
        ("0.5,", "nan,", "2: time: 'nan' is not a number of seconds"),
        ("0.5,", "1e999,", "2: time: '1e999' is not a number of seconds"),
        ("0.5,", ",", "2: time: '' is not a number of seconds"),
        ("0.5,", '"0,5",', "2: time: the comma in '0,5' could mark decimals or thousands"),
        ("release", "relase", "4: action: unknown action 'relase'. Did you mean 'release'?"),
        (",b,", ",,", "3: claim: the claim's name is missing"),
        (",b,", ",a,", "3: claim: 'a' is still live: it was claimed on line 2"),
        ("3g.20gb", "", "3: profile: a claim needs a profile"),
        ("3g.20gb", "3g.2gb", "3: profile: unknown profile '3g.2gb'. Did you mean '3g.20gb'"),
        ("release,a", "release,bb", "4: claim: there is no live claim 'bb' to release. Did you mean 'b'?"),
        ("1200.25", "0", "4: claim: there is no live claim 'a' to release. It is claimed later, on line 2."),
        ("claim,b,3g.20gb", "release,a,", "4: claim: there is no live claim 'a' to release. It was released on line 3"),
        ("release,a", "release,b", "4: profile: 'b' was claimed as 3g.20gb on line 3, not as 1g.5gb"),
        ("profile", "profil", "1: profile: this column is missing. Should 'profil' be 'profile'?"),
        ("profile", "profile,Time", "1: time: there are two columns of this name"),
        ("time,action,claim,profile\n", "", "1: no header found"),
        ("3g.20gb", '3g.20gb,"a note', "3: a quote opens here and runs over the rows below"),
        (CLEAN, "", "1: no header found"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_refused_at_its_line(load, old, new, message):
    with pytest.raises(FileError, match=re.escape(f"trace.csv:{message}")):
        load(CLEAN.replace(old, new, 1))


def test_what_is_ambiguous_is_not_guessed(load):
    with pytest.raises(FileError, match="'1,234' could mark decimals or thousands"):
        load("time;action;claim;profile\n1,234;claim;a;1g.5gb\n")
    with pytest.raises(FileError, match="'ay' could be 'AY' or 'Ay'"):
        load("time,action,claim,profile\n1,claim,a,ay\n", ["AY", "Ay"])
