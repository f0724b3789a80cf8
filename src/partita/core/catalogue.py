"""Adding models, and adding and deleting bitstreams."""

from collections.abc import Collection, Iterable

from partita.core.changes import Context
from partita.core.errors import InUse, Invalid, NameTaken
from partita.core.fleet import Fleet
from partita.core.model import DIGEST_PREFIX, Bitstream, Model, check_model


def find_model(fleet: Fleet, name: str) -> Model | None:
    """By digest or by name. A stored model may be named like a digest, and must not stand in for that one."""
    return (fleet.models if name.startswith(DIGEST_PREFIX) else fleet.newest_models).get(name)


def add_model(fleet: Fleet, context: Context, model: Model) -> bool:
    """False if the ledger has it already."""
    old = fleet.models.get(model.digest)
    if old is None:
        check_model(model)
    if old is None or (old.reported and not model.reported):
        fleet.put_model(model)
        fleet.record(context, "model-added", f"{model.name} is {model.digest}")
    return old is None


def add_bitstreams(fleet: Fleet, context: Context, bitstreams: Collection[Bitstream]) -> None:
    """Add or replace them all, or none. These have no files."""
    for bitstream in bitstreams:
        if bitstream.file:
            raise Invalid(f"{bitstream.name} gets a file only by an upload", ("file",))
        if (old := fleet.bitstreams.get(bitstream.name)) and old.file:
            raise NameTaken(f"The bitstream {old.name} has a file, which would be lost. Delete it first.")
    _put(fleet, context, bitstreams)


def upload_bitstream(fleet: Fleet, context: Context, bitstream: Bitstream, replace: bool) -> bool:
    """Once its file is stored. False if the catalogue had that name."""
    assert bitstream.file is not None
    old = fleet.bitstreams.get(bitstream.name)
    if old and _checksum(old) not in (None, bitstream.file.checksum) and not replace:
        raise NameTaken(f"The bitstream {old.name} is another file. Choose another name, or ask to replace it.")
    _put(fleet, context, [bitstream])
    return old is None


def delete_bitstream(fleet: Fleet, context: Context, name: str) -> None:
    bitstream = fleet.bitstream(name)
    _check_unused(fleet, {name}, "be deleted")
    fleet.drop_bitstream(bitstream)
    fleet.record(context, "bitstream-deleted", f"{name} is no longer in the catalogue")


def _put(fleet: Fleet, context: Context, bitstreams: Iterable[Bitstream]) -> None:
    changed = [(fleet.bitstreams.get(new.name), new) for new in bitstreams if fleet.bitstreams.get(new.name) != new]
    _check_unused(fleet, {old.name for old, new in changed if old and _essence(old) != _essence(new)}, "change")
    for old, new in changed:
        fleet.put_bitstream(new)
        functions = ", ".join(f"{n} {function}" for function, n in new.functions.items())
        why = f"{new.name} gives {functions} in a {new.region} region"
        if new.file:
            why += f"; its file is {new.file.checksum}" + (f", signed by {new.file.signer}" if new.file.signer else "")
        fleet.record(context, "bitstream-changed" if old else "bitstream-added", why)


def _checksum(bitstream: Bitstream) -> str | None:
    return bitstream.file.checksum if bitstream.file else None


def _essence(bitstream: Bitstream) -> object:
    """What a grant depends on. Tags, properties and the signature can change under it."""
    return bitstream.region, bitstream.functions, bitstream.id, _checksum(bitstream)


def _check_unused(fleet: Fleet, names: Collection[str], change: str) -> None:
    for claim in fleet.claims.values() if names else ():
        for grant in claim.every_grant():
            if grant.bitstream in names:
                raise InUse(f"The bitstream {grant.bitstream} cannot {change} while the claim {claim.name} uses it.")
