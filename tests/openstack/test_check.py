"""`partita openstack check` says what to change, and changes nothing."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from fakes.nova_client import TYPE_A, nova_of
from fakes.openstack_services import PASSWORD, Services
from partita.cli import main
from partita.openstack.cloud import Cloud
from support import TOKEN

SECTIONS = ("placement", "nova", "glance")


class Scene:
    """It starts with nothing to change."""

    def __init__(self, nova, services, capsys):
        self.nova, self.services, self._capsys = nova, services, capsys
        self.config, self.nova_conf = services.config(*SECTIONS), services.folder / "nova.conf"
        self.placement_conf = services.folder / "placement.conf"
        self.authtoken = f"[keystone_authtoken]\nservice_token_roles_required = true\n{services.login()}"
        self.config.write_text(self.config.read_text() + self.authtoken)
        self.nova_conf.write_text(f"[service_user]\nsend_service_user_token = True\n{services.login()}")
        self.placement_conf.write_text("[placement]\nallocation_conflict_retry_count = 1\n")
        self.files = ["--nova-conf", self.nova_conf, "--placement-conf", self.placement_conf]
        services.accelerator = f"{nova.site.url}/accelerator/v2"
        services.hosts["host.example.test"] = ["COMPUTE_ACCELERATORS"]

    def add_flavor(self, name, specs=()):
        self.services.flavors.append({"name": name, "extra_specs": {"accel:device_profile": name, **dict(specs)}})

    async def run(self, *more):
        command = ["openstack", "check", "--config", self.config, "--server", self.nova.site.url, *self.files, *more]
        code = await asyncio.to_thread(main, list(map(str, command)))
        output = self._capsys.readouterr()
        assert PASSWORD not in output.out + output.err
        return code, output

    async def finds(self, **expected):
        """For each level but `ok`, a part of each finding."""
        code, output = await self.run("--json")
        found = json.loads(output.out)["items"]
        for level in ("fix", "warning", "unchecked"):
            texts, parts = [one["text"] for one in found if one["level"] == level], expected.get(level, ())
            assert len(texts) == len(parts), texts
            assert all(any(part in text for text in texts) for part in parts), texts
        assert code == ("fix" in expected)


@pytest.fixture
def scene_in(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PARTITA_TOKEN", TOKEN)

    @asynccontextmanager
    async def enter():
        with Services(tmp_path) as services:
            async with nova_of(tmp_path) as nova:
                # As far as the check can tell, the server has this configuration, and Keystone's tokens are good.
                nova.site.openstack.side.cloud = Cloud(None, True, *services.cloud(*SECTIONS)[2:])
                services.token = TOKEN
                scene = Scene(nova, services, capsys)
                await nova.add_profile("a", TYPE_A)
                scene.add_flavor("a")
                yield scene

    return enter


async def test_a_good_set_up_passes_and_the_required_settings_are_always_named(scene_in):
    async with scene_in() as scene:
        before = await scene.nova.site.history()
        await scene.finds()
        for files in (scene.files, []):
            scene.files = files
            code, output = await scene.run()
            assert code == 0
            assert "allocation_conflict_retry_count = 1 is required" in output.out
            assert "send_service_user_token = true is required" in output.out
        await scene.finds(unchecked=["--placement-conf", "--nova-conf", "enabled_mdev_types"])
        assert await scene.nova.site.history() == before


async def test_settings(scene_in):
    async with scene_in() as scene:
        (compute := scene.services.folder / "compute.conf").write_text("[devices]\nenabled_vgpu_types = nvidia-35\n")
        scene.files += ["--nova-conf", compute]
        scene.placement_conf.write_text("[DEFAULT]\nallocation_conflict_retry_count = 1\n")
        scene.config.write_text(scene.config.read_text().replace("= true", "= false\nservice_token_roles = other"))
        await scene.finds(
            fix=["Remove [devices] enabled_vgpu_types", "allocation_conflict_retry_count", "the role other"],
            warning=[f"Set it in {compute}, unless", "service_token_roles_required"],
        )
        scene.nova_conf.write_text("[service_user]\nsend_service_user_token = false\n")
        assert "send_service_user_token = true is required: set it in" in (await scene.run())[1].out
        for content in (f"password {PASSWORD}\n".encode(), b"\xff\xfe"):
            compute.write_bytes(content)
            code, output = await scene.run()
            assert (code, output.out, str(compute) in output.err) == (1, "", True)


async def test_credentials_and_endpoints(scene_in, monkeypatch):
    async with scene_in() as scene:
        services = scene.services
        services.roles, services.accelerator = ["reader"], f"{services.url}/cyborg/v2"
        services.faults = {
            "POST /os-server-external-events": (403, {}),
            "GET /cyborg/": (200, {"name": "OpenStack Cyborg API"}),
            "GET /resource_providers": (406, {"detail": "Unacceptable version header"}),
            "GET /flavors": (200, b"<html>"),
        }
        wrong = ["refuses its events", "nothing is ever swept", "is not Partita", "406", "what answers is not Nova"]
        await scene.finds(fix=[*wrong, "the [service_user]"], warning=["[placement]", "[glance]", "[keystone_auth"])

        services.roles, services.accelerator, services.faults = ["admin", "service"], None, {}
        scene.config.write_text(f"[nova]\n{services.login('wrong')}{scene.authtoken}")
        monkeypatch.setenv("PARTITA_TOKEN", "no-such-token")
        wrong = ["an admin's token", "Add a public or internal endpoint", "Give [placement]", "HTTP 401"]
        await scene.finds(fix=wrong)


async def test_hosts(scene_in):
    async with scene_in() as scene:
        for hosts, problem in (
            ({"hostile": ["COMPUTE_ACCELERATORS"]}, "no host for host"),
            ({"host": []}, "lacks COMPUTE_ACCELERATORS"),
            ({"host.a": [], "host.b": []}, "Several hosts"),
        ):
            scene.services.hosts = hosts
            await scene.finds(fix=[problem])
        scene.nova.site.openstack.side.cloud = Cloud()
        await scene.finds(fix=[problem, "The server runs without [keystone_authtoken], [placement], [nova], [glance]"])


async def test_flavors(scene_in):
    async with scene_in() as scene:
        site, fpga = scene.nova.site, {"resources:FPGA": "1"}
        for name, region in (("fits", "half"), ("alien", "other")):
            await site.http.post("/v1/bitstreams", json={"name": name, "region": region, "functions": {name: 1}})
        await site.http.post("/v1/models", json={"name": "whole", "kind": "fpga", "profiles": {"card": {"max": 1}}})
        await site.report("far", {"id": "f", "name": "f", "model": "whole", "pool": "nova"})
        scene.services.hosts["far"] = ["COMPUTE_ACCELERATORS"]
        card = fpga | {"trait:CUSTOM_PARTITA_PROFILE_CARD": "required"}
        profiles = {
            "trait": [TYPE_A | {"trait:CUSTOM_NONE": "required"}],
            "unknown": [fpga | {"accel:function_name": "nothing"}],
            "alien": [fpga | {"accel:function_name": "alien"}],
            "decoy": [fpga | {"accel:function_name": "fits"}],
            "exact": [fpga | {"accel:function_name": "fits", "trait:CUSTOM_PARTITA_PROGRAMMABLE": "required"}],
            "apart": [TYPE_A, card],
        }
        for name, groups in profiles.items():
            await scene.nova.add_profile(name, *groups)
            scene.add_flavor(name)
        await scene.nova.add_profile("unused", {"resources:CUSTOM_QAT": "1"})
        scene.add_flavor("missing", {"resources:VGPU": "1"})
        await scene.finds(
            fix=["CUSTOM_NONE", "no bitstream in the", "can hold", "no one node", "no device profile missing"],
            warning=["also matches card of whole", "unused cannot be served", "missing asks for VGPU"],
        )
