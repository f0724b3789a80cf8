"""The scenarios' hardware, and the groups of their device profiles. docs/openstack/scenarios.md describes them."""

import json

A = {"resources:VGPU": "1", "trait:CUSTOM_PARTITA_PROFILE_TYPE_A": "required"}
B = {"resources:VGPU": "1", "trait:CUSTOM_PARTITA_PROFILE_TYPE_B": "required"}

_GPU = {
    "name": "gpu",
    "kind": "gpu",
    "profiles": {"type-a": {"layout": "a", "max": 2}, "type-b": {"layout": "b", "max": 4}},
}
_FPGA = {
    "name": "two-slot-fpga",
    "kind": "fpga",
    "slots": 2,
    "profiles": {
        "whole": {"layout": "whole", "max": 1},
        "full": {"layout": "full", "size": 2, "starts": [0], "region": "full"},
        "half": {"layout": "halves", "starts": [0, 1], "region": "half"},
    },
}
_BITSTREAMS = [
    {"name": "ax1", "region": "full", "functions": {"AX1": 1}},
    {"name": "ax2", "region": "full", "functions": {"AX2": 1}},
    {"name": "ay", "region": "half", "functions": {"AY": 1}},
    {"name": "az", "region": "half", "functions": {"AZ": 2}},
]


def function(name, its_class="FPGA"):
    return {f"resources:{its_class}": "1", f"trait:CUSTOM_ACCELERATOR_FUNCTION_{name}": "required"}


def gpus(**counts):
    """By node."""
    nodes = [{"name": node, "devices": [{"model": "gpu", "count": count}]} for node, count in counts.items()]
    return json.dumps({"models": [_GPU], "nodes": nodes})


def fpgas(**devices):
    """By node: the further fields of its one FPGA."""
    nodes = [{"name": node, "devices": [{"model": _FPGA["name"], **its}]} for node, its in devices.items()]
    return json.dumps({"models": [_FPGA], "bitstreams": _BITSTREAMS, "nodes": nodes})
