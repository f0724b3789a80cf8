"""Pools, and each device's place in one."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from partita.core.attributes import Where, passes
from partita.core.inventory import NATIVE
from partita.core.names import Name, Word

if TYPE_CHECKING:
    from partita.core.devices import Device

OPENSTACK = "openstack"

Patterns = Annotated[tuple[Word, ...], Meta(max_length=1024)]


class Selector(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The devices that pass all of its parts. Names may have `*` and `?`."""

    nodes: Patterns = ()
    # By name or id.
    devices: Patterns = ()
    where: Where = {}

    def selects(self, device: "Device") -> bool:
        return (
            _any_matches(self.nodes, device.node.name)
            and _any_matches(self.devices, device.report.name, device.report.id)
            and all(passes(test, device.attribute(key)) for key, test in self.where.items())
        )


def _any_matches(patterns: tuple[str, ...], *names: str) -> bool:
    return not patterns or any(name == one or fnmatchcase(name, one) for one in patterns for name in names)


class Pool(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The devices that one consumer may use. `native` is always there, and has no record."""

    name: Name
    consumer: Literal["openstack"]
    # A device that is new to the ledger joins the first pool, by name, that has a rule for it.
    rules: Annotated[tuple[Selector, ...], Meta(max_length=64)] = ()
    # Whether a shape has one provider on each host, or on each device.
    providers: Literal["host", "device"] = "host"


class Membership(Struct, frozen=True, omit_defaults=True, gc=False):
    """Without one, a device is in the pool that its agent reports. It is kept while the device is gone."""

    pool: str
    # While it moves.
    to: str | None = None
    # What its agent last reported. A change of that starts a move.
    reported: str = NATIVE
    # By the pool's consumer, which is offered nothing of it.
    disabled: bool = False


def member_name(node: str, device_id: str) -> str:
    """No node's name has a slash."""
    return f"{node}/{device_id}"
