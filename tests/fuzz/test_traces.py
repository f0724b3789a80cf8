import csv
import io

import pytest
from fuzz.damage import Outcomes, chances, damaged

from partita.formats.documents import FileError
from partita.formats.traces import COLUMNS, load_trace

PROFILES = ("1g.5gb", "3g.20gb")
NAMES = ("a", "b,c", 'd"e', "f;g", "h|i", "#j", "=1+1", "é k", "claim", "time", "007", "l\tm")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.csv").write_bytes(content)
        return [event[:4] for event in load_trace(tmp_path / "t.csv", PROFILES)]

    return read


def some_events(chance):
    events, live, time = [], {}, 0.25
    for name in chance.choices(NAMES, k=chance.randint(1, 12)):
        if name in live:
            events.append((time, "release", name, live.pop(name)))
        else:
            events.append((time, "claim", name, live.setdefault(name, chance.choice(PROFILES))))
        time += chance.choice((0, 0.125, 0.75, 1000, 1234567))
    return events


def saved(events, chance):
    """In one of the ways that the manual allows."""
    text, columns = io.StringIO(), chance.sample([*COLUMNS, "note"], 5)
    writer = csv.writer(
        text,
        delimiter=chance.choice(",;\t|"),
        lineterminator=chance.choice(("\n", "\r\n")),
        quoting=chance.choice((csv.QUOTE_MINIMAL, csv.QUOTE_ALL)),
    )
    case, grouping = chance.choice((str.lower, str.upper, str.title)), chance.choice(("", ","))
    marks = str.maketrans(",.", chance.choice((",.", ".,", " ,", "\xa0.")))
    writer.writerows(chance.choice(([], [["A title"], []])))
    writer.writerow(map(case, columns))
    for time, action, claim, profile in events:
        note = chance.choice(("", "two\nlines", '5" rack'))
        cells = (format(time, grouping).translate(marks), case(action), claim, case(profile), note)
        writer.writerow(cells[(*COLUMNS, "note").index(column)] for column in columns)
        writer.writerows(chance.choice(([], [], [[""] * 5], [["# a comment"]], [columns])))
    return text.getvalue().encode(chance.choice(("utf-8", "utf-8-sig")))


def test_however_it_is_saved_the_events_are_the_same(read):
    for chance in chances(15):
        events = some_events(chance)
        content = saved(events, chance)
        assert read(content) == events, content


def test_a_damaged_trace_is_refused_or_still_makes_sense(read):
    with Outcomes(FileError) as outcomes:
        for chance in chances(30):
            events, live = outcomes.of(read, damaged(saved(some_events(chance), chance), chance)), {}
            if isinstance(events, FileError):
                assert events.line
                continue
            assert events == sorted(events, key=lambda event: event[0])
            for _, action, claim, profile in events:
                assert profile in PROFILES
                assert live.pop(claim, None) == (None if action == "claim" else profile)
                live |= {claim: profile} if action == "claim" else {}
