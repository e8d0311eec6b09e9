"""Makes a node's digest from its record."""

import math
import zlib

import numpy as np

from remorapy.record import spool
from remorapy.record.node import Array, NodeRecord
from remorapy.reduce import thin
from remorapy.reduce.attribution import attribute
from remorapy.reduce.packing import pack_floats, seal
from remorapy.reduce.samples import Samples, integrate

# The more nodes, the less of each: (at most so many nodes, bins, whether that is a small job).
# A small job has bins for every instance, and the time to inflate them.
_RESOLUTION = ((4, 1024, True), (32, 256, True), (2048, 128, False), (math.inf, 64, False))
_BURST_POINTS = 2 << 20  # for all nodes together
# Kept finer than the bins, for the figures of phases, which may be marked on another node.
_STEPPED = ("cpu.job", "io.read", "io.write", "memory.physical")
_STEP_POINTS = 1 << 20  # of each, for all nodes together


def _pack_series(samples: Samples, edges_s: Array, is_small: bool) -> bytes:
    time_s, span_s = samples.time_s, samples.span_s
    line = samples.combined()
    table = np.column_stack([line, samples.values]) if len(samples.instances) > 1 else line[:, None]
    totals, unknown = integrate(table, span_s), np.isnan(table)
    known_s = span_s @ ~unknown if unknown.any() else np.full(len(totals), span_s.sum())
    peaks = np.fmax.reduce(table, axis=0)
    means = np.where(known_s > 0, totals / np.where(known_s > 0, known_s, 1), peaks)
    kept = table if is_small and samples.metric.chart else table[:, :1]
    binned = thin.means(time_s, span_s, kept, edges_s)
    bins = np.column_stack([*thin.extremes(time_s, span_s, line, edges_s), binned])
    statistics = np.array([totals, means, peaks], "<f8").tobytes()
    return spool.pack(
        [samples.instances, samples.saturated, statistics, pack_floats(bins.T, is_small)]
    )


def _pack_bursts(samples: Samples, most_points: int, is_small: bool) -> list[bytes]:
    counts = np.cumsum(np.nan_to_num(samples.values) * samples.span_s[:, None], axis=0)
    time_s = np.r_[samples.time_s[0] - samples.span_s[0], samples.time_s]
    counts = np.vstack([np.zeros(counts.shape[1]), counts])
    stride = 2 ** math.ceil(math.log2(max(1, len(time_s) / most_points)))
    rows = np.r_[np.arange(0, max(1, len(time_s) - 1 - stride // 2), stride), len(time_s) - 1]
    steps = np.diff(np.column_stack([time_s, counts])[rows], axis=0, prepend=0)
    return [pack_floats(column, is_small) for column in steps.T]


def _step_peaks(samples: Samples, record_high: Samples | None) -> Array:
    """The most that a gauge is known to have reached between each sample and the one before."""
    line = samples.combined()
    peaks = np.fmax(line[:-1], line[1:])
    if record_high and len(record_high.time_s) == len(line):
        high = record_high.combined()
        peaks = np.where(np.diff(high) > 0, np.fmax(peaks, high[1:]), peaks)
    return np.asarray(peaks)


def _pack_steps(samples: Samples, record_high: Samples | None, most_points: int) -> bytes:
    if samples.metric.kind == "counter":
        edges_s = np.r_[samples.time_s[0] - samples.span_s[0], samples.time_s]
        values, merge = samples.combined() * samples.span_s, np.add.reduceat
    else:
        edges_s, values = samples.time_s, _step_peaks(samples, record_high)
        merge = np.fmax.reduceat
    rows = np.arange(0, len(values), max(1, math.ceil(len(values) / most_points)))
    lengths_s = np.diff(np.r_[edges_s[rows], edges_s[-1]], prepend=0)
    return pack_floats(np.concatenate([lengths_s, merge(values, rows)]), deflate=True)


def condense(record: NodeRecord) -> bytes:
    samples, attribution = attribute(record)
    run = record.run
    times = [raw.time_s for raw in record.raw.values()]
    last_s = max((float(time_s[-1]) for time_s in times), default=0.0)
    duration_s = record.facts.get("ending", {}).get("elapsed_s") or max(last_s, 0.0)
    most_bins, is_small = next(row[1:] for row in _RESOLUTION if run.node_count <= row[0])
    width_s = thin.bin_width_s(duration_s, run.settings.get("period") or 1.0, most_bins)
    edges_s = thin.bin_edges_s(duration_s, width_s)
    burst_points = max(256, _BURST_POINTS // run.node_count)
    step_points = max(128, _STEP_POINTS // run.node_count)
    bursts = {
        n: _pack_bursts(s, burst_points, is_small) for n, s in samples.items() if s.metric.bursts
    }
    burst_times = list({columns[0]: None for columns in bursts.values()})  # one a collector
    content = {
        "name": record.name,
        "end": record.end,
        "damage": record.damage,
        "samples": max(map(len, times), default=0),
        "first_s": min((float(time_s[0]) for time_s in times), default=0.0),
        "last_s": last_s,
        "duration_s": duration_s,
        "width_s": width_s,
        "zero_s": record.zero_s,
        "events": spool.pack(record.events),
        "facts": {name: spool.pack(fact) for name, fact in (record.facts | attribution).items()},
        "metrics": zlib.compress(spool.pack([s.metric._asdict() for s in samples.values()]), 1),
        "series": {name: _pack_series(s, edges_s, is_small) for name, s in samples.items()},
        "burst_times": burst_times,
        "bursts": {name: [burst_times.index(c[0]), *c[1:]] for name, c in bursts.items()},
        "steps": {
            name: _pack_steps(samples[name], samples.get("memory.peak"), step_points)
            for name in _STEPPED
            if name in samples
        },
    }
    return seal(content)
