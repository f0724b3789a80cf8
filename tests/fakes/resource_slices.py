"""Made-up cards to import: as NVIDIA's DRA driver, the example driver and Partita's publish them, and as templates."""

from msgspec.structs import replace

from partita.core.offline import OfflineFleet
from partita.core.pools import Pool
from partita.kubernetes.slices import slices_of

NVIDIA, EXAMPLE = "gpu.nvidia.com", "gpu.example.com"
ENGINES = ("multiprocessors", "copy-engines", "decoders", "jpeg-engines", "ofa-engines")
# An A100's profiles: memory in MiB, engines, memory slices, starts.
MIG = {
    "1g.5gb": (4864, (14, 1, 0, 0, 0), 1, range(7)),
    "1g.5gb+me": (4864, (14, 1, 1, 1, 1), 1, range(7)),
    "1g.10gb": (9856, (14, 1, 1, 0, 0), 2, (0, 2, 4, 6)),
    "2g.10gb": (9856, (28, 2, 1, 0, 0), 2, (0, 2, 4)),
    "3g.20gb": (19968, (42, 3, 2, 0, 0), 4, (0, 4)),
    "4g.20gb": (19968, (56, 4, 2, 0, 0), 4, (0,)),
    "7g.40gb": (40192, (98, 7, 5, 1, 1), 8, (0,)),
}


def values(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def device(name, attributes=None, capacity=None, consumes=None, **fields):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in (attributes or {}).items()}
    consumed = [{"counterSet": one, "counters": values(amounts)} for one, amounts in (consumes or {}).items()]
    optional = {"attributes": typed, "capacity": values(capacity or {}), "consumesCounters": consumed}
    return {"name": name} | {key: value for key, value in optional.items() if value} | fields


def pool(node, devices, sets=None, *, driver=EXAMPLE, later=False, generation=1):
    """Its slices. After 1.34 the counters have one of their own."""
    counters = {"sharedCounters": [{"name": n, "counters": values(one)} for n, one in sets.items()]} if sets else {}
    contents = [{"devices": devices}, counters] if later and sets else [{"devices": devices} | counters]
    pool = {"name": node, "generation": generation, "resourceSliceCount": len(contents)}
    return [wrapped({"driver": driver, "nodeName": node, "pool": dict(pool)} | content) for content in contents]


def wrapped(spec):
    metadata = {"name": "a-slice", "creationTimestamp": "2026-01-02T03:04:05Z", "resourceVersion": "530"}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}


def listed(*pools):
    return {"apiVersion": "v1", "items": [one for pool in pools for one in pool], "kind": "List", "metadata": {}}


def _of_card(n, product="NVIDIA A100-SXM4-40GB"):
    bus = {"resource.kubernetes.io/pciBusID": f"0000:{n + 16:02x}:00.0"}
    return {"productName": product, "brand": "Nvidia", "driverVersion": {"version": "580.82.7"}} | bus


def whole_gpu(node, n, product="NVIDIA A100-SXM4-40GB", memory="40Gi", **fields):
    attributes = _of_card(n, product) | {"type": "gpu", "uuid": f"GPU-{node}-{n}"}
    return device(f"gpu-{n}", attributes, {"memory": memory}, **fields)


def _mig(node, n, profile, start, more, capacity, consumes=None):
    memory, engines, _, _ = MIG[profile]
    name = f"gpu-{n}-mig-{profile.replace('.', '').replace('+', '-')}-{list(MIG).index(profile)}-{start}"
    attributes = _of_card(n) | {"type": "mig", "profile": profile, "parentUUID": f"GPU-{node}-{n}"} | more
    return device(name, attributes, {"memory": f"{memory}Mi", "multiprocessors": engines[0]} | capacity, consumes)


def static_mig(node, n, profile, start):
    slices = {f"memorySlice{start + i}": 1 for i in range(MIG[profile][2])}
    return _mig(node, n, profile, start, {"uuid": f"MIG-{node}-{n}-{start}"}, slices)


def partitionable(node, cards, *, later=False):
    def amounts(profile, start):
        memory, engines, size, _ = MIG[profile]
        slices = {f"memory-slice-{start + i}": 1 for i in range(size)}
        return {"memory": f"{memory}Mi", "encoders": 0, **dict(zip(ENGINES, engines, strict=True)), **slices}

    sets, devices = {}, []
    for n in range(cards):
        sets[name := f"gpu-{n}-counter-set"] = amounts("7g.40gb", 0)
        devices.append(whole_gpu(node, n, consumes={name: sets[name]}))
        places = [(profile, start) for profile, (*_, starts) in MIG.items() for start in starts]
        devices += [_mig(node, n, *place, {}, {}, {name: amounts(*place)}) for place in places]
    return pool(node, devices, sets, driver=NVIDIA, later=later)


def example(node, cards, partitions=0):
    sets, devices = {}, []
    for n in range(cards):
        attributes = {"index": n, "uuid": f"gpu-{node}-{n}", "model": "LATEST-GPU-MODEL"}
        whole = {"memory": "80Gi", "compute": 100}
        if not partitions:
            devices.append(device(f"gpu-{n}", attributes, whole))
            continue
        sets[name := f"gpu-{n}-counters"] = whole
        share = {"memory": f"{80 // partitions}Gi", "compute": 100 // partitions}
        for j in range(partitions):
            devices.append(device(f"gpu-{n}-partition-{j}", attributes | {"partition": j}, share, {name: share}))
        devices.append(device(f"gpu-{n}-full", attributes | {"full": True}, whole, {name: whole}))
    return pool(node, devices, sets, later=True)


OWN = """
models:
  - {name: vgpu, kind: gpu, profiles: {a: {layout: a, max: 2, for: vm}, b: {layout: b, max: 4, for: vm}}}
  - {name: lesser, extends: nvidia-a30, profiles: {1g.6gb: {max: 3}}}
  - name: card
    kind: fpga
    slots: 3
    counters: {dma: 2}
    profiles:
      whole: {layout: whole, max: 1}
      third: {layout: thirds, starts: 0-2, region: r, consumes: {dma: 1}}
bitstreams:
  - {name: aes, region: r, functions: {crypto: 2}}
  - {name: zip, region: r, functions: {compress: 1}}
nodes:
  - name: a
    devices:
      - {model: nvidia-a100-40gb, count: 2, attributes: {numa: 1, pcie_root: pci0}}
      - {model: nvidia-a30, layouts: mig}
      - {model: vgpu}
      - {model: lesser}
      - {model: card}
      - {model: card, programming: fixed, loaded: [{profile: third, start: 1, bitstream: aes}]}
"""


def published(fleet, abilities):
    nodes = {name: [replace(card, pool="k") for card in cards] for name, cards in fleet.nodes.items()}
    offline = OfflineFleet(fleet.models.values(), fleet.bitstreams.values(), {})
    offline.fleet.pools.put("k", Pool("k", "kubernetes"))
    offline.report("a", nodes["a"])
    return [wrapped(spec) for spec in slices_of(offline.fleet, offline.fleet.nodes["a"], abilities).slices.values()]


TEMPLATED = """\
sharedAttributeGroups:
- name: common
  attributes: [{name: maker, string: acme}, {name: tier, int: 1}]
sharedCapacityTemplates:
- name: board
  capacities:
  - {name: cores, quantity: "5"}
  - {name: banks, intRange: 0-3}
deviceTemplates:
- name: base
  sharedAttributeGroups: [common]
  attributes: [{name: profile, string: half}]
  sharedCapacitiesConsumed:
  - {sharedCapacityTemplateName: board, capacities: [{name: cores, quantity: "2"}, {name: banks, intRange: 0-1}]}
- name: high
  deviceTemplateName: base
  sharedCapacitiesConsumed:
  - {sharedCapacityTemplateName: board, capacities: [{name: banks, intRange: 2-3}]}
devices:
- {name: low, deviceTemplateName: base, sharedCapacityInstances: &npu [{templateName: board, instanceName: npu-0}]}
- {name: high, deviceTemplateName: high, sharedCapacityInstances: *npu, attributes: [{name: tier, int: 2}]}
- name: greedy
  sharedCapacityInstances: *npu
  sharedCapacitiesConsumed: [{sharedCapacityTemplateName: board, capacities: [{name: cores, quantity: 3}]}]
- {name: other, deviceTemplateName: high, sharedCapacityInstances: [{templateName: board, instanceName: npu-1}]}
"""
