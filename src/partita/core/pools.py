"""Pools, and each device's place in one."""

import re
from collections.abc import Callable
from fnmatch import translate
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from partita.core.attributes import Where, passes
from partita.core.inventory import NATIVE
from partita.core.names import Name, Word

if TYPE_CHECKING:
    from partita.core.devices import Device

OPENSTACK, KUBERNETES = "openstack", "kubernetes"

Patterns = Annotated[tuple[Word, ...], Meta(max_length=1024)]


class Selector(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The devices that pass all of its parts. Names may have `*` and `?`."""

    nodes: Patterns = ()
    # By name, by id, or as NODE/NAME.
    devices: Patterns = ()
    where: Where = {}

    def selects(self, device: "Device") -> bool:
        return self.names(device.node.name, device.report.name, device.report.id) and all(
            passes(test, device.attribute(key)) for key, test in self.where.items()
        )

    def has_node(self, node: str) -> bool:
        return not self.nodes or _matcher(self.nodes)(node)

    def names(self, node: str, name: str, device_id: str) -> bool:
        """Whatever `where` says."""
        if not self.devices:
            return self.has_node(node)
        matches = _matcher(self.devices)
        return self.has_node(node) and (matches(name) or matches(device_id) or matches(f"{node}/{name}", True))


def is_pattern(word: str) -> bool:
    return "*" in word or "?" in word


@lru_cache(maxsize=256)
def _matcher(words: tuple[str, ...]) -> Callable[..., bool]:
    exact = frozenset(words)
    # A bracket is part of a name.
    patterns = [(word, translate(word.replace("[", "[[]"))) for word in words if is_pattern(word)]
    # Or `gpu-*` would select every device of the node gpu-1.
    bare, whole = (re.compile("|".join(p for w, p in patterns if "/" in w or not full) or "(?!)") for full in (0, 1))

    def matches(name: str, with_node: bool = False) -> bool:
        return name in exact or (whole if with_node else bare).match(name) is not None

    return matches


Rules = Annotated[tuple[Selector, ...], Meta(max_length=64)]


class PoolChange(Struct, frozen=True, forbid_unknown_fields=True):
    rules: Rules


class Pool(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The devices that one consumer may use. `native` is always there, and has no record."""

    name: Name
    consumer: Literal["openstack", "kubernetes"]
    # A device that is new to the ledger joins the first pool, by name, that has a rule for it.
    rules: Rules = ()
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
