"""The five rules of docs/agent.md."""

import asyncio
import json

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from partita.agent.journal import Journal
from partita.api.agents import Order
from partita.client import Refused
from partita.core.messages import Seen
from partita.core.sessions import new_epoch
from support import Site, gpu, until

ONE = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb}]}]"
TWO = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb, count: 2}]}]"


def by_hand(site, profile, start, device="n:gpu-0"):
    card = site.machines["n"].cards[device]
    made = card.begin(Order("by-hand", device, card.model.partition(profile, start), "host"))
    made.complete = True
    return made


async def foreign(site):
    holdings = [one for device in (await site.get("/v1/devices"))["items"] for one in device["holdings"]]
    return [(one["profile"], one["start"]) for one in holdings if one["state"] == "foreign"]


class Tap:
    """Keeps what passes through a link, and can answer the next poll with an old reply."""

    def __call__(self, link):
        self.link, self.reports, self.replies, self.late = link, [], [], asyncio.Queue()
        self.join, self.add_model = link.join, link.add_model
        return self

    async def report(self, node, message):
        self.reports.append(message)
        return await self.link.report(node, message)

    async def poll(self, node, message, period):
        real, late = asyncio.create_task(self.link.poll(node, message, period)), asyncio.create_task(self.late.get())
        try:
            done, _ = await asyncio.wait([real, late], return_when=asyncio.FIRST_COMPLETED)
        finally:
            real.cancel()
            late.cancel()
        self.replies.append(done.pop().result())
        return self.replies[-1]


async def tapped(site):
    tap = Tap()
    await site.restart_agent("n", through=tap)
    return tap


# 1. Absence never destroys.


async def test_a_partition_made_by_hand_is_kept_and_counts_as_occupied(tmp_path):
    async with Site(tmp_path, ONE, rescans=True) as site:
        made = by_hand(site, "4g.20gb", 0)
        assert await until(lambda: foreign(site)) == [("4g.20gb", 0)]
        await site.refusal("whole")
        claim = await site.claim("3g.20gb")
        assert claim["grants"][0]["start"] == 4
        await site.release(claim)
        assert site.made("n") == [made]
        site.machines["n"].cards["n:gpu-0"].state.made.clear()
        await site.free_becomes("whole", 1)


async def test_a_partition_that_the_ledger_has_forgotten_is_kept(tmp_path):
    async with Site(tmp_path, ONE) as site:
        await site.back_up()
        await site.claim("4g.20gb")
        before = site.made("n")
        await site.restore()
        assert await until(lambda: foreign(site)) == [("4g.20gb", 0)]
        assert (await site.get("/v1/claims"))["items"] == []
        await site.refusal("4g.20gb")
        assert site.made("n") == before


async def test_the_remains_of_a_forgotten_build_are_kept(tmp_path):
    async with Site(tmp_path, ONE, rescans=True) as site:
        await site.back_up()
        await site.claim("4g.20gb")
        await site.restore()
        await until(lambda: foreign(site))
        (made,) = site.made("n")
        made.complete = False
        await until(lambda: not json.loads((tmp_path / "n/journal.json").read_text())["entries"])
        assert (site.made("n"), await foreign(site)) == ([made], [("4g.20gb", 0)])


# 2. Messages name the grant and are ordered.


async def test_a_late_report_changes_nothing(tmp_path):
    async with Site(tmp_path, TWO, rescans=True) as site:
        tap = await tapped(site)
        first = await site.claim("7g.40gb", name="job")
        await site.release(first)
        second = await site.claim("7g.40gb", name="job")
        site.machines["n"].set_fault("n:gpu-1", "too hot")
        await site.free_becomes("whole", 0)
        status = await site.get("/v1/status")
        assert {"ready", "released"} == {one.status for report in tap.reports for one in report.grants}
        for report in tap.reports[:]:
            await tap.link.report("n", report)
        assert (await site.get("/v1/status"), await site.once(second)) == (status, second)


async def test_a_clean_up_counts_only_in_answer_to_a_release(tmp_path):
    async with Site(tmp_path, ONE) as site:
        tap = await tapped(site)
        claim = await site.claim("7g.40gb")
        await site.stop_agent("n")
        body = to_builtins(tap.reports[-1])
        body["sender"]["sequence"] += 1
        body["grants"] = [{"grant": claim["grants"][0]["id"], "status": "released"}]
        assert (await site.http.put("/v1/nodes/n", json=body)).status_code == 200
        assert (await site.once(claim), await site.free()) == (claim, {})


async def test_a_late_wanted_state_builds_nothing(tmp_path):
    async with Site(tmp_path, ONE) as site:
        tap = await tapped(site)
        await site.release(await site.claim("7g.40gb"))
        old = next(reply for reply in tap.replies if reply.grants and not reply.grants[0].releasing)
        tap.late.put_nowait(old)
        await until(lambda: tap.replies.count(old) == 2)
        claim = await site.claim("whole")
        assert (claim["state"], claim["attempts"], len(site.made("n"))) == ("ready", 1, 1)


async def test_a_report_that_changes_nothing_still_outdates_earlier_ones(tmp_path):
    async with Site(tmp_path, ONE) as site:
        tap = await tapped(site)
        await site.stop_agent("n")
        last = tap.reports[-1]
        for sequence, devices in ((12, last.devices), (11, ())):
            report = replace(last, devices=devices, sender=replace(last.sender, sequence=sequence))
            assert (await site.http.put("/v1/nodes/n", json=to_builtins(report))).status_code == 200
        assert (await site.free())["whole"] == 1


async def test_a_removal_that_removed_nothing_is_not_confirmed(tmp_path):
    async with Site(tmp_path, ONE) as site:
        claim = await site.claim("7g.40gb")
        site.machines["n"].remove = lambda *_: asyncio.sleep(0)
        await site.release(claim, wait=0)
        handle = site.made("n")[0].present.handle
        await site.once(claim, cause=f"7g.40gb at slot 0 on n/gpu-0: {handle} is still there after its removal")


# 3. Messages carry the ledger's id and epoch.


async def test_an_agent_that_is_ahead_of_the_store_starts_an_epoch_in_which_all_must_report(tmp_path):
    async with Site(tmp_path, 'nodes: [{name: "n{n}", count: 2, devices: [{model: nvidia-a100-40gb}]}]') as site:
        await site.back_up()
        epoch = (await site.get("/v1/status"))["epoch"]
        await site.claim("4g.20gb", nodes=["n0"])
        await site.claim("4g.20gb", nodes=["n1"])
        await site.stop_agent("n1")
        await site.restore()
        await until(lambda: foreign(site))
        assert (await site.get("/v1/status"))["epoch"] != epoch
        assert "has yet to report what it holds" in await site.refusal("4g.20gb", nodes=["n1"])
        await site.start_agent("n1")
        assert await foreign(site) == [("4g.20gb", 0)] * 2
        assert (await site.claim("3g.20gb", nodes=["n1"]))["state"] == "ready"


async def test_a_second_restore_of_one_backup_starts_another_epoch_already_at_the_join(tmp_path):
    async with Site(tmp_path, ONE) as site:
        await site.back_up()
        await site.claim("4g.20gb")
        for epoch in (1, 2):
            await site.stop_agent("n")
            await site.restore()
            tap = Tap()
            await site.start_agent("n", through=tap)
            assert (tap.reports[0].sender.seen.epoch, await foreign(site)) == (epoch, [("4g.20gb", 0)])


async def test_messages_of_an_earlier_epoch_or_another_ledger_count_for_nothing(tmp_path):
    async with Site(tmp_path, ONE) as site:
        tap = await tapped(site)
        await site.release(await site.claim("7g.40gb"))
        old_wanted = next(reply for reply in tap.replies if reply.grants and not reply.grants[0].releasing)
        old_report = replace(tap.reports[-1], devices=(), grants=())
        await site.ledger.write("test", lambda fleet, context: new_epoch(fleet, context, "a test"))
        await site.free_becomes("whole", 1)

        late = replace(old_wanted, number=10**6)
        tap.late.put_nowait(late)
        await until(lambda: late in tap.replies)
        sender = replace(old_report.sender, sequence=tap.reports[-1].sender.sequence)
        assert (await tap.link.report("n", replace(old_report, sender=sender))).report
        with pytest.raises(Refused, match="belongs to the ledger"):
            await tap.link.report("n", replace(old_report, sender=replace(sender, seen=Seen("other", 1, 0))))
        claim = await site.claim("whole")
        assert (claim["state"], claim["attempts"], len(site.made("n"))) == ("ready", 1, 1)


async def test_an_agent_outlasts_a_restore_that_brings_back_its_predecessor(tmp_path):
    async with Site(tmp_path, ONE, silent_after_seconds=1) as site:
        await site.back_up()
        await site.stop_agent("n")
        await site.free_becomes("whole", 0)
        await site.start_agent("n", state="new")
        await site.claim("4g.20gb")
        await site.restore()
        assert await until(lambda: foreign(site)) == [("4g.20gb", 0)]


async def test_an_agent_obeys_another_ledger_only_after_joining_it(tmp_path):
    async with Site(tmp_path, ONE) as site:
        await site.claim("4g.20gb")
        await site.stop_agent("n")
        await site.stop_server()
        site.database = tmp_path / "another.db"
        await site.start_server()
        with pytest.raises(Refused) as refusal:
            await site.agent("n")[0].run()
        assert (refusal.value.code, (await site.get("/v1/nodes"))["items"]) == ("other_ledger", [])

        Journal(tmp_path / "n", site.machines["n"].boot).see(None)
        await site.start_agent("n")
        assert await foreign(site) == [("4g.20gb", 0)]


# 4. Position proves nothing.


async def test_a_partition_at_the_granted_place_is_not_adopted(tmp_path):
    async with Site(tmp_path, TWO) as site:
        await site.stop_agent("n")
        claim = await site.claim("7g.40gb", wait=0)
        made = by_hand(site, "7g.40gb", 0)
        await site.start_agent("n")
        ready = await site.once(claim, state="ready", abandoned=[])
        assert ready["grants"][0]["device"] == "gpu-1"
        assert f"taken by {made.present.handle}" in (await site.history(claim=claim["name"]))[1]["why"]
        await site.release(claim)
        assert site.made("n") == [made]


async def test_without_its_journal_the_agent_adopts_by_handle_and_boot(tmp_path):
    async with Site(tmp_path, ONE, silent_after_seconds=1) as site:
        claim = await site.claim("4g.20gb")
        before = site.made("n")
        await site.stop_agent("n")
        await site.free_becomes("3g.20gb", 0)
        await site.start_agent("n", state="empty")
        assert (await site.once(claim), site.made("n"), await foreign(site)) == (claim, before, [])
        assert (await site.release(claim), site.made("n")) == (204, [])


async def test_the_same_handle_in_another_boot_is_somebody_elses(tmp_path):
    fleet = "{models: [{name: c, kind: clock, profiles: {vf: {max: 2}}}], nodes: [{name: n, devices: [{model: c}]}]}"
    async with Site(tmp_path, fleet) as site:
        claim = await site.claim("vf")
        await site.stop_agent("n")
        site.machines["n"].reboot()
        made = by_hand(site, "vf", None, "n:clock-0")
        assert made.attach == claim["grants"][0]["attach"]
        await site.start_agent("n")
        assert (await site.once(claim, state="ready"))["grants"][0]["attach"] != made.attach
        await site.release(claim)
        assert site.made("n") == [made]


async def test_a_crash_in_a_build_is_no_failure_and_leaves_nothing_behind(tmp_path):
    async with Site(tmp_path, TWO) as site:
        site.machines["n"].faults.delay = 1000
        claim = await site.claim("4g.20gb", wait=0)
        await until(lambda: site.made("n"))
        await site.stop_agent("n")
        site.machines["n"].faults.delay = 0
        await site.start_agent("n")
        ready = await site.once(claim, state="ready")
        assert (ready["attempts"], ready["grants"][0]["id"]) == (1, claim["grants"][0]["id"])
        assert [(made.complete, made.attach) for made in site.made("n")] == [(True, ready["grants"][0]["attach"])]


@pytest.mark.parametrize("crash", [False, True])
async def test_a_partition_made_by_hand_just_after_the_intent_is_left_alone(tmp_path, crash):
    async def overtaken(job):
        machine.build = build
        made.append(by_hand(site, "7g.40gb", 0))
        await asyncio.sleep(1000 * crash)
        await build(job)

    async with Site(tmp_path, TWO) as site:
        machine, made = site.machines["n"], []
        build, machine.build = machine.build, overtaken
        claim = await site.claim("7g.40gb", wait=0)
        await until(lambda: made)
        if crash:
            await site.restart_agent("n")
        assert (await site.once(claim, state="ready"))["grants"][0]["device"] == "gpu-1"
        await site.release(claim)
        assert site.made("n") == made


# 5. A node is one machine.


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"node": "alias", "state": "other"}, "already the node n"),
        ({"machine_id": "stranger", "state": "other"}, "is another machine"),
        ({"state": "other"}, "Another agent speaks"),
    ],
)
async def test_a_second_name_machine_or_agent_is_refused(tmp_path, options, words):
    async with Site(tmp_path, ONE) as site:
        status = await site.get("/v1/status")
        with pytest.raises(Refused, match=words):
            await site.agent("n", **options)[0].run()
        assert await site.get("/v1/status") == status
        assert (await site.claim("whole"))["state"] == "ready"


async def test_of_two_agents_on_copies_of_one_journal_only_the_later_goes_on(tmp_path):
    async with Site(tmp_path, ONE, silent_after_seconds=1) as site:
        earlier, link = site.agents.pop("n")
        await site.start_agent("n")
        with pytest.raises(Refused, match="Another agent speaks"):
            await earlier
        await link.close()


async def test_a_moved_card_takes_no_claims_until_its_old_grants_end(tmp_path):
    async with Site(tmp_path, ONE, rescans=True) as site:
        card = site.machines["n"].cards["n:gpu-0"]
        await site.stop_agent("n")
        card.report = replace(card.report, serial="S1")
        await site.start_agent("n")
        claim = await site.claim("1g.5gb")
        del site.machines["n"].cards["n:gpu-0"]
        await site.once(claim, state="lost")
        await site.report("elsewhere", gpu(0, serial="S1"))
        assert "grants on another node" in await site.refusal("1g.5gb")
        await site.release(claim)
        assert (await site.free(node="elsewhere"))["whole"] == 1
