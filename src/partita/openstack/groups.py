"""What a device profile's group asks for. Placement sees its class and traits, and only Partita its `accel:` keys."""

from typing import NamedTuple

from partita.core.accelerators import DeviceProfile, Group
from partita.core.devices import Device
from partita.core.fleet import Fleet
from partita.core.offers import Shape
from partita.core.planning.cutting import Wish
from partita.core.planning.taking import Program
from partita.openstack.programs import programs_for

RESOURCES, TRAIT = "resources:", "trait:"


class Asked(NamedTuple):
    resources: dict[str, int]
    required: frozenset[str]
    forbidden: frozenset[str]

    def passes(self, shape: Shape) -> bool:
        """As Placement would judge it. A group lands on one provider, which has one class."""
        has_traits = self.required.issubset(shape.traits) and self.forbidden.isdisjoint(shape.traits)
        return self.resources.keys() == {shape.resource_class} and has_traits


def asked_by(group: Group) -> Asked:
    resources = {key.removeprefix(RESOURCES): int(n) for key, n in group.items() if key.startswith(RESOURCES)}
    required, forbidden = (
        frozenset(key.removeprefix(TRAIT) for key, value in group.items() if key.startswith(TRAIT) and value == how)
        for how in ("required", "forbidden")
    )
    return Asked(resources, required, forbidden)


def can_hold(device: Device, shape: Shape, program: Program) -> bool:
    bitstream, function = program
    setup = device.shelves[0].setup
    if bitstream not in setup.images.get(function, {}).get(shape.profile, ()):
        return False
    return shape.function == function or not (shape.shares or setup.fixed)


def wishes_of(fleet: Fleet, profile: DeviceProfile) -> list[Wish]:
    return [_wish(asked_by(group), programs_for(fleet, group)) for group in profile.groups]


def _wish(asked: Asked, programs: list[Program] | None) -> Wish:
    def accepts(device: Device, shape: Shape) -> bool:
        return asked.passes(shape) and (programs is None or any(can_hold(device, shape, one) for one in programs))

    return Wish(accepts, max(1, sum(asked.resources.values())), None if programs is None else asked.passes)
