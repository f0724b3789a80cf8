"""Partita's public Python surface: the names in `__all__`, and no others. See docs/python-client.md."""

from partita.api.replies import (
    Accelerator,
    Availability,
    Bitstream,
    Claim,
    Device,
    Event,
    Explanation,
    Grant,
    Holding,
    Model,
    Node,
    Profile,
    Status,
)
from partita.client.client import Client
from partita.client.errors import (
    Invalid,
    NameTaken,
    NoCapacity,
    NotFound,
    PartitaError,
    Refused,
    TooComplex,
    Unauthorized,
    Unreachable,
)
from partita.core.attributes import Bounds
from partita.core.requests import Request

__all__ = [
    "Accelerator",
    "Availability",
    "Bitstream",
    "Bounds",
    "Claim",
    "Client",
    "Device",
    "Event",
    "Explanation",
    "Grant",
    "Holding",
    "Invalid",
    "Model",
    "NameTaken",
    "NoCapacity",
    "Node",
    "NotFound",
    "PartitaError",
    "Profile",
    "Refused",
    "Request",
    "Status",
    "TooComplex",
    "Unauthorized",
    "Unreachable",
]
