import json

from fakes.nova_client import ARQS, REGION, TYPE_A, fault, new_uuid, nova_of, steps
from support import until


def programming(image):
    return [{"op": "replace", "path": "/program", "value": [{"image_uuid": image}]}]


async def test_devices_are_those_of_openstacks_pools(tmp_path):
    async with nova_of(tmp_path) as nova:

        async def types(**params):
            return [one["type"] for one in (await nova.call("GET", "/devices", **params))["devices"]]

        def filters(**pairs):
            return {"filters.field": list(pairs), "filters.value": list(pairs.values())}

        before = await nova.call("GET", "/devices")
        fpga, gpu = sorted(before["devices"], key=lambda one: one["type"])
        assert (gpu["vendor"], gpu["model"], json.loads(gpu["std_board_info"])["product_id"]) == (
            "10de",
            "two-type-gpu",
            "1eb8",
        )
        assert "status" not in gpu
        assert await nova.call("GET", gpu["links"][0]["href"]) == gpu
        assert await types(type="FPGA", hostname="host.example.org") == ["FPGA"]
        assert await types(vendor="10de") == await types(**filters(model="two-type-gpu")) == ["GPU"]
        assert await types(hostname="other") == []
        assert await types(**filters(sort_key="type", limit=1)) == ["FPGA"]
        assert await types(**filters(sort_key="type", sort_dir="desc")) == ["GPU", "FPGA"]
        assert await types(**filters(sort_key="type", marker=fpga["uuid"])) == ["GPU"]
        for bad in (filters(colour="red"), filters(limit=-1), filters(marker=new_uuid()), {"filters.field": "type"}):
            assert "filters" in fault(await nova.send("GET", "/devices", **bad), 400)
        fault(await nova.send("GET", f"/deployables/{gpu['uuid']}"), 404)
        await nova.site.stop_server()
        await nova.site.start_server()
        assert await nova.call("GET", "/devices") == before


async def test_a_disabled_device_keeps_its_servers_and_takes_no_more(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        server, [bound] = await nova.boot("a")
        provider, [arq] = (await nova.becomes(bound, state="Bound"))["device_rp_uuid"], await nova.create("a")
        [gpu] = (await nova.call("GET", "/devices", type="GPU"))["devices"]
        path, patch = f"/devices/{gpu['uuid']}", {arq: steps(provider, new_uuid())}

        assert (await nova.send("POST", f"{path}/disable")).status_code == 200
        assert (await nova.call("GET", path, version="2.3"))["status"] == "maintaining"
        fault(await nova.send("PATCH", ARQS, patch), 400)
        assert (await nova.call("GET", ARQS, instance=server))["arqs"][0]["state"] == "Bound"
        await nova.call("POST", f"{path}/enable")
        assert (await nova.call("GET", path, version="2.3"))["status"] == "enabled"
        await nova.call("PATCH", ARQS, patch)


async def test_a_deployable_shows_its_offers_and_an_operators_notes(tmp_path):
    async with nova_of(tmp_path) as nova:
        await nova.add_profile("a", TYPE_A)
        provider = await nova.schedule("a")
        [gpu] = [one for one in (await nova.call("GET", "/deployables"))["deployables"] if one["rp_uuid"] == provider]
        assert gpu["num_accelerators"] == 2
        [rc] = (await nova.call("GET", "/attributes", deployable_id=gpu["device_id"], key="rc"))["attributes"]
        assert rc["value"] == "VGPU"
        assert await nova.call("GET", rc["links"][0]["href"]) == rc
        assert "offers" in fault(await nova.send("DELETE", rc["links"][0]["href"]), 409)

        new = {"deployable_id": str(gpu["device_id"]), "key": "rack", "value": "r7"}
        fault(await nova.send("POST", "/attributes", new | {"deployable_id": 1}), 404)
        note = await nova.call("POST", "/attributes", {"attribute": new})
        assert await nova.call("GET", "/attributes", key="rack") == {"attributes": [note]}
        listed = json.loads((await nova.call("GET", gpu["links"][1]["href"]))["attributes_list"])
        assert (listed[0], listed[-1]) == ({"rc": "VGPU"}, {"rack": "r7"})
        await nova.call("DELETE", f"/attributes/{note['uuid']}")
        fault(await nova.send("GET", f"/attributes/{note['uuid']}"), 404)


async def test_programming_takes_a_free_region_and_never_one_in_use(tmp_path):
    async with nova_of(tmp_path) as nova:
        images, site = {name: new_uuid() for name in ("x", "y")}, nova.site
        for name, image in images.items():
            body = {"name": name, "region": "half", "functions": {name: 1}, "properties": {"glance_id": image}}
            (await site.http.post("/v1/bitstreams", json=body)).raise_for_status()
        await nova.add_profile("x", REGION | {"accel:bitstream_id": images["x"]})
        deployables = {one["name"]: one["uuid"] for one in (await nova.call("GET", "/deployables"))["deployables"]}
        fpga, gpu = (f"/deployables/{uuid}/program" for _, uuid in sorted(deployables.items()))
        card = list(site.machines["host"].cards.values())[1]

        def loaded():
            return sorted(one.bitstream for one in card.state.loaded)

        assert "no regions" in fault(await nova.send("PATCH", gpu, programming(images["y"])), 400)
        assert "Glance image" in fault(await nova.send("PATCH", fpga, programming(new_uuid())), 404)
        site.machines["host"].faults.delay = 0.01
        assert (await nova.call("PATCH", fpga, programming(images["x"])))["bitstream_id"] == images["x"]
        assert loaded() == ["x"]

        await nova.becomes((await nova.boot("x"))[1][0], state="Bound")
        await nova.call("PATCH", f"{fpga}/{fpga.split('/')[2]}", programming(images["y"]))
        assert loaded() == ["x", "y"]
        await nova.boot("x")
        await until(lambda: loaded() == ["x", "x"])
        assert "unclaimed" in fault(await nova.send("PATCH", fpga, programming(images["y"])), 409)
        assert loaded() == ["x", "x"]
