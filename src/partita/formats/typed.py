"""Untyped data into typed values, with errors that name the field and say in plain words what is wrong.

msgspec alone decides what is valid. Only after it has refused something is the cause worked out here.
"""

import operator
import re
import types
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, UnsetType

from partita.core.errors import Invalid, Path, suggest
from partita.core.names import Name, NodeName, Word
from partita.formats.json_size import has_more_values

T = TypeVar("T")

# msgspec builds a whole list before it looks at its length.
MAX_BODY_VALUES = 500_000

# With the hook, 1e999 is read as infinity and so is refused at its field.
_UNTYPED = msgspec.json.Decoder(float_hook=float)
_NAME_RULE = "a name starts with a letter or digit and has only letters, digits, '.', '_' and '-', at most {} in all"
_SPELLINGS = {
    get_args(Name)[1].pattern: _NAME_RULE.format(128),
    get_args(NodeName)[1].pattern: _NAME_RULE.format(253),
    get_args(Word)[1].pattern: "it may not contain line breaks, tabs or other control characters",
}
_LOST_COLON = re.compile(r"[\w-]+ \S")
_NOUNS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a mapping",
}


def convert(data: object, type: type[T], path: Path = ()) -> T:
    """Strict conversion. `path` says where `data` lies in something larger."""
    try:
        return msgspec.convert(data, type)
    except msgspec.ValidationError as error:
        raise _explain(data, type, path, error) from None


def decode_json(body: bytes, type: type[T]) -> T:
    if has_more_values(body, MAX_BODY_VALUES):
        raise Invalid(f"the JSON has more than the limit of {MAX_BODY_VALUES:,} values")
    try:
        try:
            return msgspec.json.decode(body, type=type)
        except msgspec.ValidationError as error:
            raise _explain(_UNTYPED.decode(body), type, (), error) from None
    except msgspec.DecodeError as error:
        detail = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
        raise Invalid(f"the body is not valid JSON: {detail}") from None
    except UnicodeDecodeError:
        raise Invalid("the body is not valid JSON: it is not UTF-8") from None
    except RecursionError:
        raise Invalid("the JSON is nested too deeply") from None


def quoted(text: str) -> str:
    """Text from the input, fit for a one-line message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def tidy(key: object) -> str:
    """A name or key from the input: itself, unless that would break or flood the message."""
    text = str(key)
    return text if 0 < len(text) <= 256 and text.isprintable() else quoted(text)


class _Option(NamedTuple):
    """One member of a union."""

    type: Any
    constraints: tuple[Meta, ...]

    @property
    def shape(self) -> Any:
        """The built-in type of the data that it is made from."""
        origin = get_origin(self.type) or self.type
        if origin is Literal:
            return type(get_args(self.type)[0])
        if origin in (tuple, set, frozenset, Sequence):
            return list
        return dict if origin is Mapping or self.is_struct else origin

    @property
    def is_struct(self) -> bool:
        return isinstance(self.type, type) and issubclass(self.type, Struct)

    @property
    def noun(self) -> str:
        if get_origin(self.type) is Literal:
            return _either([repr(value) for value in get_args(self.type)])
        return _NOUNS[self.shape]


def _options(annotation: Any, constraints: tuple[Meta, ...] = ()) -> list[_Option]:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(args[0], (*constraints, *(meta for meta in args[1:] if isinstance(meta, Meta))))
    if origin in (Union, types.UnionType):
        return [option for arg in args for option in _options(arg, constraints)]
    return [] if annotation in (types.NoneType, UnsetType) else [_Option(annotation, constraints)]


def _refusal(data: object, annotation: Any) -> msgspec.ValidationError | None:
    try:
        msgspec.convert(data, annotation)
    except msgspec.ValidationError as error:
        return error
    return None


def _explain(data: Any, annotation: Any, path: Path, error: msgspec.ValidationError) -> Invalid:
    options = _options(annotation)
    shape = list if isinstance(data, tuple) else type(data)
    matching = [option for option in options if option.shape is shape]
    matching = matching or [option for option in options if option.shape is float and shape is int]
    if len(matching) == 1:
        if found := _explain_value(data, matching[0], path):
            return found
    elif options and not matching and all(option.shape in _NOUNS for option in options):
        return Invalid(_mismatch(data, options), path)
    # Tagged unions, other types and a struct's own checks keep msgspec's words.
    return Invalid(str(error).replace("`$.", "`"), path)


def _explain_value(data: Any, option: _Option, path: Path) -> Invalid | None:
    for meta in option.constraints:
        if problem := _broken_constraint(data, meta):
            return Invalid(problem, path)
    origin, args = get_origin(option.type), get_args(option.type)
    if origin is Literal:
        hint = suggest(data[:256], args) if isinstance(data, str) else ""
        return Invalid(f"expected {option.noun}, not {_spell(data)}.{hint}", path)
    if option.is_struct:
        return _explain_struct(data, option.type, path)
    if option.shape is dict and args:
        keys, values = list(data), list(data.values())
        if bad := _first_bad(keys, args[0]):
            problem = _explain(keys[bad[0]], args[0], (), bad[1]).problem
            return Invalid(f"bad key: {problem}", (*path, tidy(keys[bad[0]])))
        if bad := _first_bad(values, args[1]):
            return _explain(values[bad[0]], args[1], (*path, tidy(keys[bad[0]])), bad[1])
    is_uniform = option.shape is list and args and (origin is not tuple or args[-1] is Ellipsis)
    if is_uniform and (bad := _first_bad(data, args[0])):
        return _explain(data[bad[0]], args[0], (*path, bad[0]), bad[1])
    return None


def _first_bad(items: Sequence[Any], annotation: Any) -> tuple[int, msgspec.ValidationError] | None:
    # By halves, so that one bad item in a huge body costs one pass in C and none in Python.
    many = types.GenericAlias(list, annotation)
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _refusal(items[low:middle], many) else (middle, high)
    error = _refusal(items[low], annotation) if items else None
    return (low, error) if error else None


def _explain_struct(data: dict[Any, Any], struct: type[Struct], path: Path) -> Invalid | None:
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct)}
    config = struct.__struct_config__
    for key, value in data.items():
        if key in fields:
            if error := _refusal(value, fields[key].type):
                return _explain(value, fields[key].type, (*path, key), error)
        elif config.forbid_unknown_fields and key != config.tag_field:
            hint = suggest(tidy(key), fields) or (f" The fields are {', '.join(fields)}." if fields else "")
            return Invalid(f"unknown field {quoted(str(key))}.{hint}", (*path, tidy(key)))
    for key, field in fields.items():
        if field.required and key not in data:
            return Invalid("this field is required", (*path, key))
    return None


def _broken_constraint(data: Any, meta: Meta) -> str | None:
    if isinstance(data, str | list | tuple | dict):
        unit = "characters" if isinstance(data, str) else "entries"
        if meta.min_length is not None and len(data) < meta.min_length:
            return f"needs at least {meta.min_length} {unit}" if meta.min_length > 1 else "must not be empty"
        if meta.max_length is not None and len(data) > meta.max_length:
            return f"has {len(data):,} {unit}, and the most allowed is {meta.max_length:,}"
        if meta.pattern is not None and _refusal(data, Annotated[str, Meta(pattern=meta.pattern)]):
            return f"{_spell(data)} is not allowed: {_SPELLINGS.get(meta.pattern, 'it is not in the expected form')}"
        return None
    for bound, holds, words in (
        (meta.ge, operator.ge, "at least"),
        (meta.gt, operator.gt, "more than"),
        (meta.le, operator.le, "at most"),
        (meta.lt, operator.lt, "less than"),
    ):
        if bound is not None and not holds(data, bound):
            return f"must be {words} {bound:,}, not {_spell(data)}"
    return None


def _mismatch(data: object, options: list[_Option]) -> str:
    shapes = {option.shape for option in options}
    nouns = dict.fromkeys(option.noun for option in options if option.shape is not int or float not in shapes)
    hint = "; put it in quotes" if isinstance(data, int | float) and any(o.type is str for o in options) else ""
    if dict in shapes and isinstance(data, str) and _LOST_COLON.match(data):
        hint = "; is a colon missing?"
    return f"expected {_either(list(nouns))}, not {'the text ' if isinstance(data, str) else ''}{_spell(data)}{hint}"


def _spell(data: object) -> str:
    if isinstance(data, str):
        return quoted(data)
    if data is None or isinstance(data, bool):
        return msgspec.json.encode(data).decode()
    return str(data)[:60] if isinstance(data, int | float) else _NOUNS.get(type(data), type(data).__name__)


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]
