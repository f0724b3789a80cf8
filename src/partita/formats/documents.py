"""Reading a YAML or JSON file into a typed value. Every mistake is one line: file, line, field, problem."""

import json
import pathlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from partita.core.errors import Invalid, Path, dotted
from partita.formats import yaml_tree
from partita.formats.json_lines import lines_of
from partita.formats.json_size import has_more_values
from partita.formats.typed import convert, quoted, tidy

T = TypeVar("T")
R = TypeVar("R")

MAX_BYTES = 16 * 2**20

_LONGEST_PART = 1000


class FileError(Exception):
    """`FILE:LINE: field.path: problem`, without the parts that do not apply."""

    def __init__(self, file: pathlib.Path, problem: str, line: int | None = None, field: Path = ()) -> None:
        steps = tuple(step if isinstance(step, int) else tidy(step) for step in field)
        parts = (f"{file}:{line}" if line else str(file), _shortened(dotted(steps)), _shortened(problem))
        message = " ".join(": ".join(filter(None, parts)).splitlines())
        # A name may differ from another by a character that does not show.
        super().__init__("".join(one if one.isprintable() else repr(one)[1:-1] for one in message))
        self.file = file
        self.problem = problem
        self.line = line
        self.field = field


def _shortened(text: str) -> str:
    """Libraries repeat the input in their messages, however long it is."""
    return text if len(text) <= _LONGEST_PART else f"{text[:200]}...{text[-200:]}"


class _Parsed(NamedTuple):
    data: object
    line_of: Callable[[Path], int]


class _Duplicate(NamedTuple):
    """Stands for a JSON object that has this key twice."""

    key: str


def load(path: pathlib.Path, type: type[T]) -> T:
    return read(path, type, lambda value: value)


def read(path: pathlib.Path, type: type[T], build: Callable[[T], R]) -> R:
    """What `build` makes of the file's content. An `Invalid` that it raises is given its line."""
    data, line_of = _parse(path, read_text(path, MAX_BYTES))
    try:
        return build(_convert({} if data is None else data, type))
    except Invalid as error:
        raise FileError(path, error.problem, line_of(error.path), error.path) from None


def read_all(path: pathlib.Path, text: str, build: Callable[[list[object]], R]) -> R:
    """What `build` makes of all the documents in the text. An `Invalid`'s path starts with the document's index."""
    data, line_of = _parse(path, text, several=True)
    try:
        return build(data if isinstance(data, list) else [])
    except Invalid as error:
        raise FileError(path, error.problem, line_of(error.path) if error.path else None, error.path[1:]) from None


def read_text(path: pathlib.Path, most: int, stream: BinaryIO | None = None) -> str:
    """With a stream, `path` only names it."""
    try:
        with nullcontext(stream) if stream else path.open("rb") as file:
            content = file.read(most + 1)
        if len(content) > most:
            raise FileError(path, f"the file is larger than the limit of {most // 2**20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, "this is not UTF-8 text; save the file as UTF-8", line) from None


def _parse(path: pathlib.Path, text: str, *, several: bool = False) -> _Parsed:
    try:
        if one := _parse_json(path, text):
            parsed = _Parsed([one.data], lambda field: one.line_of(field[1:])) if several else one
        else:
            parsed = _parse_yaml(path, text, several)
        _check_size(path, parsed.data)
        # An escape such as \ud800 gives text that could be neither stored nor sent.
        msgspec.json.encode(parsed.data)
    except yaml_tree.TreeError as error:
        raise FileError(path, error.problem, error.line, error.path[1:] if several else error.path) from None
    except MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(path, f"the character U+{error.character:04X} is not allowed", line) from None
    except RecursionError:
        raise FileError(path, yaml_tree.TOO_DEEP) from None
    except UnicodeEncodeError:
        raise FileError(path, "a \\u escape is half of a surrogate pair, which is not a character") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # ruamel lets these out for an escape past U+10FFFF and for a version that it does not know.
        raise FileError(path, f"not valid YAML: {error}") from None
    return parsed


def _check_size(path: pathlib.Path, data: object) -> None:
    """Level by level, so that what aliases stand for is counted before it is written out."""
    level, values = [data], 1
    for _ in range(yaml_tree.MAX_DEPTH + 1):
        inside = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)]
        values += sum(map(len, inside))
        if values > yaml_tree.MAX_VALUES:
            raise FileError(path, f"with its aliases written out, {yaml_tree.TOO_MANY}")
        level = list(chain.from_iterable(inside))
    if level:
        raise FileError(path, yaml_tree.TOO_DEEP)


def _parse_yaml(path: pathlib.Path, text: str, several: bool) -> _Parsed:
    if len(text) > MAX_BYTES:
        raise FileError(path, f"this is not valid JSON, and as YAML it passes the limit of {MAX_BYTES // 2**20} MiB")
    if root := yaml_tree.compose(text, several=several):
        return _Parsed(yaml_tree.plain(root, MAX_BYTES), partial(yaml_tree.line_of, root))
    return _Parsed(None, lambda _: 1)


def _parse_json(path: pathlib.Path, text: str) -> _Parsed | None:
    """None if the text is not JSON. Much faster than reading it as YAML."""
    if text.lstrip().startswith(("{", "[")) and has_more_values(text.encode(), yaml_tree.MAX_VALUES):
        raise FileError(path, yaml_tree.TOO_MANY)
    duplicates: list[_Duplicate] = []

    def unique(pairs: list[tuple[str, object]]) -> object:
        if len(mapping := dict(pairs)) == len(pairs):
            return mapping
        duplicates.append(_Duplicate(next(key for key, n in Counter(key for key, _ in pairs).items() if n > 1)))
        return duplicates[-1]

    try:
        data = json.loads(text, object_pairs_hook=unique, parse_int=yaml_tree.number, parse_float=_json_float)
    except json.JSONDecodeError as error:
        if path.suffix.lower() == ".json" and text.strip():
            problem = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
            if text[: error.pos].rstrip().endswith(",") and text[error.pos :].startswith(("]", "}")):
                problem = f"not valid JSON: remove the comma before {text[error.pos]!r}"
            raise FileError(path, problem, error.lineno) from None
        return None
    if duplicates:
        _check_size(path, data)
        field = next(_duplicates(data, ()))
        first, second = islice(lines_of(text, field), 2)
        raise FileError(path, f"duplicate key {quoted(str(field[-1]))}, first on line {first}", second, field)
    return _Parsed(data, lambda field: next(lines_of(text, field)))


def _duplicates(data: object, path: Path) -> Iterator[Path]:
    if isinstance(data, _Duplicate):
        yield (*path, data.key)
    elif isinstance(data, dict | list):
        for step, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _duplicates(value, (*path, step))


def _json_float(text: str) -> float | str:
    return text if "e" not in text.lower() and text.endswith("0") and not text.endswith(".0") else float(text)


def _syntax_error(path: pathlib.Path, text: str, error: MarkedYAMLError) -> FileError:
    context, mark = error.context or "", error.problem_mark or error.context_mark
    problem = f"not valid YAML: {error.problem}"
    if context and error.context_mark:
        problem = f"not valid YAML: {context} from line {error.context_mark.line + 1}, {error.problem}"
    if "'\\t'" in problem:
        problem = "not valid YAML: use spaces here, not tabs"
    elif "flow" in context and "'{'" in problem:
        problem += "; inside { } or [ ], quote text that contains a brace"
    elif mark and "\xa0" in "".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]):
        problem += "; this line or the one before has a no-break space, which YAML does not take for a space"
    return FileError(path, problem, mark.line + 1 if mark else None)


def _convert(data: Any, type: type[T]) -> T:
    """`0.50` was kept as text, since it may be a version. Where the field refuses text, it is a number."""
    while True:
        try:
            return convert(data, type)
        except Invalid as error:
            holder, value = None, data
            try:
                for step in error.path:
                    holder, value = value, value[step]
            except (LookupError, TypeError):
                raise error from None
            is_spelling = isinstance(value, str) and yaml_tree.DECIMAL.fullmatch(value)
            if holder is None or not is_spelling or not error.problem.startswith("expected a number"):
                raise
            holder[error.path[-1]] = float(value)
