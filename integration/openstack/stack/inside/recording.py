"""Nova's fake hypervisor, which also writes down the accelerators that it is told to attach."""

import json
from pathlib import Path

from nova.virt import fake


def _record(instance, action, accel_info):
    with Path("guests", instance.uuid).open("a") as file:
        file.write(json.dumps({"action": action, "requests": accel_info or []}) + "\n")


class Driver(fake.FakeDriverWithoutFakeNodes):
    def spawn(self, context, instance, *arguments, accel_info=None, **options):
        _record(instance, "spawn", accel_info)
        super().spawn(context, instance, *arguments, accel_info=accel_info, **options)

    def reboot(self, context, instance, network_info, reboot_type, *arguments, accel_info=None, **options):
        _record(instance, "reboot", accel_info)
        super().power_on(context, instance, network_info)

    def power_on(self, context, instance, network_info, block_device_info=None, accel_info=None, share_info=None):
        _record(instance, "power_on", accel_info)
        super().power_on(context, instance, network_info, block_device_info, accel_info, share_info)
