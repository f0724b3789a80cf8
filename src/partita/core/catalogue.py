"""Adding models and bitstreams."""

from collections.abc import Iterable

from partita.core.changes import Context
from partita.core.errors import InUse
from partita.core.fleet import Fleet
from partita.core.model import Bitstream, Model, check_model


def add_model(fleet: Fleet, context: Context, model: Model) -> bool:
    """False if the ledger has it already."""
    check_model(model)
    if model.digest in fleet.models:
        return False
    fleet.put_model(model)
    fleet.record(context, "model-added", f"{model.name} is {model.digest}")
    return True


def add_bitstreams(fleet: Fleet, context: Context, bitstreams: Iterable[Bitstream]) -> None:
    """Add or replace them all, or none."""
    changed = [bitstream for bitstream in bitstreams if fleet.bitstreams.get(bitstream.name) != bitstream]
    replaced = {bitstream.name for bitstream in changed if bitstream.name in fleet.bitstreams}
    for claim in fleet.claims.values() if replaced else ():
        for grant in claim.every_grant():
            if grant.bitstream in replaced:
                raise InUse(f"The bitstream {grant.bitstream} cannot change while the claim {claim.name} uses it.")
    for bitstream in changed:
        fleet.put_bitstream(bitstream)
        functions = ", ".join(f"{n} {function}" for function, n in bitstream.functions.items())
        what = "bitstream-changed" if bitstream.name in replaced else "bitstream-added"
        fleet.record(context, what, f"{bitstream.name} gives {functions} in a {bitstream.region} region")
