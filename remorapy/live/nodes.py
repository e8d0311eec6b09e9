"""What each node of a running job is doing now. The cost doesn't grow with the job's age."""

import dataclasses
import math
import os
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from remorapy.job.model import NO_RECORD
from remorapy.messages import Problem, cause
from remorapy.record import layout, spool
from remorapy.record.node import Array, NodeRecord, SpoolFollower
from remorapy.record.run import Run
from remorapy.record.schedule import period_at
from remorapy.reduce.attribution import NODE_WIDE, attribute
from remorapy.reduce.node import final_digest
from remorapy.units import duration

HISTORY = 30  # samples
ENDED, UNREAD = "ended", "not read yet"
_SILENT_PERIODS = 3
_SILENT_S = 15.0  # more, for clocks that differ and file systems that cache

# What is shown, and what `attribute` needs to tell the job's share.
_WANTED = {
    *("cpu.job", "memory.physical", "memory.total", "io.read", "io.write"),
    *("gpu.util", "gpu.memory_used", "cpu.cgroup", "cpu.monitor", "cpu.neighbours", "cpu.strays"),
    *("memory.cgroup", "memory.cgroup_held", "memory.cgroup_cache", "memory.cgroup_faults"),
}
_FOR_WHOLE_NODES = {"cpu.user", "cpu.system", "memory.available"}
_NOTHING: Array = np.zeros(0)


class Now(NamedTuple):
    """Histories are shares from 0 to 1, and end with the present. NaN is unknown."""

    name: str
    trouble: str = ""  # why it has no figures
    elapsed_s: float = 0.0
    events: tuple[dict[str, Any], ...] = ()
    cpu: Array = _NOTHING
    memory: Array = _NOTHING
    gpu: Array = _NOTHING
    memory_bytes: float = math.nan
    gpu_memory_bytes: float = math.nan
    read_bytes_per_s: float = math.nan
    write_bytes_per_s: float = math.nan
    node_wide: bool = False


class _NarrowReader(spool.Reader):
    """Leaves out the metrics that the view has no use for."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._pickers: dict[str, struct.Struct | None] = {}

    def entries(self) -> Iterator[spool.Entry]:
        wanted = _WANTED | _FOR_WHOLE_NODES
        for entry in super().entries():
            if entry[0] == "sample":
                if not (picker := self._pickers[entry[1]]):
                    continue
                entry[3] = b"".join(picker.unpack(entry[3]))
            elif entry[0] == "metrics":
                entry[1] = [metric for metric in entry[1] if metric["name"] in wanted]
            elif entry[0] == "columns":
                kept = {key: key.partition(":")[0] in wanted for key in entry[2]}
                entry[2:] = [key for key in kept if kept[key]], {}, {}  # none of these wraps
                fields = "".join("8s" if is_kept else "8x" for is_kept in kept.values())
                self._pickers[entry[1]] = struct.Struct(fields) if entry[2] else None
            yield entry


def last(values: Array) -> float:
    return float(values[-1]) if len(values) else math.nan


def _figures(record: NodeRecord, elapsed_s: float, silent_s: float) -> Now:
    usual = {name: raw for name, raw in record.raw.items() if name in _WANTED}
    samples, attribution = attribute(dataclasses.replace(record, raw=usual))
    if is_node_wide := attribution["basis"]["cpu"] == NODE_WIDE:
        samples, _ = attribute(record)

    def recent(name: str) -> Array:
        """Nothing of a collector that has stopped answering."""
        found = samples.get(name)
        if not found or found.time_s[-1] < max(0.0, elapsed_s - silent_s):
            return _NOTHING
        return found.combined()[found.time_s > 0][-HISTORY:]

    held = recent("memory.physical")
    limit_bytes = record.facts.get("memory_limit_bytes") or math.nan
    return Now(
        record.name,
        cpu=np.minimum(1, recent("cpu.job") / (record.facts.get("cores") or math.nan)),
        memory=held / np.fmin(limit_bytes, last(recent("memory.total"))),
        gpu=recent("gpu.util"),
        memory_bytes=last(held),
        gpu_memory_bytes=last(recent("gpu.memory_used")),
        read_bytes_per_s=last(recent("io.read")),
        write_bytes_per_s=last(recent("io.write")),
        node_wide=is_node_wide,
    )


class LiveNode:
    def __init__(self, run: Run, directory: str, name: str) -> None:
        self.now = Now(name, UNREAD)
        self.spool: str | None = None
        self.spool_bytes = 0
        self._run = run
        self._directory = directory
        self._tail: SpoolFollower | None = None
        self._latest = self.now

    def refresh(self) -> None:
        name = self.now.name
        if self.now.trouble == ENDED:
            return
        try:
            self.now = self._read()
        except FileNotFoundError:
            if final_digest(name, self._directory):
                self.now = self._without_figures(ENDED)
            elif self._run.settings.get("tmpdir"):
                self.now = Now(name, "its samples stay in --tmpdir until the job ends")
            else:
                self.now = Now(name, NO_RECORD)
        except (OSError, Problem) as error:
            self.now = self._without_figures(cause(error))

    def _without_figures(self, trouble: str) -> Now:
        return Now(self.now.name, trouble, self._latest.elapsed_s, self._latest.events)

    def _read(self) -> Now:
        if not self.spool or not self._tail:
            places = (self._directory, *layout.work_directories(self._run))
            paths = (layout.node_file(place, self.now.name, "spool") for place in places)
            self.spool = next(filter(os.path.exists, paths), None)
            if not self.spool:
                raise FileNotFoundError
            self._tail = SpoolFollower(_NarrowReader(self.spool), newest=HISTORY + 2)
        with open(self.spool, "rb", buffering=0) as file:  # NFS checks its cache on opening
            status = os.fstat(file.fileno())
        if status.st_size != self.spool_bytes:
            self._latest = self._take(self._tail.record(), self._tail.damage)
            self.spool_bytes = status.st_size
        age_s = time.time() - status.st_mtime
        if age_s > self._silent_s(self._latest.elapsed_s) and self._latest.trouble != ENDED:
            return self._without_figures(self._tail.damage or f"no sample for {duration(age_s)}")
        return self._latest

    def _silent_s(self, elapsed_s: float) -> float:
        return _SILENT_S + _SILENT_PERIODS * period_at(elapsed_s, self._run.settings.get("period"))

    def _take(self, record: NodeRecord | None, damage: str | None) -> Now:
        if not record:
            return Now(self.now.name, damage or NO_RECORD)
        elapsed_s = max((float(raw.time_s[-1]) for raw in record.raw.values()), default=0.0)
        if damage or record.end:
            now = Now(self.now.name, damage or ENDED)
        else:
            now = _figures(record, elapsed_s, self._silent_s(elapsed_s))
        return now._replace(elapsed_s=max(0.0, elapsed_s), events=tuple(record.events))
