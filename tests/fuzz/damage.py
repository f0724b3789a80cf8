"""Seeded ways to spoil good input, and what every reader owes for it. `PARTITA_SEEDS=500` tries more."""

import copy
import math
import os
import random
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

SEEDS = int(os.environ.get("PARTITA_SEEDS", "20"))

set_hypothesis_home_dir(Path(__file__).parents[2] / ".pytest_cache" / "hypothesis")

NUMBERS = [0, 1, 2, 3, 7, -1, 255, 256, 4097, 2**31, 2**53 + 1, 2**63, -(2**63) - 1, 10**30, 0.5, -0.0, 1e308, 5e-324]
TEXTS = [
    *("", " ", "\n", "a\nb", "\0", "\x1b[2J", "\x7f", "\x85", "\u2028", "\ufeff", "\ud800", "é", "İ", "²", "٣", "😀"),
    *("{n}", "{", "%s", "*", "~", "~nobody-has-this-name", "<<", "..", "'", '"', "\\", "null", "true", "kind"),
    *("0", "0.50", "1e5", "1e999", "12.10", "v1.2", "0x10", "1.5Gi", "-1Ki", "1n", "9" * 1000, "0-3", "3-0", "0-6/0"),
    *("x" * 129, "x" * 257, "x" * 1025, "x" * 20_000),
]
VALUES = [*NUMBERS, *TEXTS, None, True, False, [], {}, [[]], [None], {"": None}]
PIECES = [
    *(text.encode(errors="surrogatepass") for text in TEXTS if len(text) < 300),
    *(b"\xff", b"\xff" * 4, bytes(4), b"\r", b"\t", b",", b";", b":", b": ", b"- ", b"? ", b"#", b"[", b"]", b"}"),
    *(
        b"&a ",
        b"*a",
        b"<<: *a",
        b"!",
        b"!!set ",
        b"!!int ",
        b"!!float ",
        b"!!bool ",
        b"!!map ",
        b"!<%ff> ",
        b"|9",
        b">-",
    ),
    *(b"\n---\n", b"\n...\n", b"%YAML 1.1\n---\n", b"%YAML 1.9\n---\n", b"%TAG ! %\n", b".inf", b"NaN", b"-Infinity"),
    *(b"\\ud800", b"\\UFFFFFFFF", b"\\x", b"[" * 70, b"9" * 5000),
]


def chances(each):
    """So many sources of chance for each seed."""
    return map(random.Random, range(math.ceil(SEEDS * each)))


def examples(each):
    unhurried = {"deadline": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=SEEDS * each, derandomize=True, database=None, **unhurried)


def damaged(content, chance):
    """Bytes with pieces cut out, overwritten, put in or repeated."""
    content = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 4))):
        at, other = chance.randint(0, len(content)), chance.randint(0, len(content))
        new = chance.choice((b"", chance.randbytes(1), chance.choice(PIECES), content[other : other + 12]))
        content[at : at + chance.choice((0, 1, 8, len(new), len(new)))] = new
    return bytes(content[: chance.randint(0, len(content))] if chance.random() < 0.05 else content)


def places(data, path=()):
    """Each value inside, as its path and what holds it."""
    if isinstance(data, dict | list):
        for step in data if isinstance(data, dict) else range(len(data)):
            yield (*path, step), data
            yield from places(data[step], (*path, step))


def mangled(data, chance, keys=()):
    """Data with values dropped, renamed, added or replaced: by awkward ones, or by others of its own."""
    data = copy.deepcopy(data)
    own = [(path[-1], copy.deepcopy(holder[path[-1]])) for path, holder in places(data)]
    words = [*keys, *(word for pair in own for word in pair if isinstance(word, str))]
    for _ in range(chance.choice((1, 1, 2, 3))):
        if not (there := list(places(data))):
            break
        (*_, step), holder = chance.choice(there)
        alike = [value for key, value in own if key == step or type(value) is type(holder[step])]
        value = copy.deepcopy(chance.choice(chance.choice((VALUES, alike or VALUES))))
        how = chance.choice(("replace", "replace", "replace", "drop", "add", "rename"))
        if how == "replace":
            holder[step] = value
        elif how == "drop":
            del holder[step]
        elif isinstance(holder, list):
            holder.insert(step, value if how == "add" else holder.pop())
        else:
            holder[chance.choice(chance.choice((words, TEXTS)))] = value if how == "add" else holder.pop(step)
    return data


class Outcomes:
    """Reads input. Nothing but `error` may be raised, in one short and printable line, and both outcomes must occur."""

    def __init__(self, error):
        self.error, self.refused, self.input = error, set(), None

    def of(self, read, content):
        """The value, or the error."""
        self.input = content
        try:
            result = read(content)
        except self.error as error:
            result = error
        if is_refused := isinstance(result, self.error):
            assert str(result).isprintable(), repr(result)
            assert 0 < len(str(result)) < 2500
        self.refused.add(is_refused)
        return result

    def __enter__(self):
        return self

    def __exit__(self, _, error, traceback):
        if error:
            error.add_note(f"The input: {self.input!r:.5000}")
        else:
            assert self.refused == {False, True}
