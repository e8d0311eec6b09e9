"""A node's digest: totals, peaks and thinned series. Small enough to gather from every node."""

import functools
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from remorapy.messages import Problem
from remorapy.record import spool
from remorapy.record.metric import Metric
from remorapy.record.node import Array, NodeRecord
from remorapy.reduce import thin
from remorapy.reduce.attribution import attribute
from remorapy.reduce.samples import Samples, integrate

# The more nodes, the less of each: (at most so many nodes, bins, bins for every instance).
_RESOLUTION = ((4, 1024, True), (32, 256, True), (2048, 128, False), (math.inf, 64, False))
_WORTH_DEFLATING = 1000  # values; the bins of a large job are fewer, and are unpacked often
_BURST_POINTS = 4 << 20  # for all nodes together
# Kept finer than the bins, for the figures of phases, which may be marked on another node.
_STEPPED = ("cpu.job", "io.read", "io.write", "memory.physical")
_STEP_POINTS = 1 << 20  # of each, for all nodes together


class Series(NamedTuple):
    """One metric on one node. Values are in `metric.shown_unit`; NaN is unknown."""

    metric: Metric
    instances: list[str]
    total: float  # of the combined line over time: for a counter, its increase in `metric.unit`
    mean: float
    peak: float
    totals: Array  # the same three for each instance
    means: Array
    peaks: Array
    line: Array  # the instances combined: its mean, least and greatest value in each bin
    low: Array
    high: Array
    detail: Array | None  # bins x instances; None in a job of many nodes
    saturated: list[str]


def _pack_floats(values: Array) -> bytes:
    """Single precision. Long arrays are deflated, with the bytes of equal weight side by side."""
    single = np.ascontiguousarray(values, "<f4").ravel()
    if single.size and single.tobytes() == single[:1].tobytes() * single.size:
        return spool.pack([single.size, single[:1].tobytes()])
    if single.size < _WORTH_DEFLATING:
        return spool.pack([1, single.tobytes()])
    return spool.pack([0, zlib.compress(single.view("u1").reshape(-1, 4).T.tobytes(), 1)])


def _unpack_floats(packed: bytes) -> Array:
    repeats, data = spool.unpack(packed)
    if repeats:
        return np.frombuffer(data * repeats, "<f4").astype(float)
    planes = np.frombuffer(zlib.decompress(data), "u1").reshape(4, -1)
    return np.frombuffer(planes.T.tobytes(), "<f4").astype(float)


def _pack_series(samples: Samples, edges_s: Array, with_detail: bool) -> bytes:
    time_s, span_s = samples.time_s, samples.span_s
    line = samples.combined()
    table = np.column_stack([line, samples.values]) if len(samples.instances) > 1 else line[:, None]
    totals, unknown = integrate(table, span_s), np.isnan(table)
    known_s = span_s @ ~unknown if unknown.any() else np.full(len(totals), span_s.sum())
    peaks = np.fmax.reduce(table, axis=0)
    means = np.where(known_s > 0, totals / np.where(known_s > 0, known_s, 1), peaks)
    binned = thin.means(time_s, span_s, table if with_detail else table[:, :1], edges_s)
    bins = np.column_stack([*thin.extremes(time_s, span_s, line, edges_s), binned])
    statistics = np.array([totals, means, peaks], "<f8").tobytes()
    return spool.pack([samples.instances, samples.saturated, statistics, _pack_floats(bins.T)])


def _pack_bursts(samples: Samples, most_points: int) -> list[bytes]:
    counts = np.cumsum(np.nan_to_num(samples.values) * samples.span_s[:, None], axis=0)
    time_s = np.r_[samples.time_s[0] - samples.span_s[0], samples.time_s]
    counts = np.vstack([np.zeros(counts.shape[1]), counts])
    stride = 2 ** math.ceil(math.log2(max(1, len(time_s) / most_points)))
    rows = np.r_[np.arange(0, max(1, len(time_s) - 1 - stride // 2), stride), len(time_s) - 1]
    steps = np.diff(np.column_stack([time_s, counts])[rows], axis=0, prepend=0)
    return [_pack_floats(column) for column in steps.T]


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
    return _pack_floats(np.concatenate([lengths_s, merge(values, rows)]))


def make(record: NodeRecord) -> bytes:
    samples, attribution = attribute(record)
    run = record.run
    times = [raw.time_s for raw in record.raw.values()]
    last_s = max((float(time_s[-1]) for time_s in times), default=0.0)
    duration_s = record.facts.get("ending", {}).get("elapsed_s") or max(last_s, 0.0)
    most_bins, with_detail = next(row[1:] for row in _RESOLUTION if run.node_count <= row[0])
    width_s = thin.bin_width_s(duration_s, run.settings.get("period") or 1.0, most_bins)
    edges_s = thin.bin_edges_s(duration_s, width_s)
    burst_points = max(256, _BURST_POINTS // run.node_count)
    step_points = max(128, _STEP_POINTS // run.node_count)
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
        "metrics": spool.pack([s.metric._asdict() for s in samples.values()]),
        "series": {name: _pack_series(s, edges_s, with_detail) for name, s in samples.items()},
        "bursts": {n: _pack_bursts(s, burst_points) for n, s in samples.items() if s.metric.bursts},
        "steps": {
            name: _pack_steps(samples[name], samples.get("memory.peak"), step_points)
            for name in _STEPPED
            if name in samples
        },
    }
    return seal(content)


def seal(content: dict[str, Any]) -> bytes:
    body = spool.pack(content)
    return spool.pack([spool.FORMAT, zlib.crc32(body), body])


def unseal(data: bytes) -> dict[str, Any]:
    try:
        version, checksum, body = spool.unpack(data)
        if version != spool.FORMAT or zlib.crc32(body) != checksum:
            raise ValueError("wrong format or checksum")
    except (ValueError, TypeError) as error:
        raise Problem(f"a digest is damaged: {error}") from error
    content: dict[str, Any] = spool.unpack(body)
    return content


@functools.lru_cache(maxsize=64)
def _metrics(packed: bytes) -> dict[str, Metric]:
    """Nodes mostly have the same metrics, and then share one copy."""
    return {fields["name"]: Metric(**fields) for fields in spool.unpack(packed)}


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
        self._steps = content["steps"]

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
        instances, saturated, statistics, packed = spool.unpack(self._series[name])
        totals, means, peaks = np.frombuffer(statistics, "<f8").reshape(3, -1)
        bins = _unpack_floats(packed).reshape(-1, len(self._own_edges_s) - 1).T
        if self.edges_s is not self._own_edges_s:
            bins = self._rebinned(bins)
        own = slice(1 if len(instances) > 1 else 0, None)
        detail = bins[:, 2:][:, own]
        return Series(
            self.metrics[name],
            instances,
            float(totals[0]),
            float(means[0]),
            float(peaks[0]),
            totals[own],
            means[own],
            peaks[own],
            bins[:, 2],
            bins[:, 0],
            bins[:, 1],
            detail if detail.size else None,
            saturated,
        )

    def _rebinned(self, bins: Array) -> Array:
        time_s, span_s = self._own_edges_s[1:], np.diff(self._own_edges_s)
        low = thin.extremes(time_s, span_s, bins[:, 0], self.edges_s)[0]
        high = thin.extremes(time_s, span_s, bins[:, 1], self.edges_s)[1]
        return np.column_stack([low, high, thin.means(time_s, span_s, bins[:, 2:], self.edges_s)])

    def total(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.total) if series else None

    def mean(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.mean) if series else None

    def peak(self, name: str) -> float | None:
        series = self.series(name)
        return known(series.peak) if series else None

    def counts(self, name: str, instance: str) -> tuple[Array, Array] | None:
        """For a metric declared with `bursts`: times, and the increase until each."""
        series = self.series(name)
        if not series or name not in self._bursts or instance not in series.instances:
            return None
        columns = self._bursts[name][0], self._bursts[name][1 + series.instances.index(instance)]
        time_s, counts = (np.cumsum(_unpack_floats(column)) for column in columns)
        return time_s, counts

    def steps(self, name: str) -> tuple[Array, Array] | None:
        """Times, and between each two a counter's increase or a gauge's peak. For a few metrics."""
        numbers = _unpack_floats(self._steps[name]) if name in self._steps else np.zeros(0)
        count = len(numbers) // 2
        return (np.cumsum(numbers[: count + 1]), numbers[count + 1 :]) if count else None


def known(value: float) -> float | None:
    """NaN as JSON has it."""
    return None if math.isnan(value) else float(value)
