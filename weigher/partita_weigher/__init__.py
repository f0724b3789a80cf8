"""Prefers hosts where an FPGA function is already loaded. `weigher` is the only part that imports Nova."""
