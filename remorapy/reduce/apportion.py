"""Shares what was sampled among the stretches of time between some cuts.

A step, the time between two samples, belongs to a stretch if it lies inside it. A step that is cut
is shared by the rates of the whole steps on either side, not by time alone: a phase that sleeps
gets none of the CPU time of the busy one before it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from remorapy.record.node import Array

_SLIVER = 0.02  # of a step: a cut so near a sample is at it


class Shares(NamedTuple):
    """Each has a number for every stretch."""

    amount: Array
    doubt: Array  # what its cut steps hold beyond, or short of, the rates on either side
    whole_s: Array  # the time in its whole steps
    unknown_s: Array  # the time for which the counter has no reading


def _snapped(edges_s: Array, cuts_s: Array) -> Array:
    place = np.interp(cuts_s, edges_s, np.arange(len(edges_s)))
    nearest = np.rint(place).astype(int)
    inside = (edges_s[0] < cuts_s) & (cuts_s < edges_s[-1])
    return np.where(inside & (np.abs(place - nearest) < _SLIVER), edges_s[nearest], cuts_s)


def _pieces(edges_s: Array, cuts_s: Array) -> tuple[Array, NDArray[np.intp], NDArray[np.intp]]:
    """The lengths of the pieces between all edges and cuts; the step and the stretch of each."""
    cuts_s = _snapped(edges_s, cuts_s)
    points_s = np.union1d(edges_s, np.clip(cuts_s, edges_s[0], edges_s[-1]))
    step = np.searchsorted(edges_s, points_s[:-1], "right") - 1
    stretch = np.searchsorted(cuts_s, points_s[:-1], "right") - 1
    return np.diff(points_s), step, np.clip(stretch, 0, len(cuts_s) - 2)


def counter(edges_s: Array, increases: Array, cuts_s: Array) -> Shares:
    """`cuts_s` rise from the job's start to its end; `increases` are those between `edges_s`."""
    length_s, step, stretch = _pieces(edges_s, cuts_s)
    count, stretches = len(increases), len(cuts_s) - 1

    def of_step(values: Array) -> Array:
        return np.asarray(np.bincount(step, values, count)[step], float)

    def by_stretch(values: Array) -> Array:
        return np.asarray(np.bincount(stretch, values, stretches), float)

    increase = increases[step]
    unknown = np.isnan(increase)
    increase = np.where(unknown, 0.0, increase)
    whole = (of_step(np.ones(len(step))) == 1) & ~unknown
    rate = np.where(whole, increase / length_s, np.nan)
    same = stretch[1:] == stretch[:-1]
    beside = np.fmax(
        np.r_[np.nan, np.where(same, rate[:-1], np.nan)],
        np.r_[np.where(same, rate[1:], np.nan), np.nan],
    )
    expected = np.where(whole, increase, beside * length_s)
    short = np.isnan(expected)  # its stretch has no whole step to tell its rate by
    expected[short] = 0.0
    all_expected, short_s = of_step(expected), of_step(length_s * short)

    amount = expected * np.minimum(1.0, increase / np.where(all_expected > 0, all_expected, 1.0))
    rest = np.maximum(increase - all_expected, 0.0)
    takers_s = np.where(short_s > 0, length_s * short, length_s)
    amount += rest * takers_s / of_step(takers_s)
    doubt = np.where(takers_s > 0, rest, 0.0) + np.maximum(expected - amount, 0.0)
    covered_s = by_stretch(length_s * ~unknown)
    return Shares(
        by_stretch(amount),
        by_stretch(doubt),
        by_stretch(length_s * whole),
        np.maximum(np.diff(_snapped(edges_s, cuts_s)) - covered_s, 0.0),
    )


def highest(edges_s: Array, peaks: Array, cuts_s: Array) -> Array:
    """For each stretch, the highest of the `peaks` of its whole steps; NaN if it has none."""
    _, step, stretch = _pieces(edges_s, cuts_s)
    whole = np.bincount(step)[step] == 1
    found = np.full(len(cuts_s) - 1, np.nan)
    np.fmax.at(found, stretch[whole], peaks[step[whole]])
    return found
