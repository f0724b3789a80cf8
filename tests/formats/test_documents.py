from typing import Any

import pytest
from msgspec import Struct

from partita.core.errors import Invalid
from partita.formats.documents import MAX_BYTES, FileError, load, read


class Settings(Struct, forbid_unknown_fields=True):
    port: int = 80
    timeout: float = 1.0
    rules: list[dict[str, int]] = []
    extra: dict[str, Any] = {}


@pytest.fixture
def write(tmp_path):
    def write(content, name="s.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def refusal(path):
    with pytest.raises(FileError) as caught:
        load(path, Settings)
    assert "\n" not in str(caught.value)
    return str(caught.value).removeprefix(str(path))


@pytest.mark.parametrize(("content", "name"), [("", "s.yaml"), ("# nothing\n---\n", "s.yaml"), ("\n", "s.json")])
def test_an_empty_file_is_an_empty_mapping(write, content, name):
    assert load(write(content, name), Settings) == Settings()


@pytest.mark.parametrize(
    "text", ["0000:17:00.0", "12.10", "550.54.15", "2026-01-31", "0042", "20e1", "0x10de", "no", "1:30", "=", "1_2"]
)
def test_an_unquoted_value_keeps_its_spelling(write, text):
    assert load(write(f"extra:\n  a: {text}\n"), Settings).extra == {"a": text}


def test_numbers_booleans_and_nulls_are_read_and_keys_are_text(write):
    extra = load(write("extra: {1: [7, -2, 12.4, 100_000, true, null, '7']}"), Settings).extra
    assert extra == {"1": [7, -2, 12.4, 100_000, True, None, "7"]}


@pytest.mark.parametrize("content", ["timeout: 0.50", "timeout: 5e-1", '{"timeout": 0.50}', '{"timeout": 5e-1}'])
def test_a_field_that_takes_only_numbers_takes_any_spelling(write, content):
    assert load(write(content), Settings).timeout == 0.5


def test_a_pair_of_escapes_is_one_character(write):
    assert load(write('extra: {a: "\\ud83d\\ude00"}'), Settings).extra == {"a": "\U0001f600"}


def test_json_may_have_tabs_a_byte_order_mark_and_crlf(write):
    path = write('\ufeff{\r\n\t"port":\t1,\r\n\t"extra": {"v": 12.10}\r\n}', "s.json")
    assert load(path, Settings) == Settings(port=1, extra={"v": "12.10"})


def test_own_keys_override_merged_ones(write):
    path = write("rules:\n- &a {x: 1, y: 1}\n- &b {x: 2, z: 2}\n- {y: 3, <<: [*a, *b]}\n")
    assert load(path, Settings).rules[2] == {"x": 1, "y": 3, "z": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("port: 1\ntimeot: 2\n", ":2: timeot: unknown field 'timeot'. Did you mean 'timeout'?"),
        ("rules:\n  - a: 1\n  - a: 1\n    b: x\n", ":4: rules[1].b: expected a whole number, not the text 'x'"),
        ("extra: &e\n  b: x\nrules:\n  - <<: *e\n", ":2: rules[0].b: expected a whole number"),
        ("port: 1\nrules: []\nport: 2\n", ":3: port: duplicate key 'port', first on line 1"),
        ("extra:\n\ta: 1\n", ":2: not valid YAML: use spaces here, not tabs"),
        ("port: 1\nrules: [1\n", ":3: not valid YAML: while parsing a flow sequence from line 2"),
        ("port: 1\n---\nport: 2\n", ":2: not valid YAML: expected a single document"),
        ("port: *nowhere\n", ":1: not valid YAML: found undefined alias"),
        ("port: !!python/name:os.getpid ''\n", ":1: port: the tag '!!python/name:os.getpid' is not supported"),
        ("extra: {a: {n}}\nport: 1\x00\n", ":2: the character U+0000 is not allowed"),
        (b"port: 1\n# caf\xe9\n", ":2: this is not UTF-8 text"),
        ("- 1\n", ":1: expected a mapping, not a list"),
        ("extra: &a {b: *a}\n", ":1: nested more than 64 levels deep, or an alias contains itself"),
        ("extra: " + "[" * 100 + "]" * 100, ":1: nested more than 64 levels deep"),
        ("extra:\n" + "- " * 5000 + "x", ":2: nested more than 64 levels deep"),
        ('extra: {a: "\\ud800"}', ": a \\u escape is half of a surrogate pair"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_yaml_is_one_line(write, content, message):
    assert refusal(write(content)).startswith(message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n\t"port": 1,\n\t"timeout": "x"\n}', ":3: timeout: expected a number, not the text 'x'"),
        ('{\n\t"port": 1,\n\t"port": 2\n}', ":3: port: duplicate key 'port', first on line 2"),
        ('{\n"port": 1,\n}', ":3: not valid JSON: remove the comma before '}'"),
        ('{\n"port" 1}', ":2: not valid JSON at column 8"),
        ("[" * 100_000, ": nested more than 64 levels deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_json_is_one_line(write, content, message):
    assert refusal(write(content, "s.json")).startswith(message)


def test_pasted_and_unquoted_text_get_a_hint(write):
    assert "no-break space" in refusal(write("port:\xa01\ntimeout: 2\n"))
    assert "quote text that contains a brace" in refusal(write("extra: {name: host-{n}}\n"))


def test_an_alias_bomb_is_refused(write):
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    assert "aliases expand this" in refusal(write(f"extra:\n  a0: &a0 [x]\n{levels}"))


def test_a_file_that_cannot_be_read(tmp_path, write):
    assert refusal(tmp_path / "none.yaml") == ": cannot be read: No such file or directory"
    assert refusal(tmp_path) == ": cannot be read: Is a directory"
    assert refusal(write(b"#" * (MAX_BYTES + 1))) == ": the file is larger than the limit of 16 MiB"


def test_a_refusal_by_the_builder_gets_its_line(write):
    def build(settings):
        raise Invalid("no such thing", ("rules", 1, "left-out"))

    with pytest.raises(FileError, match=r"s\.yaml:3: rules\[1\]\.left-out: no such thing$"):
        read(write("rules:\n  - a: 1\n  - a: 2\n"), Settings, build)
