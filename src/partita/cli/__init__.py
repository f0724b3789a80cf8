"""The commands, and the only place that wires parts together."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        # Here, because loading takes long enough to be interrupted.
        from partita.cli.app import run
    except KeyboardInterrupt:
        print("partita: interrupted.", file=sys.stderr)
        return 1
    return run(arguments)
