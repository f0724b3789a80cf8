"""What Nova could not attach, as far as that is known before a build. It takes managed PCI functions and mdevs."""

from partita.openstack.cards import Card

# A group that requires this trait gets two requests for each unit, one for each PCI function.
TWO_FUNCTIONS = "CUSTOM_FPGA_XILINX"

_VGPU_INTERFACES = {
    "vendor-vfio": "its vGPUs are VFs that must stay on the vendor's driver, and Nova rebinds every PCI function",
    "platform-mdev": "its mdevs have a parent that is not on PCI, and Nova names a parent by its PCI address",
    "unknown": "whether its vGPUs are mdevs shows only once it has had VFs; enable them once with `sriov-manage -e`",
}


def why_never(card: Card, profile: str) -> str | None:
    """Why neither the profile nor any function in it can reach Nova."""
    its, driver = card.model.profiles[profile], card.facts.vfio_driver
    if its.layout == "mig":
        return "a MIG instance is neither a PCI function nor an mdev; a VM needs a vGPU type that MIG backs"
    if "vm" not in its.uses:
        return "it is only for processes on the host"
    if card.is_mediated(profile):
        if card.facts.vgpu_interface is None and "vfs" in its.consumes:
            return "its vGPUs are on VFs, and its agent is too old to say whether they are mdevs"
        return _VGPU_INTERFACES.get(card.facts.vgpu_interface or "")
    if driver not in (None, "vfio-pci"):
        return f"it must stay on {driver}, and Nova lets libvirt choose the driver"
    return None


def why_not_bare(card: Card, profile: str) -> str | None:
    """Why it cannot reach Nova with no function chosen."""
    if card.is_whole(profile):
        needed, attached = functions_needed(card), 2 if (card.kind, card.vendor) == ("fpga", "xilinx") else 1
    else:
        needed, attached = card.model.profiles[profile].units or 1, 1
    return f"it has {needed} PCI functions, and Nova would attach {attached}" if needed > attached else None


def functions_needed(card: Card) -> int:
    """Of a whole card. A GPU works without its audio and USB functions."""
    return 1 if card.kind == "gpu" else card.functions
