"""The races mean something only if the judge can tell an overlap."""

import pytest

from cluster.judge import Part, overlaps


def part(profile, start=None, bitstream=None, function=None, unit=None):
    return Part("node", "card", profile, start, bitstream, function, unit)


@pytest.mark.parametrize(
    "parts",
    [
        [part("4g.20gb", 0), part("1g.5gb", 3)],
        [part("whole"), part("1g.5gb", 0)],
        [part("whole")] * 2,
        [part("vgpu-12q")] * 3,
        [part("vgpu-12q"), part("vgpu-6q")],
        [part("large", 0, "security", "crypto", 1)] * 2,
        [part("small", 0, "video", "transcode", 0), part("small", 0, "radio", "fec", 0)],
        [part("small", 3, "video", "transcode", 0), part("large", 0, "security", "crypto", 0)],
    ],
)
def test_one_part_too_many_is_an_overlap(parts):
    assert overlaps(parts)
    assert not overlaps(parts[:-1])
