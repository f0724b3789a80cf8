"""What the API server accepts of ResourceSlices, and what kube-scheduler can pick. It calls nothing in Partita."""

import re
from collections import Counter

LABEL = re.compile(r"(?=.{1,63}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?")
SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
QUALIFIED = re.compile(r"(resource\.kubernetes\.io/)?[A-Za-z_][A-Za-z0-9_]{0,31}")
SEMVER = re.compile(r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}")
SCALES = (
    {"": 1} | {s: 1000**n for n, s in enumerate("kMGTPE", 1)} | {f"{s}i": 1024**n for n, s in enumerate("KMGTPE", 1)}
)


def number(counter):
    digits, suffix = re.fullmatch(r"(\d+)(\w*)", counter["value"]).groups()
    return int(digits) * SCALES[suffix]


def validate(slices, abilities):
    is_old = abilities.layout == "1.34"
    names = [device["name"] for spec in slices.values() for device in spec.get("devices", ())]
    every_set = [one for spec in slices.values() for one in spec.get("sharedCounters", ())]
    assert len(set(names)) == len(names)
    assert len({one["name"] for one in every_set}) == len(every_set)
    assert abilities.counters or not every_set
    for name, spec in slices.items():
        devices, sets = spec.get("devices", []), spec.get("sharedCounters", [])
        assert SUBDOMAIN.fullmatch(name)
        assert SUBDOMAIN.fullmatch(spec["nodeName"])
        assert spec["pool"] == {"name": spec["nodeName"], "resourceSliceCount": len(slices)}
        assert len(devices) <= 128
        for one in sets:
            assert 1 <= len(one["counters"]) <= 32
            assert all(map(LABEL.fullmatch, (one["name"], *one["counters"])))
        if is_old:
            assert sum(len(one["counters"]) for one in sets) <= 32
            assert sum(len(one["counters"]) for d in devices for one in d.get("consumesCounters", ())) <= 1024
        else:
            assert bool(devices) != bool(sets)
            assert len(sets) <= 8
            assert len(devices) <= 64 or not any("taints" in d or "consumesCounters" in d for d in devices)
        for device in devices:
            _validate_device(
                device, {one["name"]: one["counters"] for one in (sets if is_old else every_set)}, abilities
            )


def _validate_device(device, sets, abilities):
    attributes, capacity, consumed = (
        device["attributes"],
        device.get("capacity", {}),
        device.get("consumesCounters", []),
    )
    assert LABEL.fullmatch(device["name"])
    assert len(attributes) + len(capacity) <= 32
    assert all(map(QUALIFIED.fullmatch, (*attributes, *capacity)))
    assert all(number(one) < 2**63 for one in capacity.values())
    for typed in attributes.values():
        ((kind, value),) = typed.items()
        assert type(value) is {"int": int, "bool": bool, "string": str, "version": str}[kind]
        assert len(str(value).encode()) <= 64
        assert kind != "version" or SEMVER.fullmatch(value)
        assert kind != "int" or -(2**63) <= value < 2**63
    assert len(consumed) <= 2
    assert len({one["counterSet"] for one in consumed}) == len(consumed)
    assert all(one["counters"] and one["counters"].keys() <= sets[one["counterSet"]].keys() for one in consumed)
    assert abilities.taints or "taints" not in device
    assert abilities.binding_conditions == ("bindingConditions" in device) == ("bindingFailureConditions" in device)


class Scheduler:
    def __init__(self, slices):
        self.devices = {device["name"]: device for spec in slices.values() for device in spec.get("devices", ())}
        self.sizes = {
            (one["name"], name): number(counter)
            for spec in slices.values()
            for one in spec.get("sharedCounters", ())
            for name, counter in one["counters"].items()
        }
        self.takes = {
            name: {
                (one["counterSet"], counter): number(amount)
                for one in device.get("consumesCounters", ())
                for counter, amount in one["counters"].items()
            }
            for name, device in self.devices.items()
        }

    def left(self, allocated):
        left = Counter(self.sizes)
        for name in allocated:
            left.subtract(self.takes[name])
        return left

    def free(self, allocated=(), **wanted):
        """The devices that it could pick next, in the order in which it tries them."""
        left = self.left(allocated)
        return [
            name
            for name, device in self.devices.items()
            if name not in allocated
            and "taints" not in device
            and all(amount <= left[counter] for counter, amount in self.takes[name].items())
            and all(self.value(name, key) == value for key, value in wanted.items())
        ]

    def value(self, name, key):
        return next(iter(self.devices[name]["attributes"].get(key, {}).values()), None)
