import asyncio

import pytest

from fakes.nova_client import ARQS, TYPE_A, TYPE_B, fault, new_uuid, nova_of, steps
from partita.openstack.api import arqs
from partita.server import wire
from partita.server.settings import OpenStackSettings
from support import TOKEN, until

HASTY = OpenStackSettings(bind_seconds=0.05)
UNBIND = [{"op": "remove", "path": f"/{name}"} for name in ("hostname", "device_rp_uuid", "instance_uuid")]


async def token_for(site, name, role, project=None):
    if project:
        await site.http.post("/v1/projects", json={"name": project})
    spec = {"name": name, "role": role, "project": project}
    return (await site.http.post("/v1/tokens", json=spec)).raise_for_status().json()["secret"]


async def test_a_request_is_made_bound_read_and_deleted(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("two", TYPE_B | {"resources:VGPU": "2"})
        made = await nova.send("POST", ARQS, {"device_profile_name": "two"})
        assert made.status_code == 201
        assert [(one["state"], one["attach_handle_info"]) for one in made.json()["arqs"]] == [("Initial", {})] * 2
        server, uuids = await nova.boot("two")

        shown = (await nova.call("GET", ARQS, instance=server))["arqs"]
        assert {(one["state"], one["hostname"], one["instance_uuid"]) for one in shown} == {("Bound", "host", server)}
        assert sorted(one["uuid"] for one in shown) == sorted(uuids)
        assert len({str((one["attach_handle_uuid"], one["attach_handle_info"])) for one in shown}) == 2
        assert len(nova.site.made("host")) == 2
        assert await nova.call("GET", shown[0]["links"][0]["href"]) == shown[0]
        assert (await nova.call("GET", ARQS, bind_state="resolved"))["arqs"] == shown
        assert "still has accelerator requests" in fault(await nova.send("DELETE", "/device_profiles/two"), 409)

        fault(await nova.send("DELETE", ARQS, arqs=f"{uuids[0]},{new_uuid()}"), 404)
        assert len((await nova.call("GET", ARQS))["arqs"]) == 4
        for _ in range(2):
            assert (await nova.send("DELETE", ARQS, instance=server)).status_code == 204
        assert len((await nova.call("GET", ARQS))["arqs"]) == 2
        await until(lambda: not nova.site.made("host"))


async def test_only_novas_look_up_pins_and_its_bind_ends_the_pin(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        await nova.using(TOKEN).call("GET", "/device_profiles", name="a")
        assert not nova.site.ledger.peek().pins
        provider = await nova.schedule("a")
        assert len(nova.site.ledger.peek().pins) == 1
        [arq] = await nova.create("a")
        await nova.call("PATCH", ARQS, {arq: steps(provider, new_uuid())})
        assert not nova.site.ledger.peek().pins


async def test_a_bind_that_cannot_work_is_refused_whole(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        server, [bound] = await nova.boot("a")
        provider, [one], [two] = await nova.offered(TYPE_A), await nova.create("a"), await nova.create("a")
        fresh = steps(provider, new_uuid())
        for patch, status, cause in [
            ({one: fresh, two: fresh}, 400, "no free unit"),
            ({one: fresh, new_uuid(): fresh}, 404, "no accelerator request"),
            ({bound: fresh}, 400, "bound already"),
            ({one: steps(provider, server)}, 400, "has accelerator requests already"),
            ({one: steps(new_uuid(), server)}, 400, "no provider"),
            ({one: steps(provider, new_uuid(), "elsewhere")}, 400, "not on elsewhere"),
            ({one: steps(provider, "x")}, 400, "expected a UUID"),
            ({one: fresh[:2]}, 400, "no value for /instance_uuid"),
            ({one: fresh, two: UNBIND}, 400, "alone"),
            ({one: fresh, one.upper().replace("-", ""): fresh}, 400, "twice"),
            ({one: steps(provider, server, state="Bound")}, 400, "cannot be patched"),
            ({one: steps(provider, server, project_id="p")}, 406, "accelerator 2.1"),
        ]:
            assert cause in fault(await nova.send("PATCH", ARQS, patch), status)
        assert len(nova.site.ledger.peek().claims) == 1

        patch = {one: steps(provider, new_uuid(), "host.example.org", project_id="p")}
        assert "nothing for" in fault(await nova.send("PATCH", f"{ARQS}/{two}", patch, version="2.1"), 400)
        assert (await nova.send("PATCH", f"{ARQS}/{one}", patch, version="2.1")).status_code == 202
        await nova.becomes(one, state="Bound", project_id="p")
        await nova.call("PATCH", ARQS, {one: UNBIND})
        await nova.becomes(one, state="Unbound", instance_uuid=None, attach_handle_type="")


async def test_nova_is_never_shown_a_failed_request(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("two", TYPE_B | {"resources:VGPU": "2"})
        machine = nova.site.machines["host"]
        machine.fail("build", next(iter(machine.cards)))
        server, _ = await nova.boot("two")
        for more in ({}, {"bind_state": "resolved"}):
            assert "simulated failure" in fault(await nova.send("GET", ARQS, instance=server, **more), 409)
        assert "BindFailed" in [one["state"] for one in (await nova.call("GET", ARQS))["arqs"]]
        await nova.call("DELETE", ARQS, instance=server)
        await until(lambda: not nova.site.ledger.peek().claims)


async def test_a_request_that_is_being_bound_is_shown_only_while_nova_would_wait_for_it(tmp_path, monkeypatch):
    async with nova_of(tmp_path, openstack=HASTY) as nova:
        await nova.add_profile("a", TYPE_A)
        await nova.site.stop_agent("host")
        server, _ = await nova.boot("a")
        [shown] = (await nova.call("GET", ARQS, instance=server))["arqs"]
        assert (shown["state"], shown["attach_handle_type"]) == ("BindStarted", "")
        fault(await nova.send("GET", ARQS, instance=server, bind_state="resolved"), 423)
        monkeypatch.setattr(arqs, "_NOVA_WAITS_SECONDS", 0)
        assert "not ready" in fault(await nova.send("GET", ARQS, instance=server), 409)


@pytest.mark.parametrize("recovers", [True, False])
async def test_nova_waits_for_a_lost_claim_and_never_gets_its_old_handle(tmp_path, recovers):
    settings = OpenStackSettings() if recovers else HASTY
    async with nova_of(tmp_path, rescans=True, openstack=settings) as nova:
        await nova.add_profile("a", TYPE_A)
        server, [arq] = await nova.boot("a")
        before, machine = await nova.becomes(arq, state="Bound"), nova.site.machines["host"]
        machine.set_fault(card := next(iter(machine.cards)), "too hot")
        await nova.becomes(arq, state="Bound", attach_handle_type="")
        reading = asyncio.create_task(nova.send("GET", ARQS, instance=server))
        if recovers:
            await until(lambda: nova.site.ledger.claims._sleepers)
            machine.set_fault(card, None)
            assert (await reading).json() == {"arqs": [before]}
        else:
            assert "too hot" in fault(await reading, 409)


async def test_a_handle_that_nova_would_skip_is_a_failure(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        machine = nova.site.machines["host"]
        verify = machine.verify

        async def on_the_vendors_driver(order, handle):
            return await verify(order, handle) | {"vendor_vfio": True}

        machine.verify = on_the_vendors_driver
        server, [arq] = await nova.boot("a")
        assert "vendor's driver" in fault(await nova.send("GET", ARQS, instance=server), 409)
        await nova.becomes(arq, state="BindFailed", attach_handle_type="")


async def test_a_member_has_its_own_project_and_binds_only_through_nova(tmp_path):
    async with nova_of(tmp_path) as admin:
        await admin.add_profile("a", TYPE_A)
        token = await token_for(admin.site, "ann", "member", "red")
        ann, nova = admin.using(token), admin.using(token, TOKEN)
        bob = admin.using(its := await token_for(admin.site, "bob", "member", "blue"))
        reader = admin.using(await token_for(admin.site, "eve", "reader"))
        server, [arq] = await nova.boot("a")
        assert (await ann.becomes(arq, state="Bound"))["project_id"] == "red"
        assert len((await reader.call("GET", ARQS))["arqs"]) == 1

        assert await bob.call("GET", ARQS) == await bob.call("GET", ARQS, instance=server) == {"arqs": []}
        fault(await bob.send("GET", f"{ARQS}/{arq}"), 404)
        fault(await bob.using(its, TOKEN).send("DELETE", f"{ARQS}/{arq}"), 404)
        fault(await bob.using(its, TOKEN).send("PATCH", ARQS, {arq: UNBIND}), 404)
        fault(await reader.send("POST", ARQS, {"device_profile_name": "a"}), 403)
        for reply in (
            await ann.send("PATCH", ARQS, {arq: UNBIND}),
            await ann.send("DELETE", ARQS, arqs=arq),
            await ann.send("DELETE", ARQS, instance=server),
        ):
            assert "service token" in fault(reply, 403)
        fault(await ann.using(token, token).send("PATCH", ARQS, {arq: UNBIND}), 401)
        patch = {arq: steps(new_uuid(), server, project_id="blue")}
        assert "role admin" in fault(await nova.send("PATCH", ARQS, patch, version="latest"), 403)
        await ann.call("DELETE", f"{ARQS}/{(await ann.create('a'))[0]}")

        # As after an evacuation by an admin.
        server, _ = await admin.boot("a")
        assert len((await nova.call("GET", ARQS, instance=server))["arqs"]) == 1
        await nova.call("DELETE", ARQS, instance=server)
        await admin.using(TOKEN).call("PATCH", ARQS, {arq: UNBIND})
        assert [one["state"] for one in (await admin.call("GET", ARQS))["arqs"]] == ["Unbound"]


@pytest.mark.parametrize("header", ["X-Auth-Token", "X-Service-Token"])
async def test_a_token_that_is_revoked_while_its_body_arrives_writes_nothing(tmp_path, header):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        token = await token_for(nova.site, "ann", "admin")

        async def body():
            yield b'{"device_profile_name":'
            await until(lambda: nova.site.service.load.requests.taken)
            (await nova.site.http.delete("/v1/tokens/ann")).raise_for_status()
            yield b'"a"}'

        fault(await nova.send("POST", ARQS, content=body(), headers={header: token}), 401)
        assert await nova.call("GET", ARQS) == {"arqs": []}


async def test_a_long_list_is_whole_and_in_order(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("many", TYPE_B | {"resources:VGPU": "256"})
        made = [sorted(await nova.create("many")) for _ in range(2)]
        assert [one["uuid"] for one in (await nova.call("GET", ARQS))["arqs"]] == made[0] + made[1]


async def test_a_tenant_has_only_a_few_long_lists_made_at_a_time(tmp_path, monkeypatch):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("many", TYPE_B | {"resources:VGPU": "256"})
        ann = nova.using(await token_for(nova.site, "ann", "member", "red"))
        for _ in range(2):
            await ann.create("many")
        # As for a client that does not read its replies.
        reply, held, let_go = wire.reply, [], asyncio.Event()

        async def slowly(scope, send, status, *more):
            if status == 200 and len(held) < 4:
                held.append(scope)
                await let_go.wait()
            await reply(scope, send, status, *more)

        monkeypatch.setattr(wire, "reply", slowly)
        lists = asyncio.gather(*(ann.call("GET", ARQS) for _ in range(4)))
        await until(lambda: len(held) == 4)
        refused, others = await ann.send("GET", ARQS), await nova.send("GET", ARQS)
        let_go.set()
        await lists
        assert (refused.status_code, others.status_code) == (503, 200)
        assert len((await ann.call("GET", ARQS))["arqs"]) == 512


async def test_limits(tmp_path, monkeypatch):
    async with nova_of(tmp_path, most_requests=1) as nova:
        await nova.add_profile("a", TYPE_A)
        monkeypatch.setattr(arqs, "MOST_IN_A_PROJECT", 1)
        await nova.create("a")
        assert "limit of 1" in fault(await nova.send("POST", ARQS, {"device_profile_name": "a"}), 409)
        fault(await nova.send("POST", ARQS, content=b" " * (8 * 2**20 + 1)), 413)
        nova.site.service.load.requests.take(nova.site.service.tokens.admin)
        busy = await nova.send("POST", ARQS, {"device_profile_name": "a"})
        assert "at its limit" in fault(busy, 503)
        assert busy.headers["Retry-After"] == "1"
