"""The commands, and the only place that wires parts together."""

from partita.cli.app import main

__all__ = ["main"]
