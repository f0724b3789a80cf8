"""A fleet as a compact fleet file: no defaults, ranges for starts, and `count` for what is alike."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import msgspec

from partita.core.attributes import Value
from partita.core.errors import Invalid, dotted
from partita.core.inventory import DeviceReport
from partita.core.model import Model
from partita.formats import yaml_tree
from partita.formats.builtin import builtin_models
from partita.formats.documents import MAX_BYTES
from partita.formats.fleet_spec import FleetSpec
from partita.formats.fleet_syntax import FleetFile
from partita.formats.fleets import build_fleet
from partita.formats.json_size import has_more_values
from partita.formats.typed import convert, quoted

_Data = dict[str, Any]

_DEVICE_FIELDS = ("attributes", "layouts", "programming", "loaded", "pool", "managed", "health")
_UNITS = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
# Text that no version of YAML takes for anything else.
_PLAIN = re.compile(
    r"""(?! (?i: true|false|null|yes|no|on|off|y|n ) $ ) [A-Za-z] [\w./+-]*  # a word
    | [0-9]+ [acdf-np-wyzA-DF-Z] [\w./+-]*  # 1g.5gb, 40Gi
    | [0-9]+ (?: \.[0-9]+ ){2,} | [0-9]{1,3} - [0-9]{1,3} (?: /[0-9]+ )?  # a version, a range""",
    re.VERBOSE | re.ASCII,
)
_LONE_ZERO = re.compile(r"(?<![0-9])0(?![0-9])")


def natural(name: str) -> list[tuple[str, int, str]]:
    """A key that puts gpu-2 before gpu-10."""
    return [(text, len(digits), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


def write_fleet(fleet: FleetSpec, *, as_json: bool = False, comments: Iterable[str] = ()) -> str:
    """Devices' ids, serial numbers and state are not written. Raises Invalid rather than give what would not load."""
    builtin = {model.digest for model in builtin_models().values()}
    sections = {
        "models": [_model(model) for model in fleet.models.values() if model.digest not in builtin],
        "bitstreams": _plain_data(list(fleet.bitstreams.values())),
    }
    data = {name: entries for name, entries in sections.items() if entries} | {"nodes": list(_nodes(fleet))}
    dense = msgspec.json.encode(data)
    if has_more_values(dense, yaml_tree.MAX_VALUES):
        raise Invalid(f"this cannot be a fleet file: {yaml_tree.TOO_MANY}")
    text = f"{dense.decode()}\n" if as_json else "".join(f"{line}\n" for line in _yaml(data, comments))
    if max(len(dense), len(text.encode())) > MAX_BYTES:
        raise Invalid(f"this cannot be a fleet file: it would pass the limit of {MAX_BYTES >> 20} MiB")
    try:
        build_fleet(convert(data, FleetFile))
    except Invalid as error:
        name = data[str(error.path[0])][int(error.path[1])]["name"] if len(error.path) > 1 else error.path[0]
        where = " ".join(filter(None, (quoted(str(name)), dotted(error.path[2:]))))
        raise Invalid(f"this cannot be a fleet file: {where}: {error.problem}") from None
    return text


def _plain_data(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _model(model: Model) -> _Data:
    data: _Data = _plain_data(model)
    data.pop("reported", None)
    for holder, field in ((data, "counters"), *((profile, "consumes") for profile in data["profiles"].values())):
        if field in holder:
            holder[field] = {counter: amount_text(n) for counter, n in holder[field].items()}
    for profile in data["profiles"].values():
        if "starts" in profile:
            profile["starts"] = _starts(profile["starts"])
        if "for" in profile:
            [profile["for"]] = profile["for"]
    if data["profiles"] == {"whole": {"max": 1}}:
        del data["profiles"]
    return data


def amount_text(amount: int) -> Value:
    """From a mebibyte up, in the largest unit that divides it."""
    for power, unit in reversed(list(enumerate(_UNITS, 1))):
        if amount >= 2**20 and not amount % 1024**power:
            return f"{amount // 1024**power}{unit}"
    return amount


def _starts(starts: Sequence[int]) -> object:
    steps = {after - before for before, after in pairwise(starts)}
    if len(steps) == 1 and len(starts) > 2 and steps != {1}:
        return f"{starts[0]}-{starts[-1]}/{steps.pop()}"
    runs = [[n for _, n in run] for _, run in groupby(enumerate(starts), lambda pair: pair[1] - pair[0])]
    parts = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return parts if len(parts) > 1 else parts[0]


def _nodes(fleet: FleetSpec) -> Iterator[_Data]:
    """Like nodes share one list of devices, which becomes an alias."""
    lists: dict[bytes, list[_Data]] = {}
    devices = {}
    for name in sorted(fleet.nodes, key=natural):
        entries = list(_devices(name, fleet.nodes[name], fleet.models))
        devices[name] = lists.setdefault(_content(entries), entries)
    for pattern, count, first in _numbered({name: id(entries) for name, entries in devices.items()}):
        yield {"name": pattern} | ({"count": count} if count > 1 else {}) | {"devices": devices[first]}


def _devices(node: str, devices: Iterable[DeviceReport], models: Mapping[str, Model]) -> Iterator[_Data]:
    ordered = sorted(devices, key=lambda device: natural(device.name))
    of_kind: Counter[str] = Counter()
    for _, run in groupby(((device, _device(device)) for device in ordered), lambda p: (p[0].model, _content(p[1]))):
        alike = list(run)
        model, fields = models[alike[0][0].model], alike[0][1]
        names = [device.name for device, _ in alike]
        if odd := [name for name in names if "{n}" in name]:
            raise Invalid(f"this cannot be a fleet file: there, the name of {node}/{odd[0]} would be a pattern")
        entries: list[tuple[str | None, int]] = [(None, len(names))]
        if names != [f"{model.kind}-{of_kind[model.kind] + n}" for n in range(len(names))]:
            entries = [(pattern, count) for pattern, count, _ in _numbered(dict.fromkeys(names, 0))]
        for name, count in entries:
            yield (
                {"model": model.name}
                | ({"name": name} if name else {})
                | ({"count": count} if count > 1 else {})
                | fields
            )
        of_kind[model.kind] += len(names)


def _device(device: DeviceReport) -> _Data:
    data = _plain_data(device)
    for region in data.get("loaded", ()):
        region.pop("instance", None)
    return {field: data[field] for field in _DEVICE_FIELDS if field in data}


def _content(data: object) -> bytes:
    """Unlike `==`, this tells 1 from true."""
    return msgspec.json.encode(data, order="sorted")


def _numbered(contents: Mapping[str, int]) -> Iterator[tuple[str, int, str]]:
    """Of names in natural order: those of equal content that count from 0, as a pattern, a count and the first."""
    waiting = dict(contents)
    for name, content in contents.items():
        if waiting.pop(name, None) is None:
            continue
        best, most = name, 1
        for zero in _LONE_ZERO.finditer(name):
            pattern, count = f"{name[: zero.start()]}{{n}}{name[zero.end() :]}", 1
            while waiting.get(pattern.replace("{n}", str(count))) == content:
                count += 1
            if count > most:
                best, most = pattern, count
        for n in range(1, most):
            del waiting[best.replace("{n}", str(n))]
        yield best, most, name


def _yaml(data: _Data, comments: Iterable[str]) -> Iterator[str]:
    """A line for each profile and device. A YAML library would not know what our reader takes for text."""
    yield from (f"# {_escaped(comment)}" for comment in comments)
    if "models" in data:
        yield "models:"
    for model in data.get("models", ()):
        for index, (field, value) in enumerate(model.items()):
            if field == "profiles":
                yield "    profiles:"
                yield from (f"      {_flow(name)}: {_flow(profile)}" for name, profile in value.items())
            else:
                yield f"  {' ' if index else '-'} {field}: {_flow(value)}"
    if "bitstreams" in data:
        yield "bitstreams:"
        yield from (f"  - {_flow(bitstream)}" for bitstream in data["bitstreams"])
    yield "nodes:" if data["nodes"] else "nodes: []"
    uses = Counter(id(node["devices"]) for node in data["nodes"])
    anchors: dict[int, str] = {}
    for node in data["nodes"]:
        devices = node["devices"]
        head = [f"{field}: {_flow(value)}" for field, value in node.items() if field != "devices"]
        if id(devices) in anchors or not devices:
            yield f"  - {{{', '.join(head)}, devices: {'*' + anchors[id(devices)] if devices else '[]'}}}"
            continue
        yield from (f"  {' ' if index else '-'} {field}" for index, field in enumerate(head))
        if uses[id(devices)] > 1:
            anchors[id(devices)] = f"like-{len(anchors) + 1}"
        yield f"    devices: &{anchors[id(devices)]}" if id(devices) in anchors else "    devices:"
        yield from (f"      - {_flow(device)}" for device in devices)


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_flow(key)}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return _escaped(json.dumps(value, ensure_ascii=False))


def _escaped(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
