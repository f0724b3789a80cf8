"""Bitstreams' headers, keys and signatures."""

import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from fuzz.damage import Outcomes, chances, damaged, mangled

from fakes.bitstreams import INTERFACE, gbs, gbs_around, ip_layout, partition_metadata, xclbin
from partita.core.errors import Invalid
from partita.formats.bitstreams import normal_id, read_header
from partita.formats.documents import FileError
from partita.formats.signatures import TrustedKeys, Untrusted

GBS = gbs(functions={"a": 1, "b": 2}, payload=b"", platform="p")
KEY = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
SPOILT = {
    "gbs": lambda chance: damaged(gbs(signed=chance.random() < 0.2), chance),
    "its metadata": lambda chance: gbs_around(json.dumps(mangled(json.loads(GBS[20:]), chance)).encode()),
    "xclbin": lambda chance: damaged(xclbin(signature=b"s"), chance),
    "its device tree": lambda chance: xclbin(sections={20: damaged(partition_metadata(INTERFACE), chance)}),
    "its units": lambda chance: xclbin(sections={8: damaged(ip_layout([(1, 0, "a:1"), (1, 1, "a:2")]), chance)}),
}


def pem(key):
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


@pytest.mark.parametrize("spoilt", SPOILT.values(), ids=SPOILT)
def test_a_damaged_header(spoilt):
    with Outcomes(Invalid) as outcomes:
        for content in map(spoilt, chances(40)):
            if not isinstance(header := outcomes.of(read_header, content), Invalid):
                assert (len(header.id), normal_id(header.id)) == (32, header.id)
                assert 0 <= header.payload[0] <= header.payload[1] <= len(content)
                assert all(name.isprintable() and units > 0 for name, units in header.functions.items())


@pytest.mark.parametrize("make", [gbs, xclbin])
def test_a_header_gives_back_what_was_put_in(make):
    for chance in chances(5):
        interface, identity = chance.randbytes(16).hex(), chance.randbytes(16).hex()
        functions = {name: chance.randint(1, 9) for name in chance.sample(("a", "é", "b c", '"'), chance.randint(1, 4))}
        header = read_header(make(interface, identity, functions, payload=chance.randbytes(chance.randint(1, 9))))
        assert (header.region, header.id, header.functions) == (interface, identity, functions)


def test_a_damaged_key(tmp_path):
    def read(content):
        (tmp_path / "key.pem").write_bytes(content)
        return TrustedKeys([str(tmp_path / "key.pem")])

    curve, modulus = ec.derive_private_key(7, ec.SECP256R1()), rsa.RSAPublicNumbers(65537, 2**1024 - 105)
    keys = [pem(key.public_key()) for key in (KEY, curve, modulus)]
    with Outcomes(FileError) as outcomes:
        for chance in chances(30):
            trusted = outcomes.of(read, damaged(b"".join(chance.choices(keys, k=chance.randint(1, 2))), chance))
            if not isinstance(trusted, FileError):
                with pytest.raises(Untrusted):
                    trusted.signer("b", GBS, base64.b64encode(chance.randbytes(chance.choice((64, 128)))).decode())


def test_only_the_very_signature_of_the_very_file_is_trusted(tmp_path):
    (tmp_path / "key.pem").write_bytes(pem(KEY.public_key()))
    trusted, signature = TrustedKeys([str(tmp_path / "key.pem")]), KEY.sign(GBS)
    text = base64.b64encode(signature)
    with Outcomes(Untrusted) as outcomes:
        for chance in chances(20):
            content, given = chance.choice(((damaged(GBS, chance), text), (GBS, damaged(text, chance)), (GBS, text)))
            signer = outcomes.of(lambda pair: trusted.signer("b", *pair), (content, given.decode(errors="replace")))
            assert isinstance(signer, Untrusted) or (content, base64.b64decode(given)) == (GBS, signature)
