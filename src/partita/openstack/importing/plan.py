"""All that an import will do. A dry run stops here."""

from dataclasses import dataclass, field
from typing import NamedTuple

from partita.core.accelerators import AcceleratorRequest, DeviceProfile, Imported
from partita.core.claims import Attach, Grant
from partita.core.devices import Device
from partita.core.model import Partition
from partita.core.offers import Provider
from partita.openstack.importing.snapshot import Action, ImportStep, Kind


class Takeover(NamedTuple):
    """One unit that a server has."""

    # With its twin, if it has one.
    requests: tuple[AcceleratorRequest, ...]
    device: Device
    given: Attach
    partition: Partition
    instance: int
    # Whom the agent has it under now.
    owner: str | None = None
    # The grant of an earlier server, whose attach handle Cyborg has given to this one.
    earlier: Grant | None = None


@dataclass
class Plan:
    pool: str
    steps: list[ImportStep] = field(default_factory=list)
    unchanged: int = 0
    # What `fleet.imports` gets.
    marks: dict[str, Imported | None] = field(default_factory=dict)
    # By name. None removes it.
    profiles: dict[str, DeviceProfile | None] = field(default_factory=dict)
    removed: dict[str, None] = field(default_factory=dict)
    unbound: list[AcceleratorRequest] = field(default_factory=list)
    joining: list[Device] = field(default_factory=list)
    disabled: dict[Device, bool] = field(default_factory=dict)
    # Each with the number of its units that no server has.
    providers: list[tuple[Provider, int]] = field(default_factory=list)
    takeovers: list[Takeover] = field(default_factory=list)
    # Those with a request that is refused.
    refused_servers: set[str] = field(default_factory=set)

    def say(self, action: Action, kind: Kind, name: str, detail: object) -> None:
        self.steps.append(ImportStep(action, kind, name, str(detail)))

    @property
    def refuses(self) -> bool:
        return any(step.action == "refuse" for step in self.steps)
