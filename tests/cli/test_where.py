import pytest

from partita.cli.failure import Usage
from partita.cli.where import parse_where


@pytest.mark.parametrize(
    ("tests", "where"),
    [
        (["vendor=nvidia", "numa == 0"], {"vendor": "nvidia", "numa": 0}),
        (["cuda=12.10", "pci=0000:17:00.0", "id=0042"], {"cuda": "12.10", "pci": "0000:17:00.0", "id": "0042"}),
        (["ratio>=1.25", "ratio<=-2"], {"ratio": {"min": 1.25, "max": -2}}),
        (["memory>=9Gi"], {"memory": {"min": "9Gi"}}),
        (["numa=0, 1"], {"numa": {"in": [0, 1]}}),
        (["numa!=0"], {"numa": {"not": 0}}),
        (["numa!=0,1", "numa!=2"], {"numa": {"not": [0, 1, 2]}}),
        (["numa=1", "numa>=0"], {"numa": {"in": [1], "min": 0}}),
        (["ecc=true"], {"ecc": True}),
        (['maker="Acme, Inc.","true",""'], {"maker": {"in": ["Acme, Inc.", "true", ""]}}),
        (["note=a=b"], {"note": "a=b"}),
    ],
)
def test_spellings(tests, where):
    assert repr(parse_where(tests)) == repr(where)


@pytest.mark.parametrize(
    ("tests", "problem"),
    [
        (["memory"], "a shell needs the quotes"),
        (["=1"], "is not a test"),
        (["memory>9Gi"], "the signs are"),
        (["memory=>9Gi"], "the signs are"),
        (["numa="], "missing a value"),
        (["numa=0,,1"], "missing a value"),
        (["numa>=0,1"], "take one value"),
        (["numa=0", "numa=1"], "write numa=A,B"),
    ],
)
def test_mistakes(tests, problem):
    with pytest.raises(Usage, match=problem):
        parse_where(tests)
