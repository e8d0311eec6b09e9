"""A node's digest: totals, peaks and thinned series. Small enough to gather from every node."""

import functools
import zlib
from typing import Any

import numpy as np

from remorapy.record import spool
from remorapy.record.metric import Metric
from remorapy.record.node import Array
from remorapy.reduce import thin
from remorapy.reduce.packing import unpack_floats, unseal
from remorapy.unknowns import known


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
        bins = unpack_floats(self._packed).reshape(-1, len(self._own_edges_s) - 1).T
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
            unpack_floats(c).cumsum() for c in (self._burst_times[times], by_instance[column])
        )
        return time_s, counts, known(series.peaks[column]) or 0.0

    def steps(self, name: str) -> tuple[Array, Array] | None:
        """Times, and between each two a counter's increase or a gauge's peak. For a few metrics."""
        numbers = unpack_floats(self._steps[name]) if name in self._steps else np.zeros(0)
        count = len(numbers) // 2
        return (np.cumsum(numbers[: count + 1]), numbers[count + 1 :]) if count else None
