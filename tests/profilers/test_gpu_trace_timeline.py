"""A GPU's timeline, against counting every nanosecond."""

import itertools
import random

import numpy as np
import pytest

from remorapy.collect.trace import timeline as trace_timeline
from remorapy.collect.trace.format import COPY, KERNEL, OPERATION


def timeline_of(rows, batch):
    operations = np.zeros(len(rows), OPERATION)
    for field, column in zip(("start", "end", "kind", "direction"), np.array(rows).T, strict=True):
        operations[field] = column
    timeline = trace_timeline.Timeline()
    for first in range(0, len(rows), batch):
        timeline.add(operations[first : first + batch], 0)
    return timeline.figures()


@pytest.mark.parametrize("seed", range(20))
def test_times_and_gaps_are_exact_in_whatever_batches_they_come(seed, monkeypatch):
    monkeypatch.setattr(trace_timeline, "_HELD", 40)
    chance, rows, start = random.Random(seed), [], 1000
    for _ in range(chance.randrange(1, 600)):
        start += chance.randrange(1, 30)
        kind = chance.choice([(KERNEL, 0), (COPY, 1), (COPY, 2), (COPY, 8)])
        rows.append((start, start + chance.randrange(1, chance.choice([5, 20, 100])), *kind))
    figures, gaps = timeline_of(sorted(rows, key=lambda row: row[1]), chance.randrange(1, 50))

    def covered(*directions):
        return {t for row in rows if row[3] in directions for t in range(*row[:2])}

    busy = covered(0, 1, 2, 8)
    expected = {"kernel_s": covered(0), "copy_s": covered(1, 2, 8), "busy_s": busy}
    expected |= {"overlap_s": covered(0) & covered(1, 2), "unplaced_s": []}
    assert {key: round(figures[key] * 1e9) for key in expected} == {
        key: len(times) for key, times in expected.items()
    }
    idle = [(b - a - 1, a + 1) for a, b in itertools.pairwise(sorted(busy)) if b > a + 1]
    assert [gap[0] for gap in gaps] == [gap[0] for gap in sorted(idle, reverse=True)[:10]]
    assert {gap[:2] for gap in gaps} <= set(idle)


def test_what_comes_too_late_to_be_placed_is_counted(monkeypatch):
    monkeypatch.setattr(trace_timeline, "_HELD", 4)
    rows = [(100 + 10 * i, 101 + 10 * i, COPY, 1) for i in range(20)] + [(100, 400, KERNEL, 0)]
    figures, _ = timeline_of(rows, 1)
    assert figures["unplaced_s"] > 0
    assert figures["kernel_s"] + figures["unplaced_s"] == pytest.approx(300e-9)
