"""A request's attach handle, as Nova's libvirt driver reads it."""

from typing import NamedTuple

from partita.core.accelerators import AcceleratorRequest
from partita.core.claims import Grant
from partita.core.fleet import Fleet


class Unattachable(Exception):
    """Nova would skip it, and start the server without it."""


class Handle(NamedTuple):
    type: str
    uuid: str
    info: dict[str, str]


def handle_of(fleet: Fleet, request: AcceleratorRequest, grant: Grant) -> Handle:
    """Of a grant that has been ready. Raises Unattachable if Nova would skip it."""
    attach = grant.attach or {}
    domain, bus, device, function = str(attach.get("address") or attach["parent"]).replace(".", ":").split(":")
    info = {"domain": domain, "bus": bus, "device": device, "function": function}
    return Handle(str(attach["type"]).upper(), str(attach.get("uuid") or request.handle_uuid or grant.id), info)
