"""Claims come and go while messages are lost or repeated, builds fail, agents crash and machines reboot."""

import asyncio
import random
from collections import Counter

import pytest

from partita.client import Unreachable
from support import Site, until

FLEET = """
models:
  - name: chip
    kind: fpga
    slots: 4
    profiles:
      small: {layout: four, starts: 0-3, region: small}
      large: {layout: two, size: 2, starts: [0, 2], region: large}
  - {name: clock, kind: clock, profiles: {vf: {max: 3}}}
bitstreams:
  - {name: a, region: large, functions: {crypto: 2, compress: 1}}
  - {name: b, region: small, functions: {fec: 1}}
nodes:
  - {name: "n{n}", count: 2, devices: [{model: nvidia-a100-40gb, count: 2}, {model: chip}, {model: clock}]}
"""
REQUESTS = [
    "1g.5gb",
    "2g.10gb",
    "3g.20gb",
    "whole",
    "vf",
    "small",
    *({"function": f} for f in ("crypto", "compress", "fec")),
]


class Lossy:
    def __init__(self, link, chance):
        self.link, self.chance = link, chance

    def __getattr__(self, name):
        async def call(*arguments):
            send, luck = getattr(self.link, name), self.chance.random()
            if luck < 0.05:
                raise Unreachable("the request was lost")
            reply = await send(*arguments)
            if luck < 0.1:
                raise Unreachable("the reply was lost")
            return await send(*arguments) if luck < 0.15 and name != "poll" else reply

        return call


def hardware(site):
    return {
        (node, device, made.present.handle): made
        for node, machine in site.machines.items()
        for device, card in machine.cards.items()
        for made in card.state.made.values()
    }


@pytest.mark.parametrize("seed", range(3))
async def test_nothing_in_use_is_disturbed_and_all_agrees_in_the_end(tmp_path, seed):
    chance = random.Random(seed)
    async with Site(tmp_path, FLEET, hold_back_seconds=0, silent_after_seconds=3) as site:
        everything = await site.free()
        claims, in_use = [], {}

        async def restart(node, reboot):
            await site.stop_agent(node)
            if reboot:
                site.machines[node].reboot()
                for name, places in in_use.items():
                    in_use[name] = {place: made for place, made in places.items() if place[0] != node}
            await site.start_agent(node, through=lambda link: Lossy(link, chance))

        for node, machine in site.machines.items():
            machine.faults.failure_rate, machine.faults.delay, machine.faults.chance = 0.1, 0.002, chance
            await restart(node, reboot=False)

        for _ in range(120):
            luck = chance.random()
            if luck < 0.55:
                reply = await site.ask(*chance.choices(REQUESTS, k=chance.choice([1, 1, 2])), wait=0.02)
                assert reply.status_code in (201, 409), reply.text
                if reply.status_code == 201:
                    claims.append(claim := reply.json())
                    if claim["state"] == "ready":
                        # Nothing marks these as busy, so only the agent's own care keeps them.
                        attached = [(claim["node"], g["attach"]) for g in claim["grants"]]
                        in_use[claim["name"]] = {
                            p: m for p, m in hardware(site).items() if (p[0], m.attach) in attached
                        }
                        assert len(in_use[claim["name"]]) == len(attached)
            elif luck < 0.9 and claims:
                claim = claims.pop(chance.randrange(len(claims)))
                in_use.pop(claim["name"], None)
                await site.release(claim, wait=0)
            else:
                await restart(chance.choice(list(site.machines)), reboot=luck > 0.97)
            now = hardware(site)
            owners = Counter(place for places in in_use.values() for place in places)
            assert max(owners.values(), default=1) == 1
            assert all(now.get(place) is made for places in in_use.values() for place, made in places.items())

        for machine in site.machines.values():
            machine.faults.failure_rate = 0

        async def is_settled():
            listed = (await site.get("/v1/claims"))["items"]
            return all(claim["state"] in ("ready", "failed") and not claim["abandoned"] for claim in listed) and [
                listed
            ]

        (listed,) = await until(is_settled)
        assert {claim["id"] for claim in listed} == {claim["id"] for claim in claims}
        granted = sorted(repr((claim["node"], grant["attach"])) for claim in listed for grant in claim["grants"])
        assert granted == sorted(repr((place[0], made.attach)) for place, made in hardware(site).items())
        assert await asyncio.gather(*map(site.release, claims)) == [204] * len(claims)
        assert hardware(site) == {}
        for name, count in everything.items():
            await site.free_becomes(name, count)
        assert [event["why"] for event in await site.history() if "foreign" in event["why"]] == []


@pytest.mark.parametrize("seed", range(2))
async def test_ready_claims_never_share_a_unit_whatever_befalls_the_cards(tmp_path, seed):
    chance = random.Random(seed)
    async with Site(tmp_path, FLEET, rescans=True, hold_back_seconds=0, silent_after_seconds=3) as site:
        everything, claims = await site.free(), []
        for machine in site.machines.values():
            machine.faults.delay = 0.002
        for _ in range(150):
            luck, node = chance.random(), chance.choice(list(site.machines))
            machine = site.machines[node]
            device, card = chance.choice(list(machine.cards.items()))
            if luck < 0.45:
                reply = await site.ask(*chance.choices(REQUESTS, k=chance.choice([1, 2])), wait=0.01)
                assert reply.status_code in (201, 409), reply.text
                claims += [reply.json()] if reply.status_code == 201 else []
            elif luck < 0.7 and claims:
                await site.release(claims.pop(chance.randrange(len(claims))), wait=0)
            elif luck < 0.8:
                card.power_on()
            elif luck < 0.87:
                machine.set_fault(device, "too hot" if card.report.health == "ok" and chance.random() < 0.5 else None)
            elif luck < 0.96:
                machine.fail(chance.choice(["inspect", "finish", "remove"]), device, times=2)
            else:
                await site.restart_agent(node)
            listed = (await site.get("/v1/claims", state="ready"))["items"]
            attached = Counter(repr((claim["node"], grant["attach"])) for claim in listed for grant in claim["grants"])
            assert max(attached.values(), default=1) == 1

        for machine in site.machines.values():
            for device in machine.cards:
                machine.set_fault(device, None)

        async def agree():
            listed = (await site.get("/v1/claims"))["items"]
            granted = sorted(repr((claim["node"], grant["attach"])) for claim in listed for grant in claim["grants"])
            return granted == sorted(repr((place[0], made.attach)) for place, made in hardware(site).items())

        await until(agree)
        assert await asyncio.gather(*map(site.release, claims)) == [204] * len(claims)
        assert hardware(site) == {}
        for name, count in everything.items():
            await site.free_becomes(name, count)
