"""The hardware of a run, and what users ask of it."""

from msgspec import convert

from partita.core.model import Bitstream, Model
from partita.formats.builtin import builtin_models

_REGIONS = {
    "small": {"layout": "four", "starts": [0, 1, 2, 3], "region": "small"},
    "large": {"layout": "two", "size": 2, "starts": [0, 2], "region": "large"},
}
_VGPUS = {"24q": {"layout": "24q", "max": 2, "for": ["vm"]}, "12q": {"layout": "12q", "max": 4, "for": ["vm"]}}
MODELS = {
    "mig": builtin_models()["nvidia-a100-40gb"],
    "vgpu": convert({"name": "vgpu", "kind": "gpu", "profiles": _VGPUS}, Model),
    "fpga": convert({"name": "fpga", "kind": "fpga", "slots": 4, "profiles": _REGIONS}, Model),
    "clock": convert({"name": "clock", "kind": "clock", "profiles": {"vf": {"max": 3}}}, Model),
}
BITSTREAMS = [Bitstream("security", "large", {"crypto": 2, "compress": 1}), Bitstream("radio", "small", {"fec": 1})]

# What an empty card has room for, counted by hand.
ROOM = {
    "mig": {"1g.5gb": 7, "2g.10gb": 3, "3g.20gb": 2, "whole": 1},
    "vgpu": {"24q": 2, "12q": 4},
    "fpga": {"small": 4, "large": 2, "crypto": 4, "compress": 2, "fec": 4},
    "clock": {"vf": 3},
}


def request_for(name):
    return {"function" if any(name in one.functions for one in BITSTREAMS) else "profile": name}
