"""The models of a fleet file, with `extends` and attribute groups resolved.

Each value is carried with the place where it was written, so that a mistake is reported there,
whichever model or profile inherits it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from partita.core.errors import Invalid, Path, dotted
from partita.core.model import Model, check_model
from partita.formats.fleet_syntax import (
    MAX_MODEL_BYTES,
    FleetFile,
    ModelEntry,
    ProfileEntry,
    amount,
    each,
    expand_starts,
    unknown,
)
from partita.formats.typed import convert

MAX_EXTENDS = 64

_MAPS = ("attributes", "counters", "consumes")


class _Written(NamedTuple):
    value: Any
    at: Path


# By (field,) or, inside a map, (field, key).
_Fields = dict[Path, _Written]


class _Draft(NamedTuple):
    fields: _Fields
    profiles: dict[str, _Fields]


def resolve_models(file: FleetFile, builtin: Mapping[str, Model]) -> dict[str, Model]:
    """The file's own models by name, in its order."""
    resolver = _Resolver(file, builtin)
    for name in resolver.entries:
        resolver.draft(name, ())
    return {name: resolver.models[name] for name in resolver.entries}


class _Resolver:
    def __init__(self, file: FleetFile, builtin: Mapping[str, Model]) -> None:
        self.groups: dict[str, _Fields] = {
            group: {
                ("attributes", key): _Written(value, ("attribute_groups", group, key)) for key, value in one.items()
            }
            for group, one in (file.attribute_groups or {}).items()
        }
        self.size = 0
        self.builtin = builtin
        self.entries: dict[str, tuple[ModelEntry, Path]] = {}
        self.drafts: dict[str, _Draft] = {}
        self.models: dict[str, Model] = {}
        self.depths: dict[str, int] = {}
        for index, entry in enumerate(file.models or ()):
            path = ("models", index)
            if entry.name in builtin:
                problem = f"{entry.name!r} is a built-in model; give yours another name and let it extend that one"
                raise Invalid(problem, (*path, "name"))
            if entry.name in self.entries:
                problem = f"duplicate model {entry.name!r}, first at {dotted(self.entries[entry.name][1])}"
                raise Invalid(problem, (*path, "name"))
            self.entries[entry.name] = entry, path

    def draft(self, name: str, heirs: tuple[str, ...]) -> _Draft:
        if name in self.drafts:
            return self.drafts[name]
        entry, path = self.entries[name]
        extends = (*path, "extends")
        if entry.extends is None:
            parent = _Draft({}, {})
        elif entry.extends in self.builtin:
            parent = _draft_of(self.builtin[entry.extends], extends)
        elif entry.extends in self.entries:
            _check_chain((*heirs, name), entry.extends, extends)
            parent = self.draft(entry.extends, (*heirs, name))
            self.depths[name] = _checked_depth(self.depths.get(entry.extends, 0) + 1, extends)
        else:
            raise unknown("model", entry.extends, [*self.entries, *self.builtin], extends)
        own = {"kind": entry.kind, "slots": entry.slots, "counters": entry.counters}
        draft = _Draft(self._merge(parent.fields, own, entry, path), self._profiles(entry, parent.profiles, path))
        self.models[name] = _finish(name, draft, path)
        self.drafts[name] = draft
        return draft

    def _profiles(self, model: ModelEntry, inherited: dict[str, _Fields], model_path: Path) -> dict[str, _Fields]:
        entries = model.profiles or {}
        done: dict[str, _Fields] = {}
        depths: dict[str, int] = {}

        def resolve(name: str, entry: ProfileEntry, heirs: tuple[str, ...]) -> _Fields:
            if name in done:
                return done[name]
            path = (*model_path, "profiles", name)
            parent = entry.extends
            if parent is None or (parent == name and name in inherited):
                base = inherited.get(name, {})
            elif (sibling := entries.get(parent)) is not None:
                _check_chain((*heirs, name), parent, (*path, "extends"))
                base = resolve(parent, sibling, (*heirs, name))
                depths[name] = _checked_depth(depths.get(parent, 0) + 1, (*path, "extends"))
            elif parent in inherited:
                base = inherited[parent]
            else:
                raise unknown("profile", parent, {**inherited, **entries}, (*path, "extends"))
            done[name] = self._merge(base, _own_fields(entry, path), entry, path)
            return done[name]

        # Inherited profiles that are written again take their place in this model's order.
        kept = {} if model.profiles is None else inherited
        profiles = {name: self._weighed(fields, model_path) for name, fields in kept.items() if name not in entries}
        for name, entry in entries.items():
            if entry is not None:
                profiles[name] = resolve(name, entry, ())
            elif name not in inherited:
                error = unknown("inherited profile", name, inherited, (*model_path, "profiles", name))
                raise Invalid(f"{error.problem} A null removes a profile; write {{}} for a plain one.", error.path)
        return profiles

    def _merge(self, base: _Fields, own: dict[str, Any], entry: ModelEntry | ProfileEntry, path: Path) -> _Fields:
        """Inherited values, then attribute groups in their order, then the entry's own."""
        own = {field: value for field, value in {**own, "attributes": entry.attributes}.items() if value is not UNSET}
        fields = {key: written for key, written in base.items() if own.get(str(key[0]), UNSET) is not None}
        for group, where in each(entry.attribute_groups, (*path, "attribute_groups")):
            if group not in self.groups:
                raise unknown("attribute group", group, self.groups, where)
            fields |= self.groups[group]
        for field, value in own.items():
            if value is not None and field not in _MAPS:
                fields[field,] = _Written(value, (*path, field))
                continue
            for name, item in (value or {}).items():
                where = (*path, field, name)
                if item is not None:
                    fields[field, name] = _Written(item if field == "attributes" else amount(item, where), where)
                elif fields.pop((field, name), None) is None:
                    raise Invalid("has no value, and nothing of this name is inherited for a null to remove", where)
        return self._weighed(fields, path)

    def _weighed(self, fields: _Fields, path: Path) -> _Fields:
        """Models times profiles times attributes would let a small file fill the memory."""
        self.size += len(msgspec.json.encode(_nest(fields)))
        if self.size > MAX_MODEL_BYTES:
            problem = f"written out in full, the models up to here pass the limit of {MAX_MODEL_BYTES >> 20} MiB"
            raise Invalid(problem, path)
        return fields


def _own_fields(entry: ProfileEntry, path: Path) -> dict[str, Any]:
    plain = ("layout", "size", "max", "consumes", "region", "units")
    own: dict[str, Any] = {field: getattr(entry, field) for field in plain}
    starts, uses = entry.starts, entry.uses
    own["starts"] = starts if starts is None or starts is UNSET else tuple(expand_starts(starts, (*path, "starts")))
    own["for"] = tuple(sorted(set(uses))) if isinstance(uses, list) else (uses,) if isinstance(uses, str) else uses
    return own


def _check_chain(chain: Sequence[str], parent: str, path: Path) -> None:
    if parent in chain:
        raise Invalid(f"a cycle of `extends`: {' -> '.join([*chain[chain.index(parent) :], parent])}", path)
    _checked_depth(len(chain), path)


def _checked_depth(depth: int, path: Path) -> int:
    if depth > MAX_EXTENDS:
        raise Invalid(f"`extends` goes more than {MAX_EXTENDS} levels deep", path)
    return depth


def _draft_of(model: Model, at: Path) -> _Draft:
    """A built-in model as a parent. It has no lines in this file, so `extends` stands for them."""

    def flatten(data: dict[str, Any]) -> _Fields:
        fields: _Fields = {(field,): _Written(value, at) for field, value in data.items() if field not in _MAPS}
        return fields | {(f, key): _Written(value, at) for f in _MAPS for key, value in data.get(f, {}).items()}

    data = msgspec.to_builtins(model)
    profiles = data.pop("profiles")
    return _Draft(flatten(data), {name: flatten(profile) for name, profile in profiles.items()})


def _nest(fields: _Fields) -> dict[Any, Any]:
    data: dict[Any, Any] = {}
    for (field, *key), (value, _) in fields.items():
        if key:
            data.setdefault(field, {})[key[0]] = value
        else:
            data[field] = value
    return data


def _finish(name: str, draft: _Draft, path: Path) -> Model:
    data = {**_nest(draft.fields), "name": name}
    if draft.profiles:
        data["profiles"] = {profile: _nest(fields) for profile, fields in draft.profiles.items()}
    try:
        model = convert(data, Model)
        check_model(model)
    except Invalid as error:
        raise _at_its_source(error, name, draft, path) from None
    return model


def _at_its_source(error: Invalid, name: str, draft: _Draft, path: Path) -> Invalid:
    fields, key = draft.fields, error.path
    if key[0] == "profiles" and len(key) > 2:
        fields, key = draft.profiles[str(key[1])], key[2:]
    written = fields.get(key[:2]) or fields.get(key[:1])
    here = (*path, *error.path)
    if written is None or written.at == here[: len(written.at)]:
        return Invalid(error.problem, here)
    return Invalid(f"as inherited by {dotted(error.path)} of the model {name}: {error.problem}", written.at)
