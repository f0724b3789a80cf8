"""Each family's resource classes and traits. They are Cyborg's, with some more so that any one shape can be named."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from partita.core.allocator.state import Setup
from partita.core.offers import Shape
from partita.openstack.attachable import why_never, why_not_bare
from partita.openstack.cards import Card
from partita.openstack.programs import function_ids
from partita.openstack.spelling import custom, fingerprint

# On every provider of Partita's, so that it finds them again after a restore.
OURS = "CUSTOM_PARTITA"
# A bind can load any bitstream that fits the region.
PROGRAMMABLE = "CUSTOM_PARTITA_PROGRAMMABLE"

_FPGA, _PCI = "FPGA", "CUSTOM_PCI"
# By kind: the class of a whole card, and of a part.
_CLASSES = {
    "gpu": ("PGPU", "VGPU"),
    "nic": ("CUSTOM_NIC", "CUSTOM_NIC"),
    "nvme": ("CUSTOM_SSD", "CUSTOM_SSD"),
    "qat": (_PCI, "CUSTOM_QAT"),
    "mdev": (_PCI, "CUSTOM_MDEV"),
}
# By class: how the traits for a vendor and a product start.
_PREFIXES = {"CUSTOM_SSD": "SSD", _PCI: "PCI"}


class LeftOut(NamedTuple):
    profile: str
    why: str


class Repertoire:
    """All that one sort of card is offered as, and all that it is not."""

    def __init__(self, card: Card, setup: Setup) -> None:
        self.card, self._setup = card, setup
        self.left_out = [LeftOut(name, why) for name in setup.allowed if (why := why_never(card, name))]
        never = {one.profile for one in self.left_out}
        # So a profile that names only a class gets a VF or a region. A GPU's parts have a class of their own.
        usable = sorted(
            (name for name in setup.allowed if name not in never),
            key=lambda name: card.is_whole(name) and card.kind != "gpu",
        )
        self._regions = [name for name in usable if setup.allowed[name].region]
        self._profile_traits = _traits_by_name("PARTITA_PROFILE", card.model.profiles)
        self._function_traits = _traits_by_name("ACCELERATOR_FUNCTION", setup.images)

        self.shapes: list[Shape] = []
        for name in () if setup.fixed else usable:
            if why := why_not_bare(card, name):
                has_functions = name in self._regions
                self.left_out.append(
                    LeftOut(name, f"{why}, so only its functions are offered" if has_functions else why)
                )
            else:
                self.shapes += self._bare(name)
        for function, by_profile in sorted(setup.images.items()):
            for name in self._regions:
                self.shapes += self._programmed(name, function) if name in by_profile else ()

    def left_out_by_cause(self) -> dict[str, list[str]]:
        profiles: dict[str, list[str]] = {}
        for one in self.left_out:
            profiles.setdefault(one.why, []).append(one.profile)
        return profiles

    def _shape(
        self, its_class: str, traits: Iterable[str], profile: str, function: str | None = None, shares: bool = False
    ) -> Shape:
        common = OURS, "OWNER_CYBORG", custom("PARTITA_MODEL", self.card.model.name), *self._profile_traits[profile]
        return Shape(its_class, tuple(sorted({*common, *traits})), profile, function, shares)

    def _bare(self, profile: str) -> Iterator[Shape]:
        card, is_whole = self.card, self.card.is_whole(profile)
        if profile in self._regions:
            classes = _FPGA, *self._fpga_classes("REGION"), *(self._fpga_classes("PF") if is_whole else ())
            traits = [*self._fpga_traits(profile), PROGRAMMABLE]
        elif card.kind == "fpga":
            # `FPGA` is what a bind can program, if the card has any such thing: Placement does not see `accel:` keys.
            classes = *(() if self._regions else (_FPGA,)), *self._fpga_classes("PF" if is_whole else "VF")
            traits = list(self._fpga_traits(profile))
        else:
            classes = (_CLASSES.get(card.kind, (_PCI, _PCI))[not is_whole],)
            traits = list(self._plain_traits(classes[0], profile))
        return (self._shape(its_class, traits, profile) for its_class in dict.fromkeys(classes))

    def _plain_traits(self, its_class: str, profile: str) -> Iterator[str]:
        card, is_whole = self.card, self.card.is_whole(profile)
        if card.kind == "gpu":
            if card.vendor and card.product_id:
                yield custom(card.vendor, card.product_id, None if is_whole else profile)
        elif not card.is_mediated(profile):
            yield custom("PF" if is_whole else "VF")
        if prefix := _PREFIXES.get(its_class):
            if card.vendor:
                yield custom(prefix, card.vendor)
            # A VF has an id of its own.
            if card.product_id and is_whole:
                yield custom(prefix, "PRODUCT_ID", card.product_id)
        yield from map(custom, filter(None, (card.facts.physical_network, card.facts.nic_function)))

    def _programmed(self, profile: str, function: str) -> Iterator[Shape]:
        traits = [*self._fpga_traits(profile), *self._function_traits[function]]
        # Any of these may be the one that is loaded.
        ids = {function_ids(bitstream).get(function) for bitstream in self._setup.images[function][profile]}
        if len(ids) > 1:
            why = f"{function} has no trait for its id, since the bitstreams that give it do not agree on one"
            self.left_out.append(LeftOut(profile, why))
        elif its_id := ids.pop():
            traits.append(custom("FPGA_FUNCTION_ID", self.card.vendor, its_id))
        for its_class in dict.fromkeys((_FPGA, *self._fpga_classes("REGION"))):
            yield self._shape(its_class, traits if self._setup.fixed else [*traits, PROGRAMMABLE], profile, function)
        for its_class in self._fpga_classes("VF"):
            yield self._shape(its_class, traits, profile, function, shares=True)

    def _fpga_classes(self, of_type: str) -> list[str]:
        vendor, product = self.card.vendor, self.card.product
        particular = [custom(_FPGA, vendor, of_type), custom(_FPGA, vendor, product, of_type)] if vendor else []
        return [custom(_FPGA, of_type), *particular]

    def _fpga_traits(self, profile: str) -> Iterator[str]:
        card = self.card
        if card.vendor:
            yield custom(_FPGA, card.vendor)
            yield custom(_FPGA, card.vendor, card.product)
        if card.product_id:
            yield custom("FPGA_PRODUCT_ID", card.product_id)
        if region := card.model.profiles[profile].region or card.facts.interface_id:
            yield custom("FPGA_REGION", card.vendor, region)


def _traits_by_name(prefix: str, names: Collection[str]) -> dict[str, list[str]]:
    """Names that are spelt alike in Placement each get a second trait, which tells them apart."""
    traits = {name: [custom(prefix, name)] for name in names}
    alike = Counter(plain for (plain,) in traits.values())
    for name, its in traits.items():
        if alike[its[0]] > 1:
            its.append(custom(prefix, name, fingerprint(name)))
    return traits
