"""For virtual machines. Only addresses and UUIDs of the right form are printed, so nothing needs escaping."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from partita.formats.attach.details import Held, Part, Unattachable

ADDRESS = r"(?i)[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]"
UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DEVICE_API = "vfio-(pci|ccw|ap)"


class _Device(NamedTuple):
    part: Part
    # A PCI address or an mdev's UUID.
    source: str
    # Only an mdev has one.
    api: str | None = None

    @property
    def id(self) -> str:
        """Unique on the host, so several claims can go to one VM."""
        return f"partita-{re.sub('[:.]', '-', self.source)}"

    @property
    def is_vendor_vfio(self) -> bool:
        return self.part.attach.get("vendor_vfio") is True


def _devices(held: Held) -> Iterator[_Device]:
    for part in held.parts:
        if part.use != "vm":
            others = " To attach only another grant, give its number." * any(p.use == "vm" for p in held.parts)
            raise Unattachable(
                f"The claim {held.name} holds {part.label} for the host, so a VM cannot take it. "
                f"Use the format cdi or env, or make a claim `for` vm.{others}"
            )
        if part.type == "pci":
            key, pattern, api = "addresses" if part.texts("addresses") else "address", ADDRESS, None
        elif part.type == "mdev":
            key, pattern, api = "uuid", UUID, next(iter(part.matching("device_api", _DEVICE_API)), "vfio-pci")
        else:
            raise Unattachable(
                f"A VM takes PCI functions and mediated devices, and {part.label} is of the type {part.type!r}. "
                "Use the format cdi or env."
            )
        if not (sources := part.matching(key, pattern)):
            raise part.malformed(key, None)
        yield from (_Device(part, source.lower(), api) for source in sources)


def libvirt(held: Held) -> str:
    """One element a line, since `virsh attach-device` takes one at a time."""
    return "".join(f"{_hostdev(device)}\n" for device in _devices(held))


def _hostdev(device: _Device) -> str:
    if device.api:
        kind, address = f"type='mdev' model='{device.api}'", f"uuid='{device.source}'"
    else:
        # Without 0x, libvirt reads slot 10 as ten.
        numbers = zip(("domain", "bus", "slot", "function"), re.split("[:.]", device.source), strict=True)
        kind, address = "type='pci'", " ".join(f"{name}='0x{number}'" for name, number in numbers)
    # The agent binds drivers, so libvirt must not. It drops an alias that lacks `ua-`.
    return (
        f"<hostdev mode='subsystem' {kind} managed='no'>"
        f"<source><address {address}/></source><alias name='ua-{device.id}'/></hostdev>"
    )


def qemu(held: Held) -> str:
    return "".join(f"-device {_qemu_device(device)},id={device.id}\n" for device in _devices(held))


def _qemu_device(device: _Device) -> str:
    if device.api:
        return f"{device.api},sysfsdev=/sys/bus/mdev/devices/{device.source}"
    # `host=` takes no domain above ffff.
    if device.is_vendor_vfio or device.source.index(":") > 4:
        return f"vfio-pci,sysfsdev=/sys/bus/pci/devices/{device.source}"
    return f"vfio-pci,host={device.source}"


def xen(held: Held) -> str:
    devices = list(_devices(held))
    for device in devices:
        if device.api or device.is_vendor_vfio:
            what = "is a mediated device" if device.api else "must stay on its vendor's driver"
            raise Unattachable(
                f"Xen takes only PCI functions on pciback, and {device.part.label} {what}. "
                "Use the format libvirt or qemu with KVM, or claim a whole card or a VF."
            )
    return f"pci = [ {', '.join(repr(device.source) for device in devices)} ]\n"
