"""A trace in Chrome's JSON format, which ui.perfetto.dev opens: a process for each node."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from remorapy.export.selection import Selection
from remorapy.export.tracks import Tracks, slices
from remorapy.messages import printable, say
from remorapy.record.node import Array
from remorapy.reduce import thin
from remorapy.reduce.samples import Samples

_MOST_POINTS = 2_000_000  # about 200 MB; a browser tab can't hold much more
_POINTS_OF_AN_INSTANCE = 256  # with fewer, a metric's instances are combined instead
_LEAST_POINTS = 4


class _Counter(NamedTuple):
    name: str
    unit: str
    time_s: Array
    values: Array


def _counters(samples: Samples, by_instance: bool) -> Iterator[_Counter]:
    metric = samples.metric
    # A counter track holds a value until the next, and a rate held before its sample.
    time_s = samples.time_s - samples.span_s if metric.kind == "counter" else samples.time_s
    columns = list(zip(samples.instances, samples.values.T, strict=True))
    if len(columns) > 1:
        columns = [(metric.combine, samples.combined()), *columns * by_instance]
    for instance, column in columns:
        known = ~np.isnan(column)
        if known.any():
            name = f"{metric.name}{':' * bool(instance)}{instance}"
            end_s, last = samples.time_s[known][-1], column[known][-1]
            yield _Counter(
                name,
                f"[{metric.shown_unit}]",
                np.r_[time_s[known], end_s],
                np.r_[column[known], last],
            )


def _counter_events(counter: _Counter, pid: int, rows: NDArray[np.intp]) -> str:
    name, unit = (json.dumps(printable(text)).replace("%", "%%") for text in counter[:2])
    event = f'{{"ph":"C","pid":{pid},"name":{name},"ts":%d,"args":{{{unit}:%.9g}}}},\n'
    points = np.column_stack([np.maximum(counter.time_s[rows], 0) * 1e6, counter.values[rows]])
    return event * len(points) % tuple(points.ravel().tolist())


def write(selection: Selection, path: str | int) -> None:
    tracks, thinned = Tracks(), False
    tracks.pid(None)
    node_points = _MOST_POINTS // len(selection.nodes)
    with open(path, "w", encoding="ascii", closefd=isinstance(path, str)) as file:
        file.write('{"displayTimeUnit":"ms","traceEvents":[\n')
        for node, all_samples in selection.by_node():
            shown = [s for s in all_samples if s.metric.chart or selection.metrics_are_chosen]
            needed = sum(
                len(s.instances) * min(len(s.time_s), _POINTS_OF_AN_INSTANCE) for s in shown
            )
            thinned |= needed > node_points
            counters = [c for s in shown for c in _counters(s, needed <= node_points)]
            most_points = max(_LEAST_POINTS, node_points // max(1, len(counters)))
            for counter in counters:
                rows = thin.changes(counter.values)
                if len(rows) > most_points:
                    thinned, rows = True, thin.turning_points(counter.values, most_points)
                file.write(_counter_events(counter, tracks.pid(node), rows))
        for event in slices(selection.results, tracks):
            file.write(json.dumps(event, separators=(",", ":")) + ",\n")
        file.write(",\n".join(map(json.dumps, tracks.names)) + "\n]}\n")
    if thinned:
        say("the trace is thinned, with its peaks kept; --nodes or --metrics gives more detail")
