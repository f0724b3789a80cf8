"""What Partita keeps of Kubernetes' objects."""

from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from msgspec import json

from partita.kubernetes.api import RESOURCE, Json
from partita.kubernetes.slices import DRIVER, GRANTED, REFUSED

# A quantity can have more than `int` reads.
_MOST_DIGITS = 19


class Ref(NamedTuple):
    """A ResourceClaim's."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"{RESOURCE}/namespaces/{self.namespace}/resourceclaims/{self.name}"


class Result(NamedTuple):
    pool: str
    device: str
    # Without its subrequest, as containers name it.
    request: str
    is_admin: bool


class ResourceClaim(NamedTuple):
    ref: Ref
    # This driver's.
    results: tuple[Result, ...]
    # The names and UIDs of the pods that it is reserved for, and whether it is for anything else too.
    pods: tuple[tuple[str, str], ...]
    has_other_users: bool
    # The scheduler waits for a binding condition that has no answer yet.
    is_awaited: bool
    is_refused: bool
    # Until it is allocated.
    spec: Json | None

    @property
    def node(self) -> str | None:
        return self.results[0].pool if self.results else None

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(one.device for one in self.results)

    @property
    def is_admin(self) -> bool:
        return any(one.is_admin for one in self.results)


def our_results(claim: Json) -> list[Json]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [one for one in results if one["driver"] == DRIVER]


def resource_claim(claim: Json) -> ResourceClaim:
    metadata, status, results = claim["metadata"], claim.get("status", {}), our_results(claim)
    users = status.get("reservedFor", ())
    pods = tuple((one["name"], one["uid"]) for one in users if one["resource"] == "pods" and not one.get("apiGroup"))
    answers = {
        condition["type"]
        for device in status.get("devices", ())
        for condition in device.get("conditions") or ()
        if device["driver"] == DRIVER and condition["status"] == "True"
    }
    return ResourceClaim(
        Ref(metadata["namespace"], metadata["name"], metadata["uid"]),
        tuple(
            Result(r["pool"], r["device"], r["request"].partition("/")[0], bool(r.get("adminAccess"))) for r in results
        ),
        pods,
        has_other_users=len(users) > len(pods),
        is_awaited=any(one.get("bindingConditions") for one in results) and not answers & {GRANTED, REFUSED},
        is_refused=REFUSED in answers,
        spec=None if "allocation" in status else _asked(claim.get("spec", {})),
    )


def _asked(spec: Json) -> Json:
    """Without the opaque parameters, which may be nested too deeply to compare."""
    return {"devices": {key: value for key, value in spec.get("devices", {}).items() if key != "config"}}


def has_started(pod: Json) -> bool:
    """A pod is still pending while its init containers run, and while any other has yet to start."""
    status = pod.get("status", {})
    kinds = "initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"
    containers = (one for kind in kinds for one in status.get(kind, ()))
    states = (one.get(when, {}) for one in containers for when in ("state", "lastState"))
    return status.get("phase", "Pending") != "Pending" or any(one.keys() - {"waiting"} for one in states)


class WaitingPod(NamedTuple):
    created: float
    uid: str
    # As NAMESPACE/NAME.
    claims: tuple[str, ...]
    # Each container's extended resources, with their amounts.
    resources: tuple[tuple[str, int], ...]


def waiting_pod(pod: Json) -> WaitingPod | None:
    """If the scheduler has found no place for it, and it asks for devices."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    reasons = [one.get("reason") for one in status.get("conditions", ()) if one["type"] == "PodScheduled"]
    named = (*spec.get("resourceClaims", ()), *status.get("resourceClaimStatuses", ()))
    claims = tuple(f"{metadata['namespace']}/{name}" for one in named if (name := one.get("resourceClaimName")))
    resources = tuple(
        (name, int(amount))
        for container in (*spec.get("initContainers", ()), *spec.get("containers", ()))
        for name, amount in container.get("resources", {}).get("limits", {}).items()
        if "/" in name and amount.isdecimal() and len(amount) <= _MOST_DIGITS and int(amount)
    )
    if reasons not in (["Unschedulable"], ["SchedulerError"]) or "deletionTimestamp" in metadata:
        return None
    created = datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
    return WaitingPod(created, metadata["uid"], claims, resources) if claims or resources else None


class Host(NamedTuple):
    """A Node of Kubernetes."""

    name: str
    uid: str
    is_down: bool


def host(node: Json) -> Host:
    conditions = node.get("status", {}).get("conditions", ())
    is_down = any(one["type"] == "Ready" and one["status"] != "True" for one in conditions)
    return Host(node["metadata"]["name"], node["metadata"]["uid"], is_down)


class Slice(NamedTuple):
    name: str
    uid: str
    version: str
    pool: str
    host: str | None
    generation: int
    digest: bytes


def resource_slice(found: Json) -> Slice:
    metadata, spec = found["metadata"], found["spec"]
    pool = spec["pool"]
    identity = metadata["name"], metadata["uid"], metadata["resourceVersion"]
    return Slice(*identity, pool["name"], spec.get("nodeName"), pool.get("generation", 0), digest_of(found))


def digest_of(found: Json) -> bytes:
    """Of a slice's spec and owners, without its generation and the times that the API server adds to taints."""
    spec = found["spec"]
    devices = [
        one | {"taints": [taint | {"timeAdded": None} for taint in one["taints"]]} if "taints" in one else one
        for one in spec.get("devices") or ()
    ]
    owners = [one["uid"] for one in found["metadata"].get("ownerReferences", ())]
    content = spec | {"devices": devices, "pool": spec["pool"] | {"generation": None}}
    return sha256(json.encode((owners, content), order="deterministic")).digest()
