"""As much of protobuf's encoding as the kubelet's messages use.

A message is a Struct whose fields are `Annotated[type, number]`: strings, natural numbers, messages, and lists of
strings or messages. A map is a list of entries with the fields 1 and 2.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from msgspec import Struct

M = TypeVar("M", bound=Struct)

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class _Field(NamedTuple):
    name: str
    kind: Any
    repeated: bool


@cache
def _fields(message: type) -> dict[int, _Field]:
    fields = {}
    for name, hint in get_type_hints(message, include_extras=True).items():
        kind, number = get_args(hint)
        repeated = get_origin(kind) is list
        fields[number] = _Field(name, get_args(kind)[0] if repeated else kind, repeated)
    return fields


def encode(message: Struct) -> bytes:
    out = bytearray()
    for number, field in _fields(type(message)).items():
        value = getattr(message, field.name)
        for item in value if field.repeated else [value] if value else []:
            if isinstance(item, int):
                out += _varint(number << 3 | _VARINT) + _varint(item)
            else:
                body = item.encode(errors="backslashreplace") if isinstance(item, str) else encode(item)
                out += _varint(number << 3 | _DELIMITED) + _varint(len(body)) + body
    return bytes(out)


def decode(message: type[M], data: bytes) -> M:
    """Fields that it does not know are skipped. Raises ValueError."""
    values: dict[str, Any] = {}
    for number, raw in _records(data):
        if (field := _fields(message).get(number)) is None:
            continue
        if isinstance(raw, int) != issubclass(field.kind, int):
            raise ValueError(f"the field {field.name} has the wrong type")
        if isinstance(raw, int):
            value = field.kind(raw)
        else:
            value = raw.decode() if field.kind is str else decode(field.kind, raw)
        if field.repeated:
            values.setdefault(field.name, []).append(value)
        else:
            values[field.name] = value
    return message(**values)


def _records(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        if (form := tag & 7) == _VARINT:
            value, at = _read_varint(data, at)
            yield tag >> 3, value
            continue
        size, at = _read_varint(data, at) if form == _DELIMITED else (_FIXED_SIZES.get(form), at)
        if size is None or at + size > len(data):
            raise ValueError("a field is malformed or cut short")
        yield tag >> 3, data[at : at + size]
        at += size


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise ValueError("a number is malformed or cut short")
