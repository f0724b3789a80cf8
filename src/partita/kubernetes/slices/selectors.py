"""Reads the usual CEL selectors, to guess which devices a pending claim wants. The scheduler is the judge."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from partita.core.attributes import quantity
from partita.kubernetes.slices.attributes import PLACE, Description
from partita.kubernetes.slices.names import DRIVER

# None where it cannot tell.
Test = Callable[[Description], bool | None]

_MOST_NESTED = 16
_STRING = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_LITERAL = rf"(?:{_STRING}|-?[0-9]{{1,19}}|true|false)"
_FIELD = rf"device\.(?:driver|(attributes|capacity)\[({_STRING})\](?:\.(\w+)|\[({_STRING})\]))"
_SIGNS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = "|".join(_SIGNS)
_COMPARED = re.compile(rf"{_FIELD}({_SIGN})({_LITERAL})")
_TURNED = re.compile(rf"({_LITERAL})(==|!=)({_FIELD})")
_LISTED = re.compile(rf"{_FIELD} in\[((?:{_LITERAL},?)*+)\]")
_AMOUNT = re.compile(rf"{_FIELD}\.(?:compareTo|is(Greater|Less)Than)\(quantity\(({_STRING})\)\)(?:({_SIGN})0)?")
_PRESENT = re.compile(rf"has\({_FIELD}\)")
_TOKEN = re.compile(rf"{_STRING}|&&|\|\||//.*|\w+|\S")


def may_pass(expression: str, device: Description) -> bool:
    return _compiled(expression)(device) is not False


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Test:
    tokens = [token for token in _TOKEN.findall(expression) if not token.startswith("//")]
    # An escape or a conditional would change what the other tokens mean.
    return _unknown if "\\" in expression or "?" in tokens else _expression(tokens, _MOST_NESTED)


def _unknown(_: Description) -> None:
    return None


def _expression(tokens: list[str], depth: int) -> Test:
    if not tokens or not depth:
        return _unknown
    for sign, decisive in (("||", True), ("&&", False)):
        if cuts := [i for i in _outermost(tokens) if tokens[i] == sign]:
            pieces = zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
            return _joined([_expression(tokens[a + 1 : b], depth - 1) for a, b in pieces], decisive)
    outer = [tokens[i] for i in _outermost(tokens)]
    if outer == ["(", ")"]:
        return _expression(tokens[1:-1], depth - 1)
    if outer[:1] == ["!"] and (outer[1:] == ["(", ")"] or re.fullmatch(_FIELD, "".join(tokens[1:]))):
        inner = _expression(tokens[1:], depth - 1)
        return lambda device: None if (answer := inner(device)) is None else not answer
    return _term("".join(" in" if token == "in" else token for token in tokens))


def _outermost(tokens: list[str]) -> Iterator[int]:
    depth = 0
    for i, token in enumerate(tokens):
        depth -= token in (")", "]")
        if not depth:
            yield i
        depth += token in ("(", "[")


def _joined(tests: list[Test], decisive: bool) -> Test:
    def test(device: Description) -> bool | None:
        answers = {one(device) for one in tests}
        return decisive if decisive in answers else None if None in answers else not decisive

    return test


def _term(text: str) -> Test:
    if match := _TURNED.fullmatch(text):
        text = match[3] + match[2] + match[1]
    if match := re.fullmatch(_FIELD, text):
        return _on(match, lambda value: value is True)
    if match := _PRESENT.fullmatch(text):
        return _on(match, lambda _: True)
    if match := _COMPARED.fullmatch(text):
        sign, wanted = _SIGNS[match[5]], _literal(match[6])
        return _on(match, lambda value: sign(value, wanted) if type(value) is type(wanted) else None)
    if match := _LISTED.fullmatch(text):
        listed = [_literal(one) for one in re.findall(_LITERAL, match[5])]
        return _on(match, lambda value: value in listed)
    if (match := _AMOUNT.fullmatch(text)) and match[1] == "capacity" and bool(match[5]) != bool(match[7]):
        sign, bound = _SIGNS[match[7] or (">" if match[5] == "Greater" else "<")], quantity(match[6][1:-1][:64])
        return _unknown if bound is None else _on(match, lambda value: sign(quantity(value), bound))
    return _unknown


def _literal(text: str) -> object:
    return text[1:-1] if text[0] in "\"'" else text == "true" if text.isalpha() else int(text)


def _on(field: re.Match[str], check: Callable[[Any], bool | None]) -> Test:
    """A device that lacks the field does not pass."""
    if field[1] is None:
        return lambda _: check(DRIVER)
    key = f"{field[2][1:-1]}/{field[3] or field[4][1:-1]}".removeprefix(f"{DRIVER}/")

    def test(device: Description) -> bool | None:
        # A description that is common to several places has none of those attributes.
        if key in PLACE and device.attributes.keys().isdisjoint(PLACE):
            return None
        typed = (device.attributes if field[1] == "attributes" else device.capacity).get(key)
        return check(*typed.values()) if typed else False if device.is_complete else None

    return test
