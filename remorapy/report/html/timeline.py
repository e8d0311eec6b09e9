"""The report's charts over time, as templates/page/timeline.js draws them."""

import math
from typing import Any

import numpy as np

from remorapy.job.model import Job
from remorapy.job.summary import Summary
from remorapy.record.node import Array
from remorapy.report.html import metrics, packing
from remorapy.report.html.metrics import Gathered

Chart = dict[str, Any]

# Before base64 and plotly.js: what keeps a page within 3 MB for one node and 10 MB for 1,024.
_BYTES_PER_NODE = 420_000
_MOST_BYTES = 3_800_000
_INSTANCES_SHARE = 0.4
_FEWEST_BINS = 16
_FINE_NODES = 32  # beyond so many, a node has one byte a value and no least values

_MOST_OUTLIERS = 3
_OUTLIER_SPREADS = 6  # median absolute deviations from the median
_OUTLIER_SHARE = 0.25  # of the median
_OUTLIER_HEIGHT = 0.1  # of the chart


def outliers(means: Array, height: float) -> list[int]:
    """The rows that stand apart from the others, the farthest first."""
    known = means[~np.isnan(means)]
    if len(known) < 3:
        return []
    median = _median(known)
    spread = _median(np.abs(known - median))
    bar = max(_OUTLIER_SPREADS * spread, _OUTLIER_SHARE * abs(median), _OUTLIER_HEIGHT * height)
    distances = np.abs(means - median)
    return sorted(np.flatnonzero(distances > bar).tolist(), key=lambda row: -distances[row])


def _median(values: Array) -> float:
    """`np.median` imports numpy.ma, which takes longer than a small page."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _mean_of_rows(rows: Array) -> Array:
    known = np.count_nonzero(~np.isnan(rows), axis=0)
    return np.asarray(np.nansum(rows, axis=0, dtype=float) / np.where(known, known, np.nan))


def _across_nodes(found: Gathered) -> Chart:
    """At full resolution, however coarse each node's own line is."""
    band = [np.fmin.reduce(found.low), _mean_of_rows(found.line), np.fmax.reduce(found.high)]
    apart = outliers(found.means, float(np.fmax.reduce(found.line, axis=None)))
    named = apart[:_MOST_OUTLIERS]
    return {
        "band": packing.pack(np.vstack([*band, found.line[named]])),
        "outliers": [[row, found.means[row]] for row in named],
        "outlier_count": len(apart),
    }


def _each_node(found: Gathered, edges_s: Array, factor: int, fine: bool) -> Chart:
    """A node's row is its means, then its greatest values and, if `fine`, its least."""
    planes = [
        packing.merged_means(found.line, edges_s, factor),
        packing.merged_extremes(np.fmax, found.high, factor),
        *([packing.merged_extremes(np.fmin, found.low, factor)] if fine else []),
    ]
    return {"factor": factor} | packing.pack(np.hstack(planes), fine)


def _details(found: Gathered) -> dict[int, Array]:
    """A lone instance is the node's own line."""
    return {
        row: instances.detail
        for row, instances in found.instances.items()
        if instances.detail is not None
        and (len(instances.names) > 1 or metrics.is_map(found.metric))
    }


def _each_instance(found: Gathered, edges_s: Array, factor: int) -> Chart | None:
    if not (details := _details(found)):
        return None
    rows = packing.merged_means(np.vstack(list(details.values())), edges_s, factor)
    names = [[row, found.instances[row].names] for row in details]
    return {"factor": factor, "names": names} | packing.pack(rows, not metrics.is_map(found.metric))


def _instance_means(found: Gathered) -> Chart:
    """nodes x instances, over the whole run."""
    distinct = {id(i.names): i.names for i in found.instances.values()}
    names = sorted(found.names, key=lambda name: (len(name), name))
    place = {name: column for column, name in enumerate(names)}
    columns = {key: np.array([place[name] for name in own]) for key, own in distinct.items()}
    means = np.full((len(found.means), len(names)), np.nan)
    for row, instances in found.instances.items():
        means[row, columns[id(instances.names)]] = instances.means
    return {"names": names} | packing.pack(means, fine=False)


def _limit(name: str, summary: Summary) -> Chart | None:
    """What the job was given of this, if that is the same on every node."""
    keys = {"cpu.job": "cores", "memory.physical": "memory_limit_bytes"}
    if name not in keys:
        return None
    given = {node[keys[name]] for node in summary["nodes"].values() if keys[name] in node}
    value = given.pop() if len(given) == 1 else None
    return {"value": value, "label": "given" if name == "cpu.job" else "limit"} if value else None


def _factor(bytes_per_bin: int, bins: int, budget: float) -> int:
    """How many bins must become one."""
    return math.ceil(bins / max(_FEWEST_BINS, budget // max(1, bytes_per_bin)))


def charts(job: Job, summary: Summary) -> list[Chart]:
    if job.elapsed_s < max((node.width_s for node in job.nodes), default=math.inf) / 2:
        return []  # a start and an end, with no sample between
    evidence = {row.get("metric") for row in summary["findings"] + summary["alerts"]}
    count, bins = len(job.nodes), len(job.edges_s) - 1
    fine, budget = count <= _FINE_NODES, min(_MOST_BYTES, _BYTES_PER_NODE * count)
    gathered = [  # of many nodes, only the least of all is shown: a third less to hold
        found if fine else found._replace(low=np.fmin.reduce(found.low, keepdims=True))
        for found in metrics.charted(job, evidence)
    ]
    gathered.sort(key=lambda found: metrics.order(found.metric))
    detail_bytes = sum(
        len(detail) * (1 if metrics.is_map(found.metric) else 2)
        for found in gathered
        for detail in _details(found).values()
    )
    detail_factor = _factor(detail_bytes, bins, _INSTANCES_SHARE * budget)
    budget -= detail_bytes * bins // detail_factor
    factor = _factor(len(gathered) * count * (6 if fine else 2), bins, budget)

    result = []
    for found in gathered:
        metric, top = found.metric, int(np.argmax(np.nan_to_num(found.peaks, nan=-np.inf)))
        chart = metrics.describe(metric) | {
            "kind": "map" if metrics.is_map(metric) else "metric",
            "per": metric.per,
            "combine": metric.combine,
            "only": min(found.names) if len(found.names) == 1 else None,
            "mean": _mean_of_rows(found.means[:, None])[0],
            "peak": [top, found.peaks[top]],
            "limit": _limit(metric.name, summary),
            "nodes": _each_node(found, job.edges_s, factor, fine),
            "instances": _each_instance(found, job.edges_s, detail_factor),
        }
        if count > 1:
            chart |= _across_nodes(found)
            if metrics.is_map(metric):
                chart["instance_means"] = _instance_means(found)
        result.append(chart)
    return result
