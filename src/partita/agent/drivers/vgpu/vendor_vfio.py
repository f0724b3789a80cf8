"""NVIDIA's successor to mdev: a VF that stays on the nvidia driver becomes a vGPU when it is given a type."""

import re

from partita.agent.drivers.family import Build
from partita.agent.drivers.pci import Function
from partita.agent.drivers.vgpu.parent import Parent, Vgpu
from partita.agent.drivers.vgpu.vgpu_type import VgpuType, described
from partita.agent.drivers.whole import vfio_attach
from partita.core.claims import Attach

CREATABLE = "nvidia/creatable_vgpu_types"
CURRENT = "nvidia/current_vgpu_type"
PREFIX = "nvidia-"


class VendorParent(Parent):
    interface = "vendor-vfio"
    lists_all = False
    has_own_handles = False

    def types(self) -> list[VgpuType]:
        rows = re.findall(r"(?m)^[ \t]*([0-9]+)[ \t]*:[ \t]*(.*\S)", self.kernel.read(self.path / CREATABLE) or "")
        return [described(PREFIX + number, name) for number, name in rows]

    def room(self) -> dict[str, int]:
        """Writing a type to a VF that has one could replace it."""
        return {} if self.vgpus() else {one.id: 1 for one in self.types()}

    def vgpus(self) -> list[Vgpu]:
        current = self.kernel.number(self.path / CURRENT)
        if current == 0 or not self.kernel.exists(self.path / CURRENT):
            return []
        return [Vgpu(self, self.name, None if current is None else f"{PREFIX}{current}", self.path)]

    def handle_for(self, build: Build) -> str:
        return self.name

    def create(self, type_id: str, handle: str) -> None:
        self.kernel.write(self.path / CURRENT, type_id.removeprefix(PREFIX))

    def destroy(self, vgpu: Vgpu) -> None:
        self.kernel.write(self.path / CURRENT, "0")

    def attach(self, vgpu: Vgpu) -> Attach:
        vf = Function(self.kernel, self.path)
        return vfio_attach(vf) | ({"parent": vf.physfn.address} if vf.physfn else {}) | {"vendor_vfio": True}
