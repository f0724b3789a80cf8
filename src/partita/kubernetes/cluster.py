"""One cluster: which it is, what it can do, and the objects that Partita follows."""

import asyncio
import re
from collections.abc import Iterable
from typing import Any

from partita.kubernetes import objects
from partita.kubernetes.api import RESOURCE, SLICES, Api, ApiError, Json
from partita.kubernetes.hosts import Hosts
from partita.kubernetes.mirror import Mirror
from partita.kubernetes.objects import Ref, ResourceClaim
from partita.kubernetes.slices import DRIVER, GRANTED, REFUSED, TAINT, Abilities
from partita.kubernetes.troubles import Troubles
from partita.server.settings import KubernetesSettings

_OLDEST = (1, 34)
_ENDED = ("Succeeded", "Failed")
_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def _probe(is_old: bool) -> Json:
    """It has all that a feature gate can drop."""
    counters = {"one": {"value": "1"}}
    device = {
        "name": "probe",
        "consumesCounters": [{"counterSet": "probe", "counters": counters}],
        "taints": [{"key": TAINT, "effect": "NoSchedule"}],
        "bindsToNode": True,
        "bindingConditions": [GRANTED],
        "bindingFailureConditions": [REFUSED],
    }
    pool = {"name": "probe", "generation": 1, "resourceSliceCount": 1}
    spec: Json = {"driver": DRIVER, "nodeName": "probe", "pool": pool, "devices": [device]}
    if is_old:
        spec["sharedCounters"] = [{"name": "probe", "counters": counters}]
    return {"metadata": {"generateName": "partita-probe-"}, "spec": spec}


def features(spec: Json) -> set[str]:
    """The fields of Abilities that a slice uses."""
    keys = {"consumesCounters": "counters", "taints": "taints", "bindingConditions": "binding_conditions"}
    used = {keys[key] for device in spec.get("devices") or () for key in keys.keys() & device}
    return used | {"counters"} if "sharedCounters" in spec else used


def _device_class(found: Json) -> Json:
    return {"spec": found.get("spec", {})}


def _claim_of_interest(found: Json) -> ResourceClaim | None:
    claim = objects.resource_claim(found)
    return claim if claim.results or claim.spec is not None else None


class Cluster:
    def __init__(self, api: Api, settings: KubernetesSettings) -> None:
        self.api, self.settings = api, settings
        self.troubles = troubles = Troubles()
        # As last read.
        self.id: str | None = None
        self.version: str | None = None
        self.abilities: Abilities | None = None
        # The loop's time at which the abilities were last read, and a request to read them again.
        self.learnt_at = float("-inf")
        self.doubted = asyncio.Event()
        ours = f"spec.driver={DRIVER}"
        self.slices = Mirror(api, troubles, SLICES, objects.resource_slice, page=25, fieldSelector=ours)
        self.claims = Mirror(api, troubles, f"{RESOURCE}/resourceclaims", _claim_of_interest)
        self.classes = Mirror(api, troubles, f"{RESOURCE}/deviceclasses", _device_class)
        self.waiting = Mirror(api, troubles, "/api/v1/pods", objects.waiting_pod, fieldSelector="spec.nodeName=")
        self.nodes = Mirror(api, troubles, "/api/v1/nodes", objects.host)
        self.mirrors: tuple[Mirror[Any], ...] = self.slices, self.claims, self.classes, self.waiting, self.nodes
        self.hosts = Hosts(self.nodes)
        # An upgrade or a change of gates restarts the API server, which breaks the watch.
        self.slices.on_listed = self.doubted.set

    @property
    def is_known(self) -> bool:
        return self.abilities is not None and all(one.is_current for one in self.mirrors)

    async def identify(self) -> str:
        """A cluster has no id of its own, but this namespace lasts as long as it does."""
        self.id = uid = str((await self.api.call("GET", "/api/v1/namespaces/kube-system"))["metadata"]["uid"])
        return uid

    async def learn(self) -> None:
        began = asyncio.get_running_loop().time()
        await self.identify()
        told = await self.api.call("GET", "/version")
        self.version = told["gitVersion"]
        # Vendors add a "+".
        numbers = (told.get(f"emulation{part.title()}") or told[part] for part in ("major", "minor"))
        version = tuple(int(re.sub(r"\D", "", number)) for number in numbers)
        if version < _OLDEST:
            raise ApiError(f"Kubernetes is {self.version}, and Partita needs 1.34 or later")
        kept = features((await self.api.call("POST", SLICES, _probe(version == _OLDEST), dryRun="All"))["spec"])
        self.abilities = Abilities(
            layout="1.34" if version == _OLDEST else "later",
            counters="counters" in kept,
            taints="taints" in kept,
            binding_conditions="binding_conditions" in kept and self.settings.binding_conditions,
        )
        self.learnt_at = began

    async def fetch(self, ref: Ref) -> Json | None:
        """Afresh. None if it is gone, whatever has its name now."""
        found = await self.api.find(ref.path)
        return found if found and found["metadata"]["uid"] == ref.uid else None

    async def pods_of(self, claim: ResourceClaim) -> list[Json]:
        """Afresh: those that it is reserved for, and that have not ended."""
        pods = []
        for name, uid in claim.pods:
            pod = await self.api.find(f"/api/v1/namespaces/{claim.ref.namespace}/pods/{name}")
            if pod and pod["metadata"]["uid"] == uid and pod.get("status", {}).get("phase") not in _ENDED:
                pods.append(pod)
        return pods

    async def ended(self, uids: Iterable[str]) -> set[str]:
        """Those of these pods that are gone or have ended, by one list."""
        left = set(uids)
        params = {"fieldSelector": ",".join(f"status.phase!={one}" for one in _ENDED), "limit": "500"}
        if left:
            async for page in self.api.pages("/api/v1/pods", params | {"accept": _NAMES_ONLY}):
                left -= {one["metadata"]["uid"] for one in page["items"] or ()}
        return left

    async def keep_up(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for one in self.mirrors:
                tasks.create_task(one.keep_up())
