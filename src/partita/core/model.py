"""Models, profiles and bitstreams: all that the allocator knows of hardware."""

import hashlib
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, json
from msgspec.structs import force_setattr, replace

from partita.core.attributes import Attributes, Value, check_attributes
from partita.core.errors import Invalid, Path, suggest
from partita.core.names import Name, Text, Word

MAX_SLOTS = 256
MAX_POSITIONS = 2048
MAX_INSTANCES = 4096
DIGEST_PREFIX = "sha256:"

Use = Literal["host", "vm"]
_DEFAULT_LAYOUT = "default"
_BOTH_USES: tuple[Use, ...] = ("host", "vm")

Slot = Annotated[int, Meta(ge=0, lt=MAX_SLOTS)]
Instances = Annotated[int, Meta(ge=1, le=MAX_INSTANCES)]
Counters = Annotated[dict[Word, Annotated[int, Meta(ge=0, le=2**62)]], Meta(max_length=64)]
Functions = Annotated[dict[Word, Instances], Meta(min_length=1, max_length=64)]


class Partition(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """One profile at one position, with all that it takes from its device."""

    profile: str
    layout: str
    start: int | None = None
    size: int = 0
    consumes: tuple[tuple[str, int], ...] = ()

    @property
    def mask(self) -> int:
        return ((1 << self.size) - 1) << (self.start or 0)

    def __str__(self) -> str:
        return self.profile if self.start is None else f"{self.profile} at slot {self.start}"


class Profile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A shape that can be cut from a model. With `starts` it has positions; without, only a number."""

    layout: Word = _DEFAULT_LAYOUT
    size: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] = 1
    starts: Annotated[tuple[Slot, ...], Meta(max_length=MAX_SLOTS)] = ()
    max: Instances | None = None
    consumes: Counters = {}
    region: Word | None = None
    uses: Annotated[tuple[Use, ...], Meta(min_length=1, max_length=2)] = field(default=_BOTH_USES, name="for")
    attributes: Attributes = {}
    # For a region: the most function units that it has addresses for.
    units: Instances | None = None

    def __post_init__(self) -> None:
        # One spelling for one meaning, and so one digest. msgspec omits a default only if it is the same object.
        force_setattr(self, "starts", tuple(sorted(self.starts)))
        force_setattr(self, "consumes", {counter: n for counter, n in self.consumes.items() if n})
        force_setattr(self, "uses", _BOTH_USES if len(set(self.uses)) == 2 else self.uses[:1])
        if self.layout == _DEFAULT_LAYOUT:
            force_setattr(self, "layout", _DEFAULT_LAYOUT)


class Model(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, dict=True):
    """All that is true of one kind of device."""

    name: Word
    kind: Word
    attributes: Attributes = {}
    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = 0
    counters: Counters = {}
    profiles: Annotated[dict[Word, Profile], Meta(max_length=256)] = {}
    # An agent sent it, so it takes its name from no other model. The server sets this.
    reported: bool = False

    def __post_init__(self) -> None:
        if not self.profiles:
            force_setattr(self, "profiles", {"whole": Profile(max=1)})

    @cached_property
    def digest(self) -> str:
        """Names the content, whatever the order of its keys."""
        content = json.encode(replace(self, reported=False), order="deterministic")
        return DIGEST_PREFIX + hashlib.sha256(content).hexdigest()[:32]

    @cached_property
    def layouts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(profile.layout for profile in self.profiles.values()))

    @cached_property
    def partitions(self) -> dict[str, dict[int | None, Partition]]:
        """Every partition that could exist, by profile and start, lowest start first."""
        table: dict[str, dict[int | None, Partition]] = {}
        for name, profile in self.profiles.items():
            consumes = tuple(sorted(profile.consumes.items()))
            table[name] = {s: Partition(name, profile.layout, s, profile.size, consumes) for s in profile.starts}
            table[name] = table[name] or {None: Partition(name, profile.layout, consumes=consumes)}
        return table

    @cached_property
    def limits(self) -> dict[str, int]:
        """The most instances of each profile. Without `max`: what positions or counters allow, or else one."""
        limits = {}
        for name, profile in self.profiles.items():
            by_counters = (self.counters[counter] // n for counter, n in profile.consumes.items())
            limits[name] = profile.max or len(profile.starts) or min(MAX_INSTANCES, min(by_counters, default=1))
        return limits

    @cached_property
    def sizes(self) -> dict[str, tuple[Fraction, Fraction]]:
        """Each profile's share of the device, and the sum of its shares of the counters."""
        return {
            name: (
                Fraction(profile.size, self.slots) if profile.starts else Fraction(1, self.limits[name]),
                sum((Fraction(n, self.counters[c]) for c, n in profile.consumes.items()), Fraction()),
            )
            for name, profile in self.profiles.items()
        }

    @cached_property
    def positions(self) -> int:
        return sum(len(profile.starts) for profile in self.profiles.values())

    def is_raw(self, profile: str) -> bool:
        """Whether its holder could program it: a region, or a whole FPGA."""
        return self.profiles[profile].region is not None or (self.kind == "fpga" and self.sizes[profile][0] == 1)

    def partition(self, profile: str, start: int | None) -> Partition | None:
        return self.partitions.get(profile, {}).get(start)

    def attribute(self, key: str) -> Value | None:
        return self.kind if key == "kind" else self.name if key == "model" else self.attributes.get(key)


class File(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A bitstream's bytes, which the ledger stores under their checksum."""

    format: Word
    checksum: Word
    size: int
    # In base64, and the fingerprint of the trusted key that made it.
    signature: Text | None = None
    signer: Word | None = None


class Bitstream(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An image for a region type, and how many units of each function it gives."""

    name: Name
    region: Word
    functions: Functions
    # What the hardware shows while it is loaded.
    id: Word | None = None
    file: File | None = None
    tags: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()
    properties: Annotated[dict[Word, Text], Meta(max_length=64)] = {}

    @property
    def is_offline(self) -> bool:
        """Registered by id with no file, so it serves only where it is already loaded."""
        return self.id is not None and self.file is None

    def fits(self, profile: Profile) -> bool:
        has_addresses = profile.units is None or sum(self.functions.values()) <= profile.units
        return self.region == profile.region and has_addresses


def check_model(model: Model, path: Path = ()) -> None:
    """Refuse a model that contradicts itself. Types and ranges are checked when it is decoded."""
    if model.name.startswith(DIGEST_PREFIX):
        raise Invalid(f"a name that starts with {DIGEST_PREFIX!r} would pass for a digest", (*path, "name"))
    check_attributes(model.attributes, (*path, "attributes"))
    if (n := model.positions) > MAX_POSITIONS:
        raise Invalid(f"the profiles have {n:,} starts in all, and the limit is {MAX_POSITIONS:,}", (*path, "profiles"))
    for name, profile in model.profiles.items():
        _check_profile(model, profile, (*path, "profiles", name))


def _check_profile(model: Model, profile: Profile, path: Path) -> None:
    check_attributes(profile.attributes, (*path, "attributes"))
    if profile.starts and not model.slots:
        raise Invalid("positions need `slots` on the model", (*path, "starts"))
    if profile.size > 1 and not profile.starts:
        raise Invalid("a size needs `starts`, the slots at which the profile may begin", (*path, "size"))
    if len(set(profile.starts)) < len(profile.starts):
        raise Invalid("a start is listed twice", (*path, "starts"))
    for start in profile.starts:
        if start + profile.size > model.slots:
            problem = f"start {start} with size {profile.size} runs past the last slot, which is {model.slots - 1}"
            raise Invalid(problem, (*path, "starts"))
    for counter, amount in profile.consumes.items():
        where = (*path, "consumes", counter)
        if counter not in model.counters:
            raise Invalid(f"the model has no counter {counter!r}.{suggest(counter, model.counters)}", where)
        if amount > model.counters[counter]:
            raise Invalid(f"takes {amount}, but the model has only {model.counters[counter]}", where)
