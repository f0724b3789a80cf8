"""The families that an agent runs: Partita's own, and any that a package adds."""

import logging
from collections.abc import Sequence
from importlib.metadata import entry_points

from partita.agent.drivers import clocks, fpga, nic, nvidia, nvme, qat, sriov, vgpu
from partita.agent.drivers.family import Family, Host
from partita.agent.drivers.host_use import HostUse
from partita.agent.drivers.nvidia.neighbours import Neighbours
from partita.agent.drivers.whole import Whole
from partita.agent.settings import AgentSettings
from partita.core.errors import Invalid, suggest
from partita.formats.typed import convert

ENTRY_POINTS = "partita.drivers"

# The particular before the general, since the first to name a card's kind, or to offer a profile, has it.
_OWN: tuple[type[Family], ...] = (
    *nvidia.FAMILIES,
    *vgpu.FAMILIES,
    *fpga.FAMILIES,
    *clocks.FAMILIES,
    qat.Qat,
    nvme.Nvme,
    nic.Nic,
    sriov.Sriov,
    Whole,
    HostUse,
    Neighbours,
)

log = logging.getLogger(__name__)


def load_families(host: Host) -> list[Family]:
    added = []
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        try:
            family = entry.load()
            if not (isinstance(family, type) and issubclass(family, Family)):
                raise TypeError("it is not a subclass of Family")
            added.append(family(host))
        except Exception as error:
            log.warning("the driver %s (%s) is left out: %s", entry.name, entry.value, error)
    return [*added, *(family(host) for family in _OWN)]


def check_options(families: Sequence[Family], settings: AgentSettings) -> None:
    types = {name: kind for family in families for name, kind in family.options.items()}
    for i, rule in enumerate(settings.rules):
        for name, value in rule.options.items():
            path = ("rules", i, "options", name)
            if name not in types:
                hint = suggest(name, types) or f" There are {', '.join(sorted(types))}."
                raise Invalid(f"no driver has this option.{hint}", path)
            convert(value, types[name], path)
