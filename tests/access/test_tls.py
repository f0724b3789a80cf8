"""TLS, with real processes on loopback."""

import asyncio
import datetime
import signal
import ssl

import pytest
import trustme
from access.people import FLEET
from cryptography.hazmat.primitives import serialization

from partita.cli import main
from partita.cli.failure import Failure, Usage
from partita.cli.serving import _known_here, certificate_for, server_settings
from partita.client import Client, PartitaError, Unreachable
from partita.client.connection import Connection, find
from partita.client.link import HttpLink
from partita.core.messages import Report
from partita.server.hosting import hosted, listen, local_url
from partita.server.tls import Certificate
from support import TOKEN, Process, Server, Site, until

PAST = datetime.datetime(2020, 1, 2)


def issue(folder, ca, name="127.0.0.1", **validity):
    """The flags for a server."""
    certificate = ca.issue_cert(name, **validity)
    (folder / "cert.pem").write_bytes(b"".join(pem.bytes() for pem in certificate.cert_chain_pems))
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    return "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"


@pytest.fixture
def ca(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return ca


def test_an_agent_enrols_over_tls_and_a_renewal_drops_nobody(tmp_path, ca):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    (tmp_path / "agent.yaml").write_text("ca_file: ca.pem\njoin_token_file: join\nstate: state\nnode: n")
    server = Server(tmp_path, "serve", *issue(tmp_path, ca.create_child_ca()))
    with server, server.client(ca=tmp_path / "ca.pem") as client:
        (tmp_path / "join").write_text(join := client.create_token("rack", "join").secret)
        flags = ("--server", server.url, "--settings", tmp_path / "agent.yaml", "--simulate", tmp_path / "fleet.yaml")
        with Process(tmp_path, "agent", *flags) as agent:
            agent.said("joined")
            (tmp_path / "key.pem").write_text("half written")
            server.process.send_signal(signal.SIGHUP)
            server.said("keeps the certificate that it has")
            issue(tmp_path, successor := trustme.CA())
            # The client drops an idle connection, and the agent's start may have taken that long.
            assert client.status()
            server.process.send_signal(signal.SIGHUP)
            server.said("was read again")
            # Only the connections that they already have can serve these two.
            assert client.status()
            assert "cannot" not in agent.log.read_text()
            with server.client(ca=tmp_path / "ca.pem") as late, pytest.raises(Unreachable, match="cannot trust"):
                late.status()
        (tmp_path / "ca.pem").write_bytes(successor.cert_pem.bytes())
        (tmp_path / "join").unlink()
        (tmp_path / "successor.pem").write_bytes(successor.cert_pem.bytes())
        with agent, server.client(ca=tmp_path / "successor.pem") as renewed:
            agent.said("joined")
            asyncio.run(until(lambda: renewed.availability().profiles))
            assert renewed.claim("1g.5gb").state == "ready"
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert not any(one in logs for one in (TOKEN, join, (tmp_path / "state/token").read_text().strip()))


def test_a_demo_needs_no_ca_or_matching_name_on_its_own_machine(tmp_path, ca):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    flags = issue(tmp_path, ca.create_child_ca(), "partita.example")
    with Server(tmp_path, "demo", "--fleet", tmp_path / "fleet.yaml", *flags) as demo:
        with Client() as client:
            assert (client.server, client.claim("1g.5gb").state) == (demo.url, "ready")
        for server, authority, words in (
            (demo.url, tmp_path / "ca.pem", "cannot trust .* mismatch"),
            (demo.url.replace("https", "http"), None, "write https://"),
        ):
            with Client(server, TOKEN, ca=authority) as client, pytest.raises(Unreachable, match=words):
                client.status()
        with Client._over(Connection(demo.url, TOKEN)) as client, pytest.raises(Unreachable, match="CA file"):
            client.status()


def test_serve_with_its_agent_goes_on_after_a_renewal(tmp_path, ca):
    (root := tmp_path / "root").mkdir()
    with Server(
        tmp_path, "serve", "--agent", "--root", root, "--node", "n", *issue(tmp_path, ca, "a.example")
    ) as server:
        issue(tmp_path, ca, "a.example")
        server.process.send_signal(signal.SIGHUP)
        server.said("was read again")
        with Client(token=TOKEN) as client:
            assert [node.live for node in client.nodes()] == [True]


async def test_a_client_says_when_the_certificate_has_expired_or_there_is_no_tls(tmp_path, ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", not_after=PAST).configure_cert(context)
    async with Site(tmp_path) as site:
        with listen("127.0.0.1", 0) as listener:
            async with hosted(site.service, listener, context):
                for url, words in (
                    (local_url(listener, "https"), "has expired"),
                    (site.url.replace("http", "https"), "does not speak TLS"),
                ):
                    with Client(url, TOKEN, ca=tmp_path / "ca.pem") as client, pytest.raises(Unreachable, match=words):
                        await asyncio.to_thread(client.status)


def test_a_bad_certificate_or_key_is_named(tmp_path, ca):
    def refusal(cert="cert.pem", key="key.pem"):
        settings = server_settings(None, None, None, None, None, tls_cert=tmp_path / cert, tls_key=tmp_path / key)
        with pytest.raises(Failure) as error:
            certificate_for(settings)
        return str(error.value)

    issue(tmp_path, ca, not_after=PAST)
    assert "expired on 2020-01-02" in refusal()
    issue(tmp_path, ca)
    ca.private_key_pem.write_to_path(tmp_path / "other.pem")
    key = serialization.load_pem_private_key((tmp_path / "key.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    (tmp_path / "locked.pem").write_bytes(key.private_bytes(*form))
    assert "key of another certificate" in refusal(key="other.pem")
    assert "is encrypted" in refusal(key="locked.pem")
    assert "no private key" in refusal(key="cert.pem")
    assert "holds no certificate" in refusal(cert="key.pem")
    assert "none.pem: No such file" in refusal(key="none.pem")


@pytest.mark.parametrize(("content", "words"), [(None, "cannot read"), ("", "holds no"), ("text", "holds no")])
def test_a_bad_ca_file_never_means_the_systems(tmp_path, content, words):
    if content is not None:
        (tmp_path / "ca.pem").write_text(content)
    with pytest.raises(PartitaError, match=words):
        Client("https://127.0.0.1:1", "token", ca=tmp_path / "ca.pem")


def test_beyond_loopback_takes_tls_or_a_flag(tmp_path, ca):
    """Nothing listens or connects here."""

    def check(host, **flags):
        return certificate_for(server_settings(None, None, None, host, None, **flags))

    issue(tmp_path, ca)
    for host in ("0.0.0.0", "::", "192.0.2.1", "partita.example"):
        with pytest.raises(Usage, match="--plain-http"):
            check(host)
        assert check(host, plain_http=True) is None
        assert check(host, tls_cert=tmp_path / "cert.pem", tls_key=tmp_path / "key.pem")
    assert [check(host) for host in (None, "127.0.0.2", "::1", "localhost")] == [None] * 4
    with pytest.raises(PartitaError, match="would not use TLS"):
        find("http://partita.example:7878", "token", "ca.pem")


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_both_commands_make_that_check(tmp_path, command, monkeypatch, capsys):
    monkeypatch.setattr("partita.cli.serving.listen", lambda *_: pytest.fail("it would have listened"))
    assert main([command, "--host", "0.0.0.0", "--data", str(tmp_path)]) == 2
    assert "--plain-http" in capsys.readouterr().err


async def test_an_agent_in_the_servers_process_trusts_the_renewed_certificate_and_no_other(tmp_path, ca):
    async def reaches(connection):
        link = HttpLink(connection)
        try:
            return bool(await link.report("n", Report(())))
        except Unreachable:
            return False
        finally:
            await link.close()

    issue(tmp_path, ca.create_child_ca(), "a.example")
    tls = Certificate(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with Site(tmp_path) as site:
        with listen("127.0.0.1", 0) as listener:
            own = Connection(local_url(listener, "https"), TOKEN, certificate=tls.pem)
            async with hosted(site.service, listener, tls.context):
                with _known_here(own, tls):
                    assert await reaches(own)
                    issue(tmp_path, ca, "a.example")
                    tls.load()
                    assert not await reaches(own)
                    signal.raise_signal(signal.SIGHUP)
                    await until(lambda: reaches(own))
