"""A fleet file into a `FleetSpec`: names resolved, counts expanded, contradictions refused."""

import hashlib
import pathlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from msgspec.structs import replace

from partita.core.attributes import Attributes, check_attributes
from partita.core.errors import Invalid, Path, dotted
from partita.core.inventory import DeviceReport, Loaded, check_layouts
from partita.core.model import Bitstream, Model, Partition
from partita.core.names import NodeName, Word
from partita.core.occupancy import Occupancy
from partita.formats.builtin import builtin_models
from partita.formats.documents import read
from partita.formats.fleet_spec import FleetSpec
from partita.formats.fleet_syntax import (
    MAX_DEVICES,
    MAX_GROUPED,
    MAX_LOADED,
    MAX_NODE_DEVICES,
    MAX_NODES,
    DeviceEntry,
    FleetFile,
    LoadedEntry,
    NodeEntry,
    each,
    unknown,
)
from partita.formats.inheritance import resolve_models
from partita.formats.typed import convert, quoted

_MAX_ID = 256
_MAX_ATTRIBUTES = get_args(Attributes)[1].max_length


def load_fleet(path: pathlib.Path) -> FleetSpec:
    return read(path, FleetFile, build_fleet)


def build_fleet(file: FleetFile) -> FleetSpec:
    if file == FleetFile():
        raise Invalid("the file is empty; a fleet file has `nodes`, and may have `models` and `bitstreams`")
    entries = file.nodes or []
    _check_size(entries, file.attribute_groups or {})
    catalog = _Catalog(file)
    # Every entry is checked before any is expanded, so a mistake in a large fleet is reported at once.
    devices = [catalog.devices(entry, ("nodes", index)) for index, entry in enumerate(entries)]
    owners: dict[str, int] = {}
    for index, entry in enumerate(entries):
        for name in _names(entry.name, entry.count, NodeName, ("nodes", index, "name")):
            if owners.setdefault(name, index) != index:
                raise Invalid(f"duplicate node {name!r}, first at nodes[{owners[name]}]", ("nodes", index, "name"))
    nodes = {
        name: tuple([replace(device, id=_device_id(name, device.name)) for device in devices[index]])
        for name, index in owners.items()
    }
    return FleetSpec(catalog.by_digest, catalog.bitstreams, nodes)


def _check_size(entries: list[NodeEntry], groups: dict[str, Attributes]) -> None:
    nodes = devices = loaded = grouped = 0
    for index, entry in enumerate(entries):
        on_each = sum(device.count for device in entry.devices or ())
        nodes += entry.count
        devices += entry.count * on_each
        for device in entry.devices or ():
            loaded += entry.count * device.count * len(device.loaded or ())
            grouped += sum(len(groups.get(group, ())) for group, _ in each(device.attribute_groups, ()))
        for total, most, what, field in (
            (on_each, MAX_NODE_DEVICES, "devices on a node", "devices"),
            (nodes, MAX_NODES, "nodes", "count"),
            (devices, MAX_DEVICES, "devices in the fleet", "count"),
            (loaded, MAX_LOADED, "loaded regions in the fleet", "count"),
            (grouped, MAX_GROUPED, "attributes that device entries take from groups", "devices"),
        ):
            if total > most:
                raise Invalid(f"this makes {total:,} {what}, and the limit is {most:,}", ("nodes", index, field))


def _names(pattern: str, count: int, spelling: Any, path: Path) -> Iterator[str]:
    if count > 1 and "{n}" not in pattern:
        raise Invalid(f"with a count of {count} the name needs {{n}}, as in {quoted(pattern + '-{n}')}", path)
    # The names differ only in digits, so if the longest is valid, all are.
    convert(pattern.replace("{n}", str(count - 1)), spelling, path)
    return (pattern.replace("{n}", str(n)) for n in range(count))


def _device_id(node: str, device: str) -> str:
    """Unique in the fleet, since no node's name has a colon."""
    text = f"{node}:{device}"
    return text if len(text) <= _MAX_ID else hashlib.sha256(text.encode()).hexdigest()


class _Catalog:
    """All that a device entry can refer to."""

    def __init__(self, file: FleetFile) -> None:
        self.groups = file.attribute_groups or {}
        for name, attributes in self.groups.items():
            check_attributes(attributes, ("attribute_groups", name))
        own = resolve_models(file, builtin_models())
        self.models = {**builtin_models(), **own}
        self.by_digest = {model.digest: model for model in own.values()}
        self.bitstreams: dict[str, Bitstream] = {}
        regions = {p.region for model in self.models.values() for p in model.profiles.values() if p.region}
        for index, bitstream in enumerate(file.bitstreams or ()):
            if bitstream.name in self.bitstreams:
                raise Invalid(f"duplicate bitstream {bitstream.name!r}", ("bitstreams", index, "name"))
            if bitstream.file:
                raise Invalid("a bitstream gets a file only by an upload", ("bitstreams", index, "file"))
            if bitstream.region not in regions:
                error = unknown("region type", bitstream.region, sorted(regions), ("bitstreams", index, "region"))
                raise Invalid(f"{error.problem} No model has a profile with this `region`.", error.path)
            self.bitstreams[bitstream.name] = bitstream

    def devices(self, node: NodeEntry, node_path: Path) -> list[DeviceReport]:
        """The devices of each node that an entry stands for, as yet without ids."""
        devices = []
        owners: dict[str, Path] = {}
        of_kind: Counter[str] = Counter()
        for index, entry in enumerate(node.devices or ()):
            path = (*node_path, "devices", index)
            if entry.model not in self.models:
                raise unknown("model", entry.model, self.models, (*path, "model"))
            model = self.models[entry.model]
            self.by_digest[model.digest] = model
            template = self._device(entry, model, path)
            if entry.name is None:
                names = [f"{model.kind}-{of_kind[model.kind] + n}" for n in range(entry.count)]
                convert(names[-1], Word, (*path, "name"))
            else:
                names = list(_names(entry.name, entry.count, Word, (*path, "name")))
            of_kind[model.kind] += entry.count
            for name in names:
                if owners.setdefault(name, path) != path:
                    raise Invalid(f"duplicate device {name!r}, first at {dotted(owners[name])}", (*path, "name"))
                devices.append(replace(template, name=name))
        return devices

    def _device(self, entry: DeviceEntry, model: Model, path: Path) -> DeviceReport:
        layouts = _layouts(entry, model, (*path, "layouts"))
        loaded = self._loaded(entry.loaded or [], model, layouts, (*path, "loaded"))
        return DeviceReport(
            id="",
            name="",
            model=model.digest,
            attributes=self._attributes(entry, path),
            health=entry.health,
            managed=entry.managed,
            pool=entry.pool,
            layouts=layouts,
            programming=entry.programming,
            layout=model.profiles[loaded[0].profile].layout if loaded else None,
            loaded=loaded,
        )

    def _attributes(self, entry: DeviceEntry, path: Path) -> Attributes:
        own = entry.attributes or {}
        check_attributes(own, (*path, "attributes"))
        grouped: Attributes = {}
        for group, where in each(entry.attribute_groups, (*path, "attribute_groups")):
            if group not in self.groups:
                raise unknown("attribute group", group, self.groups, where)
            grouped |= self.groups[group]
        merged = grouped | own if grouped else own
        # Each value has been checked where it is written.
        return convert(merged, Attributes, (*path, "attribute_groups")) if len(merged) > _MAX_ATTRIBUTES else merged

    def _loaded(
        self, entries: list[LoadedEntry], model: Model, layouts: tuple[str, ...] | None, list_path: Path
    ) -> tuple[Loaded, ...]:
        loaded = []
        occupancy = Occupancy(model)
        for index, entry in enumerate(entries):
            path = (*list_path, index)
            partition = _region(entry, model, path)
            if layouts is not None and partition.layout not in layouts:
                problem = f"{entry.profile} is in the layout {partition.layout}, which `layouts` does not allow here"
                raise Invalid(problem, (*path, "profile"))
            if entry.bitstream not in self.bitstreams:
                raise unknown("bitstream", entry.bitstream, self.bitstreams, (*path, "bitstream"))
            needs, has = self.bitstreams[entry.bitstream].region, model.profiles[entry.profile].region
            if needs != has:
                problem = f"{entry.bitstream} is for the region type {needs!r}, but {entry.profile} has {has!r}"
                raise Invalid(problem, (*path, "bitstream"))
            if why := occupancy.conflict(partition):
                raise Invalid(f"{partition} does not fit beside the regions before it: {why}", path)
            loaded.append(Loaded(entry.profile, entry.bitstream, entry.start, occupancy.held.get(partition, 0)))
            occupancy = occupancy.plus(partition)
        return tuple(loaded)


def _layouts(entry: DeviceEntry, model: Model, path: Path) -> tuple[str, ...] | None:
    if entry.layouts is None:
        return None
    if not entry.layouts:
        raise Invalid("is empty; leave it out to allow all, or set `managed: false` to allow none", path)
    layouts = [layout for layout, _ in each(entry.layouts, path)]
    check_layouts(model, layouts, path)
    return tuple(dict.fromkeys(layouts))


def _region(entry: LoadedEntry, model: Model, path: Path) -> Partition:
    if entry.profile not in model.profiles:
        raise unknown("profile", entry.profile, model.profiles, (*path, "profile"))
    profile = model.profiles[entry.profile]
    if profile.region is None:
        raise Invalid(f"{entry.profile} has no `region`, so it cannot hold a bitstream", (*path, "profile"))
    if partition := model.partition(entry.profile, entry.start):
        return partition
    if not profile.starts:
        raise Invalid(f"{entry.profile} has no positions, so leave `start` out", (*path, "start"))
    fault = "needs a start" if entry.start is None else f"cannot start at slot {entry.start}"
    raise Invalid(f"{entry.profile} {fault}; its starts are {', '.join(map(str, profile.starts))}", (*path, "start"))
