"""A node's digest: totals, peaks and thinned series. Small enough to gather from every node."""

import functools
import math
import zlib
from typing import Any

import numpy as np

from remorapy.messages import Problem
from remorapy.record import spool
from remorapy.record.metric import Metric
from remorapy.record.node import Array, NodeRecord
from remorapy.reduce import thin
from remorapy.reduce.attribution import attribute
from remorapy.reduce.samples import Samples, integrate

_LAYOUT = [spool.FORMAT, 1]  # a digest with another is made again from the node's samples

# The more nodes, the less of each: (at most so many nodes, bins, whether that is a small job).
# A small job has bins for every instance, and the time to inflate them.
_RESOLUTION = ((4, 1024, True), (32, 256, True), (2048, 128, False), (math.inf, 64, False))
_BURST_POINTS = 2 << 20  # for all nodes together
# Kept finer than the bins, for the figures of phases, which may be marked on another node.
_STEPPED = ("cpu.job", "io.read", "io.write", "memory.physical")
_STEP_POINTS = 1 << 20  # of each, for all nodes together


class Series:
    """One metric on one node. Values are in `metric.shown_unit`; NaN is unknown.

    Most readers want only the statistics, so the bins are unpacked when first asked for.
    """

    def __init__(self, metric: Metric, packed: bytes, own_edges_s: Array, edges_s: Array) -> None:
        instances, saturated, statistics, self._packed = spool.unpack(packed)
        self.metric = metric
        self.instances: list[str] = instances
        self.saturated: list[str] = saturated
        self._own_edges_s, self._edges_s = own_edges_s, edges_s
        self._first = int(len(instances) > 1)  # of the instances' columns, after the combined line
        table = np.frombuffer(statistics, "<f8").reshape(3, -1)
        # Of the combined line over time. A counter's total is its increase in `metric.unit`.
        three: list[float] = table[:, 0].tolist()
        self.total, self.mean, self.peak = three
        self.totals: Array = table[0, self._first :]  # the same three for each instance
        self.means: Array = table[1, self._first :]
        self.peaks: Array = table[2, self._first :]

    @functools.cached_property
    def _bins(self) -> Array:
        bins = _unpack_floats(self._packed).reshape(-1, len(self._own_edges_s) - 1).T
        if self._edges_s is self._own_edges_s:
            return bins
        time_s, span_s = self._own_edges_s[1:], np.diff(self._own_edges_s)
        low = thin.extremes(time_s, span_s, bins[:, 0], self._edges_s)[0]
        high = thin.extremes(time_s, span_s, bins[:, 1], self._edges_s)[1]
        return np.column_stack([low, high, thin.means(time_s, span_s, bins[:, 2:], self._edges_s)])

    @property
    def line(self) -> Array:
        """The instances combined: the mean in each bin."""
        return self._bins[:, 2]

    @property
    def low(self) -> Array:
        return self._bins[:, 0]

    @property
    def high(self) -> Array:
        return self._bins[:, 1]

    @property
    def detail(self) -> Array | None:
        """bins x instances. None in a job of many nodes, and for a metric without a chart."""
        detail = self._bins[:, 2 + self._first :]
        return detail if detail.size else None


def _pack_floats(values: Array, deflate: bool) -> bytes:
    """Single precision. If deflated, then with the bytes of equal weight side by side."""
    single = np.ascontiguousarray(values, "<f4").ravel()
    if single.size and single.tobytes() == single[:1].tobytes() * single.size:
        return spool.pack([single.size, single[:1].tobytes()])
    if not deflate:
        return spool.pack([1, single.tobytes()])
    return spool.pack([0, zlib.compress(single.view("u1").reshape(-1, 4).T.tobytes(), 1)])


def _unpack_floats(packed: bytes) -> Array:
    repeats, data = spool.unpack(packed)
    if repeats:
        return np.frombuffer(data * repeats, "<f4").astype(float)
    planes = np.frombuffer(zlib.decompress(data), "u1").reshape(4, -1)
    return np.frombuffer(planes.T.tobytes(), "<f4").astype(float)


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
        [samples.instances, samples.saturated, statistics, _pack_floats(bins.T, is_small)]
    )


def _pack_bursts(samples: Samples, most_points: int, is_small: bool) -> list[bytes]:
    counts = np.cumsum(np.nan_to_num(samples.values) * samples.span_s[:, None], axis=0)
    time_s = np.r_[samples.time_s[0] - samples.span_s[0], samples.time_s]
    counts = np.vstack([np.zeros(counts.shape[1]), counts])
    stride = 2 ** math.ceil(math.log2(max(1, len(time_s) / most_points)))
    rows = np.r_[np.arange(0, max(1, len(time_s) - 1 - stride // 2), stride), len(time_s) - 1]
    steps = np.diff(np.column_stack([time_s, counts])[rows], axis=0, prepend=0)
    return [_pack_floats(column, is_small) for column in steps.T]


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
    return _pack_floats(np.concatenate([lengths_s, merge(values, rows)]), deflate=True)


def make(record: NodeRecord) -> bytes:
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


def seal(content: dict[str, Any]) -> bytes:
    body = spool.pack(content)
    return spool.pack([_LAYOUT, zlib.crc32(body), body])


def unseal(data: bytes) -> dict[str, Any]:
    try:
        version, checksum, body = spool.unpack(data)
        if version != _LAYOUT or zlib.crc32(body) != checksum:
            raise ValueError("wrong format or checksum")
    except (ValueError, TypeError) as error:
        raise Problem(f"a digest is damaged: {error}") from error
    content: dict[str, Any] = spool.unpack(body)
    return content


@functools.lru_cache(maxsize=64)
def _metrics(packed: bytes) -> dict[str, Metric]:
    """Nodes mostly have the same metrics, and then share one copy."""
    return {fields["name"]: Metric(**fields) for fields in spool.unpack(zlib.decompress(packed))}


class Digest:
    """Unpacks its parts only when asked, so that thousands fit in memory."""

    def __init__(self, data: bytes) -> None:
        content = unseal(data)
        self.name: str = content["name"]
        self.end: str | None = content["end"]
        self.damage: str | None = content["damage"]
        self.samples: int = content["samples"]
        self.first_s: float = content["first_s"]
        self.last_s: float = content["last_s"]
        self.duration_s: float = content["duration_s"]
        self.width_s: float = content["width_s"]
        self.zero_s: float = content["zero_s"]  # the node's CLOCK_MONOTONIC when the job began
        self.metrics = _metrics(content["metrics"])
        self.edges_s = self._own_edges_s = thin.bin_edges_s(self.duration_s, self.width_s)
        self._events, self._facts = content["events"], content["facts"]
        self._series, self._bursts = content["series"], content["bursts"]
        self._burst_times, self._steps = content["burst_times"], content["steps"]

    @property
    def events(self) -> list[dict[str, Any]]:
        """Each has "kind" and "time_s"."""
        events: list[dict[str, Any]] = spool.unpack(self._events)
        return events

    def fact(self, name: str, default: Any = None) -> Any:
        """What a collector noted, or what `attribution` concluded."""
        value = spool.unpack(self._facts[name]) if name in self._facts else None
        return default if value is None else value

    def table(self, name: str) -> list[dict[str, Any]]:
        """A fact of the form {"columns": [...], "rows": [[...]]}, such as "processes"."""
        table = self.fact(name, {"columns": [], "rows": []})
        return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]

    def series(self, name: str) -> Series | None:
        """Its bins are those of `edges_s`, which `Job` makes the same for all nodes."""
        if name not in self._series:
            return None
        return Series(self.metrics[name], self._series[name], self._own_edges_s, self.edges_s)

    def total(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.total) if series else None

    def mean(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.mean) if series else None

    def peak(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.peak) if series else None

    def counts(self, name: str, instance: str) -> tuple[Array, Array, float] | None:
        """For a metric declared with `bursts`: times, the increase until each, and the top rate."""
        series = self.series(name)
        if not series or name not in self._bursts or instance not in series.instances:
            return None
        times, *by_instance = self._bursts[name]
        column = series.instances.index(instance)
        time_s, counts = (
            _unpack_floats(c).cumsum() for c in (self._burst_times[times], by_instance[column])
        )
        return time_s, counts, known(series.peaks[column]) or 0.0

    def steps(self, name: str) -> tuple[Array, Array] | None:
        """Times, and between each two a counter's increase or a gauge's peak. For a few metrics."""
        numbers = _unpack_floats(self._steps[name]) if name in self._steps else np.zeros(0)
        count = len(numbers) // 2
        return (np.cumsum(numbers[: count + 1]), numbers[count + 1 :]) if count else None


def known(value: float) -> float | None:
    """NaN as JSON has it."""
    return None if math.isnan(value) else float(value)
