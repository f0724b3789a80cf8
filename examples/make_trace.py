"""Writes trace.csv: an invented working week on A100s.  python examples/make_trace.py > examples/trace.csv"""

import csv
import random
import sys
from collections.abc import Iterator

MINUTE, HOUR, DAY = 60, 3600, 86400
WEEK = 7 * DAY

# A claim's name, profile, start and length.
Job = tuple[str, str, float, float]


def notebooks(rng: random.Random) -> Iterator[Job]:
    """Small slices in office hours. One in ten is left running overnight."""
    for day in range(7):
        for n in range(110 if day < 5 else 12):
            start = day * DAY + rng.triangular(7, 19, 10) * HOUR
            hours = rng.uniform(14, 24) if rng.random() < 0.1 else rng.uniform(0.5, 5)
            profile = rng.choices(["1g.5gb", "1g.10gb", "2g.10gb"], [6, 2, 2])[0]
            yield f"notebook-{day}-{n}", profile, start, hours * HOUR


def inference(rng: random.Random) -> Iterator[Job]:
    """Services that run all week, and add replicas for the afternoon and evening."""
    for service, profile in enumerate(["1g.5gb", "1g.5gb", "1g.10gb", "2g.10gb", "2g.10gb", "3g.20gb"]):
        for n in range(2):
            yield f"service-{service}-{n}", profile, rng.uniform(0, HOUR), WEEK
        for day in range(7):
            for n in range(rng.randint(2, 6)):
                start = day * DAY + rng.uniform(11, 18) * HOUR
                yield f"service-{service}-{day}-{n}", profile, start, rng.uniform(2, 7) * HOUR


def training(rng: random.Random) -> Iterator[Job]:
    """Long runs on large slices, and each weekday evening a sweep of short ones."""
    for day in range(7):
        for n in range(16 if day < 5 else 4):
            profile = rng.choices(["3g.20gb", "4g.20gb", "7g.40gb"], [4, 3, 3])[0]
            yield f"train-{day}-{n}", profile, day * DAY + rng.uniform(9, 20) * HOUR, rng.uniform(2, 20) * HOUR
        for n in range(24 if day < 5 else 0):
            yield f"sweep-{day}-{n}", "3g.20gb", day * DAY + 20 * HOUR + n * 5 * MINUTE, rng.uniform(0.5, 3) * HOUR


def main() -> None:
    rng = random.Random(0)
    rows = []
    for workload in (notebooks, inference, training):
        for name, profile, start, length in workload(rng):
            rows += [(round(start), "claim", name, profile), (round(start + length), "release", name, profile)]
    csv.writer(sys.stdout, lineterminator="\n").writerows([("time", "action", "claim", "profile"), *sorted(rows)])


if __name__ == "__main__":
    main()
