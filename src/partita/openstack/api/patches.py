"""The JSON patches that bind and unbind accelerator requests."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from partita.core.access import Forbidden
from partita.core.errors import Invalid, Path
from partita.core.names import Name, Word
from partita.formats.typed import convert, quoted, tidy
from partita.openstack.api import versions
from partita.openstack.api.callers import Caller
from partita.openstack.api.calls import uuid_in
from partita.openstack.requests import Binding

_NEEDED = ("hostname", "device_rp_uuid", "instance_uuid")
_PROJECT = "project_id"


class Step(Struct):
    op: Literal["add", "remove"]
    path: Word
    value: Annotated[str, Meta(max_length=255)] | None = None


Steps = Annotated[list[Step], Meta(min_length=1, max_length=16)]
# By the request's UUID.
Patch = Annotated[dict[Word, Steps], Meta(min_length=1, max_length=1024)]


def read_patch(patch: dict[str, list[Step]], caller: Caller, minor: int) -> tuple[list[str], list[Binding]]:
    """The requests, and their bindings unless it unbinds them."""
    ops = {step.op for steps in patch.values() for step in steps}
    if len(ops) > 1:
        raise Invalid("A patch binds, with `add` alone, or unbinds, with `remove` alone.")
    fields = {uuid_in(key, tidy(key)): _fields(steps, caller, minor, (tidy(key),)) for key, steps in patch.items()}
    if len(fields) < len(patch):
        raise Invalid("The patch names an accelerator request twice.")
    return list(fields), [_binding(uuid, its) for uuid, its in fields.items()] if "add" in ops else []


def _fields(steps: list[Step], caller: Caller, minor: int, path: Path) -> dict[str, str]:
    fields = {}
    for step in steps:
        if (name := step.path.lstrip("/")) == _PROJECT:
            versions.require(minor, versions.PROJECT_IN_PATCH, f"A patch of /{_PROJECT}")
            if "admin" not in caller.roles:
                raise Forbidden(f"A patch of /{_PROJECT} needs the role admin.")
        elif name not in _NEEDED:
            raise Invalid(f"{quoted(step.path)} cannot be patched. The paths are /{', /'.join(_NEEDED)}", path)
        fields[name] = step.value or ""
    return fields


def _binding(request: str, fields: dict[str, str]) -> Binding:
    if missing := [name for name in _NEEDED if not fields.get(name)]:
        raise Invalid(f"the patch has no value for /{', /'.join(missing)}", (request,))
    host = convert(fields["hostname"], Word, (request, "hostname"))
    provider, instance = (uuid_in(fields[name], request, name) for name in ("device_rp_uuid", "instance_uuid"))
    project = convert(fields[_PROJECT], Name, (request, _PROJECT)) if fields.get(_PROJECT) else None
    return Binding(request, host, provider, instance, project)
