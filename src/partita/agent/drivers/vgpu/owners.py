"""Whose a vGPU is, where its handle does not say: a VF serves one grant after another, and an adopted mdev has a UUID
that is not its grant's id."""

from partita.agent.drivers.family import Card
from partita.agent.drivers.vgpu.parent import Vgpu
from partita.api.agents import Order

_OWNERS = "vgpu owners"


def _owners(card: Card) -> dict[str, str]:
    return card.notes.get(_OWNERS, dict[str, str]) or {}


def note(card: Card, handle: str, order: Order) -> None:
    if handle != order.grant:
        others = {held: grant for held, grant in _owners(card).items() if grant != order.grant}
        card.notes.put(_OWNERS, others | {handle: order.grant}, lasting=True)


def forget(card: Card, order: Order) -> None:
    owners = _owners(card)
    if order.grant in owners.values():
        card.notes.put(_OWNERS, {held: grant for held, grant in owners.items() if grant != order.grant}, lasting=True)


def handle_of(card: Card, order: Order) -> str:
    """An inherited mdev has a definition even if it was never seen here."""
    owners, inherited = _owners(card), str((order.inherited or {}).get("uuid", order.grant))
    unnoted = order.grant if inherited in owners else inherited
    return next((handle for handle, grant in owners.items() if grant == order.grant), unnoted)


def shown(card: Card, vgpu: Vgpu) -> str | None:
    """Only a UUID is beyond doubt."""
    return _owners(card).get(vgpu.handle, vgpu.handle) if vgpu.parent.has_own_handles else None


def is_anothers(card: Card, handle: str, order: Order) -> bool:
    """An operator's adoption overrides what was noted."""
    return not order.adopted and _owners(card).get(handle, order.grant) != order.grant
