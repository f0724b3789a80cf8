"""A report's body, decoded only as far as it is news. Most reports list the same devices as the one before."""

from functools import cached_property

from partita.core.devices import Node
from partita.core.errors import Invalid
from partita.core.fleet import Fleet
from partita.core.messages import Relisted, Report
from partita.formats.typed import decode_json


class Received:
    def __init__(self, body: bytes) -> None:
        self._body = body
        try:
            self._outline = decode_json(body, Relisted)
        except Invalid:
            # For the first fault, wherever it is.
            decode_json(body, Report)
            raise
        self.sender = self._outline.sender
        # Python's hash of bytes has a secret key, so nobody can aim for a collision.
        self._hash = hash(bytes(self._outline.devices))

    @cached_property
    def _whole(self) -> Report:
        return decode_json(self._body, Report)

    def _fingerprint(self, fleet: Fleet) -> int:
        """The same words mean other devices once a model's name has passed to a newer one."""
        return self._hash + fleet.model_changes

    def as_for(self, fleet: Fleet, name: str) -> Report | Relisted:
        node = fleet.nodes.get(name)
        return self._outline if node and node.listed == self._fingerprint(fleet) else self._whole

    def remember(self, fleet: Fleet, node: Node) -> None:
        """Once the node's devices are as this lists them. Any change to them makes the fleet forget it."""
        node.listed = self._fingerprint(fleet)
