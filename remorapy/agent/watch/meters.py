"""A collector's present values in real units, without numpy.

The rules for wraps, resets and ceilings are those that `reduce.samples` applies to whole arrays.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from remorapy.collect.collector import Collector, Host, Metric, Readings
from remorapy.collect.processes.membership import Role
from remorapy.record.schedule import period_at

_FRESH_PERIODS = 3
_STRAY_NS = 200_000_000


class Value(NamedTuple):
    metric: Metric
    instance: str
    now: float  # in `metric.shown_unit`: a counter's rate, NaN if that is unknown
    level: float  # in `metric.unit`: a counter's count, which only rises


class _Count(NamedTuple):
    time_s: float
    raw: float
    level: float


class Meter:
    def __init__(
        self, host: Host, names: set[str], on_values: Callable[[list[Value]], None]
    ) -> None:
        self._host = host
        self._names = names
        self._on_values = on_values
        self._keys: dict[str, tuple[Metric, str] | None] = {}
        self._counts: dict[str, _Count] = {}
        self._values: list[Value] = []
        self._fresh_until_s = 0.0

    def values(self) -> list[Value]:
        """None of a collector that has stopped answering. Safe from any thread."""
        return self._values if time.monotonic() < self._fresh_until_s else []

    def _identify(self, collector: Collector, key: str) -> tuple[Metric, str] | None:
        name, _, instance = key.partition(":")
        metric = next(metric for metric in collector.metrics if metric.name == name)
        return (metric, instance) if name in self._names else None

    def take(self, collector: Collector, now_s: float, readings: Readings) -> None:
        host = self._host
        period_s = period_at(host.elapsed_s(), host.settings.period)
        # The work here is done by processes that could not be tied to the job.
        blind = host.job.bystander_cpu_ns[Role.STRAY] > max(_STRAY_NS, host.job.totals[0])
        values = []
        for key, raw in readings.items():
            if key not in self._keys:
                self._keys[key] = self._identify(collector, key)
            known = self._keys[key]
            if not known or (blind and known[0].scope == "job"):
                continue
            metric, instance = known
            if not math.isfinite(raw):
                if key in self._counts:  # some counters are read less often than the rest
                    values.append(Value(metric, instance, math.nan, self._counts[key].level))
            elif metric.kind == "gauge":
                values.append(Value(metric, instance, raw * metric.scale, raw * metric.scale))
            elif raw < (collector.ceilings.get(key) or math.inf):
                rate = self._count(key, metric, now_s, raw, collector.wraps.get(key, 0), period_s)
                values.append(Value(metric, instance, rate, self._counts[key].level))
        self._values = values
        self._fresh_until_s = now_s + 1 + _FRESH_PERIODS * max(period_s, collector.every_s)
        self._on_values(values)

    def _count(
        self, key: str, metric: Metric, now_s: float, raw: float, wrap: float, period_s: float
    ) -> float:
        """The rate since the last reading."""
        before = self._counts.get(key)
        if not before:
            self._counts[key] = _Count(now_s, raw, raw * metric.scale)
            return math.nan
        span_s, rise = now_s - before.time_s, raw - before.raw
        if rise < 0 <= rise + wrap < wrap / 2:
            rise += wrap
        rise *= metric.scale
        is_sound = 0 <= rise <= (metric.max_rate * span_s or math.inf)
        self._counts[key] = _Count(now_s, raw, before.level + rise * is_sound)
        # The last sample may follow the one before so closely that its rate would be noise.
        is_hasty = self._host.stopping and span_s < min(1.0, period_s) / 2
        return rise / span_s if is_sound and not is_hasty else math.nan
