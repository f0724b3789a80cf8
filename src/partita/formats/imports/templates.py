"""The templated format: attribute groups, capacity templates, device templates that inherit, and capacity instances."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Annotated, NamedTuple, Protocol, TypeVar

from msgspec import Meta, Struct, field

from partita.core.attributes import Value
from partita.core.errors import Invalid, Path
from partita.core.model import MAX_SLOTS
from partita.core.names import NodeName, Text, Word
from partita.formats import yaml_tree
from partita.formats.fleet_syntax import unknown
from partita.formats.imports.cards import Card, Part, Quantity, amount_of, capacity_of, card_name, connected, unreserved
from partita.formats.inheritance import MAX_EXTENDS
from partita.formats.typed import convert, quoted, tidy

_RANGE = re.compile(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?")


class _Entry(Struct, forbid_unknown_fields=True, rename="camel"):
    name: Word


class _Attribute(_Entry):
    # People leave `string: 0` and `version: 8.0` unquoted.
    string: Text | int | float | None = None
    version: Text | int | float | None = None
    quantity: Quantity | None = None
    bool_: bool | None = field(default=None, name="bool")
    int_: int | None = field(default=None, name="int")


_Attributes = Annotated[list[_Attribute], Meta(max_length=256)] | None


class _Group(_Entry):
    attributes: _Attributes = None


class _Capacity(_Entry):
    quantity: Quantity | None = None
    int_range: Text | int | None = None


class _CapacityTemplate(_Entry):
    capacities: list[_Capacity] | None = None


class _Consumed(Struct, forbid_unknown_fields=True, rename="camel"):
    shared_capacity_template_name: Word
    capacities: list[_Capacity] | None = None


class _Instance(Struct, forbid_unknown_fields=True, rename="camel"):
    template_name: Word
    instance_name: Word


class _Template(_Entry):
    device_template_name: Word | None = None
    shared_attribute_groups: list[Word] | None = None
    attributes: _Attributes = None
    shared_capacities_consumed: list[_Consumed] | None = None


class _Device(_Template):
    shared_capacity_instances: list[_Instance] | None = None


class _File(Struct, forbid_unknown_fields=True, rename="camel"):
    node_name: NodeName = "node-0"
    shared_attribute_groups: list[_Group] | None = None
    shared_capacity_templates: list[_CapacityTemplate] | None = None
    device_templates: list[_Template] | None = None
    devices: list[_Device] | None = None


SECTIONS = _File.__struct_encode_fields__


class _Named(Protocol):
    name: str


N = TypeVar("N", bound=_Named)

# A quantity, or the integers of a range.
_Amount = Fraction | Sequence[int]


class _Resolved(NamedTuple):
    # Each value, and whether it is a quantity.
    attributes: dict[str, tuple[Value, bool]]
    # By capacity template and capacity.
    consumed: dict[tuple[str, str], _Amount]
    depth: int


def read_templated(data: object, path: Path) -> tuple[str, list[Card]]:
    """The node's name, and its cards."""
    file = convert(data, _File, path)
    resolver = _Resolver(file, path)
    parts = [resolver.part(device, at) for device, at in _by_name(file.devices, (*path, "devices")).values()]
    if not parts:
        raise Invalid("the file lists no devices", (*path, "devices"))
    cards = []
    for group in connected((part, {name for name, _ in part.consumes}) for part in parts):
        sets = dict.fromkeys(name for part in group for name, _ in part.consumes)
        totals = {(name, counter): total for name in sets for counter, total in resolver.instances[name].items()}
        name = card_name(group)
        kind = re.match(r"[A-Za-z]+", name)
        cards.append(Card(file.node_name, name, kind[0].lower() if kind else "device", group, totals))
    return file.node_name, cards


class _Resolver:
    def __init__(self, file: _File, path: Path) -> None:
        self.values = 0
        self.groups = {
            name: _attributes(group.attributes, at)
            for name, (group, at) in _by_name(file.shared_attribute_groups, (*path, "sharedAttributeGroups")).items()
        }
        capacities = _by_name(file.shared_capacity_templates, (*path, "sharedCapacityTemplates"))
        self.capacities = {name: self._amounts(one.capacities, at) for name, (one, at) in capacities.items()}
        self.templates = _by_name(file.device_templates, (*path, "deviceTemplates"))
        self.resolved: dict[str, _Resolved] = {}
        # The totals of each instance's counters, and the capacity templates that they come from.
        self.instances: dict[str, dict[str, Fraction]] = {}
        self.made: set[tuple[str, str]] = set()
        self.shared_names = _instance_names_of_several_templates(file.devices or ())
        for name in self.templates:
            self._template(name, ())

    def part(self, device: _Device, path: Path) -> Part:
        resolved = self._merged(device, path, ())
        instances: dict[str, str] = {}
        for index, one in enumerate(device.shared_capacity_instances or ()):
            at = (*path, "sharedCapacityInstances", index, "templateName")
            if one.template_name not in self.capacities:
                raise unknown("capacity template", one.template_name, self.capacities, at)
            if instances.setdefault(one.template_name, one.instance_name) != one.instance_name:
                raise Invalid(f"a second instance of {quoted(one.template_name)}; a device draws on one", at)
        consumes: dict[tuple[str, str], Fraction] = {}
        for (template, name), amount in resolved.consumed.items():
            if template not in instances:
                problem = f"{quoted(device.name)} consumes {quoted(template)}, and names no instance of it"
                raise Invalid(problem, (*path, "sharedCapacityInstances"))
            instance = instances[template]
            if (template, instance) not in self.made:
                self.made.add((template, instance))
                totals = self.instances.setdefault(instance, {})
                for capacity, total in self.capacities[template].items():
                    totals |= self._counters(template, instance, capacity, total, path)
            consumes |= {(instance, c): n for c, n in self._counters(template, instance, name, amount, path).items()}
        attributes, capacities = (
            unreserved({key: value for key, (value, flag) in resolved.attributes.items() if flag == wanted}, "device")
            for wanted in (False, True)
        )
        return Part(device.name, attributes, capacities, consumes)

    def _counters(self, template: str, instance: str, name: str, amount: _Amount, path: Path) -> dict[str, Fraction]:
        """Each integer of a range is a counter of size 1."""
        prefix = f"{template}/" if instance in self.shared_names else ""
        if isinstance(amount, Fraction):
            counters = {prefix + name: amount}
        else:
            counters = dict.fromkeys((f"{prefix}{name}[{n}]" for n in amount), Fraction(1))
        self._count(len(counters), path)
        return counters

    def _template(self, name: str, heirs: tuple[str, ...]) -> _Resolved:
        if name not in self.resolved:
            self.resolved[name] = self._merged(*self.templates[name], (*heirs, name))
        return self.resolved[name]

    def _merged(self, entry: _Template, path: Path, chain: tuple[str, ...]) -> _Resolved:
        """What is inherited, then the groups in their order, then the entry's own."""
        parent, at = _Resolved({}, {}, -1), (*path, "deviceTemplateName")
        if (name := entry.device_template_name) is not None:
            if name not in self.templates:
                raise unknown("device template", name, self.templates, at)
            if name in chain:
                raise Invalid(f"a cycle of templates: {' -> '.join([*chain[chain.index(name) :], name])}", at)
            if len(chain) > MAX_EXTENDS or (parent := self._template(name, chain)).depth >= MAX_EXTENDS:
                raise Invalid(f"templates inherit more than {MAX_EXTENDS} levels deep", at)
        attributes, consumed = dict(parent.attributes), dict(parent.consumed)
        for index, group in enumerate(entry.shared_attribute_groups or ()):
            if group not in self.groups:
                raise unknown("attribute group", group, self.groups, (*path, "sharedAttributeGroups", index))
            self._count(len(self.groups[group]), path)
            attributes |= self.groups[group]
        attributes |= _attributes(entry.attributes, path)
        own: dict[tuple[str, str], _Amount] = {}
        for index, one in enumerate(entry.shared_capacities_consumed or ()):
            self._consume(one, own, (*path, "sharedCapacitiesConsumed", index))
        self._count(len(parent.attributes) + len(consumed), path)
        return _Resolved(attributes, consumed | own, parent.depth + 1)

    def _consume(self, entry: _Consumed, own: dict[tuple[str, str], _Amount], path: Path) -> None:
        template = entry.shared_capacity_template_name
        if template not in self.capacities:
            raise unknown("capacity template", template, self.capacities, (*path, "sharedCapacityTemplateName"))
        totals = self.capacities[template]
        for index, (name, amount) in enumerate(self._amounts(entry.capacities, path).items()):
            at = (*path, "capacities", index)
            if name not in totals:
                raise unknown("capacity", name, totals, (*at, "name"))
            if (template, name) in own:
                raise Invalid(f"{quoted(name)} is consumed twice", (*at, "name"))
            own[template, name], total = amount, totals[name]
            if isinstance(total, Fraction) and isinstance(amount, Fraction):
                problem = amount > total and f"takes {amount}, but {quoted(template)} has only {total}"
            elif isinstance(total, Fraction) or isinstance(amount, Fraction):
                problem = (
                    f"in {quoted(template)} it is {'a quantity' if isinstance(total, Fraction) else 'an intRange'}"
                )
            else:
                outside = set(amount) - set(total)
                problem = bool(outside) and f"takes {min(outside)}, which is outside the range in {quoted(template)}"
            if problem:
                raise Invalid(problem, at)

    def _amounts(self, capacities: list[_Capacity] | None, path: Path) -> dict[str, _Amount]:
        amounts: dict[str, _Amount] = {}
        for name, (one, at) in _by_name(capacities, (*path, "capacities")).items():
            if "[" in name or "/" in name:
                raise Invalid("the name of a capacity may not have '[' or '/'", (*at, "name"))
            if one.quantity is not None and one.int_range is None:
                amounts[name] = amount_of(one.quantity, (*at, "quantity"))
            elif one.int_range is not None and one.quantity is None:
                amounts[name] = integers = _integers(str(one.int_range), (*at, "intRange"))
                self._count(len(integers), at)
            else:
                raise Invalid("needs either `quantity` or `intRange`", at)
        return amounts

    def _count(self, values: int, path: Path) -> None:
        """Devices times templates times ranges would let a small file fill the memory."""
        self.values += values
        if self.values > yaml_tree.MAX_VALUES:
            raise Invalid(f"with its templates and ranges written out, {yaml_tree.TOO_MANY}", path)


def _instance_names_of_several_templates(devices: Iterable[_Device]) -> set[str]:
    """Instances of two templates under one name are two sets of capacities on one card."""
    first: dict[str, str] = {}
    instances = (one for device in devices for one in device.shared_capacity_instances or ())
    return {i.instance_name for i in instances if first.setdefault(i.instance_name, i.template_name) != i.template_name}


def _by_name(entries: Iterable[N] | None, path: Path) -> dict[str, tuple[N, Path]]:
    found: dict[str, tuple[N, Path]] = {}
    for index, entry in enumerate(entries or ()):
        if entry.name in found:
            problem = f"duplicate name {quoted(entry.name)}, first in entry {found[entry.name][1][-1]} of this list"
            raise Invalid(problem, (*path, index, "name"))
        found[entry.name] = entry, (*path, index)
    return found


def _attributes(entries: list[_Attribute] | None, path: Path) -> dict[str, tuple[Value, bool]]:
    attributes: dict[str, tuple[Value, bool]] = {}
    for name, (one, at) in _by_name(entries, (*path, "attributes")).items():
        values: list[Value] = [str(text) for text in (one.string, one.version) if text is not None]
        values += [value for value in (one.bool_, one.int_) if value is not None]
        if one.quantity is not None:
            values.append(capacity_of(one.quantity, (*at, "quantity")))
        if len(values) != 1:
            raise Invalid("needs one of `string`, `version`, `quantity`, `bool` and `int`", at)
        attributes[name] = values[0], one.quantity is not None
    return attributes


def _integers(text: str, path: Path) -> list[int]:
    found: list[int] = []
    for part in map(str.strip, text.split(",")):
        if not (match := _RANGE.fullmatch(part)):
            raise Invalid(f"{quoted(part)} is not a number or a range such as 0-7", path)
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise Invalid(f"the range {tidy(part)} must run upwards", path)
        if len(found) + last - first >= MAX_SLOTS:
            raise Invalid(f"this is more than {MAX_SLOTS} numbers, the most slots that a model can have", path)
        found += range(first, last + 1)
    if len(set(found)) < len(found):
        raise Invalid("a number is listed twice", path)
    return found
