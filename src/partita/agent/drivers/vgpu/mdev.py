"""The kernel's mediated devices."""

from pathlib import Path

from partita.agent.drivers import binding
from partita.agent.drivers.family import Build
from partita.agent.drivers.kernel import Kernel, KernelError
from partita.agent.drivers.vgpu.parent import Parent, Vgpu
from partita.agent.drivers.vgpu.vgpu_type import VgpuType, described
from partita.core.claims import Attach

PARENTS = "/sys/class/mdev_bus"
MDEVS = "/sys/bus/mdev/devices"
TYPES = "mdev_supported_types"
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class MdevParent(Parent):
    interface = "mdev"
    lists_all = True
    has_own_handles = True

    def _folders(self) -> list[Path]:
        return self.kernel.children(self.path / TYPES)

    def _api(self, type_id: str | None) -> str:
        return self.kernel.read(self.path / TYPES / str(type_id) / "device_api") or "vfio-pci"

    def types(self) -> list[VgpuType]:
        read = self.kernel.read
        return [
            described(folder.name, read(folder / "name"), read(folder / "description") or "", self._api(folder.name))
            for folder in self._folders()
        ]

    def room(self) -> dict[str, int]:
        return {one.name: max(0, self.kernel.number(one / "available_instances") or 0) for one in self._folders()}

    def vgpus(self) -> list[Vgpu]:
        """The kernel links an mdev and its type both ways, and a recording may keep only one of the links."""
        types: dict[str, str | None] = {
            link.name: folder.name for folder in self._folders() for link in self.kernel.children(folder / "devices")
        }
        for mdev in self.kernel.children(self.path, UUID):
            types[mdev.name] = self.kernel.link(mdev / "mdev_type") or types.get(mdev.name)
        return [Vgpu(self, uuid, type_id, self.path / uuid) for uuid, type_id in sorted(types.items())]

    def handle_for(self, build: Build) -> str:
        """An adopted mdev keeps the UUID that its VM knows."""
        return build.previous if build.order.adopted and build.previous else build.order.grant

    def create(self, type_id: str, handle: str) -> None:
        self.kernel.write(self.path / TYPES / type_id / "create", handle)

    def destroy(self, vgpu: Vgpu) -> None:
        self.kernel.write(vgpu.path / "remove", "1")

    def attach(self, vgpu: Vgpu) -> Attach:
        return {
            "type": "mdev",
            "uuid": vgpu.handle,
            "parent": self.name,
            "device_api": self._api(vgpu.type_id),
            "nodes": [*binding.vfio_nodes(self.kernel, vgpu.path), "/dev/vfio/vfio"],
        }


def undefine(kernel: Kernel, uuid: str) -> None:
    """A definition that mdevctl or libvirt keeps would bring the mdev back at the next boot."""
    for parent in kernel.children(kernel.path("/etc/mdevctl.d")):
        if kernel.exists(definition := parent / uuid):
            try:
                definition.unlink()
            except OSError as error:
                raise KernelError(f"remove {kernel.shown(definition)}", error.errno) from None
