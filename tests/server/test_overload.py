"""Past its limits a server refuses at once, and goes on serving what they do not cover."""

import asyncio
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from partita.client import Client, Refused
from partita.server import auth, hosting, load, paging
from support import TOKEN, Site, gpu, until

ONE = "nodes: [{name: n, devices: [{model: nvidia-a100-40gb}]}]"


def is_overloaded(reply):
    return (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "overloaded", "1")


async def raw(site, text):
    reader, writer = await asyncio.open_connection("127.0.0.1", site.port)
    writer.write(text.encode())
    return reader, writer


def head(line, *more):
    return "\r\n".join([f"{line} HTTP/1.1", "host: x", f"authorization: Bearer {TOKEN}", *more, "", ""])


async def until_closed(reader, writer):
    """All that the server sent, or what came of it before a reset."""
    received = b""
    with suppress(ConnectionError):
        while part := await reader.read(2**16):
            received += part
    writer.close()
    return received


@contextmanager
def stuck_disk(site, monkeypatch):
    """Gives a test of whether a commit has begun."""
    begun, go_on, commit = threading.Event(), threading.Event(), site.store.commit
    monkeypatch.setattr(site.store, "commit", lambda *arguments: (begun.set(), go_on.wait(30), commit(*arguments)))
    try:
        yield begun.is_set
    finally:
        go_on.set()


async def test_while_the_disk_is_stuck_requests_past_the_limit_get_503_and_the_rest_end_well(tmp_path, monkeypatch):
    async with Site(tmp_path, most_requests=3) as site:
        await site.report("n", gpu(0))
        with stuck_disk(site, monkeypatch):
            admitted = [asyncio.create_task(site.claim("1g.5gb", wait=0)) for _ in range(3)]
            await until(lambda: site.service.load.requests.taken == 3)
            assert is_overloaded(await site.ask("1g.5gb", wait=0))
            assert (await site.http.get("/healthz")).status_code == 200
        await asyncio.gather(*admitted)
        assert len((await site.get("/v1/claims"))["items"]) == 3


async def test_a_claim_whose_client_hangs_up_before_it_is_decided_is_not_made(tmp_path, monkeypatch):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0))
        with stuck_disk(site, monkeypatch) as has_begun:
            first = asyncio.create_task(site.claim("1g.5gb", wait=0, name="first"))
            await until(has_begun)
            body = '{"requests": [{"profile": "1g.5gb"}]}'
            _, writer = await raw(site, head("POST /v1/claims?wait=30", f"content-length: {len(body)}") + body)
            await until(lambda: site.service.load.waiting.taken)
            writer.close()
            await until(lambda: not site.service.load.waiting.taken)
        await first
        await site.claim("1g.5gb", wait=0, name="last")
        assert [one["name"] for one in (await site.get("/v1/claims"))["items"]] == ["first", "last"]


async def test_callers_with_no_valid_token_have_a_limit_of_their_own(tmp_path, monkeypatch):
    def as_stranger(path):
        return asyncio.create_task(site.http.get(path, headers={"Authorization": "Bearer unknown"}))

    monkeypatch.setattr(auth, "MOST_STRANGERS", 2)
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0))
        with stuck_disk(site, monkeypatch) as has_begun:
            admitted = [asyncio.create_task(site.ask("1g.5gb", wait=0))]
            await until(has_begun)
            admitted += map(as_stranger, ("/v1/status", "/v1/nodes"))
            await until(lambda: site.service.tokens.strangers == 2)
            assert is_overloaded(await as_stranger("/v1/status"))
            assert is_overloaded(await as_stranger("/readyz"))
            admitted.append(asyncio.create_task(site.http.get("/v1/status")))
            await until(lambda: site.service.load.requests.taken == 2)
        assert [reply.status_code for reply in await asyncio.gather(*admitted)] == [201, 401, 401, 200]
        assert (await as_stranger("/readyz")).status_code == 200


async def test_the_default_limits_admit_256_busy_clients(tmp_path):
    async with Site(tmp_path) as site:
        await site.report("n", *map(gpu, range(40)))
        body = '{"requests": [{"profile": "1g.5gb"}]}'
        links = [await raw(site, head("POST /v1/claims", f"content-length: {len(body)}")) for _ in range(256)]
        await until(lambda: site.service.load.requests.taken == 256)
        for _, writer in links:
            writer.write(body.encode())
        assert {await reader.readline() for reader, _ in links} == {b"HTTP/1.1 201 Created\r\n"}
        for _, writer in links:
            writer.close()


async def test_waiting_has_its_own_limit_and_a_client_that_hangs_up_gives_its_place_back(tmp_path):
    async with Site(tmp_path, ONE, most_waiting=1) as site:
        await site.report("script", gpu(0))
        await site.claim("whole", wait=0, name="job", nodes=["script"])
        _, writer = await raw(site, head("GET /v1/claims/job?wait=3600"))
        await until(lambda: site.service.load.waiting.taken)
        assert is_overloaded(await site.ask("whole", name="never"))
        claim = await site.claim("whole", wait=0)
        await site.once(claim, state="ready")
        writer.close()
        await until(lambda: not site.service.load.waiting.taken)
        assert await site.release(claim) == 204
        assert [one["name"] for one in (await site.get("/v1/claims"))["items"]] == ["job"]


async def test_one_token_cannot_take_all_the_room(tmp_path):
    async with Site(tmp_path, most_waiting=4) as site:
        made = await site.http.post("/v1/tokens", json={"name": "busy", "role": "reader"})
        its = {"Authorization": f"Bearer {made.json()['secret']}"}
        await site.report("n", gpu(0))
        await site.claim("whole", wait=0, name="job")
        first = asyncio.create_task(site.http.get("/v1/claims/job?wait=30", headers=its))
        await until(lambda: site.service.load.waiting.taken)
        assert is_overloaded(await site.http.get("/v1/claims/job?wait=30", headers=its))
        assert await site.release({"name": "job"}, wait=0.01) == 202
        assert (await first).status_code == 200


async def test_large_bodies_share_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "MOST_BODY_BYTES", 300_000)
    async with Site(tmp_path) as site:
        _, writer = await raw(site, head("POST /v1/explain", "content-length: 250000") + " " * 200_000)
        await until(lambda: site.service.load.bodies.taken == 200_000)
        padded = '{"requests": [{}]}' + " " * 200_000
        assert is_overloaded(await site.http.post("/v1/explain", content=padded))
        writer.close()
        await until(lambda: not site.service.load.bodies.taken)
        assert (await site.http.post("/v1/explain", content=padded)).status_code == 200


async def test_a_head_without_end_is_refused(tmp_path):
    async with Site(tmp_path) as site:
        reader, writer = await raw(site, "GET /healthz HTTP/1.1\r\nx: " + "y" * 140_000)
        assert b" 431 " in await reader.readline()
        writer.close()


async def test_trailers_without_end_are_refused_but_a_body_may_have_any_number_of_chunks(tmp_path):
    async with Site(tmp_path) as site:
        start = head("POST /v1/explain", "transfer-encoding: chunked") + '12\r\n{"requests": [{}]}\r\n'
        reader, writer = await raw(site, start + "1\r\n \r\n" * 50_000 + "0\r\nx: y\r\n\r\n")
        assert b" 200 " in await reader.readline()
        writer.close()
        reader, writer = await raw(site, start + "0\r\n")
        await until(lambda: site.service.load.requests.taken)
        writer.write(b"x: y\r\n" * 22_000)
        assert b" 431 " in await reader.readline()
        writer.close()


async def test_a_few_requests_may_be_sent_ahead_but_not_any_number(tmp_path, caplog):
    async with Site(tmp_path) as site:
        for ahead, answered in ((20, 21), (200, 0)):
            text = head("GET /healthz") * ahead + head("GET /healthz", "connection: close")
            assert (await until_closed(*await raw(site, text))).count(b" 200 OK") == answered
    assert not caplog.text


async def test_an_empty_line_after_a_request_does_not_keep_the_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(hosting, "_KEEP_ALIVE_SECONDS", 0.2)
    async with Site(tmp_path) as site:
        reader, writer = await raw(site, head("GET /healthz"))
        await reader.readuntil(b"}")
        writer.write(b"\r\n")
        assert await until_closed(reader, writer) == b""


async def test_a_reply_that_is_not_read_keeps_its_place_until_its_connection_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(hosting, "_KEEP_ALIVE_SECONDS", 1)
    async with Site(tmp_path) as site:
        notes = {f"note-{i}": "x" * 1000 for i in range(200)}
        await site.report("n", *(gpu(i, attributes=notes) for i in range(40)))
        with socket.socket() as deaf:
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            deaf.connect(("127.0.0.1", site.port))
            deaf.sendall(head("GET /v1/devices").encode())
            deaf.setblocking(False)
            await asyncio.get_running_loop().sock_recv(deaf, 1)
            assert site.service.load.requests.taken == 1
            await until(lambda: not site.service.load.requests.taken)
            received = await until_closed(*await asyncio.open_connection(sock=deaf.dup()))
        assert len(received) < 40 * 200 * 1000


@pytest.mark.parametrize("sent", ["", "GET /healthz HT", head("POST /v1/claims", "content-length: 9") + "{"])
async def test_a_client_that_stops_half_way_is_dropped_but_one_that_waits_is_not(tmp_path, monkeypatch, sent):
    monkeypatch.setattr(hosting, "_KEEP_ALIVE_SECONDS", 0.2)
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0))
        assert (await site.claim("whole", wait=0.4))["state"] == "reserved"
        reader, writer = await raw(site, sent)
        assert await reader.read() == b""
        await until(lambda: not site.service.load.requests.taken)
        writer.close()


async def test_a_filter_that_little_passes_gives_short_pages_that_add_up(tmp_path, monkeypatch):
    fleet = """
    models: [{name: chip, kind: fpga, profiles: {part: {max: 3, region: r}}}]
    bitstreams: [{name: a, region: r, functions: {crypto: 2, zip: 1}}]
    nodes: [{name: "n{n}", count: 3, devices: [{model: nvidia-a30, count: 5}, {model: chip}]}]
    """

    async def pages(path, **params):
        found = [await site.get(path, **params)]
        while found[-1]["next"]:
            found.append(await site.get(path, **params, after=found[-1]["next"]))
        return len(found), [item for page in found for item in page["items"]]

    async with Site(tmp_path, fleet) as site:
        for i in range(9):
            await site.claim("1g.6gb", labels={"i": str(i % 4)})
        for path, params in (("devices", {"kind": "fpga"}), ("accelerators", {}), ("claims", {"label": "i=1"})):
            count, whole = await pages(f"/v1/{path}", **params)
            monkeypatch.setattr(paging, "MOST_LOOKED_AT", 2)
            short = await pages(f"/v1/{path}", **params)
            monkeypatch.undo()
            assert (count, short[1]) == (1, whole)
            assert short[0] > len(whole) > 1


async def test_the_client_waits_out_an_overload_for_as_long_as_its_timeout(tmp_path):
    async with Site(tmp_path, most_requests=1) as site:
        _, writer = await raw(site, head("POST /v1/explain", "content-length: 9"))
        await until(lambda: site.service.load.requests.taken)
        with Client(site.url, TOKEN, timeout=0.9) as hasty, pytest.raises(Refused, match="limit of 1 requests"):
            await asyncio.to_thread(hasty.status)
        with Client(site.url, TOKEN) as patient:
            loop = asyncio.get_running_loop()
            patient._http.event_hooks["response"].append(lambda _: loop.call_soon_threadsafe(writer.close))
            assert (await asyncio.to_thread(patient.status)).revision == site.ledger.revision
