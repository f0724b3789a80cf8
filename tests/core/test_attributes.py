import pytest
from msgspec import convert

from partita.core import attributes
from partita.core.attributes import check_attributes, check_where, identity, passes
from partita.core.errors import Invalid


def parsed(test):
    return convert(test, attributes.Test)


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        ("intel", ["intel", ["amd", "intel"]], ["Intel", [], None]),
        (1024, [1024, 1024.0, "1024", "1Ki", "1.024k"], ["1k", "1KI", None]),
        (True, [True], [1, "true", False]),
        (1, [1, "1000m"], [True]),
        ("4.75Gi", ["4864Mi"], ["4.75G", "5Gi"]),
        ({"min": "9Gi"}, ["9Gi", "9216Mi", "10G", 2**40], ["9G", "8.99Gi", "large", True, None]),
        ({"min": 2, "max": 4}, [2, 4, "3", [1, 3]], [1, 4.5, [1, 5], [], None]),
        ({"max": 0}, [0, -1, "-1Ki"], [0.1, False, None]),
        ({"min": "12.9"}, ["12.9", "12.10", "v12.9.0", "13", 13], ["12.8.99", "2.100", None]),
        ({"max": "535.104.05"}, ["535.104.5", "535.54.03"], ["535.104.12", "550.1"]),
        (12.4, ["12.4", "12.4.0", "v12.4"], ["12.40", "12.4.1", "12.04"]),
        (22.04, ["22.04"], ["22.4"]),
        ("0.05", [0.05], [0.5, "0.5"]),
        ("12.10", ["12.10.0"], ["12.1", 12.1]),
        ({"in": ["a", "1Ki"]}, ["a", 1024, ["b", "a"]], ["b", [], None]),
        ({"not": "a"}, ["b", ["b"], [], None], ["a", ["b", "a"]]),
        ({"not": ["a", "b"]}, ["c", None], ["a", ["c", "b"]]),
        ({"not": False}, [True, 0, None], [False]),
        ({"min": 1, "not": 2}, [1, 3], [0, 2, None]),
    ],
)
def test_what_passes(test, passing, failing):
    assert [value for value in passing + failing if passes(parsed(test), value)] == passing


def test_same_and_distinct_compare_meanings():
    assert identity("1Gi") == identity(2**30)
    assert identity(["a", "b"]) == identity(["b", "a"])
    assert identity(True) != identity(1)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({}, "where.x: a test needs"),
        ({"in": []}, "where.x.in: the list is empty"),
        ({"min": "10GB"}, "where.x.min: '10GB' is not a number, a quantity such as 10Gi"),
        ({"max": True}, "where.x.max: True is not a number"),
        (float("nan"), "where.x: nan is not a finite number"),
        ({"min": float("inf")}, "where.x: inf is not a finite number"),
        ({"not": [float("inf")]}, "where.x: inf is not a finite number"),
    ],
)
def test_a_senseless_test_is_invalid(test, message):
    with pytest.raises(Invalid, match=message):
        check_where({"x": parsed(test)}, ("where",))


@pytest.mark.parametrize("given", [{"kind": "gpu"}, {"model": "x"}, {"device": "x"}, {"x": [float("nan")]}])
def test_reserved_names_and_endless_numbers_are_no_attributes(given):
    with pytest.raises(Invalid, match=f"attributes.{next(iter(given))}: "):
        check_attributes(given, ("attributes",))
