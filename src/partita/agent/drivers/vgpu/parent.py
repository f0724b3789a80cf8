"""What mdev and NVIDIA's vendor VFIO have in common: a parent device on which vGPUs are made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from partita.agent.drivers.family import Build
from partita.agent.drivers.kernel import Kernel
from partita.agent.drivers.vgpu.vgpu_type import VgpuType
from partita.core.claims import Attach


class Vgpu(NamedTuple):
    parent: "Parent"
    handle: str
    # None if it cannot be read.
    type_id: str | None
    # The folder of the device that a VM opens.
    path: Path

    @property
    def gpu_instance(self) -> int | None:
        """The id of the MIG instance that NVIDIA's driver chose for it."""
        return self.parent.kernel.number(self.path / "nvidia/gpu_instance_id")


@dataclass(frozen=True)
class Parent(ABC):
    kernel: Kernel = field(compare=False, repr=False)
    path: Path

    interface: ClassVar[str]
    # Whether `types` has those too for which there is no room now.
    lists_all: ClassVar[bool]
    # Whether a handle is for one grant alone, and not for each owner of a place in turn.
    has_own_handles: ClassVar[bool]

    @property
    def name(self) -> str:
        return self.path.name

    @abstractmethod
    def types(self) -> list[VgpuType]: ...

    @abstractmethod
    def room(self) -> dict[str, int]:
        """By type id: how many more it could make now, were it to make no others."""

    @abstractmethod
    def vgpus(self) -> list[Vgpu]: ...

    @abstractmethod
    def handle_for(self, build: Build) -> str:
        """What a vGPU made here for the grant would be called."""

    @abstractmethod
    def create(self, type_id: str, handle: str) -> None: ...

    @abstractmethod
    def destroy(self, vgpu: Vgpu) -> None:
        """The caller has fenced it."""

    @abstractmethod
    def attach(self, vgpu: Vgpu) -> Attach: ...
