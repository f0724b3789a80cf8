"""What commands advise a user who has the wrong token, flag or address."""

import asyncio
import io
import shlex
import ssl

import pytest
import trustme
from access.people import member

from partita.cli import main
from partita.client.connection import Connection, find, store_login
from partita.server.hosting import hosted, listen, local_url
from support import TOKEN, Site, gpu


@pytest.fixture
def partita(capsys, monkeypatch):
    async def run(command, expected=0, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        code, output = await asyncio.to_thread(main, shlex.split(command)), capsys.readouterr()
        assert code == expected, output
        return output

    return run


async def test_a_member_is_not_offered_what_only_an_admin_can_do(tmp_path, partita):
    async with Site(tmp_path) as site:
        await site.report("n", gpu(0, foreign=[{"profile": "1g.5gb", "start": 0, "handle": "h-1"}]))
        store_login(Connection(site.url, TOKEN))
        assert "h-1\n`partita adopt NODE/DEVICE HANDLE`" in (await partita("adopt")).out
        store_login(Connection(site.url, await member(site, "ours")))
        _, row, hint = (await partita("adopt")).out.splitlines()
        assert (row.split(), hint) == (["n/gpu-0", "1g.5gb", "0", "-"], "Only an admin can adopt one.")
        assert "needs the role admin" in (await partita("adopt n/gpu-0", 1)).err
        refused = await partita("history --export csv --project theirs", 1)
        assert (refused.out, "for the project ours alone" in refused.err) == ("", True)


async def test_the_servers_variable_is_said_to_be_ignored(tmp_path, partita, monkeypatch):
    note = "Commands ignore PARTITA_ADMIN_TOKEN"
    async with Site(tmp_path) as site:
        assert note not in (await partita(f"whoami --server {site.url}", 1)).err
        monkeypatch.setenv("PARTITA_ADMIN_TOKEN", TOKEN)
        assert note in (await partita(f"whoami --server {site.url}", 1)).err
        store_login(Connection(site.url, secret := await member(site, "ours")))
        assert note in (await partita("whoami")).out
        monkeypatch.setenv("PARTITA_TOKEN", secret)
        assert note not in (await partita("whoami")).out


async def test_login_names_the_flag_for_a_ca_and_then_needs_no_scheme(tmp_path, partita, monkeypatch):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(file := tmp_path / "ca.pem")
    async with Site(tmp_path) as site:
        with listen("127.0.0.1", 0) as listener:
            async with hosted(site.service, listener, context):
                url = local_url(listener, "https")
                assert "with --ca" in (await partita(f"login {url}", 1, TOKEN)).err
                said = await partita(f"login {url.removeprefix('https://')} --ca {file}", 0, TOKEN)
                assert f"Logged in to {url} " in said.out
    monkeypatch.setenv("PARTITA_CA", str(file))
    assert find("127.0.0.1:1").server == "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("x --role member", "the role member needs --project"),
        ("--role agent", "the role agent needs --node"),
        ("--role reader", "the role reader needs a name"),
        ("x --role admin --uses 2", "the role admin does not take --uses"),
    ],
)
async def test_a_token_that_lacks_a_flag_names_it(partita, words, advice):
    assert advice in (await partita(f"token create {words} --server http://127.0.0.1:1", 2)).err
