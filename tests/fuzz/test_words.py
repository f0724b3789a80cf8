"""Short pieces of text: `--where`, quantities, versions and cursors."""

import re
from decimal import Decimal
from fractions import Fraction

import msgspec
from fuzz.damage import NUMBERS, TEXTS, Outcomes, chances, damaged, examples
from hypothesis import given
from hypothesis import strategies as st

from partita.cli.failure import Usage
from partita.cli.where import parse_where
from partita.core.attributes import Bounds, identity, passes, quantity
from partita.core.errors import Invalid
from partita.server.paging import Paged

SCALARS = st.booleans() | st.integers(-(10**19), 10**19) | st.floats(allow_nan=False, allow_infinity=False)
VERSIONS = st.lists(st.integers(0, 12), min_size=2, max_size=4)
UNITS = {
    "Ki": 2**10,
    "Gi": 2**30,
    "Ei": 2**60,
    "k": 10**3,
    "E": 10**18,
    "m": Fraction(1, 10**3),
    "n": Fraction(1, 10**9),
}


@examples(5)
@given(
    st.lists(SCALARS | st.text(st.characters(exclude_characters='"')), min_size=2, max_size=4),
    st.sampled_from(["", " "]),
)
def test_where_reads_back_the_values_that_were_written(values, gap):
    spelt = (f'"{value}"' if isinstance(value, str) else repr(value).lower() for value in values)
    where = parse_where([f"{gap}key{gap}={gap}" + f"{gap},{gap}".join(spelt) + gap])
    assert repr(where) == repr({"key": {"in": values}})


def test_a_damaged_where():
    with Outcomes(Usage) as outcomes:
        for chance in chances(50):
            tests = chance.choices((b'a=1,"x, y",true', b"a != 2.5", b"b>=9Gi", b"b<=12.10"), k=2)
            outcomes.of(parse_where, [damaged(test, chance).decode(errors="surrogateescape") for test in tests])


@examples(5)
@given(st.integers(-(10**20), 10**20), st.integers(0, 6), st.sampled_from(sorted(UNITS)))
def test_a_quantity_is_exact(digits, decimals, unit):
    assert quantity(f"{Decimal(digits).scaleb(-decimals):f}{unit}") == Fraction(digits, 10**decimals) * UNITS[unit]


@examples(5)
@given(VERSIONS, VERSIONS, st.sampled_from(["", "v"]))
def test_versions_compare_part_by_part(one, other, prefix):
    a, b = prefix + ".".join(map(str, one)), ".".join(map(str, other))
    one, other = (*one, 0, 0)[:4], (*other, 0, 0)[:4]
    assert (passes(Bounds(max=b), a), passes(Bounds(min=b), a), passes(b, a)) == (
        one <= other,
        one >= other,
        one == other,
    )


def test_any_two_values_can_be_compared():
    for chance in chances(50):
        spoilt = (damaged(text, chance).decode(errors="replace") for text in (b"1.5Gi", b"v550.54.15", b"12"))
        a, b = chance.choices([*spoilt, chance.choice(NUMBERS), chance.choice(TEXTS), True], k=2)
        a, b = (one[:1024] if isinstance(one, str) else one for one in (a, b))
        assert passes(a, a), a
        assert passes(a, b) == passes(b, a) == (identity(a) == identity(b)) != passes(Bounds(none_of=a), b), (a, b)
        assert passes(Bounds(min=a), b) == passes(Bounds(max=b), a), (a, b)


def cursor_after(key):
    return Paged(limit=1).page([(key, 0), (key, 1)], str).next


@examples(5)
@given(st.tuples(st.text(), st.integers(0, 2**53)))
def test_a_cursor_is_safe_in_a_url_and_gives_its_key_back(key):
    assert re.fullmatch(r"[A-Za-z0-9_-]+", cursor_after(key))
    assert Paged(after=cursor_after(key)).cursor(tuple[str, int]) == key


def test_a_damaged_cursor():
    with Outcomes(Invalid) as outcomes:
        for chance in chances(50):
            text = damaged(cursor_after(("host-1", 5)).encode(), chance).decode(errors="replace")
            key = outcomes.of(lambda text: Paged(after=text).cursor(tuple[str, int]), text)
            if text and not isinstance(key, Invalid):
                assert msgspec.json.decode(msgspec.json.encode(key), type=tuple[str, int]) == key
