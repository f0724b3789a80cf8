"""What an import is given, and what it answers. Rows are as Cyborg stores them: only the server judges them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MOST_ROWS = 100_000
MOST_BYTES = 64 * 2**20

# Cyborg's VARCHAR and TEXT.
Short = Annotated[str, Meta(max_length=255)]
Long = Annotated[str, Meta(max_length=65_535)]


class Row(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    uuid: Short


class HandleRow(Row, frozen=True):
    type: Short
    info: Short


class DeployableRow(Row, frozen=True):
    name: Short
    units: int
    # These are its device's.
    host: Short
    type: Short
    vendor: Short
    status: Short
    control_path: Short | None = None
    provider: Short | None = None
    attributes: tuple[tuple[Long, Long], ...] = ()
    # The first. The rest are of its kind.
    handle: HandleRow | None = None


class ProfileRow(Row, frozen=True):
    name: Short
    json: Long
    description: Long | None = None
    created: float | None = None


class RequestRow(Row, frozen=True):
    state: Short
    profile: Short | None
    group_id: int
    project: Short | None = None
    host: Short | None = None
    provider: Short | None = None
    instance: Short | None = None
    handle: HandleRow | None = None
    created: float | None = None
    updated: float | None = None


class Snapshot(Struct, frozen=True, forbid_unknown_fields=True):
    """Each table in the order of its ids."""

    profiles: Annotated[tuple[ProfileRow, ...], Meta(max_length=MOST_ROWS)]
    deployables: Annotated[tuple[DeployableRow, ...], Meta(max_length=MOST_ROWS)]
    requests: Annotated[tuple[RequestRow, ...], Meta(max_length=MOST_ROWS)]


Kind = Literal["pool", "device", "device profile", "provider", "request"]
# `ignore` needs nothing of the operator. `refuse` stops the import, unless it is partial.
Action = Literal["adopt", "change", "remove", "ignore", "refuse"]


class ImportStep(Struct, frozen=True, gc=False):
    action: Action
    kind: Kind
    name: str
    detail: str


class ImportReport(Struct, frozen=True):
    applied: bool
    steps: list[ImportStep]
    # Rows that an earlier import adopted, and that neither side has changed.
    unchanged: int


class Unadoptable(Exception):
    """Its message is the cause."""
