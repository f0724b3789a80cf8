"""What members and readers see and get."""

import asyncio

import pytest
from access.people import FLEET, claim, member, outcome, revoke, send, token

from support import TOKEN, Site, gpu, until

FPGA = {"kind": "fpga"}
RAW = ["half", {"profile": "whole", "where": FPGA}, {"where": FPGA}]


async def test_a_member_sees_nothing_of_another_projects_claims(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        ours, theirs = await member(site, "ours"), await member(site, "theirs")
        for secret, name in ((ours, "mine"), (theirs, "secret-job"), (TOKEN, "secret-too")):
            made = await send(site, secret, "POST", "/v1/claims", claim("2g.10gb", name=name), wait=30)
            assert made.json()["project"] == {ours: "ours", theirs: "theirs", TOKEN: "default"}[secret]
        looks = [
            *(f"/v1/claims{query}" for query in ("", "?project=*", "?project=*&node=n", "?node=n&state=ready")),
            *(f"/v1/history{query}" for query in ("", "?node=n", "?what=reserved", "?order=newest")),
            "/v1/devices",
        ]
        for path in looks:
            assert "mine" in (await send(site, ours, "GET", path)).text, path
        looks += ["/v1/claims/secret-jo", "/v1/claims/secret-jo/attach?format=env", "/v1/projects", "/v1/nodes"]
        replies = [await send(site, ours, "GET", path) for path in looks]
        replies.append(await send(site, ours, "DELETE", "/v1/claims/secret-jo"))
        replies += [await send(site, ours, "POST", path, claim("7g.40gb")) for path in ("/v1/claims", "/v1/explain")]
        for reply in replies:
            assert not any(word in reply.text for word in ("secret-job", "secret-too", "theirs")), reply.text

        assert (await send(site, ours, "GET", "/v1/history", claim="secret-job")).json()["items"] == []
        assert outcome(await send(site, ours, "DELETE", "/v1/claims/secret-job")) == (404, "not_found")
        device = (await send(site, ours, "GET", "/v1/devices", kind="gpu")).json()["items"][0]
        assert [one["claim"] for one in device["holdings"]] == ["mine", None, None]
        assert (await send(site, ours, "DELETE", "/v1/claims/mine", wait=30)).status_code == 204
        assert [event["who"] for event in await site.history(claim="mine")][::2] == ["of-ours", "of-ours"]


async def test_a_reader_sees_every_claim_but_not_how_to_attach_it(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        reader = await token(site, "reader")
        made = (await send(site, TOKEN, "POST", "/v1/claims", claim("1g.5gb", name="job"), project="p", wait=30)).json()
        for path in ("/v1/claims?project=*", "/v1/claims/job?project=p", "/v1/history", "/v1/devices"):
            text = (await send(site, reader, "GET", path)).text
            assert "job" in text
            assert made["grants"][0]["attach"]["uuid"] not in text
        assert await site.get("/v1/claims/job", project="p") == made


async def test_raw_regions_and_whole_fpgas_need_the_projects_right(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        ours = await member(site, "ours")

        def ask(request, path="/v1/claims", **fields):
            return send(site, ours, "POST", path, claim(request, **fields))

        for request in RAW:
            for reply in (await ask(request), await ask(request, "/v1/explain"), await ask(request, raw=True)):
                assert outcome(reply) == (403, "forbidden"), request
        assert (await ask({"function": "crypto"}, "/v1/explain")).json()["fits"]
        assert (await ask({"profile": "whole", "where": {"kind": "gpu"}})).status_code == 201
        assert outcome(await ask("7g.40gb")) == (409, "no_capacity")

        await site.http.put("/v1/projects/ours", json={"raw": True})
        for request in RAW:
            assert (await ask(request, "/v1/explain")).json()["fits"]
        assert (await ask("half", name="region")).status_code == 201
        await site.http.put("/v1/projects/ours", json={"raw": False})
        assert (await ask("half", name="region")).status_code == 200
        assert (await ask("half")).status_code == 403
        assert (await ask({"function": "crypto"})).status_code == 201


async def test_a_change_of_rights_counts_at_once_on_another_replica(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr("partita.server.service.Service.keep_up", lambda _: asyncio.Event().wait())
    async with Site(tmp_path, FLEET, db=postgres) as one, Site(tmp_path, db=postgres) as other:
        ours = await member(one, "ours")
        assert (await send(other, ours, "GET", "/v1/token")).status_code == 200
        for raw, status in ((True, 201), (False, 403)):
            await one.http.put("/v1/projects/ours", json={"raw": raw})
            assert other.ledger.peek().projects["ours"].raw != raw
            assert (await send(other, ours, "POST", "/v1/claims", claim("half"))).status_code == status


async def test_a_project_goes_only_once_it_is_empty(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        await send(site, await member(site, "ours"), "POST", "/v1/claims", claim("1g.5gb", name="job"))
        await send(site, TOKEN, "POST", "/v1/claims", claim("1g.5gb"), project="ours-too")
        assert "claims, such as job" in (await site.http.delete("/v1/projects/ours")).text
        await send(site, TOKEN, "DELETE", "/v1/claims/job", project="ours", wait=30)
        assert "tokens, such as of-ours" in (await site.http.delete("/v1/projects/ours")).text
        await revoke(site, "of-ours")
        assert (await site.http.delete("/v1/projects/ours")).status_code == 204
        assert (await site.get("/v1/projects"))["items"] == []


async def test_a_token_that_is_revoked_during_a_wait_is_shown_nothing(tmp_path):
    async with Site(tmp_path) as site:
        ours = await member(site, "ours")
        await site.report("n", gpu(0))
        waiting = asyncio.create_task(send(site, ours, "POST", "/v1/claims", claim("1g.5gb", name="job"), wait=60))
        await until(lambda: site.ledger.peek().claims)
        await revoke(site, "of-ours")
        await send(site, TOKEN, "DELETE", "/v1/claims/job", project="ours")
        assert outcome(await waiting) == (401, "unauthorized")


async def test_tokens_outlive_a_restart_and_only_their_hashes_are_stored(tmp_path):
    async with Site(tmp_path) as site:
        secrets = [await token(site, "reader", name) for name in ("a", "b_b", "c.c")]
        await site.stop_server()
        await site.start_server()
        assert [(await send(site, one, "GET", "/v1/token")).json()["name"] for one in secrets] == ["a", "b_b", "c.c"]
        first = await site.get("/v1/tokens", limit=2)
        rest = await site.get("/v1/tokens", after=first["next"])
        assert [one["name"] for one in first["items"] + rest["items"]] == ["a", "b_b", "c.c"]
        mistaken = (await site.http.delete(f"/v1/tokens/{secrets[0]}")).text
        shown = str([first, rest, mistaken, await site.history(), site.sql("SELECT body FROM tokens")])
        assert not any(one[-48:] in shown for one in secrets)


async def test_a_token_that_makes_no_sense_is_refused_by_its_field(tmp_path):
    async with Site(tmp_path) as site:
        await token(site, "reader", "taken")
        for body, status, words in (
            ({"role": "reader"}, 400, "name:"),
            ({"role": "reader", "name": "Admin"}, 400, "name:"),
            ({"role": "reader", "name": "agent~n"}, 400, "name:"),
            ({"role": "reader", "name": "x", "project": "p"}, 400, "project:"),
            ({"role": "reader", "name": "x", "uses": 1}, 400, "uses:"),
            ({"role": "admin", "name": "x", "node": "n"}, 400, "node:"),
            ({"role": "admin", "name": "x", "seconds": 0}, 400, "seconds:"),
            ({"role": "member", "name": "x"}, 400, "project:"),
            ({"role": "agent"}, 400, "node:"),
            ({"role": "member", "name": "x", "project": "none"}, 404, "no project"),
            ({"role": "admin", "name": "taken"}, 409, "already"),
        ):
            reply = await site.http.post("/v1/tokens", json=body)
            assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text
        assert [one["role"] for one in (await site.get("/v1/tokens"))["items"]] == ["reader"]


@pytest.mark.parametrize("path", ["/v1/nodes/" + "n" * 5000, "/v1/claims?" + "label=a=b&" * 200])
async def test_a_long_name_or_list_is_refused_briefly(tmp_path, path):
    async with Site(tmp_path) as site:
        reply = await site.http.get(path)
        assert (reply.status_code, len(reply.text) < 200) == (400, True)
