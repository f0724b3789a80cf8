from fakes.nova_client import TYPE_A, fault, new_uuid, nova_of

PROFILES = "/device_profiles"


async def test_discovery_versions_and_errors(tmp_path):
    async with nova_of(tmp_path) as nova:
        nobody, base = nova.using(""), f"{nova.site.url}/accelerator"
        [version] = (await nobody.call("GET", base))["versions"]
        assert (version["links"][0]["href"], version["max_version"]) == (f"{base}/v2", "2.3")
        v2 = await nobody.call("GET", f"{base}/v2", headers={"X-Forwarded-Proto": "https"})
        assert (v2["id"], v2["min_version"], v2["links"][0]["href"][:6]) == ("v2.0", "2.0", "https:")
        assert "X-Auth-Token" in fault(await nobody.send("GET", PROFILES), 401)
        fault(await nova.using("wrong").send("GET", PROFILES), 401)
        assert await nova.call("GET", base + PROFILES) == {"device_profiles": []}

        for asked, given in {None: 0, "2.2": 2, "latest": 3, "compute 2.9": 0, "a 1, Accelerator 2.1": 1}.items():
            headers = (await nova.send("GET", PROFILES, version=asked)).headers
            assert headers["OpenStack-API-Version"] == f"accelerator 2.{given}"
        for asked in ("2.4", "accelerator 1.0", "accelerator", "2", "2." + "9" * 5000):
            refusal = await nova.send("GET", PROFILES, version=asked)
            assert "2.0 to 2.3" in fault(refusal, 406)
            assert refusal.headers["OpenStack-API-Maximum-Version"] == "2.3"

        fault(await nova.send("GET", "/nothing"), 404)
        assert "colour" in fault(await nova.send("GET", PROFILES, colour="red"), 400)
        assert (await nova.send("PUT", PROFILES)).headers["Allow"] == "GET, POST, DELETE"


async def test_profiles_are_stored_found_and_deleted(tmp_path):
    async with nova_of(tmp_path) as nova:
        given = {"resources: FPGA ": 2, "trait: CUSTOM_X": "forbidden", "accel:note": "<b>\x00é"}
        one = await nova.add_profile("one", given, description="text", uuid=(uuid := new_uuid()).upper())
        assert one["groups"] == [{"resources:FPGA": "2", "trait:CUSTOM_X": "forbidden", "accel:note": "<b>\x00é"}]
        assert (one["uuid"], one["description"]) == (uuid, "text")
        two, three = [await nova.add_profile(name, TYPE_A) for name in ("two", "n" * 255)]
        for taken in ({"name": "one"}, {"name": "new", "uuid": uuid}):
            assert "already" in fault(await nova.send("POST", PROFILES, [{"groups": [TYPE_A], **taken}]), 409)
        await nova.site.stop_server()
        await nova.site.start_server()

        assert await nova.call("GET", PROFILES, name="one,none,two") == {"device_profiles": [one, two]}
        assert await nova.call("GET", one["links"][0]["href"]) == {"device_profile": one}
        assert "2.2" in fault(await nova.send("GET", f"{PROFILES}/one", version="2.1"), 406)
        assert await nova.call("GET", f"{PROFILES}/one", version="2.2") == {"device_profile": one}
        fault(await nova.send("DELETE", PROFILES, value="one,none"), 404)
        fault(await nova.send("DELETE", f"{PROFILES}/"), 400)
        await nova.call("DELETE", PROFILES, value=f"one,{uuid},two")
        assert await nova.call("GET", PROFILES) == {"device_profiles": [three]}
        await nova.call("DELETE", f"{PROFILES}/{three['uuid']}")
        fault(await nova.send("GET", f"{PROFILES}/{three['uuid']}"), 404)


async def test_a_bad_profile_is_refused_with_its_cause(tmp_path):
    def having(*groups, **more):
        return [{"name": "one", "groups": groups or [TYPE_A], **more}]

    async with nova_of(tmp_path) as nova:
        for body, cause in [
            (having()[0], "expected a list"),
            (having() * 2, "the most allowed is 1"),
            *((having(name=name), "name") for name in (None, "", "a b", "one\n", "n" * 256, 7)),
            (having(uuid="x"), "expected a UUID"),
            ([{"name": "one", "groups": []}], "must not be empty"),
            (having({}), "must not be empty"),
            (having({"FPGA": "1"}), "a key is"),
            (having({"accel:": "1"}), "a key is"),
            (having({"resources:VCPU": "1"}), "a resource class is"),
            *((having({"resources:FPGA": n}), "from 1 to 256") for n in ("0", "-1", "1.5", "²", "257", "9" * 1000)),
            (having({"resources:FPGA": True}), "expected"),
            (having({"resources:FPGA": "200"}, {"resources:VGPU": "57"}), "257 units"),
            (having({"resources:FPGA": "1", "resources: FPGA": "2"}), "twice"),
            (having({"trait:OWNER_CYBORG": "required"}), "starts with CUSTOM_"),
            (having({"trait:CUSTOM_X": "preferred"}), "'required' or 'forbidden'"),
            (having({"accel:bitstream_id": "a", "accel:function_id": "b"}), "not both"),
        ]:
            assert cause in fault(await nova.send("POST", PROFILES, body), 400), body
        assert await nova.call("GET", PROFILES) == {"device_profiles": []}
