"""The settings of Nova and Placement, which no API shows."""

from collections.abc import Iterator, Sequence

from partita.openstack.checking.findings import Finding
from partita.openstack.cloud import ConfigFile

_RETRIES = "[placement] allocation_conflict_retry_count = 1"
_SERVICE_TOKEN = "[service_user] send_service_user_token = true"
_NO_MDEVS = "no [devices] enabled_mdev_types"


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "yes", "on", "1")


def of_placement(file: ConfigFile | None) -> Iterator[Finding]:
    why = "Placement can otherwise give the last unit to two servers"
    if file is None:
        yield Finding("unchecked", "Placement", f"{_RETRIES} is required. {why}. Give --placement-conf to verify it.")
    elif file.get("placement", "allocation_conflict_retry_count") == "1":
        yield Finding("ok", "Placement", f"{_RETRIES} is required, and {file.path} has it.")
    else:
        yield Finding("fix", "Placement", f"{_RETRIES} is required: set it in {file.path}. {why}.")


def of_nova(files: Sequence[ConfigFile]) -> Iterator[Finding]:
    """The files may be those of several hosts, or several of one."""
    why = "Every bind is otherwise refused"
    if not files:
        text = f"{_SERVICE_TOKEN} is required for every Nova service. {why}. Give --nova-conf to verify it."
        yield Finding("unchecked", "Nova", text)
        yield Finding("unchecked", "Nova", f"Hosts with Partita's GPUs must have {_NO_MDEVS}.")
    values = [file.get("service_user", "send_service_user_token") for file in files]
    for file, value in zip(files, values, strict=True):
        if is_true(value):
            yield Finding("ok", "Nova", f"{_SERVICE_TOKEN} is required, and {file.path} has it.")
        elif value is None and any(map(is_true, values)):
            text = f"{_SERVICE_TOKEN} is required. Set it in {file.path}, unless that is read with a file that has it."
            yield Finding("warning", "Nova", text)
        else:
            yield Finding("fix", "Nova", f"{_SERVICE_TOKEN} is required: set it in {file.path}. {why}.")
        if named := [name for name in ("enabled_mdev_types", "enabled_vgpu_types") if file.get("devices", name)]:
            text = f"Remove [devices] {named[0]} from {file.path}. With it, Nova takes any VGPU allocation for its own."
            yield Finding("fix", "Nova", text)
        else:
            yield Finding("ok", "Nova", f"{file.path} has {_NO_MDEVS}.")
