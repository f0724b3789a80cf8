"""Replies about pools and moves."""

from typing import Any

from msgspec import Struct


class Pool(Struct, kw_only=True):
    name: str
    # None for `native`, and for a pool that agents report and nobody has made.
    consumer: str | None
    providers: str | None
    # Selectors of the new devices that join it.
    rules: list[dict[str, Any]]
    # Those that are leaving count, and those that are gone do not.
    devices: int
    leaving: int
    arriving: int


class Hold(Struct, kw_only=True):
    """A claim that a move waits for."""

    project: str
    claim: str
    state: str
    # OpenStack's, if the claim is for one.
    server: str | None
    # Kubernetes', if the claim is for one. Its namespace is the project.
    resource_claim: str | None = None


class Move(Struct, kw_only=True):
    node: str
    # Its id, if it is gone and no grant has its name.
    device: str
    device_id: str
    gone: bool
    # The one that it is in now.
    pool: str
    # `waiting`, `there` or `stays`.
    state: str
    to: str
    claims: list[Hold]
    # By provider: how many units that nobody has taken are still to be withdrawn.
    offers: dict[str, int]


class Moves(Struct, kw_only=True):
    """What became of the selected devices. After a dry run, what would."""

    # How many were not changed: they were there or on their way already.
    unchanged: int
    # How many are in each state.
    there: int
    waiting: int
    stays: int
    # At most 1,000, those that wait first.
    devices: list[Move]
