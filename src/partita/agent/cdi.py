"""The CDI files of this node's claims. A claim's file has all of its grants, or is not there."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, json

from partita.agent.drivers.interface import DriverError
from partita.agent.files import replace_file
from partita.api.agents import ClaimName, Order, WantedGrant
from partita.core.claims import Attach
from partita.formats.attach.containers import cdi
from partita.formats.attach.details import Held, Part, Unattachable
from partita.formats.attach.naming import device_name

_PREFIX = "partita-claim-"
# Beside a claim's file, and read by no runtime: its grants by request. The kubelet asks once, and keeps the names.
_REQUESTS = ".requests"

log = logging.getLogger(__name__)


class CdiFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._wanted: dict[str, WantedGrant] = {}
        # What this run has seen of each grant: None once it is gone. Until then, the ledger's word stands in.
        self._seen: dict[str, Attach | None] = {}
        # Every grant is put at each check, and a claim can have hundreds.
        self._specs: dict[ClaimName, bytes] = {}

    def want(self, grants: Iterable[WantedGrant]) -> None:
        """All of the node's grants. The file of any other claim goes: it was released by force, or forgotten."""
        self._wanted = {grant.order.grant: grant for grant in grants}
        self._seen = {grant: attach for grant, attach in self._seen.items() if grant in self._wanted}
        self._specs = {}
        claims = {grant.order.claim for grant in self._wanted.values()}
        with suppress(OSError):  # `put` reports a folder that cannot be used
            kept = {self._path(claim).stem for claim in claims if claim}
            for path in list(self._folder.glob(f"{_PREFIX}*")):
                if path.stem not in kept:
                    _remove(path)

    def put(self, order: Order, attach: Attach) -> None:
        """Before the grant is reported ready, and again at each check. Raises DriverError."""
        wanted = self._wanted.get(order.grant)
        if order.claim is None or wanted is None or wanted.releasing:
            return
        if self._seen.get(order.grant) != attach:
            self._seen[order.grant] = attach
            self._specs.pop(order.claim, None)
        try:
            self._write(order.claim)
        except Unattachable as error:
            self.drop(order.grant)
            raise DriverError(str(error)) from None

    def divide(self, claim: ClaimName, requests: Mapping[str, list[str]]) -> bool:
        """Give each request a device of its own, with these grants. Whether they are on disk. Raises DriverError."""
        if {grant for grants in requests.values() for grant in grants} != {g.order.grant for g in self._current(claim)}:
            return False
        self._specs.pop(claim, None)
        self._replace(self._path(claim).with_suffix(_REQUESTS), json.encode(requests))
        try:
            return self._write(claim)
        except Unattachable as error:
            raise DriverError(str(error)) from None

    def _write(self, claim: ClaimName) -> bool:
        spec = self._specs.get(claim) or self._render(claim)
        self._replace(self._path(claim), spec)
        return spec is not None

    def _replace(self, path: Path, content: bytes | None) -> None:
        try:
            if content is None:
                path.unlink(missing_ok=True)
            elif not (path.exists() and path.read_bytes() == content):
                self._folder.mkdir(parents=True, exist_ok=True)
                replace_file(path, content, durable=False)
        except OSError as error:
            raise DriverError(f"cannot write the CDI file {path}: {error.strerror}") from error

    def drop(self, grant: str) -> None:
        """Once its partition is gone, and before its release is confirmed. It never raises."""
        if (wanted := self._wanted.get(grant)) is None or (claim := wanted.order.claim) is None:
            return
        self._seen[grant] = None
        # A grant of a failed attempt is not in the file of the attempt that followed.
        if not (wanted.releasing and self._current(claim)):
            self._specs.pop(claim, None)
            _remove(self._path(claim))

    def _current(self, claim: ClaimName) -> list[WantedGrant]:
        return [grant for grant in self._wanted.values() if grant.order.claim == claim and not grant.releasing]

    def _render(self, claim: ClaimName) -> bytes | None:
        parts = {}
        for grant in self._current(claim):
            order = grant.order
            if (attach := self._seen.get(order.grant, grant.attach if grant.confirmed else None)) is None:
                return None
            parts[order.grant] = Part(f"{order.partition} on {order.device}", order.use, attach)
        requests = {
            request: [parts[grant] for grant in grants]
            for request, grants in self._requests(claim).items()
            if parts.keys() >= set(grants)
        }
        spec = self._specs[claim] = cdi(Held(claim.project, claim.name, list(parts.values())), requests).encode()
        return spec

    def _requests(self, claim: ClaimName) -> dict[str, list[str]]:
        try:
            return json.decode(self._path(claim).with_suffix(_REQUESTS).read_bytes(), type=dict[str, list[str]])
        except (OSError, DecodeError):
            return {}

    def _path(self, claim: ClaimName) -> Path:
        """One for each CDI device, since two files with the same device spoil both. Its name alone can be too long."""
        digest = hashlib.sha256(device_name(claim.project, claim.name).encode()).hexdigest()[:16]
        return self._folder / f"{_PREFIX}{claim.name}-{digest}.json"


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        log.warning("cannot remove the CDI file %s: %s", path, error.strerror)
