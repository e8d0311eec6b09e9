"""Which metrics get a chart, in what order, and their series over all nodes."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from remorapy.job.model import Job
from remorapy.record.metric import Metric
from remorapy.record.node import Array

# In the order of the page. Any other topic follows, under its own name.
_TOPICS = {
    "cpu": "CPU",
    "processes": "CPU",
    "memory": "Memory",
    "numa": "Memory",
    "gpu": "GPU",
    "mpi": "MPI",
    "io": "I/O",
    **dict.fromkeys(("lustre", "gpfs", "nfs", "dvs", "lnet"), "File systems"),
    "disk": "Local disks",
    **dict.fromkeys(("infiniband", "slingshot", "ethernet"), "Network"),
    "power": "Power and heat",
    "temperature": "Power and heat",
    "pressure": "Waiting",
}
_LEADING = ("cpu.job", "memory.physical", "gpu.util", "io.read", "io.write")  # of their topics
_ABOUT = {"counter": "Its rate between samples.", "gauge": "Its value at each sample."}


class Instances(NamedTuple):
    names: list[str]
    means: Array
    detail: Array | None  # instances x bins


class Gathered(NamedTuple):
    """One metric. Rows are the job's nodes, NaN where one has no readings; columns are bins."""

    metric: Metric
    low: Array
    line: Array
    high: Array
    means: Array  # a value a node
    peaks: Array
    instances: dict[int, Instances]  # by row
    names: set[str]  # of the instances on any node


def describe(metric: Metric) -> dict[str, Any]:
    """What every chart of it says."""
    prefix = metric.name.partition(".")[0]
    return {
        "name": metric.name,
        "title": metric.title,
        "about": metric.about or _ABOUT[metric.kind],
        "topic": _TOPICS.get(prefix, prefix.capitalize()),
        "scope": reach(metric),
        "unit": metric.shown_unit,
    }


def reach(metric: Metric) -> str:
    """Whose use it counts: the job's, that of the job's GPUs, or the whole node's."""
    return "gpu" if metric.per == "GPU" and metric.scope == "node" else metric.scope


def order(metric: Metric) -> tuple[int, int, str, bool]:
    """The job's own first, then by topic."""
    prefix, prefixes = metric.name.partition(".")[0], list(_TOPICS)
    place = prefixes.index(prefix) if prefix in _TOPICS else len(prefixes)
    return ("job", "gpu", "node").index(reach(metric)), place, prefix, metric.name not in _LEADING


def is_map(metric: Metric) -> bool:
    """Whether its instances are many and alike, as cores are: rows of a heat map."""
    return metric.per == "CPU" and metric.shown_unit == "ratio"


def gather(job: Job, metric: Metric) -> Gathered:
    shape = len(job.nodes), len(job.edges_s) - 1
    planes: Any = (np.full(shape, np.nan, np.float32) for _ in range(3))
    low, line, high = planes
    means, peaks = np.full((2, len(job.nodes)), np.nan)
    instances, names, all_names, mapped = {}, list[str](), set(), is_map(metric)
    for row, node in enumerate(job.nodes):
        if series := node.series(metric.name):
            low[row], line[row], high[row] = series.low, series.line, series.high
            means[row], peaks[row] = series.mean, series.peak
            if series.metric.scope == "node":  # also where the job's processes were not found
                metric = series.metric
            if names != series.instances:  # nodes that are alike share one list
                names = series.instances
                all_names.update(names)
            if mapped or (metric.per and series.detail is not None):
                detail = None if series.detail is None else series.detail.T
                instances[row] = Instances(names, series.means, detail)
    # A gauge's first sample is in no mean, and a lone one is all there is.
    line = np.where(np.isnan(line), (low + high) / 2, line)
    if metric.scope == "job" and metric.kind == "gauge":  # that sample is from before the job
        low[:, 0] = np.where(low[:, 0] == 0, line[:, 0], low[:, 0])
    return Gathered(metric, low, line, high, means, peaks, instances, all_names)


def charted(job: Job, evidence: Collection[str | None] = ()) -> Iterator[Gathered]:
    """Those with something to see. `evidence` is shown even if it is all zero."""
    for name, metric in job.metrics.items():
        if metric.chart or name in evidence:
            gathered = gather(job, metric)
            size = np.fmax.reduce(np.fmax(gathered.high, -gathered.low), axis=None)
            if size > 0 or (size == 0 and name in evidence):
                yield gathered
