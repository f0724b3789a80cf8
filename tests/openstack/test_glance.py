"""The catalogue and Glance: one image for each file, one entry for each image, and nothing that comes back."""

import asyncio
import base64
import uuid

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from fakes.bitstreams import gbs, xclbin
from fakes.nova_client import ARQS, Caller, steps
from fakes.openstack_services import Services
from partita.api import MAX_FILE
from partita.openstack.glance import mirror
from partita.server.settings import OpenStackSettings
from support import TOKEN, Site, until

SHELL, AFU = "a" * 32, "c" * 32
FLEET = f"""
models: [{{name: card, kind: fpga, slots: 2, profiles: {{half: {{size: 1, starts: [0, 1], region: {SHELL}}}}}}}]
nodes: [{{name: host, devices: [{{model: card%s}}]}}]
"""


@pytest.fixture
def services(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_FIRST_RETRY_SECONDS", 0.01)
    with Services(tmp_path) as its:
        yield its


def site_with(services, fleet="nodes: []", folder=None, owners=(), **options):
    settings = OpenStackSettings(glance_seconds=1000, glance_owners=owners)
    return Site(folder or services.folder, fleet, cloud=services.cloud("glance"), openstack=settings, **options)


def file(payload=b"bits"):
    return gbs(SHELL, AFU, {"crypto": 2}, payload=payload)


async def upload(site, name, content, **params):
    (await site.http.post(f"/v1/bitstreams/{name}/file", content=content, params=params)).raise_for_status()


async def image_of(site, name):
    async def look():
        return (entry := (await site.ledger.recent()).bitstreams.get(name)) and entry.properties.get("glance_id")

    return await until(look)


async def catalogue(site):
    """After a whole round of the server's own."""
    await site.openstack.side.await_images([{"accel:bitstream_id": str(uuid.uuid4())}])
    return {one["name"]: one for one in (await site.get("/v1/bitstreams"))["items"]}


async def test_an_upload_goes_to_glance_and_its_changes_follow(services):
    async with site_with(services) as site:
        await upload(site, "v1", file(), tag="in prod", property=["Visibility=public", "Team=red"])
        first = await image_of(site, "v1")
        dashed = str(uuid.UUID(AFU))
        assert services.files[first] == file()
        assert services.images[first].items() >= {
            ("name", "v1"), ("bs-name", "v1"), ("bs-uuid", dashed), ("vendor", "intel"), ("function_name", "crypto"),
            ("function_uuid", dashed), ("accel:function_id", dashed), ("shell_id", str(uuid.UUID(SHELL))),
            ("team", "red"), ("visibility", "private"), ("bs_visibility", "public"),
        }  # fmt: skip
        assert services.images[first]["tags"] == ["FPGA", "INTEL", "IN_PROD"]

        await upload(site, "v1", file(), tag="old", property="version=2")
        assert (await catalogue(site))["v1"]["properties"]["glance_id"] == first
        now = services.images[first]
        assert (now["tags"][-1], now["version"], "team" in now) == ("OLD", "2", False)

        await upload(site, "v1", file(b"better"), replace=True)
        assert (list(await catalogue(site)), len(services.images)) == (["v1"], 1)
        assert services.files[await image_of(site, "v1")] == file(b"better")
        await site.http.delete("/v1/bitstreams/v1")
        assert (await catalogue(site), services.images) == ({}, {})


async def test_lost_answers_and_a_restart_make_one_image(services, caplog):
    async with site_with(services) as site:
        for n, call in enumerate(("GET /v2/images ", "POST /v2/images", "PUT /v2/images/", "GET /v2/images/")):
            services.calls.clear()
            caplog.clear()
            services.faults[call] = lambda usual: usual() and (504, b"")
            await upload(site, f"v{n}", content := file(call.encode()))
            await until(lambda call=call: services.count(call) >= (1 if call.startswith("PUT") else 4))
            await site.stop_server()
            assert caplog.text.count("failed, and is tried again") == 1 or call.startswith("PUT")
            services.faults.clear()
            await site.start_server()
            assert services.files[await image_of(site, f"v{n}")] == content
            assert (len(await catalogue(site)), len(services.images)) == (n + 1, n + 1)


async def test_an_upload_that_glance_spoilt_is_made_again(services, monkeypatch):
    monkeypatch.setattr(mirror, "_STUCK_SECONDS", 0.05)
    statuses = ["saving", "killed", "active"]

    def spoil(usual):
        reply = usual()
        if statuses:
            list(services.images.values())[-1].update(status=statuses.pop(), size=1)
        return reply

    services.faults["PUT "] = spoil
    async with site_with(services) as site:
        await upload(site, "v1", file())
        image = await image_of(site, "v1")
        assert (list(await catalogue(site)), list(services.images), services.count("PUT ")) == (["v1"], [image], 4)


async def test_two_replicas_make_one_image_and_one_entry(services, postgres):
    (other := services.folder / "other").mkdir()
    async with site_with(services, db=postgres) as one, site_with(services, folder=other, db=postgres) as two:
        services.add_image(file(b"theirs"))
        await upload(one, "ours", file())
        await image_of(two, "ours")
        assert list(map(list, await asyncio.gather(catalogue(one), catalogue(two)))) == [["found", "ours"]] * 2
        assert len(services.images) == 2


async def test_only_good_images_that_the_operator_vouches_for_join(services, caplog):
    services.add_image(file(b"1"), name="own", board="PAC", topology="x" * 2000, vendor="0x8086", os_distro="none")
    services.add_image(file(b"2"), name="public/é one", owner="tenant", visibility="public")
    services.add_image(file(b"3"), name="own", owner="builders")
    hints = {"shell_id": str(uuid.UUID(SHELL)), "function_name": "zip", "function_uuid": str(uuid.UUID(AFU))}
    services.add_image(xclbin(None, functions={}, platform=""), name="bare", **hints)
    services.add_image(file(b"4"), owner="tenant", visibility="community")
    services.add_image(file(b"5"), tags=[])
    services.add_image(file(b"6"), status="deactivated")
    bad = {
        services.add_image(b"a disk", name="two\nlines"): "not a bitstream",
        services.add_image(file()[:40]): "truncated",
        services.add_image(file(), size=MAX_FILE + 1): "the limit is 512 MiB",
        services.add_image(b""): "it is empty",
        services.add_image(file(b"7"), tags=["FPGA", *map(str, range(70))]): "does not fit the catalogue",
    }
    services.faults[f"GET /v2/images/{services.add_image(file(b'8'))}/file"] = 500, {}
    async with site_with(services, owners=("builders",)) as site:
        await catalogue(site)
        entries = await catalogue(site)
        assert sorted(name[:4] for name in entries) == ["bare", "own", "own-", "publ"]
        assert (entries["bare"]["region"], entries["bare"]["functions"]) == (SHELL, {"zip": 1})
        assert entries["bare"]["properties"]["function_ids"] == AFU
        for name, entry in entries.items():
            content = (await site.http.get(f"/v1/bitstreams/{name}/file")).content
            assert content == services.files[entry["properties"]["glance_id"]]
        [own] = [one["properties"] for one in entries.values() if "board" in one["properties"]]
        assert (own["vendor"], {"topology", "os_distro", "owner"} & own.keys()) == ("intel", set())
        for image, why in bad.items():
            [line] = [line for line in caplog.text.splitlines() if f"the image {image}" in line]
            assert why in line
            assert services.count(f"GET /v2/images/{image}/file") == (
                why not in ("it is empty", "the limit is 512 MiB")
            )
        assert not services.count("POST /v2/images")


async def test_an_image_needs_a_signature_where_an_upload_does(services, caplog):
    key, pem = ed25519.Ed25519PrivateKey.generate(), services.folder / "key.pem"
    pem.write_bytes(
        key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    signature = base64.b64encode(key.sign(file())).decode()
    image = services.add_image(file())
    services.add_image(file(b"other"), bs_signature=signature)
    async with site_with(services, trusted_keys=(str(pem),)) as site:
        assert await catalogue(site) == {}
        assert "has no signature" in caplog.text
        services.images[image]["bs_signature"] = signature
        assert [bool(one["signer"]) for one in (await catalogue(site)).values()] == [True]


async def test_deleting_a_copy_leaves_the_original_and_nothing_comes_back(services):
    theirs = services.add_image(file(b"theirs"))
    async with site_with(services) as site:
        await upload(site, "ours", file())
        await image_of(site, "found")
        del services.images[await image_of(site, "ours")]
        await site.http.delete("/v1/bitstreams/found")
        await site.stop_server()
        await site.start_server()
        assert (list(await catalogue(site)), list(services.images)) == (["ours"], [theirs])

        await upload(site, "again", file(b"theirs"), property=f"glance_id={theirs}")
        assert (list(await catalogue(site)), list(services.images)) == (["again", "ours"], [theirs])
        await site.http.delete("/v1/bitstreams/again")
        assert (list(await catalogue(site)), list(services.images)) == (["ours"], [theirs])


async def test_an_entry_goes_with_its_image_once_no_claim_uses_it(services):
    image = services.add_image(file())
    async with site_with(services, FLEET % "") as site:
        await image_of(site, "found")
        claim = await site.claim({"function": "crypto"})
        services.images[image]["status"] = "deactivated"
        assert list(await catalogue(site)) == ["found"]
        await site.release(claim)
        assert await catalogue(site) == {}
        services.images[image]["status"] = "active"
        assert list(await catalogue(site)) == ["found"]
        del services.images[image]
        assert (await catalogue(site), site.sql("SELECT checksum FROM files")) == ({}, [])


async def test_a_file_that_is_on_both_sides_already_is_not_copied(services):
    async with Site(services.folder) as site:
        await upload(site, "v1", file())
    image = services.add_image(file())
    async with site_with(services) as site:
        assert (await image_of(site, "v1"), list(await catalogue(site)), len(services.images)) == (image, ["v1"], 1)


async def test_an_image_that_a_device_profile_names_joins_when_it_is_needed(services, caplog):
    async with site_with(services, FLEET % ", pool: nova") as site:
        await site.http.post("/v1/pools", json={"name": "nova", "consumer": "openstack"})
        nova, base = Caller(site, site.http, TOKEN, TOKEN), "/accelerator/v2"
        await catalogue(site)

        async def add_profile(name, image):
            groups = [{"resources:FPGA": "1", "accel:bitstream_id": image}]
            await nova.call("POST", f"{base}/device_profiles", [{"name": name, "groups": groups}])

        await add_profile("tenants", services.add_image(file(b"1"), owner="tenant"))
        await add_profile("now", services.add_image(file(b"2"), tags=[], name="now"))
        await image_of(site, "now")
        for name in ("looked-up", "bound"):
            await add_profile(name, image := str(uuid.uuid4()))
            await catalogue(site)
            services.add_image(file(name.encode()), id=image, name=name)
            if name == "looked-up":
                await nova.call("GET", f"{base}/device_profiles", name=name)
                assert name in (await site.ledger.read()).bitstreams
        [arq] = (await nova.call("POST", base + ARQS, {"device_profile_name": "bound"}))["arqs"]
        provider = await nova.offered({})
        await nova.call("PATCH", base + ARQS, {arq["uuid"]: steps(provider, str(uuid.uuid4()))})
        [claim] = (await site.ledger.read()).claims.values()
        assert (claim.grants[0].bitstream, list(await catalogue(site))) == ("bound", ["bound", "looked-up", "now"])
        assert caplog.text.count("its project tenant is not one of `glance_owners`") == 1
