"""kube-scheduler's DRA with partitionable devices, on kube-apiserver and etcd. It also binds a pod to each claim.

It has every advantage that settings give: no limit on its rate of calls, the fewest nodes scored, no class selector,
and all pods queued before it starts, so that no load generator takes its CPU.
"""

import json
import secrets
import ssl
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import trustme
from rig import fleet
from rig.figures import require
from rig.processes import cpu_seconds

from peers.common import Rate, free_port, kubernetes_programs, since, started, wait_for

DRIVER = "gpu.peer.example"
RESOURCE = "/apis/resource.k8s.io/v1"
CLAIMS, PODS = f"{RESOURCE}/namespaces/default/resourceclaims", "/api/v1/namespaces/default/pods"
GATES = "--feature-gates=DRAPartitionableDevices=true"
# A ResourceSlice has room for no more.
GPUS_IN_A_SLICE = 3
# Every partition that a node could have is a device.
DEVICES = {
    f"gpu{gpu}-{profile.replace('.', '-')}-at{start}": (gpu, profile, start)
    for gpu in range(fleet.GPUS)
    for profile, (starts, _, _) in fleet.PROFILES.items()
    for start in starts
}


def _counters(start: int, size: int, compute: int) -> object:
    return {"compute": {"value": str(compute)}} | {f"mem{n}": {"value": "1"} for n in range(start, start + size)}


def _device(name: str, gpu: int, profile: str, start: int) -> object:
    _, size, compute = fleet.PROFILES[profile]
    return {
        "name": name,
        "attributes": {"profile": {"string": profile}},
        "consumesCounters": [{"counterSet": f"gpu{gpu}", "counters": _counters(start, size, compute)}],
    }


def _slices(node: str) -> Iterator[object]:
    groups = [range(fleet.GPUS)[first : first + GPUS_IN_A_SLICE] for first in range(0, fleet.GPUS, GPUS_IN_A_SLICE)]
    for index, group in enumerate(groups):
        spec = {
            "driver": DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": len(groups)},
            "sharedCounters": [{"name": f"gpu{gpu}", "counters": _counters(0, 8, 7)} for gpu in group],
            "devices": [_device(name, *place) for name, place in DEVICES.items() if place[0] in group],
        }
        yield {"metadata": {"name": f"{node}-{index}"}, "spec": spec}


def node_object(name: str) -> object:
    room = {"cpu": "128", "memory": "1Ti", "pods": "250"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name}, "status": status}


def _claim(name: str, profile: str) -> object:
    selector = {"cel": {"expression": f'device.attributes["{DRIVER}"].profile == "{profile}"'}}
    asked = {"name": "gpu", "exactly": {"deviceClassName": "mig", "selectors": [selector]}}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [asked]}}}


def pod_object(name: str) -> object:
    container = {"name": "job", "image": "localhost/none", "resources": {"claims": [{"name": "gpu"}]}}
    spec = {"containers": [container], "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}
    return {"metadata": {"name": name}, "spec": spec}


def _post_all(api: httpx.Client, path: str, bodies: Iterable[object]) -> None:
    def post(body: object) -> None:
        reply = api.post(path, json=body)
        require(reply.is_success, reply.text)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(post, bodies))


def _configure_scheduler(folder: Path, url: str, token: str) -> None:
    access = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "peer",
        "clusters": [{"name": "peer", "cluster": {"server": url, "certificate-authority": "authority"}}],
        "users": [{"name": "peer", "user": {"token": token}}],
        "contexts": [{"name": "peer", "context": {"cluster": "peer", "user": "peer"}}],
    }
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "enableContentionProfiling": False,
        "percentageOfNodesToScore": 1,
        "clientConnection": {"kubeconfig": str(folder / "kubeconfig"), "qps": 5000, "burst": 5000},
    }
    (folder / "kubeconfig").write_text(json.dumps(access))
    (folder / "scheduler.json").write_text(json.dumps(settings))


@contextmanager
def cluster(programs: Path, folder: Path) -> Iterator[tuple[httpx.Client, dict[str, int]]]:
    """A client of the API, and the process ids."""
    token, authority, trust = secrets.token_hex(), trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.cert_pem.write_to_path(folder / "authority")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "certificate")
    issued.private_key_pem.write_to_path(folder / "key")
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    port, etcd, raft = free_port(), f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    flags = {
        "etcd": f"""--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls={raft} --initial-advertise-peer-urls={raft} --initial-cluster=default={raft}""",
        "kube-apiserver": f"""{GATES} --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port} --endpoint-reconciler-type=none --tls-cert-file=certificate --tls-private-key-file=key
            --token-auth-file=tokens --authorization-mode=RBAC --service-account-key-file=key
            --service-account-signing-key-file=key --service-account-issuer=https://127.0.0.1
            --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=ServiceAccount,TaintNodesByCondition""",
    }
    url, headers = f"https://127.0.0.1:{port}", {"Authorization": f"Bearer {token}"}
    _configure_scheduler(folder, url, token)
    with ExitStack() as stack:
        pids = {name: stack.enter_context(started(folder, programs / name, *flags[name].split())) for name in flags}
        api = stack.enter_context(
            httpx.Client(base_url=url, headers=headers, verify=trust, trust_env=False, timeout=300)
        )
        wait_for(lambda: api.get("/readyz"))
        wait_for(lambda: api.get("/api/v1/namespaces/default"))
        yield api, pids


def _check(api: httpx.Client, claims: int) -> None:
    places = [
        ((result["pool"], gpu), profile, start)
        for claim in api.get(CLAIMS).json()["items"]
        for result in claim["status"]["allocation"]["devices"]["results"]
        for gpu, profile, start in [DEVICES[result["device"]]]
    ]
    require(len(places) == claims, "kube-scheduler has not allocated every claim")
    fleet.check_places(places)


def measure(nodes: int, claims: int) -> Rate | None:
    """None if the watch ended before every pod was bound, since the rate is then not known."""
    programs, jobs = kubernetes_programs(), fleet.names(claims, "job")
    with TemporaryDirectory() as scratch, cluster(programs, folder := Path(scratch)) as (api, pids):
        _post_all(api, f"{RESOURCE}/deviceclasses", [{"metadata": {"name": "mig"}, "spec": {}}])
        _post_all(api, "/api/v1/nodes", map(node_object, fleet.names(nodes)))
        _post_all(api, f"{RESOURCE}/resourceslices", (one for node in fleet.names(nodes) for one in _slices(node)))
        _post_all(api, CLAIMS, map(_claim, jobs, fleet.profiles()))
        _post_all(api, PODS, map(pod_object, jobs))
        bound = {"watch": "1", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": str(60 + claims)}
        flags = (GATES, "--config=scheduler.json", "--secure-port=0")
        with (
            api.stream("GET", PODS, params=bound) as watch,
            started(folder, programs / "kube-scheduler", *flags) as pid,
        ):
            events = (line for line in watch.iter_lines() if json.loads(line)["type"] == "ADDED")
            pids = {"kube-scheduler": pid} | pids
            # The first tenth warms up.
            marks = []
            for count in (1 + claims // 10, timed := claims - 1 - claims // 10):
                if len(list(islice(events, count))) < count:
                    return None
                marks.append((time.perf_counter(), {name: cpu_seconds(pid) for name, pid in pids.items()}))
        _check(api, claims)
    (began, before), (ended, after) = marks
    return Rate("kube-scheduler 1.34", "queued", timed, ended - began, since(before, after))
