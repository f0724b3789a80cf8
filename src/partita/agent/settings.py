"""The agent's settings file and its rules. docs/agent.md describes each field."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from partita.agent.drivers.interface import Found
from partita.core.attributes import Attributes, check_attributes
from partita.core.errors import Invalid
from partita.core.inventory import DeviceReport, Programming
from partita.core.model import Model
from partita.core.names import Name, NodeName, Text, Word
from partita.formats.paths import FilePath

Seconds = Annotated[float, Meta(ge=0.01, le=86400)]

_PATTERNS = {
    "address": (re.compile(r"([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"), "a PCI address such as 0000:3b:00.0"),
    "pci_id": (re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}"), "a PCI id such as 10de:20b0"),
}


class Match(Struct, frozen=True, forbid_unknown_fields=True):
    """All that is given must match. `*` and `?` are wildcards, and letter case does not count."""

    id: Word | None = None
    address: Word | None = None
    pci_id: Word | None = None
    model: Word | None = None
    kind: Word | None = None

    def matches(self, found: Found) -> bool:
        return self._passes(found.report.id, found.address, found.pci_id, found.model)

    def names(self, device: str, address: str | None, pci_id: str | None) -> bool:
        """Whether it matches a card whose model is not known yet."""
        return self._passes(device, address, pci_id, None)

    def _passes(self, device: str, address: str | None, pci_id: str | None, model: Model | None) -> bool:
        addresses = (address, address and address.removeprefix("0000:"))
        tests = (
            (self.id, (device,)),
            (self.address, addresses),
            (self.pci_id, (pci_id,)),
            (self.model, (model and model.name,)),
            (self.kind, (model and model.kind,)),
        )
        return all(
            pattern is None or any(value and fnmatchcase(value.lower(), pattern.lower()) for value in values)
            for pattern, values in tests
        )


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    match: Match
    managed: bool | None = None
    pool: Name | None = None
    layouts: Annotated[tuple[Word, ...], Meta(min_length=1)] | None = None
    programming: Programming | None = None
    attributes: Attributes = {}
    # For the card's drivers, which say what they take.
    options: dict[Word, Any] = {}


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    server: Text | None = None
    ca_file: FilePath | None = None
    token_file: FilePath | None = None
    join_token_file: FilePath | None = None
    node: NodeName | None = None
    state: FilePath | None = None
    rescan_seconds: Seconds = 10
    retry_seconds: Seconds = 5
    answer_seconds: Seconds = 30
    change_seconds: Seconds = 300
    driver_root: FilePath = "/"
    cdi_dir: FilePath | None = None
    kubelet_dir: FilePath | None = None
    metrics_file: FilePath | None = None
    trusted_keys: tuple[FilePath, ...] = ()
    rules: tuple[Rule, ...] = ()


def checked(settings: AgentSettings) -> AgentSettings:
    for i, rule in enumerate(settings.rules):
        if rule.match == Match():
            raise Invalid(
                'give `id`, `address`, `pci_id`, `model` or `kind`; `model: "*"` matches every device',
                ("rules", i, "match"),
            )
        for field, (pattern, expected) in _PATTERNS.items():
            text = getattr(rule.match, field)
            if text and not set(text) & set("*?[") and not pattern.fullmatch(text.lower()):
                raise Invalid(f"{text!r} is not {expected}", ("rules", i, "match", field))
        check_attributes(rule.attributes, ("rules", i, "attributes"))
        if rule.options and (rule.match.model or rule.match.kind):
            problem = "options shape the model, so match by `id`, `address` or `pci_id`"
            raise Invalid(problem, ("rules", i, "options"))
    if not settings.driver_root.startswith("/"):
        raise Invalid("give a path from /, as the host sees it", ("driver_root",))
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
    if found.host_use:
        report = replace(report, managed=False, remarks=(why_unmanaged(found), *report.remarks))
    return report


def why_unmanaged(found: Found) -> str:
    return (
        f"the host uses it: {found.host_use}" if found.host_use else "the agent's settings do not hand it this device"
    )
