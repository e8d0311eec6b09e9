"""An alert as users type it, such as `gpu.temperature>80`, checked against the declared metrics."""

import contextlib
import math
import operator
import re
from typing import NamedTuple

from remorapy import units
from remorapy.collect import catalog
from remorapy.record.metric import Metric

_MAX_CHARS = 1000
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_EXAMPLES = {
    "B": "a size such as 500M or 4G",
    "B/s": "a rate such as 500M/s or 4G/s",
    "s": "a time such as 0.5, 30s or 2m",
    "ratio": "a share such as 90% or 0.9",
    "count": "a number such as 500 or 10k",
    "1/s": "a rate such as 500 or 10k/s",
}


class Rule(NamedTuple):
    text: str  # as typed
    metric: str
    instance: str  # empty: each of them
    comparison: str
    limit: float  # in the metric's `shown_unit`

    def is_met(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.limit))


def _declared() -> dict[str, Metric]:
    metrics: dict[str, Metric] = {}
    for load in catalog.available().values():
        with contextlib.suppress(Exception):  # another package's; the agent reports it
            metrics |= {metric.name.lower(): metric for metric in load().metrics}
    return metrics


def _metric(name: str) -> Metric:
    metrics = _declared()
    if name.lower() in metrics:
        return metrics[name.lower()]
    import difflib

    wanted = name.lower()
    topic = wanted.partition(".")[0] + "."
    nearest = [n for n, m in metrics.items() if wanted == m.dcgm_name.lower()]
    nearest += difflib.get_close_matches(wanted, metrics, 1, cutoff=0.9)
    nearest += [n for n in metrics if n.startswith(topic)][:2]  # a topic's main ones come first
    nearest += [n for n in metrics if wanted in n][:3]
    nearest = list(dict.fromkeys(nearest + difflib.get_close_matches(wanted, metrics, 2, 0)))[:5]
    raise ValueError(f"there is no metric {name}; the nearest are {', '.join(nearest)}")


def _suffixes(unit: str) -> dict[str, float]:
    """What may follow the number, in lower case."""
    if unit == "ratio":
        return {"": 1, "%": 0.01}
    if unit == "C":
        return {"": 1, "c": 1, "°c": 1}
    if unit == "cores":
        return {"": 1, "core": 1, "cores": 1}
    names = {"", "" if unit in ("count", "1/s") else unit.lower().removesuffix("/s")}
    return {
        prefix.lower() + name: size for prefix, size in units.PREFIXES.items() for name in names
    }


def _limit(text: str, unit: str) -> float:
    amount = text.lower().removesuffix("/s") if unit.endswith("/s") else text.lower()
    if unit in ("B", "B/s"):
        return units.parse_bytes(amount)
    if unit == "s":
        return units.parse_seconds(amount)
    match = re.fullmatch(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(.*)", amount)
    if not match or match[2] not in _suffixes(unit) or text.endswith(("mW", "mJ")):
        raise ValueError
    limit = float(match[1]) * _suffixes(unit)[match[2]]
    # A bare 90 for a share is surely meant as 90%, and would never be reached.
    if not math.isfinite(limit) or (unit == "ratio" and not match[2] and limit > 1):
        raise ValueError
    return limit


def parse(text: str) -> Rule:
    text = text.strip()
    if len(text) > _MAX_CHARS:
        raise ValueError(f"longer than {_MAX_CHARS} characters")
    match = re.fullmatch(r"([^<>=]+?)\s*([<>]=?)\s*([^<>=]+)", text)
    if not match:
        raise ValueError("expected 'METRIC>VALUE' or 'METRIC<VALUE', in quotes")
    name, _, instance = match[1].partition(":")
    metric = _metric(name.strip())
    if instance and not metric.per:
        raise ValueError(f"{metric.name} has one value a node, so leave out :{instance}")
    unit = metric.shown_unit
    try:
        limit = _limit(match[3], unit)
    except ValueError:
        expected = _EXAMPLES.get(unit, f"a number in {unit}")
        raise ValueError(f"{metric.name} takes {expected}, not {match[3]}") from None
    return Rule(text, metric.name, instance.strip(), match[2], limit)
