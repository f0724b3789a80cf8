"""What an agent says of a device."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from partita.core.attributes import Attributes
from partita.core.errors import Invalid, Path, suggest
from partita.core.model import MAX_INSTANCES, Bitstream, Model, Partition, Slot, Use
from partita.core.names import Name, Text, Word

NATIVE = "native"

Health = Literal["ok", "failed"]
Programming = Literal["on-demand", "fixed"]
# Tells apart the regions of a profile that has no positions.
Instance = Annotated[int, Meta(ge=0, lt=MAX_INSTANCES)]


class Loaded(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A region that holds a bitstream, claimed or not. `bitstream` is its name, or the id that the hardware shows."""

    profile: Word
    bitstream: Word
    start: Slot | None = None
    instance: Instance = 0
    # Of the file, if the agent programmed it. Two builds of one function can share an id.
    checksum: Word | None = None

    @property
    def place(self) -> tuple[str, int | None, int]:
        return self.profile, self.start, self.instance

    def holds(self, bitstream: Bitstream) -> bool:
        if bitstream.id is None:
            return self.bitstream == bitstream.name
        is_that_file = self.checksum is None or bitstream.file is None or self.checksum == bitstream.file.checksum
        return self.bitstream in (bitstream.id, bitstream.name) and is_that_file


class Foreign(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A partition that no grant accounts for. It counts as occupied."""

    profile: Word
    start: Slot | None = None
    instance: Instance = 0
    handle: Text = ""
    # Whom it is set up for, where the hardware shows that.
    use: Use | None = None
    function: Word | None = None
    unit: Instance | None = None
    # The grant that the agent has it under, which the ledger has forgotten.
    owner: Word | None = None


class DeviceReport(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One card. `model` is a digest or a known name; the ledger stores the digest."""

    id: Word
    name: Word
    model: Word
    attributes: Attributes = {}
    health: Health = "ok"
    fault: Text | None = None
    serial: Word | None = None
    managed: bool = True
    pool: Name = NATIVE
    layouts: Annotated[tuple[Word, ...], Meta(max_length=256)] | None = None
    programming: Programming = "on-demand"
    layout: Word | None = None
    loaded: Annotated[tuple[Loaded, ...], Meta(max_length=MAX_INSTANCES)] = ()
    foreign: Annotated[tuple[Foreign, ...], Meta(max_length=MAX_INSTANCES)] = ()
    # Why it takes no new claims for now. Those that it has are not affected.
    paused: Text | None = None
    # What an operator should know, such as a missing library.
    remarks: Annotated[tuple[Text, ...], Meta(max_length=32)] = ()


def check_layouts(model: Model, layouts: Sequence[str], path: Path) -> None:
    for index, layout in enumerate(layouts):
        if layout not in model.layouts:
            hint = suggest(layout, model.layouts) or f" It has {', '.join(model.layouts)}."
            raise Invalid(f"the model {model.name} has no layout {layout!r}.{hint}", (*path, index))


def region_of(model: Model, loaded: Loaded) -> Partition | None:
    """The partition that holds a loaded bitstream, if the model has such a region."""
    partition = model.partition(loaded.profile, loaded.start)
    if partition is None or model.profiles[loaded.profile].region is None:
        return None
    return partition if loaded.instance < (model.limits[loaded.profile] if loaded.start is None else 1) else None
