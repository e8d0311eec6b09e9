"""What thinning and packing do to numbers on their way into the page."""

import random

import numpy as np
import pytest

from remorapy.report.html import packing
from remorapy.report.html.timeline import outliers
from rigs.records import sample_times, write_node, write_run
from rigs.running import remorapy

pytest_plugins = ["rigs.browser"]


@pytest.mark.parametrize("seed", range(20))
def test_merged_bins_keep_the_integral_and_the_peak(seed):
    draw = random.Random(seed)
    bins, factor = draw.randint(1, 60), draw.randint(1, 9)
    edges_s = np.cumsum([0] + [draw.uniform(0.5, 2) for _ in range(bins)])
    rows = np.array([[draw.lognormvariate(0, 3) for _ in range(bins)] for _ in range(3)])
    rows[2] = np.nan

    means = packing.merged_means(rows, edges_s, factor)
    widths_s = np.diff(np.append(edges_s[:-1:factor], edges_s[-1]))
    assert means[:2] @ widths_s == pytest.approx(rows[:2] @ np.diff(edges_s))
    assert np.isnan(means[2]).all()
    assert packing.merged_extremes(np.fmax, rows, factor)[0].max() == rows[0].max()


@pytest.mark.parametrize("seed", range(20))
def test_only_a_node_that_stands_apart_is_an_outlier(seed):
    draw = random.Random(seed)
    means = np.array([draw.gauss(100, 3) for _ in range(draw.choice([4, 8, 100, 4000]))])
    means[0] = np.nan
    assert outliers(means, 110) == []
    odd = draw.randrange(1, len(means))
    means[odd] = draw.choice([0, 300])
    assert outliers(means, 300) == [odd]


def test_the_browser_draws_a_trickle_beside_a_burst_and_leaves_a_gap_empty(show):
    draw = random.Random(1)
    time_s = sample_times(200)
    sizes = np.array([round(2 ** draw.uniform(15, 30)) for _ in time_s], float)
    sizes[50:60] = np.nan
    write_node(write_run("job", ["c1"], 200), "c1", time_s, {"memory.virtual": sizes})
    remorapy("report", "job")

    plot = show("job").plot("memory.virtual")
    (line,) = (trace for trace in plot["data"] if trace["name"] == "mean")
    assert plot["layout"]["yaxis"]["ticksuffix"] == " MiB"
    drawn = np.array(line["y"][1:-1], float) * 2**20
    assert drawn == pytest.approx(sizes[1:], rel=0.005, nan_ok=True)
