import subprocess
import sys
from typing import Annotated

import pytest
from msgspec import Meta, Struct

from partita.core.errors import Invalid
from partita.core.model import Model
from partita.core.requests import ClaimSpec, Request
from partita.formats.typed import convert, decode_json


def test_a_good_body_is_decoded():
    spec = decode_json(b'{"requests": [{"profile": "a", "count": 2}], "for": "vm"}', ClaimSpec)
    assert spec == ClaimSpec((Request(profile="a", count=2),), use="vm")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[]", "expected a mapping, not a list"),
        (b"{}", "requests: this field is required"),
        (b'{"requests": []}', "requests: must not be empty"),
        (b'{"requests": [{}, {"count": 0}, {"count": -1}]}', "requests[1].count: must be at least 1, not 0"),
        (b'{"requests": [{"count": 2000}]}', "requests[0].count: must be at most 1,024, not 2000"),
        (b'{"requests": [{"count": "2"}]}', "requests[0].count: expected a whole number, not the text '2'"),
        (b'{"requests": [{"count": true}]}', "requests[0].count: expected a whole number, not true"),
        (b'{"requests": [{"count": 1e999}]}', "requests[0].count: expected a whole number, not inf"),
        (b'{"requests": [{"profil": 1}]}', "requests[0].profil: unknown field 'profil'. Did you mean 'profile'?"),
        (b'{"requests": [{"where": {"a": 1, "b": {"in": 2}}}]}', "requests[0].where.b.in: expected a list, not 2"),
        (b'{"requests": [{}], "for": "hots"}', "for: expected 'host' or 'vm', not 'hots'. Did you mean 'host'?"),
        (b'{"requests": [{}], "name": 7}', "name: expected text, not 7; put it in quotes"),
        (b'{"requests": [{}], "name": "a b"}', "name: 'a b' is not allowed: a name starts with a letter or digit"),
        (b'{"requests": [{}], "labels": {"a": "", "b\\n": ""}}', "labels.'b\\n': bad key: 'b\\n' is not allowed"),
    ],
)
def test_a_refusal_names_the_field(body, message):
    with pytest.raises(Invalid) as caught:
        decode_json(body, ClaimSpec)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    "body", [b"", b" ", b"{", b"{} x", b'{"name": "\xff"}', b'{"requests": 1, ', b"[" * 100_000, b'{"name": "\\ud800"}']
)
def test_what_is_not_json_says_so(body):
    with pytest.raises(Invalid, match="JSON"):
        decode_json(body, ClaimSpec)


def test_the_path_has_real_keys_and_the_callers_prefix():
    data = {"name": "m", "kind": "gpu", "profiles": {"a": {}, "1g.5gb": {"consumes": {"x": 1, "sm": -1}}}}
    with pytest.raises(Invalid) as caught:
        convert(data, Model, ("models", 3))
    assert caught.value.path == ("models", 3, "profiles", "1g.5gb", "consumes", "sm")


def test_huge_input_gives_a_short_message():
    with pytest.raises(Invalid) as caught:
        convert({"requests": [{}], "x" * 100_000: 1}, ClaimSpec)
    assert len(str(caught.value)) < 300


def test_a_structs_own_check_keeps_its_words():
    class Window(Struct):
        low: Annotated[float, Meta(gt=0)]

        def __post_init__(self):
            if self.low > 5:
                raise ValueError("too late")

    with pytest.raises(Invalid, match=r"^w: too late$"):
        convert({"w": {"low": 6}}, dict[str, Window])
    with pytest.raises(Invalid, match=r"^w\.low: must be more than 0, not 0$"):
        convert({"w": {"low": 0}}, dict[str, Window])


def test_decoding_a_request_does_not_import_yaml():
    code = "import sys, partita.formats.typed; sys.exit('ruamel.yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
