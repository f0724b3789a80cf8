"""The scenarios' hardware. `judge` has the same cards' rules, written down separately."""

import json

A100, VGPU, FPGA = "nvidia-a100-40gb", "vgpu-card", "four-slot-fpga"
# Too many types for the counters of one slice, so the card is cut again for what is asked.
VGPU_TYPES = {"vgpu-1q": 24, "vgpu-2q": 12, "vgpu-3q": 8, "vgpu-4q": 6, "vgpu-6q": 4, "vgpu-12q": 2, "vgpu-24q": 1}

_MODELS = [
    {
        "name": VGPU,
        "kind": "gpu",
        "profiles": {
            name: {"layout": name, "max": most, "for": "vm", "attributes": {"type_id": name}}
            for name, most in VGPU_TYPES.items()
        },
    },
    {
        "name": FPGA,
        "kind": "fpga",
        "slots": 4,
        "profiles": {
            "chip": {"layout": "chip", "max": 1},
            "small": {"layout": "four", "starts": "0-3", "region": "small"},
            "large": {"layout": "two", "size": 2, "starts": [0, 2], "region": "large"},
        },
    },
]
_BITSTREAMS = [
    {"name": "security", "region": "large", "functions": {"crypto": 2, "compress": 1}},
    {"name": "video", "region": "small", "functions": {"transcode": 1}},
    {"name": "radio", "region": "small", "functions": {"fec": 1}},
]


def fleet(*nodes, **cards):
    """Each of the nodes has these cards: by name, a model or all of a device's fields."""
    devices = [{"name": name} | (its if isinstance(its, dict) else {"model": its}) for name, its in cards.items()]
    return json.dumps(
        {"models": _MODELS, "bitstreams": _BITSTREAMS, "nodes": [{"name": one, "devices": devices} for one in nodes]}
    )
