"""Columns of text, as REMORA left them: TOPIC/topic_NODE.txt, for awk, gnuplot and `loadtxt`."""

import os
import pathlib

import numpy as np

from remorapy.export.selection import Selection, number_format
from remorapy.messages import printable
from remorapy.record import layout
from remorapy.record.node import Array
from remorapy.reduce.samples import Samples

_HEAD = "#TIME[s] "
_ROWS_AT_ONCE = 1024
_SAME_TIME_S = 0.05  # collectors are read one after the other


def _word(text: str) -> str:
    return "_".join(printable(text).split())


def _file_name(text: str) -> str:
    return os.path.basename(layout.node_file("", text, ""))[:-1]


def _table(group: list[Samples]) -> Array:
    """The first column is time. A metric has NaN where it was not read."""
    time_s = np.unique(np.concatenate([samples.time_s for samples in group]))
    # Readings that are close share a row, unless they are of one metric.
    closest_s = min(np.diff(s.time_s).min(initial=np.inf) for s in group)
    starts_s, apart_s = [-np.inf], min(_SAME_TIME_S, closest_s)
    for now_s in time_s.tolist():
        if now_s - starts_s[-1] >= apart_s:
            starts_s.append(now_s)
    rows_s = np.array(starts_s[1:])
    table = np.full((len(rows_s), 1 + sum(len(s.instances) for s in group)), np.nan)
    table[:, 0], first = rows_s, 1
    for samples in group:
        rows = np.searchsorted(rows_s, samples.time_s, "right") - 1
        table[rows, first : first + len(samples.instances)] = samples.values
        first += len(samples.instances)
    return table


def _write_file(group: list[Samples], path: str) -> None:
    names = [
        _word(f"{s.metric.name}{':' * bool(instance)}{instance}[{s.metric.shown_unit}]")
        for s in group
        for instance in s.instances
    ]
    row = " ".join(["%.3f", *(number_format(s) for s in group for _ in s.instances)]) + "\n"
    table = _table(group)
    with layout.replacing(path) as temporary, open(temporary, "w", encoding="utf-8") as file:
        file.write(f"{_HEAD}{' '.join(names)}\n")
        for first in range(0, len(table), _ROWS_AT_ONCE):
            rows = table[first : first + _ROWS_AT_ONCE]
            file.write(row * len(rows) % tuple(rows.ravel().tolist()))


def _earlier_files(folder: str) -> set[pathlib.Path]:
    """Those of an export that is being replaced, which would pass for part of this one."""
    found = set()
    for path in pathlib.Path(folder).glob("*/*_*.txt"):
        if path.name.upper().startswith(f"{path.parent.name}_") and path.is_file():
            with path.open("rb") as file:
                if file.read(len(_HEAD)) == _HEAD.encode():
                    found.add(path)
    return found


def write(selection: Selection, path: str) -> None:
    stale = _earlier_files(path)
    for node, all_samples in selection.by_node():
        topics: dict[str, list[Samples]] = {}
        for samples in all_samples:
            topics.setdefault(_file_name(samples.metric.name.partition(".")[0]), []).append(samples)
        for topic, group in topics.items():
            file = pathlib.Path(path, topic.upper(), f"{topic}_{_file_name(node)}.txt")
            file.parent.mkdir(exist_ok=True)
            _write_file(group, str(file))
            stale.discard(file)
    for file in stale:
        file.unlink()
