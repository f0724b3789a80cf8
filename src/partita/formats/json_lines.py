"""The line of any field in JSON's text."""

import json
import re
from collections.abc import Iterator

from partita.core.errors import Path
from partita.formats.typed import tidy

_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_SKIPPER = json.JSONDecoder(parse_int=str, parse_float=str)


def lines_of(text: str, path: Path) -> Iterator[int]:
    """In valid JSON: each line that has the field or, if none has, the line of the nearest thing that would hold it."""
    mark = at = _skip(text, 0)
    for depth, step in enumerate(path, 1):
        entries = ((start, value) for key, start, value in _entries(text, at) if step in (key, tidy(key)))
        if (first := next(entries, None)) is None:
            break
        mark, at = first
        if depth == len(path):
            yield _line(text, mark)
            yield from (_line(text, start) for start, _ in entries)
            return
    yield _line(text, mark)


def _entries(text: str, at: int) -> Iterator[tuple[str | int, int, int]]:
    """The keys or indexes of the value that starts here, each with where it starts and where its value does."""
    if (opening := text[at]) not in "[{":
        return
    index, at = 0, _skip(text, at + 1)
    while text[at] not in "]}":
        key, end = _SKIPPER.raw_decode(text, at) if opening == "{" else (index, at)
        value = _skip(text, end)
        yield key, at, value
        index, at = index + 1, _skip(text, _SKIPPER.raw_decode(text, value)[1])


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    assert between
    return between.end()


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
