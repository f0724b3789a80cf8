"""A fleet as a file describes it, with every shorthand expanded and every name resolved."""

from dataclasses import dataclass

from partita.core.inventory import DeviceReport
from partita.core.model import Bitstream, Model


@dataclass(frozen=True)
class FleetSpec:
    # By digest: the file's own models, and the built-in ones that its devices use.
    models: dict[str, Model]
    bitstreams: dict[str, Bitstream]
    # In the file's order. Each device's `model` is a digest.
    nodes: dict[str, tuple[DeviceReport, ...]]
