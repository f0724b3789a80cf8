"""Traces: CSV files of claims and releases, as scripts and spreadsheets save them."""

import csv
import io
import math
import pathlib
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from sys import intern
from typing import Literal, NamedTuple

from partita.core.errors import Invalid, suggest
from partita.formats.documents import FileError, read_text
from partita.formats.fleet_syntax import unknown
from partita.formats.typed import quoted, tidy

MAX_BYTES = 256 * 2**20
MAX_LINES = 10_000_000
MAX_LINE = 2**17
COLUMNS = ("time", "action", "claim", "profile")

_HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
_ACTIONS: dict[str, Literal["claim", "release"]] = {"claim": "claim", "release": "release"}
# The two ways of writing 1234.5 with marks, by their decimal mark.
_NOTATIONS = {
    ".": re.compile(r"[+-]?(?:[1-9][0-9]{0,2}(?:[,\s][0-9]{3})+|[0-9]*)(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?"),
    ",": re.compile(r"[+-]?(?:[1-9][0-9]{0,2}(?:[.\s][0-9]{3})+|[0-9]*)(?:,[0-9]*)?(?:[eE][+-]?[0-9]+)?"),
}


class Event(NamedTuple):
    """A release carries the profile of the claim that it ends."""

    time: float
    action: Literal["claim", "release"]
    claim: str
    profile: str
    line: int


class _Row(NamedTuple):
    time: str
    action: str
    claim: str
    profile: str
    line: int


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def load_trace(path: pathlib.Path, profiles: Collection[str] | None = None) -> list[Event]:
    """The events in time order; those of one time keep the file's order."""
    rows = list(_rows(path, read_text(path, MAX_BYTES).encode()))
    mark = _decimal_mark([row.time for row in rows])
    known = None if profiles is None else dict.fromkeys(profiles)
    events = []
    for row in rows:
        try:
            events.append(_event(row, mark, known))
        except Invalid as error:
            raise FileError(path, error.problem, row.line, error.path) from None
    events.sort(key=lambda event: event.time)
    return list(_paired(path, events))


def _lines(path: pathlib.Path, content: bytes) -> Iterator[str]:
    # A StringIO would take four bytes for each character.
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        if len(line) > MAX_LINE and len(line.rstrip("\n")) > MAX_LINE:
            raise FileError(path, f"this line is longer than the limit of {MAX_LINE:,} characters", number)
        yield line


def _rows(path: pathlib.Path, content: bytes) -> Iterator[_Row]:
    if max(map(content.count, b"\r\n")) > MAX_LINES:
        raise FileError(path, f"the file has more than the limit of {MAX_LINES:,} lines")
    header = _find_header(path, _lines(path, content))
    places = [header.names.index(column) for column in COLUMNS]
    lines = islice(_lines(path, content), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            time, action, claim, profile = (cells[place].strip() if place < len(cells) else "" for place in places)
            if any("\n" in cell for cell in cells) and _swallows_rows(cells, header):
                raise FileError(path, "a quote opens here and runs over the rows below; close or remove it", line)
            is_header = (time.lower(), action.lower()) == COLUMNS[:2]
            is_comment = cells and cells[0].startswith("#") and action.lower() not in _ACTIONS
            if (time or action or claim or profile) and not is_header and not is_comment:
                yield _Row(time, intern(action), claim, intern(profile), line)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"not valid CSV: {error}; is a quote left open?", line) from None


def _swallows_rows(cells: list[str], header: _Header) -> bool:
    """A note may have several lines. One whose further lines are events has lost its closing quote."""
    place = header.names.index("action")
    further = (line.split(header.delimiter) for cell in cells for line in cell.split("\n")[1:])
    return any(place < len(parts) and parts[place].strip().lower() in _ACTIONS for parts in further)


def _find_header(path: pathlib.Path, lines: Iterator[str]) -> _Header:
    """The first line with the most of the columns, under whichever delimiter gives that."""
    candidates = []
    for line, content in enumerate(islice(lines, _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([content], delimiter=delimiter, skipinitialspace=True), [])
                candidates.append(_Header(line, delimiter, [cell.strip().lower() for cell in cells]))
    header = max(candidates, key=lambda found: len(set(COLUMNS) & set(found.names)), default=None)
    if header is None or len(set(COLUMNS) & set(header.names)) < 2:
        raise FileError(path, f"no header found; a trace starts with the line {','.join(COLUMNS)}", 1)
    for column in COLUMNS:
        if column not in header.names:
            other = next((name for name in header.names if name not in COLUMNS and suggest(name, [column])), None)
            hint = f"Should {quoted(other)} be {column!r}?" if other else f"A trace has {', '.join(COLUMNS)}."
            raise FileError(path, f"this column is missing. {hint}", header.line, (column,))
        if header.names.count(column) > 1:
            raise FileError(path, "there are two columns of this name", header.line, (column,))
    return header


def _decimal_mark(times: list[str]) -> str | None:
    """None if the column does not settle it: `1,234` could be either, but not beside `0,5` or `12.75`."""
    if not any("," in time for time in times):
        return "."
    marks = set()
    for time in times:
        fitting = [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(time)]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks.pop() if len(marks) == 1 else None


def _event(row: _Row, mark: str | None, profiles: Collection[str] | None) -> Event:
    time = _time(row.time, mark)
    action = _ACTIONS.get(row.action.lower())
    if action is None:
        raise unknown("action", row.action, _ACTIONS, ("action",))
    if not row.claim:
        raise Invalid("the claim's name is missing", ("claim",))
    if action == "claim" and not row.profile:
        raise Invalid("a claim needs a profile", ("profile",))
    profile = _known_profile(row.profile, profiles) if row.profile and profiles is not None else row.profile
    return Event(time, action, row.claim, profile, row.line)


def _time(text: str, mark: str | None) -> float:
    if mark is None and "," in text:
        problem = f"the comma in {quoted(text)} could mark decimals or thousands; write times as 1234.5"
        raise Invalid(problem, ("time",))
    mark = mark or "."
    if _NOTATIONS[mark].fullmatch(text):
        with suppress(ValueError):
            time = float("".join(text.split()).replace("." if mark == "," else ",", "").replace(mark, "."))
            if math.isfinite(time):
                return time
    raise Invalid(f"{quoted(text)} is not a number of seconds, such as 12.5", ("time",))


def _known_profile(name: str, profiles: Collection[str]) -> str:
    if name in profiles:
        return name
    alike = sorted(profile for profile in profiles if profile.lower() == name.lower())
    if len(alike) > 1:
        raise Invalid(f"{quoted(name)} could be {' or '.join(map(repr, alike))}; match the letter case", ("profile",))
    if not alike:
        raise unknown("profile", name, profiles, ("profile",))
    return alike[0]


def _paired(path: pathlib.Path, events: list[Event]) -> Iterator[Event]:
    live: dict[str, Event] = {}
    for index, event in enumerate(events):
        held = live.pop(event.claim, None)
        if event.action == "claim":
            if held:
                problem = f"{quoted(event.claim)} is still live: it was claimed on line {held.line} and not released"
                raise FileError(path, problem, event.line, ("claim",))
            live[event.claim] = event
            yield event
        elif held is None:
            problem = f"there is no live claim {quoted(event.claim)} to release.{_why_not_live(events, index, live)}"
            raise FileError(path, problem, event.line, ("claim",))
        elif event.profile and event.profile.lower() != held.profile.lower():
            was, now = tidy(held.profile), tidy(event.profile)
            problem = f"{quoted(event.claim)} was claimed as {was} on line {held.line}, not as {now}"
            raise FileError(path, problem, event.line, ("profile",))
        else:
            yield event._replace(profile=held.profile)


def _why_not_live(events: list[Event], index: int, live: Collection[str]) -> str:
    name = events[index].claim
    for event in reversed(events[:index]):
        if event.claim == name:
            return f" It was released on line {event.line}."
    for event in events[index:]:
        if event.claim == name and event.action == "claim":
            return f" It is claimed later, on line {event.line}."
    return suggest(name, live)
