"""PostgreSQL shows a commit whose wait for a standby was cut short. It must not be acknowledged on that alone."""

import asyncio

import pytest
from faults.databases import Cluster

import stores
from support import Site, gpu, until


@pytest.fixture(scope="module")
def url():
    with Cluster() as cluster:
        yield cluster.url


def waiting(url):
    return stores.sql(url, "SELECT pid, backend_xid::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'")


def set_standbys(url, names):
    stores.sql(url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
    stores.sql(url, "SELECT pg_reload_conf()")


async def lose_the_standby(url):
    """The setting takes a moment, so this ends only once a commit has had to wait."""

    async def has_waited():
        probe = asyncio.create_task(asyncio.to_thread(stores.sql, url, "CREATE TABLE probe (); DROP TABLE probe"))
        await until(lambda: probe.done() or waiting(url))
        cancelled = stores.sql(url, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        await probe
        return cancelled

    set_standbys(url, "nobody")
    await until(has_waited)


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_claim_is_acknowledged_only_once_a_commit_has_waited_to_the_end(tmp_path, url, how):
    def ask():
        return asyncio.create_task(site.ask("whole", wait=0, name=how))

    async def next_wait(asked):
        """Its session, once another transaction waits. The request is still open then."""
        found = await until(lambda: asked.done() or set(waiting(url)) - seen)
        assert not asked.done(), asked.result().text
        seen.update(found)
        return found.pop()[0]

    seen = set()
    # No lease is renewed meanwhile, so every commit is the claim's.
    async with Site(tmp_path, db=url, silent_after_seconds=3000) as site:
        await site.report(how, gpu(0))
        await lose_the_standby(url)
        try:
            first = ask()
            for _ in ("its own commit", "the write that settles it"):
                stores.sql(url, f"SELECT pg_{how}_backend({await next_wait(first)})")
            assert (await first).status_code == 503
            await next_wait(repeated := ask())
        finally:
            set_standbys(url, "")
        assert (await repeated).status_code == 200
