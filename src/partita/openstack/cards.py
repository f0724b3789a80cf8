"""What OpenStack's side needs to know of a device, from its model and its attributes."""

from typing import NamedTuple

from partita.core.devices import Device
from partita.core.model import Model

# Where Cyborg has a name for a vendor that Partita's drivers know only by its id.
_VENDORS = {"102b": "matrox", "1099": "samsung", "1bd4": "inspur", "1cf2": "zte"}
_PRODUCTS = {"8086:09c4": "PAC_ARRIA10"}
# By kind and vendor: cards that Cyborg takes for another kind.
_KINDS = {("accelerator", "inspur"): "fpga"}

_WHOLE = "whole"
# The attribute of a profile that is an mdev type or a vGPU type.
TYPE_ID = "type_id"


class Facts(NamedTuple):
    """The attributes that shapes depend on. Like cards have the same."""

    vendor: str | None
    pci_id: str | None
    interface_id: str | None
    physical_network: str | None
    nic_function: str | None
    pci_functions: str | None
    vfio_driver: str | None
    vgpu_interface: str | None


def facts_of(device: Device) -> Facts:
    attributes = device.model.attributes | device.own_attributes()
    return Facts(*(str(attributes[key]) if key in attributes else None for key in Facts._fields))


class Card(NamedTuple):
    model: Model
    facts: Facts

    @property
    def vendor(self) -> str | None:
        vendor = (self.facts.vendor or "").lower()
        return _VENDORS.get(vendor, vendor) or None

    @property
    def kind(self) -> str:
        return _KINDS.get((self.model.kind, self.vendor or ""), self.model.kind)

    @property
    def product_id(self) -> str | None:
        return (self.facts.pci_id or "").partition(":")[2] or None

    @property
    def product(self) -> str:
        """Without its vendor's name."""
        name = self.model.name.removeprefix(f"{self.facts.vendor}-") or self.model.name
        return _PRODUCTS.get(self.facts.pci_id or "", name)

    @property
    def functions(self) -> int:
        """Its physical functions."""
        stated = self.facts.pci_functions or ""
        return int(stated) if stated.isdecimal() else 1

    def is_whole(self, profile: str) -> bool:
        """Drivers call it `whole`. In a fleet file it may have any name."""
        model, its = self.model, self.model.profiles[profile]
        if _WHOLE in model.profiles:
            return profile == _WHOLE
        return model.sizes[profile][0] == 1 and not its.starts and TYPE_ID not in its.attributes

    def is_mediated(self, profile: str) -> bool:
        """A vGPU or an mdev. Drivers give those a type's id. In a fleet file, any part of a GPU is one."""
        its = self.model.profiles[profile]
        is_gpu_part = self.kind == "gpu" and its.layout != "sriov" and not self.is_whole(profile)
        return TYPE_ID in its.attributes or is_gpu_part
