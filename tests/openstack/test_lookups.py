"""What a look-up leaves on offer, and a bind that finds no offer."""

import asyncio
import socket

from fakes.nova_client import ARQS, REGION, TYPE_A, TYPE_B, fault, new_uuid, nova_of, steps
from partita.openstack.cloud import load_cloud
from partita.server.settings import OpenStackSettings
from support import gpu, until


async def with_both_types(nova):
    await nova.add_profile("a", TYPE_A)
    await nova.add_profile("b", TYPE_B)


async def test_a_pin_keeps_its_unit_until_the_bind_and_a_deletion_frees_the_card(tmp_path):
    async with nova_of(tmp_path) as nova:
        await with_both_types(nova)
        for_a = await nova.schedule("a")
        assert await nova.schedule("b") is None
        server, (arq,) = new_uuid(), await nova.create("a")
        await nova.call("PATCH", ARQS, {arq: steps(for_a, server)})
        assert await nova.schedule("b") is None

        await nova.call("DELETE", ARQS, instance=server)
        _, (arq,) = await nova.boot("b")
        await nova.becomes(arq, state="Bound")
        assert [made.present.profile for made in nova.site.made("host")] == ["type-b"]


async def test_a_pin_that_no_bind_follows_ends(tmp_path):
    async with nova_of(tmp_path, openstack=OpenStackSettings(pin_seconds=0.2)) as nova:
        await with_both_types(nova)
        assert await nova.schedule("a")
        await until(lambda: nova.schedule("b"))


async def test_a_persons_look_up_changes_nothing(tmp_path):
    async with nova_of(tmp_path) as nova:
        await with_both_types(nova)
        token = (await nova.site.http.post("/v1/tokens", json={"name": "r", "role": "reader"})).json()["secret"]
        assert await nova.using(token).schedule("b") is None
        assert not nova.site.ledger.peek().pins


async def test_an_overshoot_is_served_from_other_capacity_or_refused_in_the_patch(tmp_path):
    async with nova_of(tmp_path) as nova:
        await with_both_types(nova)
        for_a = await nova.offered(TYPE_A)
        server, _ = await nova.boot("b")
        (arq,) = await nova.create("a")
        assert "no free unit" in fault(await nova.send("PATCH", ARQS, {arq: steps(for_a, new_uuid())}), 400)

        await nova.call("DELETE", ARQS, instance=server)
        await nova.call("PATCH", ARQS, {arq: steps(for_a, new_uuid())})
        await nova.becomes(arq, state="Bound")


async def test_nothing_stays_on_offer_that_matches_a_group_and_cannot_hold_its_bitstream(tmp_path):
    async with nova_of(tmp_path) as nova:
        site = nova.site
        other = {"name": "other", "kind": "fpga", "profiles": {"half": {"max": 1, "region": "of-another-shell"}}}
        (await site.http.post("/v1/models", json=other)).raise_for_status()
        await site.report("decoy", gpu(0, model="other", pool="nova"))
        await site.http.post("/v1/bitstreams", json={"name": "radio", "region": "half", "functions": {"fec": 1}})
        await nova.add_profile("radio", REGION | {"accel:bitstream_id": "radio"})

        def hosts_on_offer():
            fleet = site.ledger.peek()
            shapes = ((one.node, fleet.providers[one.provider].shape) for one in fleet.offers.values())
            return {node for node, shape in shapes if shape.resource_class == "FPGA"}

        await until(lambda: hosts_on_offer() == {"host", "decoy"})
        await nova.schedule("radio")
        assert hosts_on_offer() == {"host"}


async def test_a_look_up_is_answered_while_placement_hangs_and_nothing_is_offered_twice(tmp_path):
    async with nova_of(tmp_path, openstack=OpenStackSettings(look_up_seconds=0.1)) as nova:
        await with_both_types(nova)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
            (tmp_path / "c.conf").write_text(f"[placement]\nauth_type = none\nendpoint_override = {endpoint}\n")
            await nova.site.stop_server()
            nova.site.cloud = await asyncio.to_thread(load_cloud, tmp_path / "c.conf")
            await nova.site.start_server()
            assert await nova.schedule("b") is None
        await until(lambda: nova.site.openstack.side.publisher.troubles)
        assert "cannot reach Placement" in nova.site.openstack.side.publisher.troubles["host"]
        assert await nova.offered(TYPE_B) is None


async def test_a_look_up_waits_longer_for_a_clean_up_that_holds_the_only_room(tmp_path, monkeypatch):
    monkeypatch.setattr("partita.openstack.lookups._CLEAN_UP_SECONDS", 0)
    async with nova_of(tmp_path, openstack=OpenStackSettings(look_up_seconds=60)) as nova:
        await with_both_types(nova)
        server, (arq,) = await nova.boot("a")
        await nova.becomes(arq, state="Bound")
        await nova.site.stop_agent("host")
        await nova.call("DELETE", ARQS, instance=server)
        looking = asyncio.create_task(nova.schedule("b"))
        await until(lambda: nova.site.history(what="offers-withdrawn"))
        assert not looking.done()
        await nova.site.start_agent("host")
        assert await looking
