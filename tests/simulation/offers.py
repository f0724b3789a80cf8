"""The promises about pools and offers, checked whenever the ledger's rows or Placement change."""

from collections import Counter

from .fleet import MODELS
from .rows import on_one_card

POOLS = ("cloud", "other-cloud")
_MODELS = {model.digest: model for model in MODELS.values()}


def wrong_pool(rows):
    """A preload is for no consumer, and may be in any pool."""
    for claim in rows.claims.values():
        for grant in () if claim.get("preloads") else (*claim.get("grants", ()), *claim.get("abandoned", ())):
            if ((pool := rows.place(grant)["pool"]) in POOLS) != ("consumer" in claim):
                return f"{claim['name']} holds a part of {grant['device_id']}, which is in the pool {pool}"
    strays = (offer for offer in rows.offers.values() if rows.place(offer)["pool"] not in POOLS)
    return next((f"{offer['device_id']} is native, and on offer" for offer in strays), None)


def granted_while_moving(before, rows):
    """Only for a commit that cancels no move, since a claim could come between that and a new one."""
    for key, grant in rows.grants.items():
        if key not in before.grants and "to" in (place := before.place(grant)) and place == rows.place(grant):
            return f"{grant['device_id']} got a grant while it was moving"
    return None


def offered_twice(rows, but):
    """Free offers must fit beside each other, and beside all that stays."""
    by_card = {}
    for claim in rows.claims.values():
        for grant in claim.get("grants", ()) if "consumer" in claim and claim["state"] != "releasing" else ():
            by_card.setdefault((grant["node"], grant["device_id"]), []).append(grant)
    for offer in rows.offers.values():
        if "holder" not in offer and offer["id"] not in but:
            shape = rows.providers[offer["provider"]]["shape"]
            part = offer | {"partition": {"profile": shape["profile"], "start": offer.get("start")}}
            part |= {"function": shape["function"]} if shape.get("shares") else {}
            by_card.setdefault((offer["node"], offer["device_id"]), []).append(part)
    for key, parts in by_card.items():
        if key in rows.devices and (what := on_one_card(parts, _MODELS[rows.devices[key]["report"]["model"]])):
            return f"{what} of {key[1]} is on offer, and also offered or granted as something else"
    return None


def oversold(rows, placement):
    offers = Counter(offer["provider"] for offer in rows.offers.values())
    for uuid, provider in placement.providers.items():
        if (capacity := sum(placement.capacity(uuid).values())) > offers[uuid]:
            return f"Placement would give {capacity} of {provider['name']}, and the ledger has {offers[uuid]} offers"
    return None


def disagreement(rows, placement):
    if leaving := next((offer for offer in rows.offers.values() if "withdrawal" in offer), None):
        return f"{leaving} is still being withdrawn"
    offers = Counter(offer["provider"] for offer in rows.offers.values())
    for uuid in dict.fromkeys([*placement.providers, *offers]):
        there, known = placement.providers.get(uuid), rows.providers.get(uuid)
        has = there and {name: n for name, n in placement.capacity(uuid).items() if n}
        if has != ({known["shape"]["resource_class"]: offers[uuid]} if offers[uuid] else {}):
            return f"Placement has {has} of {(known or there).get('label', uuid)}, and the ledger {offers[uuid]}"
        if has and (there["parent_provider_uuid"], there["traits"]) != (known["node"], known["shape"]["traits"]):
            return f"Placement has {there}, and the ledger {known}"
    held = {(grant["node"], grant["device_id"]) for grant in rows.grants.values()}
    held |= {(offer["node"], offer["device_id"]) for offer in rows.offers.values() if "holder" in offer}
    offered = {(offer["node"], offer["device_id"]) for offer in rows.offers.values()}
    obstructed = {(node, device) for node, device, _ in rows.foreign()}
    # A card stays closed while it has grants from a visit to another node.
    obstructed |= {key for key in rows.devices if any(key[1] == device for _, device in held)}
    for name, place in rows.memberships.items():
        key = tuple(name.split("/"))
        if "to" in place and key not in held:
            return f"{name} holds nothing, and is still moving"
        if place["pool"] in POOLS and key in rows.devices and key not in held | offered | obstructed:
            return f"{name} is idle, and nothing of it is on offer"
    return None
