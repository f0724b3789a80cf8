import asyncio
import base64
import hashlib
import random
import threading

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

from fakes.bitstreams import gbs
from partita.core.inventory import Loaded
from partita.ledger.store.database import StoreError
from partita.ledger.store.store import Store
from support import Site, until

SHELL, OTHER_SHELL, AFU, OTHER_AFU = ("a" * 32, "b" * 32, "c" * 32, "d" * 32)
FLEET = f"""
models:
  - name: card
    kind: fpga
    slots: 2
    profiles:
      whole: {{layout: whole, max: 1}}
      half: {{size: 1, starts: [0, 1], region: {SHELL}}}
nodes:
  - {{name: n, devices: [{{model: card}}]}}
"""
CRYPTO = {"function": "crypto"}


def image(payload=b"bits", *, shell=SHELL, afu=AFU, name="crypto", units=2):
    return gbs(shell, afu, {name: units}, payload=payload)


async def upload(site, name, content, status=201, **params):
    reply = await site.http.post(f"/v1/bitstreams/{name}/file", content=content, params=params)
    assert reply.status_code == status, reply.text
    return reply.json()


async def names(site, **params):
    return [one["name"] for one in (await site.get("/v1/bitstreams", **params))["items"]]


async def device(site):
    return (await site.get("/v1/devices"))["items"][0]


def stored(site):
    return {row[0] for row in site.sql("SELECT checksum FROM files")}


def from_outside(site, identity, start=0):
    machine = site.machines["n"]
    machine.reprogram(next(iter(machine.cards)), Loaded("half", identity, start))


async def test_a_file_of_many_parts_comes_back_whole_after_a_restart(tmp_path):
    content = image(random.Random(1).randbytes(9 * 2**20))
    async with Site(tmp_path) as site:
        entry = await upload(site, "v1", content, tag=["my tag", "My-Tag"], property=["Built By=ci", "VENDOR=Intel"])
        assert (entry["region"], entry["id"], entry["functions"]) == (SHELL, AFU, {"crypto": 2})
        assert (entry["checksum"], entry["size"]) == (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content))
        assert [tag for tag in entry["tags"] if tag in ("FPGA", "INTEL", "MY_TAG")] == ["FPGA", "INTEL", "MY_TAG"]
        wanted = {"vendor": "intel", "functions": "crypto", "function_ids": AFU, "bitstream_id": AFU, "built_by": "ci"}
        assert wanted.items() <= entry["properties"].items()
        await site.stop_server()
        await site.start_server()
        assert await site.get("/v1/bitstreams/v1") == entry
        assert (await site.http.get("/v1/bitstreams/v1/file")).content == content


async def test_filters_take_any_spelling(tmp_path):
    async with Site(tmp_path) as site:
        await upload(site, "a", image(), tag="prod")
        await upload(site, "b", image(shell=OTHER_SHELL, afu=OTHER_AFU, name="zip"))
        dashed = "DDDDDDDD-DDDD-DDDD-DDDD-DDDDDDDDDDDD"
        assert await names(site, tag=["fpga", "Intel"]) == ["a", "b"]
        assert await names(site, tag=["fpga", "PROD"]) == ["a"]
        assert await names(site, function="crypto") == ["a"]
        assert await names(site, function=dashed) == ["b"]
        assert await names(site, property=f"Bitstream-Id={dashed}") == ["b"]
        assert await names(site, region=OTHER_SHELL.upper()) == ["b"]
        assert await names(site, property="vendor=xilinx") == []


@pytest.mark.parametrize(
    ("content", "params", "words"),
    [
        (b"", {}, "empty"),
        (b"PK\x03\x04" * 50, {}, "not a"),
        (image()[:40], {}, "truncated"),
        (image(), {"region": OTHER_SHELL}, f"is for the region type {SHELL}"),
        (image(), {"function": "zip=1"}, "gives crypto:2"),
        (image(), {"function": "zip=none"}, "function"),
        (image(), {"property": "vendor=xilinx"}, "cannot be 'xilinx'"),
        (image(), {"property": "vendor"}, "KEY=VALUE"),
        (image(), {"tag": [f"t{n}" for n in range(70)]}, "does not fit"),
        (image(), {"replace": "maybe"}, "replace"),
    ],
)
async def test_a_bad_upload_is_explained_and_leaves_nothing(tmp_path, content, params, words):
    async with Site(tmp_path) as site:
        assert words in (await upload(site, "x", content, 400, **params))["message"]
        assert (await names(site), stored(site)) == ([], set())


async def test_a_file_is_never_lost_by_accident_and_goes_with_its_last_name(tmp_path):
    async with Site(tmp_path) as site:
        first = await upload(site, "a", image())
        assert await upload(site, "a", image(), 200) == first
        await upload(site, "twin", image())
        assert (await upload(site, "a", image(b"new"), 409))["code"] == "name_taken"
        by_word = {"name": "a", "region": SHELL, "functions": {"crypto": 1}}
        assert (await site.http.post("/v1/bitstreams", json=by_word)).json()["code"] == "name_taken"
        forged = by_word | {"name": "b", "file": {"format": "gbs", "checksum": first["checksum"], "size": 1}}
        assert (await site.http.post("/v1/bitstreams", json=forged)).status_code == 400

        second = await upload(site, "a", image(b"new"), 200, replace="true")
        assert stored(site) == {first["checksum"], second["checksum"]}
        assert (await site.http.delete("/v1/bitstreams/twin")).status_code == 204
        assert stored(site) == {second["checksum"]}
        assert (await site.http.get("/v1/bitstreams/twin/file")).status_code == 404


async def test_one_in_use_cannot_go_or_change_and_the_history_says_who_programmed_it(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        entry = await upload(site, "v1", image())
        await upload(site, "elsewhere", image(shell=OTHER_SHELL, name="zip"))
        assert await site.free() == {"whole": 1, "half": 2, "crypto": 4}
        assert "no region that could hold zip" in await site.refusal({"function": "zip"})
        claims = [await site.claim(CRYPTO, name=name) for name in ("first", "second")]
        assert [claim["state"] for claim in claims] == ["ready", "ready"]
        [event] = await site.history(what="programmed")
        assert (event["who"], event["claim"], event["device"]) == ("admin", "first", "fpga-0")
        assert f"v1 ({entry['checksum']}) into half at slot" in event["why"]

        assert (await site.http.delete("/v1/bitstreams/v1")).json()["code"] == "in_use"
        assert (await upload(site, "v1", image(b"new"), 409, replace="true"))["code"] == "in_use"
        assert "LATE" in (await upload(site, "v1", image(), 200, tag="late"))["tags"]
        for claim in claims:
            await site.release(claim)
        assert (await site.http.delete("/v1/bitstreams/v1")).status_code == 204
        assert await site.free() == {"whole": 1, "half": 2}


async def test_a_new_build_of_a_function_is_not_taken_for_the_old_one_with_its_id(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        await upload(site, "v", image())
        await site.release(await site.claim(CRYPTO))
        new = await upload(site, "v", image(b"new"), 200, replace="true")
        assert (await site.get("/v1/accelerators"))["items"][0]["loaded"] == 0
        await site.claim(CRYPTO)
        assert new["checksum"] in (await site.history(what="programmed"))[-1]["why"]


@pytest.mark.parametrize(
    ("damage", "words"), [(lambda whole: whole[:30], "truncated"), (lambda whole: bytes(len(whole)), "damaged")]
)
async def test_an_agent_programs_nothing_that_fails_its_checksum(tmp_path, damage, words):
    async with Site(tmp_path, FLEET) as site:
        await upload(site, "v1", image())
        site.sql("UPDATE files SET content = ?", damage(image()))
        claim = await site.claim(CRYPTO)
        assert (claim["state"], site.made("n"), await site.history(what="programmed")) == ("failed", [], [])
        assert words in claim["cause"]


async def test_an_unknown_id_is_reported_and_offers_nothing_until_it_is_registered(tmp_path):
    async with Site(tmp_path, FLEET, rescans=True) as site:
        from_outside(site, AFU)
        [event] = await until(lambda: site.history(what="programmed"))
        assert event["who"] == "someone outside Partita"
        assert f"it holds {AFU}, which matches no bitstream" in (await device(site))["remarks"][0]
        assert "crypto" not in await site.free()

        entry = {"name": "offline", "id": AFU.upper(), "region": SHELL, "functions": {"crypto": 3}}
        assert (await site.http.post("/v1/bitstreams", json=entry)).status_code == 200
        # Nothing could put it back, so nothing may overwrite it.
        assert await site.free() == {"crypto": 3}
        claim = await site.claim(CRYPTO | {"count": 3})
        assert {(g["start"], g["bitstream"]) for g in claim["grants"]} == {(0, "offline")}
        assert (claim["state"], (await device(site))["remarks"]) == ("ready", [])
        await site.refusal(CRYPTO)


async def test_a_bitstream_with_no_file_is_never_chosen_for_programming(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        entry = {"name": "offline", "id": AFU, "region": SHELL, "functions": {"crypto": 3}}
        await site.http.post("/v1/bitstreams", json=entry)
        assert "crypto" not in await site.free()
        assert "programmed offline" in await site.refusal(CRYPTO)
        await site.refusal(CRYPTO, "half")
        await upload(site, "v1", image(afu=OTHER_AFU, units=1))
        assert {g["bitstream"] for g in (await site.claim(CRYPTO, CRYPTO))["grants"]} == {"v1"}


async def test_a_region_takes_no_bitstream_with_more_units_than_it_has_addresses(tmp_path):
    async with Site(tmp_path) as site:
        model = {"name": "m", "kind": "fpga", "profiles": {"r": {"max": 1, "region": SHELL, "units": 2}}}
        await site.http.post("/v1/models", json=model)
        await site.report("n", {"id": "a", "name": "a", "model": "m"})
        await upload(site, "three", image(units=3))
        await site.refusal(CRYPTO)
        await upload(site, "two", image(afu=OTHER_AFU))
        assert (await site.free())["crypto"] == 2


async def preload(site, name, **place):
    body = {"node": "n", "device": "fpga-0"} | place
    return await site.http.post(f"/v1/bitstreams/{name}/preload", json=body, params={"wait": 30})


async def test_a_preload_leaves_the_region_loaded_and_free(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        await upload(site, "v1", image())
        await upload(site, "zip", image(afu=OTHER_AFU, name="zip"))
        assert (await preload(site, "v1", start=1)).status_code == 204
        for name in ("v1", "zip"):
            assert (await preload(site, name)).status_code == 204
        held = {(one["state"], one["start"], one["bitstream"]) for one in (await device(site))["holdings"]}
        assert held == {("loaded", 1, "v1"), ("loaded", 0, "zip")}
        assert (await site.get("/v1/claims"))["items"] == []
        assert (await site.claim(CRYPTO))["grants"][0]["start"] == 1
        assert [event["claim"][:8] for event in await site.history(what="programmed")] == ["preload-"] * 2
        assert (await preload(site, "zip", start=1)).json()["code"] == "no_capacity"


async def test_a_preload_that_cannot_work_says_why_and_holds_nothing(tmp_path):
    async with Site(tmp_path, FLEET.replace("model: card}", "model: card, count: 2}")) as site:
        await upload(site, "v1", image())
        await upload(site, "alien", image(shell=OTHER_SHELL))
        assert f"type {OTHER_SHELL}, and n/fpga-0 has {SHELL}" in (await preload(site, "alien")).json()["message"]
        assert "Did you mean" in (await preload(site, "v1", device="fpga0")).json()["message"]
        site.machines["n"].fail("finish", next(iter(site.machines["n"].cards)))
        assert "simulated failure" in (await preload(site, "v1")).json()["message"]

        async def nothing_is_claimed():
            return (await site.get("/v1/claims"))["items"] == []

        await until(nothing_is_claimed)
        assert (await site.get("/v1/devices"))["items"][1]["holdings"] == []


KEYS = {
    "ed25519": (ed25519.Ed25519PrivateKey.generate, ()),
    "ecdsa": (lambda: ec.generate_private_key(ec.SECP256R1()), (ec.ECDSA(hashes.SHA256()),)),
    "rsa": (lambda: rsa.generate_private_key(65537, 2048), (padding.PKCS1v15(), hashes.SHA256())),
}


def key_pair(path, kind="ed25519"):
    """The public key's file, and a function that signs."""
    generate, how = KEYS[kind]
    key = generate()
    pem = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    path.write_bytes(key.public_key().public_bytes(*pem))
    return str(path), lambda content: base64.b64encode(key.sign(content, *how)).decode()


@pytest.mark.parametrize("kind", KEYS)
async def test_a_server_with_trusted_keys_takes_only_what_they_signed(tmp_path, kind):
    (trusted, sign), (_, forge) = key_pair(tmp_path / "a.pem", kind), key_pair(tmp_path / "b.pem", kind)
    key_pair(bundle := tmp_path / "bundle.pem")
    bundle.write_text(bundle.read_text() + (tmp_path / "a.pem").read_text())
    async with Site(tmp_path, FLEET, trusted_keys=(key_pair(tmp_path / "c.pem")[0], str(bundle))) as site:
        assert "has no signature" in (await upload(site, "v1", image(), 409))["message"]
        for wrong in (forge(image()), sign(image(b"other")), "not base64!", ""):
            assert (await upload(site, "v1", image(), 409, signature=wrong))["code"] == "untrusted"
        assert (await upload(site, "v1", image(), signature=sign(image())))["signer"].startswith("sha256:")
        await site.restart_agent("n", trusted_keys=(trusted,))
        assert (await site.claim(CRYPTO))["state"] == "ready"


@pytest.mark.parametrize(
    ("who", "words"), [("agent", "the agent refuses it"), ("server", "not signed by a trusted key")]
)
async def test_keys_that_are_required_later_hold_for_what_was_uploaded_before(tmp_path, who, words):
    keys = (key_pair(tmp_path / "a.pem")[0],)
    async with Site(tmp_path, FLEET) as site:
        await upload(site, "v1", image())
        if who == "agent":
            await site.restart_agent("n", trusted_keys=keys)
        else:
            await site.stop_server()
            site.settings = type(site.settings)(trusted_keys=keys)
            await site.start_server()
        claim = await site.claim(CRYPTO)
        assert (claim["state"], claim["attempts"], site.made("n")) == ("failed", 1, [])
        assert (await device(site))["closed"] is None
        assert words in claim["cause"]


async def test_claims_are_committed_between_the_parts_of_an_upload_and_a_failed_one_leaves_nothing(
    tmp_path, monkeypatch
):
    content, put_part, begun, claimed = image(bytes(7 * 2**20)), Store.put_part, threading.Event(), []

    def watched(store, checksum, part, content):
        if part == 0:
            begun.set()
            queued.wait(30)
        if part == 2:
            claimed.extend(site.ledger.peek().claims)
            raise StoreError("cannot store the bitstream: disk full")
        put_part(store, checksum, part, content)

    async with Site(tmp_path, FLEET) as site:
        queued = threading.Event()
        monkeypatch.setattr(Store, "put_part", watched)
        failing = asyncio.create_task(upload(site, "big", content, 503))
        await until(begun.is_set)
        # A replica's read asks the store, and so waits for the part.
        assert site.ledger.shared or await site.free() == {"whole": 1, "half": 2}
        claim = asyncio.create_task(site.claim("half"))
        await until(lambda: any(command.who == "admin" for command in site.ledger._waiting))
        queued.set()
        assert "disk full" in (await failing)["message"]
        assert (claimed, await names(site), stored(site)) == ([(await claim)["id"]], [], set())
        monkeypatch.undo()
        await upload(site, "big", content)
        assert (await site.http.get("/v1/bitstreams/big/file")).content == content
