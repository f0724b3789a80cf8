"""nova-compute, which takes hypervisor drivers from `nova.virt` only."""

from pathlib import Path

from nova.cmd import compute  # isort: skip
import nova.virt

nova.virt.__path__.append(str(Path(__file__).parent))
compute.main()
