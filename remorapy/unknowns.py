"""Arithmetic on figures that may be unknown: NaN in readings, None in summaries. Never 0."""

import math
from collections.abc import Iterable


def known(value: float | None) -> float | None:
    """NaN as JSON has it."""
    return None if value is None or math.isnan(value) else float(value)


def whole(value: float | None) -> int | None:
    """A count of bytes or events, which integrating a rate leaves with a fraction."""
    return None if value is None or math.isnan(value) else round(value)


def only_known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and not math.isnan(value)]


def sum_known(values: Iterable[float | None]) -> float | None:
    found = only_known(values)
    return sum(found) if found else None


def mean_known(values: Iterable[float | None]) -> float | None:
    found = only_known(values)
    return sum(found) / len(found) if found else None


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
