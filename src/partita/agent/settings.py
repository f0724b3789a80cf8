"""The agent's settings file and its rules. docs/agent.md describes each field."""

import re
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from partita.agent.drivers.interface import Found
from partita.core.attributes import Attributes, check_attributes
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport, Programming
from partita.core.names import Name, NodeName, Text, Word

Seconds = Annotated[float, Meta(ge=0.01, le=86400)]

_PATTERNS = {
    "address": (re.compile(r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"), "a PCI address such as 0000:3b:00.0"),
    "pci_id": (re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}"), "a PCI id such as 10de:20b0"),
}


class Match(Struct, frozen=True, forbid_unknown_fields=True):
    """All that is given must match. `*` and `?` are wildcards, and letter case does not count."""

    address: Word | None = None
    pci_id: Word | None = None
    model: Word | None = None

    def matches(self, found: Found) -> bool:
        address = found.address and (found.address, found.address.removeprefix("0000:"))
        tests = ((self.address, address), (self.pci_id, (found.pci_id,)), (self.model, (found.model.name,)))
        return all(
            pattern is None or any(value and fnmatchcase(value.lower(), pattern.lower()) for value in values or ())
            for pattern, values in tests
        )


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    match: Match
    managed: bool | None = None
    pool: Name | None = None
    layouts: Annotated[tuple[Word, ...], Meta(min_length=1)] | None = None
    programming: Programming | None = None
    attributes: Attributes = {}


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    server: Text | None = None
    token_file: Text | None = None
    node: NodeName | None = None
    state: Text | None = None
    rescan_seconds: Seconds = 10
    retry_seconds: Seconds = 5
    rules: tuple[Rule, ...] = ()


def checked(settings: AgentSettings) -> AgentSettings:
    for i, rule in enumerate(settings.rules):
        if rule.match == Match():
            raise Invalid(
                'give `address`, `pci_id` or `model`; `model: "*"` matches every device', ("rules", i, "match")
            )
        for field, (pattern, expected) in _PATTERNS.items():
            text = getattr(rule.match, field)
            if text and not set(text) & set("*?[") and not pattern.fullmatch(text.lower()):
                raise Invalid(f"{text!r} is not {expected}", ("rules", i, "match", field))
        check_attributes(rule.attributes, ("rules", i, "attributes"))
    return settings


def under_rules(found: Found, simulated: bool, rules: tuple[Rule, ...]) -> DeviceReport:
    """Every matching rule applies, and later ones override earlier ones."""
    report = found.report if simulated else replace(found.report, managed=False)
    for rule in rules:
        if rule.match.matches(found):
            given = {field: getattr(rule, field) for field in ("managed", "pool", "programming")}
            if rule.layouts:
                given["layouts"] = tuple(layout for layout in rule.layouts if layout in found.model.layouts)
            changes = {field: value for field, value in given.items() if value is not None}
            report = replace(report, **changes, attributes=report.attributes | rule.attributes)
    return report
