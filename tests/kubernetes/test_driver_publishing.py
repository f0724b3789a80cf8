import asyncio

import pytest
from kubernetes.apiserver import ApiServer, status
from kubernetes.driving import add_pod, allocate, driving, fleet, move, prepared, repairs, replica
from kubernetes.scheduler import validate
from kubernetes.slicing import equal, request

from partita.cli import main
from partita.kubernetes.api import Api, BadAccess
from partita.kubernetes.slices import Abilities
from partita.server.settings import KubernetesSettings
from support import TOKEN, until

# More devices than one slice holds.
MANY = fleet(count=19)


def generations(api):
    return {one["spec"]["pool"]["generation"] for one in api.objects["resourceslices"].values()}


def valid(api, abilities):
    slices = api.slices()
    validate(
        {
            name: one | {"pool": {k: one["pool"][k] for k in ("name", "resourceSliceCount")}}
            for name, one in slices.items()
        },
        abilities,
    )
    return slices


async def test_slices_follow_the_clusters_version_and_gates(tmp_path):
    async with driving(tmp_path, "counters", "taints") as (api, site):
        assert len(valid(api, Abilities(taints=True))) == 1
        assert len(api.free()) == 7
        api.minor, api.gates = "36+", {"counters", "binding"}
        api.hang_up()
        api.compact()
        await until(lambda: len(api.slices()) == 2)
        valid(api, Abilities("later", binding_conditions=True))
        api.minor = "33"
        api.compact()

        async def troubles():
            return (await site.get("/v1/kubernetes"))["troubles"]

        await until(lambda: "Partita needs 1.34" in str(site.kubernetes.driver.cluster.troubles.causes))
        assert (
            "reading the cluster's abilities: Kubernetes is v1.33, and Partita needs 1.34 or later" in await troubles()
        )


async def test_counters_that_only_the_real_write_drops_leave_nothing_that_overlaps(tmp_path):
    async with driving(tmp_path, "counters", hosts=()) as (api, site):
        api.dropped_late = {"counters"}
        api.put("nodes", {"metadata": {"name": "n"}})
        await until(lambda: len(api.writes) >= 3)
        assert [verb for _, verb, _, _ in api.writes] == ["POST", "DELETE", "POST"]
        (spec,) = valid(api, Abilities(counters=False)).values()
        assert sum(one["attributes"]["size"]["int"] for one in spec["devices"]) <= 4
        (node,) = (await site.get("/v1/kubernetes/nodes"))["items"]
        assert {one["why"] for one in node["left_out"]} == {"the cluster drops counters"}


async def test_the_generation_rises_only_for_several_writes_and_a_broken_update_is_finished(tmp_path):
    async with driving(tmp_path, "counters", "taints", text=MANY) as (api, site):
        assert (len(api.slices()), generations(api)) == (2, {1})
        machine = site.machines["n"]
        cards = list(machine.cards)
        await site.stop_agent("n")
        machine.set_fault(cards[0], "too hot")
        await site.start_agent("n")
        await until(lambda: len(api.free(profile="all")) == 18)
        assert generations(api) == {1}

        async def one_write(_, method, path):
            return status(500) if method == "PUT" and generations(api) != {1} else None

        api.intercept = one_write
        await move(site, "native")
        await until(lambda: not api.objects["resourceslices"])
        await move(site, "k")
        await until(api.slices)
        api.put("nodes", {"metadata": {"name": "n", "uid": "another"}})
        await until(lambda: generations(api) == {1, 2})
        await site.stop_server()
        api.intercept = None
        await site.start_server()
        await until(lambda: generations(api) == {2})
        owners = {one["metadata"]["ownerReferences"][0]["uid"] for one in api.objects["resourceslices"].values()}
        assert owners == {"another"}

        written = len(api.writes)
        await site.stop_server()
        await site.start_server()
        await until(lambda: "n" in site.kubernetes.driver.publisher._agreed)
        assert api.writes[written:] == []


@pytest.mark.parametrize("heard", ["at once", "after a 410", "at the next repair"])
async def test_what_others_delete_or_leave_behind_is_put_right(tmp_path, heard):
    async with driving(tmp_path, "counters", repair_seconds=0.1 if "repair" in heard else 300) as (api, _):
        ((name, spec),) = api.slices().items()
        api.deaf = set() if heard == "at once" else {"one"}
        api.delete("resourceslices", name)
        for other, driver in (("stray", "partita.dev"), ("theirs", "other.example")):
            changed = {"driver": driver, "pool": spec["pool"] | {"name": "gone"}}
            api.put("resourceslices", {"metadata": {"name": other}, "spec": spec | changed})
        if "410" in heard:
            api.compact()
        await until(lambda: {its for _, its in api.objects["resourceslices"]} == {name, "theirs"})
        assert api.slices() == {name: spec}


async def test_short_and_full_names_match_unless_there_is_doubt(tmp_path):
    nodes = ("a", "b.example.org", "c", "d.one.org", "d.two.org", "e.one.org")
    hosts = ("a.example.org", "b", "c.one.org", "c.two.org", "d", "e.two.org")
    async with driving(tmp_path, text=fleet(nodes=nodes), hosts=hosts) as (api, site):

        def published():
            return {
                one["spec"]["pool"]["name"]: one["spec"]["nodeName"] for one in api.objects["resourceslices"].values()
            }

        await until(lambda: published() == {"a": "a.example.org", "b.example.org": "b"})
        listed = (await site.get("/v1/kubernetes/nodes"))["items"]
        assert [one["node"] for one in listed if one["trouble"]] == list(nodes[2:])
        api.put("nodes", {"metadata": {"name": "a"}})
        api.delete("nodes", "b")
        api.delete("nodes", "c.two.org")
        await until(lambda: published() == {"a": "a", "c": "c.one.org"})


async def test_a_card_is_cut_for_pods_that_wait_and_not_for_claims_that_have_none(tmp_path):
    def add_claim(name, profile):
        spec = {"devices": {"requests": [request(equal(profile=profile))]}}
        # JSON leaves this line separator as it is.
        metadata = {"namespace": "team", "name": name, "annotations": {"note": "a\u2028b"}}
        api.put("resourceclaims", {"metadata": metadata, "spec": spec})

    def wait(name, **spec):
        unschedulable = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
        api.put("pods", add_pod(api, name, "", **spec) | {"status": unschedulable})

    async with driving(tmp_path) as (api, site):
        add_claim("idle", "two")
        add_claim("a", "all")
        wait("a", resourceClaims=[{"name": "x", "resourceClaimName": "a"}])
        await until(lambda: api.free(profile="all"))
        api.delete("pods", "a", "team")
        spec = {"extendedResourceName": "example.com/one", "selectors": [{"cel": {"expression": equal(profile="one")}}]}
        api.put("deviceclasses", {"metadata": {"name": "one"}, "spec": spec})
        wait("b", containers=[{"resources": {"limits": {"example.com/one": "4"}}}])
        await until(lambda: len(api.free(profile="one")) == 4)
        api.put(
            "deviceclasses",
            {
                "metadata": {"name": "one"},
                "spec": spec | {"selectors": request(equal(profile="two"))["exactly"]["selectors"]},
            },
        )
        wait("b", containers=[{"resources": {"limits": {"example.com/one": "2"}}}])
        await until(lambda: len(api.free(profile="two")) == 2)
        assert (await site.get("/v1/kubernetes"))["troubles"] == []


async def test_a_slice_that_a_webhook_changes_is_a_trouble_and_no_storm(tmp_path):
    async with driving(tmp_path, "counters", hosts=()) as (api, site):
        kept = api._kept
        api._kept = lambda one, gates: (its := kept(one, gates)) | {"spec": its["spec"] | {"extra": 1}}
        api.put("nodes", {"metadata": {"name": "n"}})
        began = asyncio.get_running_loop().time()
        await until(lambda: len(api.writes) >= 4)
        assert asyncio.get_running_loop().time() - began >= 0.05 + 0.1 + 0.2
        assert "webhook" in (await site.get("/v1/kubernetes/nodes"))["items"][0]["trouble"]


async def test_two_replicas_write_nothing_and_one_that_is_behind_gives_way(tmp_path, postgres):
    (tmp_path / "other").mkdir()
    async with (
        driving(tmp_path, "counters", db=postgres) as (api, site),
        replica(tmp_path / "other", api, "two", db=postgres) as other,
    ):
        await until(lambda: "n" in other.kubernetes.driver.publisher._agreed)
        assert len(api.writes) == 1
        device = api.free(profile="all")[0]
        api.deaf = {"two"}
        # It hears of the claim from the ledger alone, and takes it for somebody else's.
        await prepared(site, allocate(api, "a", device))
        await until(lambda: api.writes[-1][0] == "two")
        api.deaf = set()
        await until(lambda: api.writes[-1][0] == "one")
        await repairs(api, "two", times=1)
        await until(lambda: not other.kubernetes.driver.publisher._agreed["n"].contested_at)
        assert [token for token, *_ in api.writes] == ["one", "two", "one"]


async def test_the_commands(tmp_path, capsys, monkeypatch):
    async def partita(*words, code=0):
        assert await asyncio.to_thread(main, list(words)) == code
        return "".join(capsys.readouterr())

    async with driving(tmp_path, hosts=["n.example.org"]) as (api, site):
        monkeypatch.setenv("PARTITA_SERVER", site.url)
        monkeypatch.setenv("PARTITA_TOKEN", TOKEN)
        claim = await prepared(site, allocate(api, "job", (await until(api.free))[0]))
        said = await partita("kubernetes", "status")
        assert "n (the Node n.example.org): 1 claim" in said
        assert "the cluster drops counters" in said
        assert "is for kubernetes" in await partita("pool", "create", "more", "--for", "kubernetes")
        assert "providers" in await partita(
            "pool", "create", "x", "--for", "kubernetes", "--providers", "device", code=1
        )
        assert "ResourceClaim team/job" in await partita("pool", "move", "native", "--node", "n")
        assert "ResourceClaim job" in await partita("release", claim["claim"]["name"], "--project", "team", code=1)
        where = ("--db", site.database) if isinstance(site.database, str) else ("--data", str(tmp_path))
        assert main(["db", "verify", *where]) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "not found"),
        ("", "malformed"),
        ("users: [{user: {token: s3cret", "malformed"),
        ("contexts: []", "lacks 'clusters'"),
        ("{clusters: [], contexts: []}", "No current context"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(BadAccess, match=f"cannot use the kubeconfig .*{cause}") as raised:
        Api(KubernetesSettings(str(tmp_path / "config")))
    assert "s3cret" not in str(raised.value)


async def test_a_token_that_cannot_be_sent_is_not_shown(tmp_path, caplog):
    async with ApiServer(tmp_path) as api, replica(tmp_path, api, "s3cret\n") as site:

        async def troubles():
            return (await site.get("/v1/kubernetes"))["troubles"]

        assert "s3cret" not in str(await until(troubles)) + caplog.text
