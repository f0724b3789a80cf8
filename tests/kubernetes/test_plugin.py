"""A gRPC client on the plugin's socket, with a real agent and ledger behind it.

No cluster is here, so `Allocations` answers for the server's three routes with native claims.
"""

import asyncio
import contextlib
import json
import shutil
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

import grpc
import msgspec
import pytest

from fakes.bench import NODE, Bench
from fakes.kernel import FakeKernel
from partita.agent.drivers.interface import DriverError
from partita.agent.kubelet import health, serving
from partita.agent.kubelet import messages as m
from partita.agent.kubelet.wire import decode, encode
from partita.api import replies
from partita.api.agents import ClaimName
from partita.api.kubelet import Prepared, PreparedDevice, PublishedDevices
from partita.client.errors import NotFound
from support import PATIENCE, Site, until

FLEET = f"nodes: [{{name: {NODE}, devices: [{{model: nvidia-a100-40gb, count: 2}}]}}]"


class Allocations:
    def __init__(self):
        # By UID: each device's request and what it is.
        self.wanted = {}
        self.use = "host"
        self.names = {}
        self.asked_for_names = 0

    def through(self, link):
        for name in ("prepare", "unprepare", "published"):
            setattr(link, name, partial(getattr(self, name), link))
        return link

    async def prepare(self, link, node, ref, wait):
        body = {"name": ref.uid, "for": self.use, "requests": [its for _, its in self.wanted[ref.uid]]}
        claim = await link._send("POST", f"/v1/claims?project={ref.namespace}&wait={wait}", body, replies.Claim)
        devices = [
            PreparedDevice(node, f"{ref.uid}-{i}", [request], grant)
            for i, ((request, _), grant) in enumerate(zip(self.wanted[ref.uid], claim.grants, strict=True))
        ]
        for one in devices:
            self.names[one.name] = one.grant.device_id
        return Prepared(claim.state, claim.cause, ClaimName(claim.id, claim.project, claim.name), devices)

    async def unprepare(self, link, node, ref):
        with contextlib.suppress(NotFound):
            await link._as_agent(link._http, "DELETE", f"/v1/claims/{ref.uid}?project={ref.namespace}&wait={PATIENCE}")

    async def published(self, link, node):
        self.asked_for_names += 1
        await link._as_agent(link._http, "GET", "/healthz")
        names = self.names
        return PublishedDevices(node, {card: [n for n in names if names[n] == card] for card in names.values()})


class Kubelet:
    def __init__(self, folder):
        self.folder, self.cdi = folder, folder / "cdi"
        self.socket = folder / "plugins_registry/partita.dev-reg.sock"
        self.allocations = Allocations()
        self.settings = {"kubelet_dir": str(folder), "cdi_dir": str(self.cdi)}

    def allocate(self, uid, *devices):
        self.allocations.wanted[uid] = [(r, {"profile": its} if isinstance(its, str) else its) for r, its in devices]

    def channel(self):
        return grpc.aio.insecure_channel(f"unix:{self.socket}", [("grpc.use_local_subchannel_pool", 1)])

    async def call(self, service, method, request, seconds=PATIENCE):
        async with self.channel() as channel:
            return await channel.unary_unary(f"/{service}/{method}")(request, timeout=seconds)

    async def _claims(self, method, reply, uids, seconds):
        request = encode(m.Claims([m.Claim("lab", uid, "job") for uid in uids]))
        entries = decode(reply, await self.call(m.DRA, method, request, seconds)).claims
        assert [entry.uid for entry in entries] == list(uids)
        return [entry.outcome for entry in entries]

    async def prepare(self, *uids, seconds=PATIENCE):
        return await self._claims("NodePrepareResources", m.Preparations, uids, seconds)

    async def unprepare(self, *uids, seconds=PATIENCE):
        return [one.error for one in await self._claims("NodeUnprepareResources", m.Unpreparations, uids, seconds)]

    async def gives_up(self, call, uid, words):
        """Within a short deadline, with the cause. A busy machine may need several tries."""

        async def once():
            with contextlib.suppress(grpc.aio.AioRpcError):
                return words in str(await call(uid, seconds=0.5))

        await until(once)

    def container(self, prepared, request=None):
        """Its environment and device nodes, as a runtime would put them together."""
        assert not prepared.error
        specs = [json.loads(file.read_text()) for file in self.cdi.glob("*.json")]
        edits = {f"{spec['kind']}={one['name']}": one["containerEdits"] for spec in specs for one in spec["devices"]}
        its = [edits[name] for one in prepared.devices if request in (None, *one.requests) for name in one.cdi_ids]
        nodes = {node["path"] for edit in its for node in edit.get("deviceNodes", ())}
        return dict(line.split("=", 1) for edit in its for line in edit["env"]), nodes


class Plugged:
    """For a Site or a Bench whose agent is the kubelet's plugin."""

    def agent(self, name, **settings):
        agent, link = super().agent(name, **self.kubelet.settings | settings)
        return agent, self.kubelet.allocations.through(link)

    def having(self, kubelet):
        self.kubelet = kubelet
        return self


class PluggedSite(Plugged, Site):
    pass


class PluggedBench(Plugged, Bench):
    pass


@pytest.fixture
def kubelet(monkeypatch):
    monkeypatch.setattr(serving, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(health, "LOOK_SECONDS", 0.02)
    # pytest's own folders are too deep for a socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Kubelet(Path(folder))


@pytest.fixture
def site(tmp_path, kubelet):
    return PluggedSite(tmp_path, FLEET).having(kubelet)


async def uuids(site, uid):
    return [grant["attach"]["uuid"] for grant in (await site.get(f"/v1/claims/{uid}", project="lab"))["grants"]]


def test_the_messages_have_the_kubelets_field_numbers():
    # With fields of each wire type that a later kubelet might add.
    request = b"\n\x1b\n\x02ns\x12\x01u\x1a\x01n \x96\x01)12345678=1234\x12\x01x"
    assert decode(m.Claims, request) == m.Claims([m.Claim(namespace="ns", uid="u", name="n")])
    device = m.Device(requests=["r"], pool="p", name="d", cdi_ids=["c"])
    reply = m.Preparations([m.PreparationEntry("u", m.Preparation([device], "e"))])
    assert encode(reply) == b"\n\x16\n\x01u\x12\x11\n\x0c\n\x01r\x12\x01p\x1a\x01d\x22\x01c\x12\x01e"
    assert encode(m.Unpreparations([m.UnpreparationEntry("u", m.Unpreparation())])) == b"\n\x05\n\x01u\x12\x00"
    sick = m.DeviceHealth(m.DeviceId("p", "d"), m.UNHEALTHY, 300, "m")
    assert encode(m.Healths([sick])) == b"\n\x10\n\x06\n\x01p\x12\x01d\x10\x02\x18\xac\x02*\x01m"
    for malformed in (b"\n", b"\n\x05ab", b"\x08\x01", b"\x0b", b"\xff" * 11, b"\n\x03\n\x01\xff"):
        with pytest.raises(ValueError, match=r"malformed|wrong type|utf-8"):
            decode(m.Claims, malformed)


async def test_it_registers_over_a_killed_agents_socket_and_makes_a_removed_one_again(site, kubelet, caplog):
    info = b"\n\tDRAPlugin\x12\x0bpartita.dev\x22\x0cv1.DRAPlugin\x22\x1av1alpha1.DRAResourceHealth"
    kubelet.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(kubelet.socket))
    async with site:
        assert await kubelet.call(m.REGISTRATION, "GetInfo", b"") == info
        assert kubelet.socket.stat().st_mode & 0o777 == 0o600
        assert await kubelet.call(m.REGISTRATION, "NotifyRegistrationStatus", b"\x12\x07too old") == b""
        assert "the kubelet has refused the plugin partita.dev: too old" in caplog.text
        with pytest.raises(grpc.aio.AioRpcError):
            await kubelet.call(m.DRA, "NodePrepareResources", b"\n\x05ab")

        shutil.rmtree(kubelet.socket.parent)
        kubelet.socket.parent.write_text("in the way")
        await until(lambda: "the agent keeps trying" in caplog.text)
        kubelet.socket.parent.unlink()
        await until(kubelet.socket.exists)
        assert await kubelet.call(m.REGISTRATION, "GetInfo", b"") == info

        second, link = site.agent(NODE, state="second")
        with pytest.raises(DriverError, match="another agent serves the kubelet"):
            await second.run()
        await link.close()
        assert await kubelet.call(m.REGISTRATION, "GetInfo", b"") == info
    assert not kubelet.socket.exists()


@pytest.mark.parametrize(
    ("folder", "words"), [("d" * 100, "at most 107 bytes"), ("file", "Not a directory"), ("", r"partita\[kubernetes\]")]
)
async def test_an_agent_that_cannot_be_the_plugin_says_why(site, kubelet, monkeypatch, folder, words):
    (kubelet.folder / "file").touch()
    if not folder:
        monkeypatch.delitem(sys.modules, serving.__name__)
        monkeypatch.setitem(sys.modules, "grpc", None)
    kubelet.settings["kubelet_dir"] = str(kubelet.folder / folder)
    await site.start_server()
    agent, link = site.agent(NODE)
    with pytest.raises(DriverError, match=words):
        await agent.run()
    await link.close()
    await site.stop_server()


async def test_each_request_gets_its_own_devices_for_as_long_as_the_claim_lasts(site, kubelet):
    kubelet.allocate("u1", ("two-small", "1g.5gb"), ("two-small", "1g.5gb"), ("big/second-choice", "3g.20gb"))
    async with site:
        (prepared,) = await kubelet.prepare("u1")
        assert [msgspec.structs.astuple(one) for one in prepared.devices] == [
            (["two-small"], NODE, "u1-0", ["partita.local/claim=lab:u1:two-small"]),
            (["two-small"], NODE, "u1-1", []),
            (["big"], NODE, "u1-2", ["partita.local/claim=lab:u1:big"]),
        ]

        async def check():
            *small, big = await uuids(site, "u1")
            assert kubelet.container(prepared, "big")[0]["PARTITA_GPU_UUIDS"] == big
            assert kubelet.container(prepared, "two-small")[0]["PARTITA_GPU_UUIDS"] == ",".join(sorted(small))
            both, _ = kubelet.container(prepared)
            assert (both["PARTITA_GPU_UUIDS_BIG"], both["PARTITA_GPU_UUIDS_TWO_SMALL"]) == (
                big,
                ",".join(sorted(small)),
            )

        await check()
        # The kubelet does not ask again before it restarts a container.
        before = await uuids(site, "u1")
        await site.stop_agent(NODE)
        for card in site.machines[NODE].cards.values():
            card.state.made.clear()
        await site.start_agent(NODE)

        async def is_rebuilt():
            claim = await site.get("/v1/claims/u1", project="lab")
            return claim["state"] == "ready" and not {grant["attach"]["uuid"] for grant in claim["grants"]} & {*before}

        await until(is_rebuilt)
        await check()

        await site.stop_server()
        await site.start_server()
        assert await kubelet.prepare("u1") == [prepared]
        assert len(site.made(NODE)) == 3
        for _ in range(2):
            assert await kubelet.unprepare("u1", "never-prepared") == ["", ""]
        assert site.made(NODE) == []
        await until(lambda: not any(kubelet.cdi.iterdir()))


async def test_a_slow_or_refused_claim_holds_up_no_other_and_the_retry_picks_it_up(site, kubelet):
    machine, done = site.machines[NODE], asyncio.Event()
    build, builds = machine.build, []

    async def slowly(job):
        builds.append(job.order.claim.name)
        if job.order.claim.name == "slow":
            await done.wait()
        await build(job)

    machine.build = slowly
    for uid, profile in (("slow", "7g.40gb"), ("quick", "1g.5gb"), ("unknown", "9g.90gb")):
        kubelet.allocate(uid, ("gpu", profile))
    async with site:
        waiting = asyncio.create_task(kubelet.prepare("slow", "quick", "unknown", "not a uid"))
        await until(lambda: any(kubelet.cdi.glob("*quick*.requests")))
        await kubelet.gives_up(kubelet.prepare, "slow", "its claim is reserved")
        done.set()
        slow, quick, unknown, malformed = await waiting
        assert await kubelet.prepare("slow") == [slow]
        assert [kubelet.container(one)[0]["PARTITA_CLAIM"] for one in (slow, quick)] == ["slow", "quick"]
        assert "9g.90gb" in unknown.error
        assert malformed.error.startswith("uid: 'not a uid' is not allowed")
        assert sorted(builds) == ["quick", "slow"]


async def test_without_its_server_the_plugin_answers_and_goes_on(site, kubelet):
    kubelet.allocate("u1", ("gpu", "1g.5gb"))
    async with site:
        await site.stop_agent(NODE)
        await site.stop_server()
        starting = asyncio.create_task(site.start_agent(NODE))
        await until(kubelet.socket.exists)
        waiting = asyncio.create_task(kubelet.prepare("u1"))
        for call in (kubelet.prepare, kubelet.unprepare):
            await kubelet.gives_up(call, "u1", "cannot reach the server")
        await site.start_server()
        await starting
        assert [kubelet.container(*await waiting)[0]["PARTITA_GPU_UUIDS"]] == await uuids(site, "u1")


async def test_the_ledgers_word_is_not_enough_after_a_reboot(site, kubelet):
    kubelet.allocate("u1", ("gpu", "1g.5gb"))
    may_join = asyncio.Event()

    def late(link):
        async def join(*arguments, join=link.join):
            await may_join.wait()
            return await join(*arguments)

        link.join = join
        return link

    async with site:
        (prepared,) = await kubelet.prepare("u1")
        await site.stop_agent(NODE)
        shutil.rmtree(kubelet.cdi)
        starting = asyncio.create_task(site.start_agent(NODE, through=late))
        await until(kubelet.socket.exists)
        await kubelet.gives_up(kubelet.prepare, "u1", "the agent has not yet confirmed its devices")
        may_join.set()
        await starting
        assert await kubelet.prepare("u1") == [prepared]
        assert [kubelet.container(prepared)[0]["PARTITA_GPU_UUIDS"]] == await uuids(site, "u1")


async def test_a_grant_for_a_vm_gives_its_vfio_nodes_and_its_address(tmp_path, kubelet):
    kernel = FakeKernel(tmp_path / "root")
    addresses = ("0000:3b:00.0", "0000:3c:00.0")
    for address in addresses:
        kernel.plug(address, "1002:740f", 0x0380, "amdgpu").probe()
    kubelet.allocate(
        "u1", *((f"r{i}", {"profile": "whole", "where": {"pci_address": a}}) for i, a in enumerate(addresses))
    )
    kubelet.allocations.use = "vm"
    async with PluggedBench(tmp_path, kernel).having(kubelet):
        (prepared,) = await kubelet.prepare("u1")
        for i, address in enumerate(addresses):
            environment, nodes = kubelet.container(prepared, f"r{i}")
            group = kernel.link(kernel.functions[address].path / "iommu_group")
            assert (environment["PARTITA_PCI_ADDRESSES"], nodes) == (address, {f"/dev/vfio/{group}", "/dev/vfio/vfio"})


async def test_health_follows_the_cards_also_while_the_server_is_down(tmp_path, kubelet, monkeypatch):
    monkeypatch.setattr(health, "REPEAT_SECONDS", 0.05)
    for uid in ("a", "b"):
        kubelet.allocate(uid, ("gpu", "7g.40gb"))
    async with PluggedSite(tmp_path, FLEET, rescans=True).having(kubelet) as site, kubelet.channel() as channel:
        stream = channel.unary_stream(f"/{m.HEALTH}/NodeWatchResources")(b"", timeout=PATIENCE)

        async def hears(**states):
            while True:
                devices = decode(m.Healths, await stream.read()).devices
                if {one.device.name[0]: (one.health, one.message) for one in devices} == states:
                    assert all(one.device.pool == NODE and one.updated for one in devices)
                    return

        well = m.HEALTHY, ""
        await hears()
        await kubelet.prepare("a", "b")
        await hears(a=well, b=well)
        asked = kubelet.allocations.asked_for_names
        await site.stop_server()
        cards, names = site.machines[NODE].cards, kubelet.allocations.names
        sick = cards[names["a-0"]]
        sick.report = msgspec.structs.replace(sick.report, health="failed", fault="Xid 79")
        del cards[names["b-0"]]
        # Twice, since the kubelet forgets.
        for _ in range(2):
            await hears(a=(m.UNHEALTHY, "Xid 79"), b=(m.UNHEALTHY, "the device is gone"))
        assert kubelet.allocations.asked_for_names == asked
        await site.start_server()
