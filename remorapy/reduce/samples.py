"""From raw readings to values in real units: wraps, resets, gaps and rates are handled here."""

from typing import NamedTuple

import numpy as np

from remorapy.record.metric import Metric
from remorapy.record.node import Array, Raw


class Samples(NamedTuple):
    """Row i holds for the `span_s[i]` seconds that end at `time_s[i]`. NaN is unknown."""

    metric: Metric
    instances: list[str]
    time_s: Array
    span_s: Array
    values: Array  # samples x instances, in `metric.shown_unit`: a counter gives its rate
    saturated: tuple[str, ...] = ()  # instances whose counter stuck at its ceiling

    def combined(self) -> Array:
        return combine(self.metric, self.values)

    def totals(self) -> Array:
        """Per instance, the integral over time: a counter's increase."""
        return integrate(self.values, self.span_s)


def combine(metric: Metric, values: Array) -> Array:
    """One line from the instances in the last axis."""
    if values.shape[-1] == 1:
        return values[..., 0]
    if metric.combine == "max":
        return np.asarray(np.fmax.reduce(values, axis=-1))
    if not np.isnan(sums := values.sum(axis=-1)).any():
        return np.asarray(sums / (values.shape[-1] if metric.combine == "mean" else 1))
    known = np.count_nonzero(~np.isnan(values), axis=-1)
    divisor = np.where(known, known if metric.combine == "mean" else 1, np.nan)
    return np.asarray(np.nansum(values, axis=-1) / divisor)


def integrate(values: Array, span_s: Array) -> Array:
    unknown = np.isnan(values)
    if len(values) and not unknown.any():
        return span_s @ values
    return np.where(unknown.all(axis=0), np.nan, span_s @ np.where(unknown, 0.0, values))


def _rates(time_s: Array, counts: Array, wraps: Array, max_rate: float) -> Array:
    """For columns without gaps."""
    rises = np.diff(counts, axis=0)
    fell = rises < 0
    if fell.any():
        # A fall is a wrap if less than half the range has passed. Else it is a reset: no rate.
        wrapped = rises + wraps
        rises = np.where(
            fell, np.where((wrapped >= 0) & (wrapped < wraps / 2), wrapped, np.nan), rises
        )
    rates: Array = rises / np.diff(time_s)[:, None]
    if max_rate:
        rates[rates > max_rate] = np.nan
    return rates


def _can_skip(three: Array, raw: Raw) -> bool:
    """Whether no count is lost without the middle row."""
    last_unknown = np.isnan(three[2]) | ((raw.ceilings > 0) & (three[2] >= raw.ceilings))
    last_known_before = ~np.isnan(three[1]) & (three[1] != three[2])
    fell = (np.diff(three, axis=0) < 0).any(axis=0)
    return not (fell | (last_unknown & last_known_before)).any()


def _counter(raw: Raw, time_s: Array, counts: Array) -> Samples:
    metric, readings = raw.metric, len(time_s)
    if metric.from_zero and time_s[0] > 0:
        time_s, counts = np.r_[0.0, time_s], np.vstack([np.zeros(counts.shape[1]), counts])
    elif metric.from_zero:
        counts = np.vstack([np.zeros(counts.shape[1]), counts[1:]])
    # The last sample may follow the one before so closely that its rate would be noise.
    hasty = readings > 2 and time_s[-1] - time_s[-2] < (time_s[-2] - time_s[-3]) / 2
    if hasty and _can_skip(counts[-3:], raw):
        time_s, counts = np.delete(time_s, -2), np.delete(counts, -2, axis=0)

    stuck = (raw.ceilings > 0) & (counts >= raw.ceilings)
    if stuck.any():
        counts = np.where(stuck, np.nan, counts)
    max_rate = metric.max_rate / metric.scale
    rates = _rates(time_s, counts, raw.wraps, max_rate)
    for column in np.flatnonzero(np.isnan(counts).any(axis=0)):
        # What was counted during a gap is spread over it.
        rows = np.flatnonzero(~np.isnan(counts[:, column]))
        if len(rows) > 1:
            known = _rates(time_s[rows], counts[rows, column, None], raw.wraps[[column]], max_rate)
            rates[rows[0] : rows[-1], column] = np.repeat(known[:, 0], np.diff(rows))
    saturated = tuple(np.array(raw.instances)[stuck.any(axis=0)].tolist())
    return Samples(
        metric, raw.instances, time_s[1:], np.diff(time_s), rates * metric.scale, saturated
    )


def derive(raw: Raw) -> Samples:
    time_s, values = raw.time_s, raw.values
    if np.isinf(values).any():
        values = np.where(np.isinf(values), np.nan, values)
    distinct = np.r_[np.diff(time_s) > 0, True]
    if not distinct.all():
        time_s, values = time_s[distinct], values[distinct]
    if raw.metric.kind == "counter":
        return _counter(raw, time_s, values)
    span_s = np.diff(np.maximum(time_s, 0), prepend=max(time_s[0], 0))
    return Samples(raw.metric, raw.instances, time_s, span_s, values * raw.metric.scale)
