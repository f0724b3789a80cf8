"""The weigher's one call, to a real server. integration/openstack/test_weigher.py loads the rest in Nova."""

import asyncio
import socket
import uuid
from urllib.parse import parse_qs, urlsplit

import pytest

from fakes.bitstreams import ID, INTERFACE, gbs, upload
from fakes.scheduling import add_pool, add_profile, boot, delete, group
from partita_weigher.asking import Partita
from support import TOKEN, Site, until

FLEET = f"""
models:
  - {{name: fpga, kind: fpga, slots: 2, profiles: {{half: {{starts: [0, 1], region: {INTERFACE}}}}}}}
nodes:
  - {{name: short, devices: [{{model: fpga, pool: cloud}}]}}
  - {{name: full.example.org, devices: [{{model: fpga, pool: cloud}}]}}
  - {{name: native, devices: [{{model: fpga}}]}}
"""
HOSTS = ["Short.example.org", "full", "full.example.net", "native", "unknown"]
PROFILES = {
    "trait": group("FPGA", "CUSTOM_ACCELERATOR_FUNCTION_ZIP"),
    "id-trait": group("FPGA", f"CUSTOM_FPGA_FUNCTION_ID_{ID.upper()}"),
    "function-id": group("FPGA", function_id=str(uuid.UUID(ID))),
    "name": group("FPGA", function_name="zip"),
    "bitstream": group("FPGA", bitstream_id="zip-1"),
    "other-build": group("FPGA", bitstream_id="zip-2"),
    "unit": group("CUSTOM_FPGA_VF", "CUSTOM_ACCELERATOR_FUNCTION_ZIP"),
    "bare": group("FPGA"),
}


async def test_hosts_are_preferred_where_the_profile_needs_no_programming(tmp_path):
    async with Site(tmp_path, FLEET) as site:
        await add_pool(site)
        await upload(site, "zip-1", gbs(functions={"zip": 2}))
        await upload(site, "zip-2", gbs(functions={"zip": 1}, payload=bytes.fromhex(ID) + b"other"))
        for name, its in PROFILES.items():
            await add_profile(site, name, its)
        await site.claim({"function": "zip"})
        partita = Partita(site.url, TOKEN, None, 30)

        async def preferred(hosts=HOSTS):
            found = {name: await asyncio.to_thread(partita.loaded, name, hosts) for name in (*PROFILES, "unknown")}
            return {name: sorted(its) for name, its in found.items() if its}

        assert await preferred() == {}
        await delete(site, await boot(site, PROFILES["bitstream"], "short"))
        await boot(site, PROFILES["unit"], "full.example.org")
        # A region that is in use serves only those who share it.
        expected = dict.fromkeys(("trait", "id-trait", "function-id", "name", "bitstream"), HOSTS[:1])
        expected["unit"] = HOSTS[:2]
        assert await preferred() == expected
        assert await preferred([*HOSTS, *(f"compute-{n}.example.org" for n in range(1000))]) == expected

        listed = (await site.get("/v1/accelerators", hosts="full,native,short.example.org", function="zip"))["items"]
        counts = {one["node"]: (one["free"], one["loaded"]) for one in listed}
        assert counts == {"full.example.org": (3, 1), "native": (3, 1), "short": (4, 2)}


class Stand:
    """A server that holds each call until it is told to answer."""

    def __init__(self):
        self.calls, self.answers = [], asyncio.Event()
        self.reply = b'HTTP/1.0 200 OK\r\n\r\n{"items": [{"node": "a", "function": "zip"}]}'

    async def serve(self, reader, writer):
        self.calls.append(parse_qs(urlsplit((await reader.readuntil(b"\r\n\r\n")).split()[1].decode()).query))
        await self.answers.wait()
        writer.write(self.reply)
        writer.close()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.answers.set()
        self._server.close()


async def test_a_server_that_hangs_is_waited_for_once(caplog):
    async with Stand() as stand:
        partita = Partita(stand.url, TOKEN, None, 0.2, retry_seconds=1000)
        for _ in range(3):
            assert await asyncio.to_thread(partita.loaded, "zip", ["a", "b"]) == {}
        await until(lambda: stand.calls)
        assert stand.calls == [{"device_profile": ["zip"], "loaded": ["true"], "limit": ["1000"], "hosts": ["a,b"]}]
    assert sum("weighed without Partita" in line for line in caplog.messages) == 1


@pytest.mark.parametrize("reply", [b"HTTP/1.0 401 Unauthorized\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\n<html>", b""])
async def test_after_a_bad_answer_it_is_tried_again_in_the_background(reply, caplog):
    async with Stand() as stand:
        partita = Partita(stand.url, TOKEN, None, 1000, retry_seconds=0)
        good, stand.reply = stand.reply, reply
        stand.answers.set()
        assert await asyncio.to_thread(partita.loaded, "zip", ["a", "b"]) == {}

        # This would hang if it waited for the answer.
        stand.answers.clear()
        stand.reply = good
        assert await asyncio.to_thread(partita.loaded, "zip", ["a", "b"]) == {}
        stand.answers.set()
        assert await until(lambda: asyncio.to_thread(partita.loaded, "zip", ["a", "b"])) == {"a": 1}
    assert TOKEN not in caplog.text


def test_a_server_that_is_down_prefers_no_host():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert Partita(f"http://127.0.0.1:{silent.getsockname()[1]}", TOKEN, None, 30).loaded("zip", ["a"]) == {}


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [("", TOKEN, "`url`"), ("http://127.0.0.1:x", TOKEN, "Port"), ("http://127.0.0.1", "a\nb", "`token`")],
)
def test_bad_settings_are_refused_at_the_start(url, token, words):
    with pytest.raises(ValueError, match=words):
        Partita(url, token, None, 1)
