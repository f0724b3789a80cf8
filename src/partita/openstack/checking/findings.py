"""What a check finds, and what the server tells it of the ledger."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    # `fix` must change. `unchecked` is required too, and could not be verified.
    level: Literal["ok", "warning", "unchecked", "fix"]
    subject: str
    text: str


class DeviceProfileFitness(Struct, frozen=True):
    name: str
    # Why no node could serve it, however idle.
    problems: list[str]
    # Why a server could be scheduled and then fail at its bind.
    warnings: list[str]


class OpenStackFitness(Struct, frozen=True):
    # The sections of its configuration that the server uses.
    services: list[str]
    # Those with a device in a pool of OpenStack's, and the classes under which these can be offered.
    nodes: list[str]
    resource_classes: list[str]
    device_profiles: list[DeviceProfileFitness]


def some_of(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
