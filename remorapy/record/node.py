"""Everything that one node recorded, as arrays of raw readings."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from remorapy.record import spool
from remorapy.record.metric import Metric
from remorapy.record.run import Run

Array = NDArray[np.float64]


class Raw(NamedTuple):
    metric: Metric
    collector: str
    instances: list[str]  # [""] for a metric that has none
    time_s: Array  # since the job began; the first is a little earlier
    values: Array  # samples x instances, unscaled; NaN where there was no reading
    wraps: Array  # per instance: the raw value at which a counter starts again, or 0
    ceilings: Array  # per instance: the raw value at which a counter sticks, or 0


@dataclass
class NodeRecord:
    name: str
    run: Run
    raw: dict[str, Raw] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)  # each with "kind" and "time_s"
    zero_s: float = 0.0  # the node's CLOCK_MONOTONIC when the job began
    end: str | None = None  # why the agent stopped: stopped, terminated or orphaned
    damage: str | None = None


class _Columns(NamedTuple):
    """Consecutive samples of one collector that have the same keys."""

    keys: list[str]
    wraps: dict[str, float]
    ceilings: dict[str, float]
    times: list[float]
    values: bytearray


def _forget_old(blocks: list[_Columns], room: int) -> None:
    for block in reversed(blocks):
        old = max(0, len(block.times) - room)
        room -= len(block.times) - old
        first, row_bytes = int(block is blocks[0]), 8 * len(block.keys)
        del block.times[first:old], block.values[first * row_bytes : old * row_bytes]
    blocks[:-1] = [block for block in blocks[:-1] if block.times]


def _without_noise_digits(values: Array) -> Array:
    """A gauge such as 0.6180339887498949 keeps single precision: more is noise that won't compress.

    Whole numbers, and decimals of up to six digits such as 0.95, stay as they are.
    """
    with np.errstate(all="ignore"):
        fractions = np.abs(values - np.rint(values)) > 0
        if not fractions.any():
            return values
        digits = values * 10 ** (5 - np.floor(np.log10(np.abs(values))))
        is_long = fractions & (np.abs(digits - np.rint(digits)) > 1e-8)
        return np.where(is_long, values.astype(np.float32), values)


class SpoolFollower:
    """Reads a spool, also one that still grows: `record` takes in only what is new."""

    def __init__(self, reader: spool.Reader, newest: int | None = None) -> None:
        """With `newest`, it keeps so many samples, and the first, with which totals stay whole."""
        self._reader = reader
        self._newest = newest
        self._record: NodeRecord | None = None
        self._metrics: dict[str, Metric] = {}
        self._columns: dict[str, list[_Columns]] = {}
        self._events: list[tuple[float, dict[str, Any]]] = []

    @property
    def damage(self) -> str | None:
        return self._reader.damage

    def record(self) -> NodeRecord | None:
        """None until the spool has its first frame."""
        for kind, *fields in self._reader.entries():
            if kind == "sample":
                columns = self._columns[fields[0]][-1]
                columns.times.append(fields[1])
                columns.values.extend(fields[2])
            else:
                self._take(kind, fields)
        record = self._record
        if record:
            record.damage = self.damage
            record.events = [e | {"time_s": time - record.zero_s} for time, e in self._events]
            record.raw = {
                raw.metric.name: raw
                for collector in self._columns
                for raw in self._arrays(collector, record.zero_s)
            }
        return record

    def _take(self, kind: str, fields: list[Any]) -> None:
        if kind == "node":
            self._record = NodeRecord(fields[0], Run.from_dict(fields[1]))
        assert self._record
        if kind == "metrics":
            self._metrics |= {metric["name"]: Metric(**metric) for metric in fields[0]}
        elif kind == "columns":
            collector, keys, wraps, ceilings = fields
            columns = _Columns(keys, wraps, ceilings, [], bytearray())
            self._columns.setdefault(collector, []).append(columns)
        elif kind == "facts":
            self._record.facts |= fields[0]
        elif kind == "event":
            self._events.append((fields[0], fields[1]))
        elif kind == "zero":
            self._record.zero_s = fields[0]
        elif kind == "end":
            self._record.end = fields[0]

    def _arrays(self, collector: str, zero_s: float) -> list[Raw]:
        if self._newest:
            _forget_old(self._columns[collector], self._newest)
        blocks = [block for block in self._columns[collector] if block.times]
        by_metric: dict[str, dict[str, None]] = {}
        for block in blocks:
            for key in block.keys:
                by_metric.setdefault(key.partition(":")[0], {})[key] = None
        place = {key: i for i, key in enumerate(k for keys in by_metric.values() for k in keys)}

        time_s = np.array([time for block in blocks for time in block.times]) - zero_s
        values = np.full((len(time_s), len(place)), np.nan)
        wraps, ceilings = np.zeros((2, len(place)))
        row = 0
        for block in blocks:
            rows = len(block.times)
            readings = np.frombuffer(block.values, "<f8").reshape(rows, len(block.keys))
            values[row : row + rows, [place[key] for key in block.keys]] = readings
            row += rows
            for limits, declared in ((wraps, block.wraps), (ceilings, block.ceilings)):
                limits[[place[key] for key in declared]] = list(declared.values())

        arrays = []
        for name, keys in by_metric.items():
            first = place[next(iter(keys))]
            own = slice(first, first + len(keys))
            instances = [key.partition(":")[2] for key in keys]
            metric, readings = self._metrics[name], values[:, own]
            if metric.kind == "gauge":
                readings = _without_noise_digits(readings)
            arrays.append(
                Raw(metric, collector, instances, time_s, readings, wraps[own], ceilings[own])
            )
        return arrays
