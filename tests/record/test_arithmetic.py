"""Properties of rates, thinning and sharing, on seeded random series."""

import numpy as np
import pytest
from pytest import approx

from remorapy.job.model import assemble
from remorapy.record.metric import Metric
from remorapy.record.node import Raw
from remorapy.reduce import apportion, thin
from remorapy.reduce.samples import combine, derive
from rigs import records

COUNTER = Metric("test.bytes", "B", "counter", "node", "")


def cases(count=150):
    for seed in range(count):
        random = np.random.default_rng(seed)
        steps_s = random.choice([1.0, 1.0, 1.0, 10.0, 0.2], random.integers(4, 200))
        yield random, np.r_[0, np.cumsum(steps_s * random.uniform(0.98, 1.02, len(steps_s)))]


def derived(time_s, counts, wrap=0, ceiling=0, metric=COUNTER):
    limits = np.array([wrap], float), np.array([ceiling], float)
    return derive(Raw(metric, "test", ["a"], time_s, np.array(counts, float)[:, None], *limits))


def test_a_counter_loses_nothing_to_wraps_or_gaps():
    for random, time_s in cases():
        counts = np.cumsum(random.integers(0, 2**26, len(time_s)))
        readings = ((counts + random.integers(2**32)) % 2**32).astype(float)
        readings[1:-1][random.random(len(time_s) - 2) < 0.2] = np.nan
        samples = derived(time_s, readings, wrap=2**32, metric=COUNTER._replace(scale=512))
        assert samples.totals()[0] == approx(512 * (counts[-1] - counts[0]), rel=1e-12)
        assert (samples.values >= 0).all()
        assert samples.span_s.sum() == approx(time_s[-1])


@pytest.mark.parametrize("wrap", [0, 2**48])
def test_a_reset_costs_one_step_and_gives_no_spike(wrap):
    for random, time_s in cases():
        rises = random.integers(1, 1000, len(time_s))
        counts, row = 10**6 + np.cumsum(rises), random.integers(1, len(time_s))
        counts[row:] -= counts[row]
        samples = derived(time_s, counts, wrap)
        assert samples.totals()[0] == approx(rises[1:].sum() - rises[row])
        assert np.isnan(samples.values).sum() == 1


def test_a_counter_at_its_ceiling_is_unknown_not_idle():
    for random, time_s in cases():
        counts = np.cumsum(random.integers(1, 1000, len(time_s)))
        row = random.integers(2, len(time_s))
        samples = derived(time_s, np.minimum(counts, counts[row]), ceiling=counts[row])
        assert samples.saturated == ("a",)
        assert samples.totals()[0] == approx(counts[row - 1] - counts[0])
        assert np.isnan(samples.values[-1, 0])
        assert np.nanmin(samples.values) > 0


def test_an_impossible_rate_is_dropped():
    samples = derived(np.arange(4.0), [0, 5, 1e9, 1e9 + 5], metric=COUNTER._replace(max_rate=10))
    assert samples.totals()[0] == 10


def test_a_late_agent_counts_from_the_start_of_the_job():
    samples = derived(np.array([7.0, 8.0]), [70, 80], metric=COUNTER._replace(from_zero=True))
    assert samples.values[:, 0].tolist() == [10, 10]


@pytest.mark.parametrize(("how", "expected"), [("sum", 4), ("mean", 2), ("max", 3)])
def test_unknown_instances_are_left_out_of_a_line(how, expected):
    values = np.array([[1, np.nan, 3], [np.nan] * 3])
    line = combine(COUNTER._replace(combine=how), values)
    assert line[0] == expected == combine(COUNTER._replace(combine=how), values[:1, ::2])[0]
    assert np.isnan(line[1])


def binned():
    for random, time_s in cases():
        line = random.lognormal(0, 3, len(time_s) - 1)
        width_s = thin.bin_width_s(time_s[-1], 1.0, random.choice([4, 64, 1024]))
        yield time_s[1:], np.diff(time_s), line, thin.bin_edges_s(time_s[-1], width_s)


def test_each_bin_has_the_mean_of_the_time_that_it_covers():
    for time_s, span_s, line, edges_s in binned():
        starts_s = np.maximum(time_s - span_s, edges_s[:-1, None])
        overlaps_s = np.maximum(np.minimum(time_s, edges_s[1:, None]) - starts_s, 0)
        means = thin.means(time_s, span_s, line[:, None], edges_s)[:, 0]
        assert np.allclose(means, overlaps_s @ line / np.diff(edges_s), rtol=1e-6)
        assert means @ np.diff(edges_s) == approx(line @ span_s)


def test_every_sample_is_between_the_extremes_of_a_bin_that_it_touches():
    for time_s, span_s, line, edges_s in binned():
        low, high = thin.extremes(time_s, span_s, line, edges_s)
        touches = (time_s >= edges_s[:-1, None]) & (time_s - span_s <= edges_s[1:, None])
        assert (touches & (low[:, None] <= line) & (line <= high[:, None])).any(axis=0).all()
        assert (low.min(), high.max()) == (line.min(), line.max())


def test_fewer_points_keep_the_peaks_and_the_ends():
    for random, time_s in cases():
        line, most = random.integers(0, 4, len(time_s)) * random.normal(), random.integers(4, 40)
        rows = thin.turning_points(line, most)
        assert len(rows) <= most
        assert (rows[0], rows[-1]) == (0, len(line) - 1)
        assert (line[rows].min(), line[rows].max()) == (line.min(), line.max())
        rows = thin.changes(line)
        assert (np.repeat(line[rows], np.diff(rows, append=len(line))) == line).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_node_that_died_early_is_rebinned_with_its_peak_and_integral(seed):
    random = np.random.default_rng(seed)
    run = records.write_run("job", ["whole", "dead"], 5000.0)
    records.write_node(run, "whole", records.sample_times(5000), {"io.write": 1})
    time_s = records.sample_times(8.0 * random.integers(10, 70))
    rates = np.round(random.lognormal(10, 2, len(time_s)))
    records.write_node(run, "dead", time_s, {"io.write": rates}, end=None)

    job = assemble("job")
    series = job.nodes[1].series("io.write")
    assert job.nodes[1].width_s < job.nodes[0].width_s
    assert np.nansum(series.line * np.diff(job.edges_s)) == approx(rates[1:].sum(), rel=1e-6)
    assert np.nanmax(series.high) == approx(rates[1:].max(), rel=1e-6)
    assert (np.isnan(series.line) == (job.edges_s[:-1] >= time_s[-1])).all()


def test_sharing_among_stretches_neither_makes_nor_loses_anything():
    for random, time_s in cases():
        increases = random.lognormal(0, 3, len(time_s) - 1) * random.integers(0, 2, len(time_s) - 1)
        cuts_s = np.r_[0, np.sort(random.uniform(0, time_s[-1], random.integers(60))), time_s[-1]]
        shares = apportion.counter(time_s, increases, cuts_s)
        assert shares.amount.sum() == approx(increases.sum())
        assert (shares.amount >= 0).all()
        assert np.allclose(shares.unknown_s, 0)


def test_stretches_at_steady_rates_get_exactly_their_own():
    for random, _ in cases():
        cuts_s = np.r_[0, np.cumsum(random.integers(3, 9, 8))] + 0.0
        cuts_s[1:-1] += random.uniform(0.1, 0.9, 7)
        amounts = np.diff(cuts_s) * random.choice([0, 1, 128], 8)
        time_s = np.arange(cuts_s[-1] + 1)
        increases = np.diff(np.interp(time_s, cuts_s, np.r_[0, np.cumsum(amounts)]))
        shares = apportion.counter(time_s, increases, cuts_s)
        assert np.allclose(shares.amount, amounts)
        assert np.allclose(shares.doubt, 0)
