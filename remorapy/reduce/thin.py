"""Thins series to a few equal bins, keeping each bin's mean, least and greatest value."""

import math

import numpy as np
from numpy.typing import NDArray

from remorapy.record.node import Array

_OVERLAP = 0.05  # samples are a little late; so small a share of a bin doesn't reach into it


def bin_width_s(duration_s: float, period_s: float, most_bins: int) -> float:
    """The period times a power of two, so that the bins of all nodes nest."""
    return float(period_s * 2 ** math.ceil(math.log2(max(1.0, duration_s / period_s / most_bins))))


def bin_edges_s(duration_s: float, width_s: float) -> Array:
    """The last bin ends with the job. It takes in a remainder of less than half a bin."""
    edges_s = np.arange(max(1, round(duration_s / width_s)) + 1, dtype=float) * width_s
    edges_s[-1] = max(duration_s, 1e-6)
    return edges_s


def _integrals(start_s: Array, time_s: Array, values: Array, edges_s: Array) -> Array:
    """Bin by bin: differences of one running sum would bury small values after large ones."""
    span_s = time_s - start_s
    rows = np.minimum(np.searchsorted(time_s, edges_s), len(time_s) - 1)
    sums = np.add.reduceat(values * span_s[:, None], rows, axis=0)[:-1]
    sums[rows[:-1] == rows[1:]] = 0.0
    behind = values[rows] * np.clip(edges_s - start_s[rows], 0, span_s[rows])[:, None]
    return np.asarray(sums - behind[:-1] + behind[1:])


def means(time_s: Array, span_s: Array, values: Array, edges_s: Array) -> Array:
    """bins x columns, weighted by time; NaN where nothing is known."""
    start_s, unknown = time_s - span_s, np.isnan(values)
    known = np.ones((len(values), 1))
    if unknown.any():
        known, values = (~unknown).astype(float), np.where(unknown, 0.0, values)
    sums = _integrals(start_s, time_s, values, edges_s)
    known_s = _integrals(start_s, time_s, known, edges_s)
    enough = known_s > _OVERLAP * np.diff(edges_s)[:, None]
    return np.asarray(sums / np.where(enough, known_s, np.nan))


def extremes(time_s: Array, span_s: Array, line: Array, edges_s: Array) -> tuple[Array, Array]:
    """Every sample is in the extremes of at least one bin."""
    last_row = len(time_s) - 1
    across_s = span_s[np.minimum(np.searchsorted(time_s, edges_s), last_row)]
    after_s, before_s = (
        _OVERLAP * np.minimum(np.diff(edges_s), s) for s in (across_s[:-1], across_s[1:])
    )
    firsts = np.minimum(np.searchsorted(time_s, edges_s[:-1] + after_s), last_row)
    lasts = np.minimum(np.searchsorted(time_s, edges_s[1:] - before_s), last_row)
    outside = (edges_s[:-1] + _OVERLAP * np.diff(edges_s) > time_s[-1]) | (
        edges_s[1:] < time_s[0] - span_s[0]
    )
    outside[np.clip(np.searchsorted(edges_s, time_s[0]) - 1, 0, len(outside) - 1)] = False
    firsts[0] = 0
    if outside.any():  # what lies beyond the last bin that has samples belongs to that bin
        lasts[np.flatnonzero(~outside)[-1]] = last_row
    low, high = (
        np.where(outside, np.nan, pick(pick.reduceat(line, firsts), line[lasts]))
        for pick in (np.fmin, np.fmax)
    )
    return low, high


def changes(line: Array) -> NDArray[np.intp]:
    """The rows that a stepped line needs: the first, the last, and where it changes."""
    needed = np.r_[True, line[1:] != line[:-1]]
    needed[-1] = True
    return np.flatnonzero(needed)


def turning_points(line: Array, most_points: int) -> NDArray[np.intp]:
    """The first and last row, and those of the least and greatest value in equal stretches."""
    length = math.ceil(len(line) / max(1, most_points // 2 - 1))
    stretches = np.pad(line, (0, -len(line) % length), "edge").reshape(-1, length)
    firsts = np.arange(len(stretches)) * length
    rows = firsts + stretches.argmin(axis=1), firsts + stretches.argmax(axis=1)
    return np.unique(np.concatenate([[0, len(line) - 1], *rows]))
