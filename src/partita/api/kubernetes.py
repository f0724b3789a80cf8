"""Replies about Kubernetes' side. Each is what one replica sees."""

from msgspec import Struct


class Abilities(Struct):
    # `1.34` or `later`.
    layout: str
    counters: bool
    taints: bool
    binding_conditions: bool


class Cluster(Struct, kw_only=True):
    # Whether the server was given one.
    configured: bool
    # The UID of its namespace kube-system.
    id: str | None = None
    version: str | None = None
    abilities: Abilities | None = None
    # How many claims the ledger holds, by the id of their cluster.
    claims: dict[str, int]
    # What fails now, apart from single nodes' slices. At most 20.
    troubles: list[str] = []


class Slice(Struct):
    name: str
    devices: int
    # None if the cluster does not have it.
    generation: int | None


class LeftOut(Struct):
    card: str
    what: str
    why: str


class NodeSlices(Struct, kw_only=True):
    node: str
    # The name of its Node in Kubernetes.
    host: str | None
    slices: list[Slice]
    claims: int
    left_out: list[LeftOut]
    trouble: str | None


class Forgotten(Struct):
    claims: int
