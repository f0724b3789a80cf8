"""The import's decisions, on simulated hardware."""

import asyncio
import json
import shutil
import uuid

import msgspec
import psycopg
import pytest

from fakes.cyborg import PROJECT, REQUESTS, TABLES, Cyborg, Server, as_nova, attached, claim_of, delete, gone, steps
from fakes.nova_client import steps as binding
from fakes.openstack_services import Services
from partita.cli import main
from partita.core.planning.offering import standings
from partita.ledger.store import copying
from partita.ledger.store.opening import opened
from partita.openstack.importing import reading
from partita.openstack.importing.applying import apply
from partita.openstack.importing.merging import plan_import
from partita.server.errors import MAX_BODY
from support import TOKEN, Site, until

FLEET = """
models:
  - name: t4
    kind: gpu
    attributes: {pci_id: "10de:1eb8"}
    profiles:
      whole: {layout: whole, max: 1}
      large: {layout: large, max: 2, attributes: {type_id: nvidia-231}}
      small: {layout: small, max: 4, attributes: {type_id: nvidia-230}}
  - name: port
    kind: nic
    profiles:
      vf: {max: 4}
nodes:
  - name: host
    devices:
      - {model: t4, attributes: {pci_address: "0000:3b:00.0"}}
      - {model: t4, attributes: {pci_address: "0000:5e:00.0"}}
      - {model: port, attributes: {pci_address: "0000:01:00.0", vf_offset: 8, physical_network: physnet1}}
"""
HOST, GPU, OTHER, PORT = "host.example.test", "0000:3b:00.0", "0000:5e:00.0", "0000:01:00.0"
TRAITS = ("OWNER_CYBORG", "CUSTOM_NVIDIA_1EB8_T4_4Q")


@pytest.fixture
def cyborg(tmp_path):
    return Cyborg(tmp_path)


def vgpus(cyborg, address=GPU, host=HOST, count=4, asked_type="nvidia-230", vendor="10de"):
    about = {"handles": [address] * count, "asked_type": asked_type, "vendor": vendor}
    return cyborg.deployable(host, address, "GPU", "VGPU", *TRAITS, **about)


def vf(cyborg, address, network="physnet1"):
    about = {"handles": [address], "name": f"host_{address}", "physical_network": network}
    return cyborg.deployable(HOST, PORT, "NIC", "CUSTOM_NIC", "CUSTOM_VF", **about)


async def totals(site):
    """What Placement would be told, once nothing is being withdrawn."""
    await site.openstack.side.publisher.sync("host")
    return {one.provider.label: one.total for one in standings(await site.ledger.read(), "host").values() if one.total}


async def boot(site, card):
    name, server = f"profile-{card.id}", str(uuid.uuid4())
    [request] = (await as_nova(site, "POST", "accelerator_requests", {"device_profile_name": name}))["arqs"]
    await as_nova(site, "PATCH", "accelerator_requests", {request["uuid"]: binding(card.provider, server, HOST)})
    return Server(server, [request["uuid"]], [])


async def test_a_dry_run_shows_what_the_import_then_does(tmp_path, cyborg):
    card = vgpus(cyborg)
    servers = [cyborg.boot(card, n) for n in (1, 3)]
    idle, failed = cyborg.request(card.profile), cyborg.request(card.profile, "BindFailed")
    cyborg.sql("UPDATE attach_handles SET in_use = 1 WHERE id = 1")
    stored = cyborg.path.read_bytes()
    async with Site(tmp_path, FLEET) as site:
        revision = site.ledger.revision
        dry = await cyborg.into(site, dry_run=True)
        assert (dry["applied"], site.ledger.revision, site.ledger.peek().imports) == (False, revision, {})
        assert await cyborg.into(site) == dry | {"applied": True}
        assert (list(steps(dry, "ignore")), cyborg.path.read_bytes()) == ([failed], stored)

        [profile] = (await as_nova(site, "GET", "device_profiles"))["device_profiles"]
        assert (profile["uuid"], profile["created_at"][:19]) == (card.profile.uuid, "2025-03-01T12:00:00")
        requests = {one["uuid"]: one for one in (await as_nova(site, "GET", "accelerator_requests"))["arqs"]}
        assert requests.pop(idle)["state"] == "Initial"
        for server in servers:
            assert await attached(site, server) == server.handles
            its = requests.pop(server.requests[0])
            fields = (its["state"], its["device_rp_uuid"], its["hostname"], its["project_id"])
            assert fields == ("Bound", card.provider, HOST, PROJECT)
        fleet = await site.ledger.read()
        assert (requests, list(fleet.requests.by("untold", True))) == ({}, [])
        assert set(fleet.providers[card.provider].shape.traits) == {*TRAITS, "CUSTOM_PARTITA"}
        assert await totals(site) == {card.name: 4}
        assert await site.free() == {"whole": 1, "large": 2, "small": 4, "vf": 4}


async def test_capacity_is_offered_as_something_else_only_after_cyborgs_provider_is_lowered(tmp_path, cyborg):
    card = vgpus(cyborg)
    whole = cyborg.deployable(HOST, GPU, "GPU", "PGPU", name="the same card, whole")
    cyborg.boot(whole)
    async with Site(tmp_path, FLEET) as site:
        snapshot = reading.read(cyborg.url)

        def command(fleet, context):
            apply(fleet, context, plan_import(fleet, snapshot, "cloud", context.now))
            return standings(fleet, "host")

        first = await site.ledger.write("admin", command)
        assert (first[whole.provider].total, len(first[card.provider].withdrawals)) == (1, 4)
        assert await totals(site) == {whole.name: 1}


async def test_a_repeat_follows_cyborg_and_never_brings_back_what_partita_has_deleted(tmp_path, cyborg):
    card, unused = vgpus(cyborg), cyborg.profile("unused", {"resources:FPGA": "1"})
    stays, leaves, replaced = (cyborg.boot(card, n) for n in range(3))
    waiting = cyborg.request(card.profile)
    async with Site(tmp_path, FLEET) as site:
        await cyborg.into(site)
        for server in (stays, leaves, replaced):
            await attached(site, server)
        revision, [partition] = (
            site.ledger.revision,
            [m for m in site.made("host") if m.attach["uuid"] in replaced.handles],
        )
        assert await cyborg.into(site) == {"applied": True, "steps": [], "unchanged": 7}
        assert [event["what"] for event in await site.history() if event["revision"] > revision].count("imported") == 0

        shutil.copy(cyborg.path, tmp_path / "old.sqlite")
        for server in (leaves, replaced):
            cyborg.delete(server)
        cyborg.sql("DELETE FROM device_profiles WHERE id = ?", [unused.id])
        heir, late = cyborg.boot(card, 2), cyborg.boot(card, 3)
        cyborg.sql(f"DELETE FROM {REQUESTS} WHERE uuid = ?", [waiting])
        cyborg.sql(f"UPDATE {REQUESTS} SET uuid = ? WHERE uuid = ?", [waiting, *late.requests])
        report = await cyborg.into(site)
        assert set(steps(report, "remove")) == {"unused", waiting, *leaves.requests, *replaced.requests}
        await gone(site, leaves)
        for server in (stays, heir, late):
            assert await attached(site, server) == server.handles
        assert any(made is partition for made in site.made("host"))
        assert (len(site.made("host")), await totals(site)) == (3, {card.name: 4})

        own = await boot(site, card)
        await delete(site, stays)
        report = await cyborg.into(site)
        assert steps(report, "ignore") == {stays.requests[0]: "it has been deleted since it was imported"}
        assert (len(report["steps"]), await attached(site, stays), len(await attached(site, own))) == (1, [], 1)
        shutil.copy(tmp_path / "old.sqlite", cyborg.path)
        report = await cyborg.into(site, dry_run=True)
        assert {"unused", *leaves.requests, *replaced.requests} <= set(steps(report, "ignore"))
    with opened(site.database) as database:
        assert copying.verify(database).problems == []


async def test_a_handle_passes_to_a_later_server_while_its_release_waits(tmp_path, cyborg):
    card = vgpus(cyborg)
    first = cyborg.boot(card)
    async with Site(tmp_path, FLEET) as site:
        await cyborg.into(site)
        await attached(site, first)
        [partition] = site.made("host")
        await site.stop_agent("host")
        cyborg.delete(first)
        await cyborg.into(site)
        second = cyborg.boot(card)
        await cyborg.into(site)
        await site.start_agent("host")
        assert (await attached(site, second), await claim_of(site, first)) == (first.handles, None)
        assert [made is partition for made in site.made("host")] == [True]


async def test_another_database_or_an_old_copy_ends_no_claim(tmp_path, cyborg):
    card, empty = vgpus(cyborg), Cyborg(tmp_path, "empty.sqlite")
    vgpus(empty)
    server = cyborg.boot(card)
    with Services(tmp_path) as services:
        async with Site(tmp_path, FLEET, cloud=services.cloud("placement")) as site:
            await cyborg.into(site)
            assert steps(await empty.into(site, dry_run=True), "remove") == {}
            cyborg.delete(server)
            services.allocations[server.uuid] = [card.provider]
            report = await cyborg.into(site, partial=True)
            assert "still has its allocation" in steps(report, "refuse")[server.requests[0]]
            services.faults["GET .*/allocations"] = (500, {})
            reply = await cyborg.send(site)
            assert (reply.status_code, await attached(site, server)) == (503, server.handles)
            services.faults.clear()
            services.allocations.clear()
            assert list(steps(await cyborg.into(site), "remove")) == server.requests


async def test_whatever_is_refused_is_named_and_nothing_is_applied_unless_asked(tmp_path, cyborg):
    good, twice = vgpus(cyborg), vgpus(cyborg, OTHER)
    server, rivals = cyborg.boot(good), [cyborg.boot(twice), cyborg.boot(twice)]
    causes = {
        twice.name: "and so has the server",
        vgpus(cyborg, host="elsewhere").name: "no node for the host 'elsewhere'",
        vgpus(cyborg, "0000:af:00.0").name: "no device with the pci_address 0000:af:00.0",
        vgpus(cyborg, "0000:5e:00.4", vendor="0x1002").name: "the vendor 1002",
        vf(cyborg, "0000:01:01.0", "physnet2").name: "physical_network: physnet2",
        "negative": "from 1 to",
        "garbled": "not valid JSON",
    }
    cyborg.profile("negative", {"resources:VGPU": "-1"})
    garbled = cyborg.add("device_profiles", name="garbled", profile_json="{")
    causes[cyborg.request(garbled)] = "its device profile is missing or refused"
    causes[cyborg.request(good.profile, device_profile_group_id=1)] = "has no group 1"
    causes[cyborg.request(good.profile, "Bound", instance_uuid=str(uuid.uuid4()))] = "no attach handle"
    causes |= {one.requests[0]: f"its provider {twice.name} is refused" for one in rivals}
    async with Site(tmp_path, FLEET) as site:
        revision, report = site.ledger.revision, await cyborg.into(site)
        refused = steps(report, "refuse")
        assert (report["applied"], site.ledger.revision, refused.keys()) == (False, revision, causes.keys())
        assert [name for name, cause in causes.items() if cause not in refused[name]] == []

        assert (await cyborg.into(site, partial=True))["steps"] == report["steps"]
        assert await attached(site, server) == server.handles
        assert (await totals(site), await site.free()) == ({good.name: 4}, {})
        cyborg.delete(rivals[0])
        assert steps(await cyborg.into(site, partial=True), "change") == {"host/gpu-1": "it is enabled again"}
        assert await totals(site) == {good.name: 4, twice.name: 4}


async def test_a_server_is_adopted_with_all_its_devices_or_with_none(tmp_path, cyborg):
    good, missing = vgpus(cyborg), vgpus(cyborg, "0000:af:00.0")
    server, _ = cyborg.boot(good), cyborg.boot(missing)
    cyborg.sql(f"UPDATE {REQUESTS} SET instance_uuid = ?", [server.uuid])
    async with Site(tmp_path, FLEET) as site:
        refused = steps(await cyborg.into(site, partial=True), "refuse")
        assert "another request of that server" in refused[server.requests[0]]
        assert (await attached(site, server), await totals(site)) == ([], {})
        assert (await site.free())["whole"] == 1


@pytest.mark.parametrize(
    ("about", "servers", "cause"),
    [
        ({"count": 5}, 5, "does not fit host/gpu-0: the device has its maximum of 4"),
        ({"asked_type": "nvidia-999"}, 1, "has no mdev type nvidia-999"),
        ({"address": OTHER}, 1, "has claims in the pool native"),
    ],
)
async def test_servers_that_the_device_cannot_hold_are_refused(tmp_path, cyborg, about, servers, cause):
    card = vgpus(cyborg, **about)
    for n in range(servers):
        cyborg.boot(card, n)
    async with Site(tmp_path, FLEET) as site:
        await site.claim({"profile": "small", "where": {"pci_address": OTHER}})
        assert cause in steps(await cyborg.into(site), "refuse")[card.name]


async def test_providers_that_partita_cannot_keep_true_are_emptied_and_a_disabled_device_stays_so(tmp_path, cyborg):
    plain_vf = cyborg.deployable(HOST, "0000:3b:00.4", "GPU", "PGPU")
    loaded = cyborg.deployable(HOST, GPU, "GPU", "PGPU", "CUSTOM_FPGA_FUNCTION_ID_INTEL_0123")
    server, disabled = cyborg.boot(loaded), vgpus(cyborg, OTHER)
    cyborg.sql("UPDATE devices SET status = 'maintaining' WHERE id = ?", [disabled.id])
    async with Site(tmp_path, FLEET) as site:
        adopted = steps(await cyborg.into(site), "adopt")
        assert ["no more servers" in adopted[one.name] for one in (plain_vf, loaded, disabled)] == [True, True, False]
        assert (await attached(site, server), await totals(site)) == ([GPU], {loaded.name: 1})
        await delete(site, server)
        assert {plain_vf.name, loaded.name, disabled.name}.isdisjoint(await totals(site))


async def test_each_of_a_ports_like_providers_keeps_its_own_unit(tmp_path, cyborg):
    cards = [vf(cyborg, f"0000:01:01.{n}") for n in range(4)]
    server = cyborg.boot(cards[2])
    async with Site(tmp_path, FLEET) as site:
        await cyborg.into(site)
        assert await totals(site) == {card.name: 1 for card in cards}
        later = [await attached(site, await boot(site, cards[n])) for n in (3, 0, 1)]
        assert await attached(site, server) == ["0000:01:01.2"]
        assert sorted(later) == [["0000:01:01.0"], ["0000:01:01.1"], ["0000:01:01.3"]]
        site.machines["host"].reboot()
        await site.restart_agent("host")
        assert await attached(site, server) == ["0000:01:01.2"]


async def test_the_command_reads_cyborgs_own_settings_and_sends_more_than_a_usual_body(
    tmp_path, cyborg, monkeypatch, capsys
):
    card = vgpus(cyborg)
    server, stray = cyborg.boot(card), vgpus(cyborg, host="\x1b[31melsewhere")
    for n in range(130):
        cyborg.add("attributes", deployable_id=card.id, key=f"note{n}", value="x" * 65_535)
    assert len(msgspec.json.encode(reading.read(cyborg.url))) > MAX_BODY
    (config := tmp_path / "cyborg.conf").write_text(f'[DEFAULT]\r\n[database]\r\nconnection = "{cyborg.url}"\r\n')
    async with Site(tmp_path, FLEET) as site:
        monkeypatch.setenv("PARTITA_TOKEN", TOKEN)

        async def run(*flags):
            words = ["openstack", "import", "--cyborg-config", str(config), "--server", site.url, *flags]
            return await asyncio.to_thread(main, words), *capsys.readouterr()

        code, out, err = await run()
        assert (code, "imported nothing" in err, "\x1b" in out) == (1, True, False)
        assert out.splitlines()[-1] == "Not applied: 4 adopted, 0 removed, 0 unchanged, 0 ignored, 1 refused."
        code, out, _ = await run("--partial", "--json", "--pool", "cloud")
        assert (code, json.loads(out)["applied"], list(site.ledger.peek().pools)) == (0, True, ["cloud"])
        assert await until(lambda: attached(site, server)) == server.handles
        assert stray.provider not in site.ledger.peek().providers


async def test_a_bad_snapshot_or_pool_is_refused(tmp_path, cyborg):
    row = {"uuid": "same", "name": "a", "json": "{}"}
    twins = json.dumps({"profiles": [row, row], "deployables": [], "requests": []})
    async with Site(tmp_path) as site:
        for body in (b"", b"\xff", b"[]", b'{"profiles": []}', twins):
            assert (await site.http.post("/v1/openstack/import", content=body)).status_code == 400
        assert (await cyborg.send(site, pool="native")).status_code == 400


async def test_no_device_joins_a_pool_of_another_consumers(tmp_path, cyborg):
    vgpus(cyborg)
    async with Site(tmp_path, FLEET) as site:
        (await site.http.post("/v1/pools", json={"name": "pods", "consumer": "kubernetes"})).raise_for_status()
        await until(lambda: "host" in site.ledger.peek().nodes and site.ledger.peek().nodes["host"].devices)
        reply = await cyborg.send(site, pool="pods")
        assert reply.status_code == 400, reply.text
        assert not site.ledger.peek().memberships


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE alembic_version SET version_num = '0123456789ab'", "has the schema '0123456789ab'"),
        (f"DROP TABLE {REQUESTS}", "is not a database of Cyborg's"),
        ("ALTER TABLE deployables DROP COLUMN rp_uuid", "no such column"),
        ("UPDATE deployables SET num_accelerators = 'many'", r"deployables\[0\].units"),
        ("UPDATE device_profiles SET created_at = 'yesterday'", "yesterday"),
    ],
)
def test_a_database_that_is_not_understood_is_refused(cyborg, damage, cause):
    vgpus(cyborg)
    cyborg.sql(damage)
    with pytest.raises(reading.Unreadable, match=cause):
        reading.read(cyborg.url)


def test_postgresql_is_read_in_one_snapshot(cyborg, postgres, monkeypatch):
    cyborg.boot(vgpus(cyborg))
    expected, rows = reading.read(cyborg.url), reading._rows
    with psycopg.connect(postgres, autocommit=True) as connection:
        for table in ("alembic_version", *TABLES):
            cursor = cyborg.sql(f"SELECT * FROM {table}")
            names = [column[0] for column in cursor.description]
            stored = cursor.fetchall()
            kinds = ["integer" if isinstance(value, int) else "text" for value in stored[0]]
            columns = (
                f"{n} {'timestamp' if n.endswith('_at') else kind}" for n, kind in zip(names, kinds, strict=True)
            )
            connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            connection.cursor().executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(names))})", stored)

        def while_cyborg_works(*arguments):
            connection.execute(f"DELETE FROM {REQUESTS}")
            return rows(*arguments)

        monkeypatch.setattr(reading, "_rows", while_cyborg_works)
        assert (reading.read(postgres), reading.read(postgres).requests) == (expected, ())


def test_errors_name_the_cause_and_never_the_password(tmp_path):
    urls = {
        f"sqlite:///{tmp_path}/none.sqlite": "unable to open",
        f"mysql://cyborg:hunter2@/cyborg?unix_socket={tmp_path}/none&plugin=dbcounter": "Can't connect",
        f"mysql://cyborg:a@hunter2@/cyborg?unix_socket={tmp_path}/none": "%40",
        "oracle://cyborg:hunter2@/cyborg": "not oracle",
        "hunter2": "not a database URL",
    }
    for url, cause in urls.items():
        with pytest.raises(reading.Unreadable, match=cause) as raised:
            reading.read(url)
        assert "hunter2" not in str(raised.value)
    files = {
        "hunter2": "not an INI file",
        "[database]\nmax_retries = 1": "no `connection`",
        "[database]\nconnection = mysql://cyborg:a$hunter2@/cyborg": r"\$\$",
    }
    for content, cause in files.items():
        (tmp_path / "cyborg.conf").write_text(content)
        with pytest.raises(reading.Unreadable, match=cause) as raised:
            reading.url_in(tmp_path / "cyborg.conf")
        assert "hunter2" not in str(raised.value)
    assert not (tmp_path / "none.sqlite").exists()
