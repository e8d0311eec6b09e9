"""The Perfetto export's slices: the command, its phases and alerts, and the GPUs' operations."""

import itertools
import shlex
from collections.abc import Iterator
from typing import Any

from remorapy.collect.trace import store
from remorapy.export.tables import tell_if_partial
from remorapy.messages import printable
from remorapy.results import Results

Event = dict[str, Any]
_MOST_OPERATIONS = 500_000
_NAME_CHARS = 160


class Tracks:
    """Numbers the trace's processes and threads, and names them. A node of None is the job."""

    def __init__(self) -> None:
        self._pids: dict[str | None, int] = {}
        self._tids: dict[tuple[int, str], int] = {}
        self._free_s: dict[tuple[int, str], list[float]] = {}  # of each lane of a track
        self.names: list[Event] = []

    def pid(self, node: str | None) -> int:
        if node not in self._pids:
            self._pids[node] = len(self._pids) + 1
            self._name("process_name", self._pids[node], 0, "Job" if node is None else node)
        return self._pids[node]

    def _name(self, kind: str, pid: int, tid: int, name: str) -> None:
        arguments = {"name": printable(name)}
        self.names.append({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": arguments})

    def _tid(self, pid: int, track: str, start_s: float, end_s: float) -> int:
        """Slices that overlap go on further lanes."""
        free_s = self._free_s.setdefault((pid, track), [])
        lane = next((i for i, time_s in enumerate(free_s) if time_s <= start_s), len(free_s))
        free_s[lane : lane + 1] = [end_s]
        key = pid, track + f" ({lane + 1})" * (lane > 0)
        if key not in self._tids:
            self._tids[key] = (1 << 20) + len(self._tids)  # never also a pid
            self._name("thread_name", pid, self._tids[key], key[1])
        return self._tids[key]

    def slice(
        self, node: str | None, track: str, name: str, start_s: float, end_s: float, **details: Any
    ) -> Event:
        """Those of one track must come in the order of their starts. Times are the job's."""
        pid = self.pid(node)
        start_us, end_us = (round(max(0.0, time_s) * 1e6, 3) for time_s in (start_s, end_s))
        times = {"ts": start_us, "dur": round(end_us - start_us, 3)}
        place = {"pid": pid, "tid": self._tid(pid, track, start_s, end_s)}
        return {"ph": "X", "name": printable(name), **place, **times, "args": details}


def slices(results: Results, tracks: Tracks) -> Iterator[Event]:
    summary = results.summary
    findings = {finding["id"]: finding["message"] for finding in results.findings}
    command = tracks.slice(None, "Command", shlex.join(summary["command"]), 0, summary["elapsed_s"])
    yield command | {"args": results.totals | findings}
    spans = [(*span, phase["name"]) for phase in results.phases for span in phase["spans"]]
    for start_s, end_s, name in sorted(spans):
        yield tracks.slice(None, "Phases", name, start_s, end_s)
    for alert in summary["alerts"]:
        name, time_s = alert.get("rule") or alert["metric"], alert["time_s"]
        yield tracks.slice(alert["node"], "Alerts", name, time_s, time_s, value=alert["value"])
    if summary.get("gpu_trace"):
        yield from _operations(results, tracks)


def _operations(results: Results, tracks: Tracks) -> Iterator[Event]:
    """A track for each stream of each process and GPU."""
    traced, count = {gpu["node"] for gpu in results.summary["gpu_trace"]["gpus"]}, 0
    for node in (node for node in results.job.nodes if node.name in traced):
        stored = store.read(results.directory, node.name, node.zero_s)
        rows = list(itertools.islice(stored, _MOST_OPERATIONS // len(traced)))
        count += len(rows)
        for row in sorted(rows, key=lambda row: row["start_s"]):
            track = f"{row['gpu'][:12]}, process {row['pid']}, stream {row['stream']}"
            start_s, end_s = row["start_s"], row["start_s"] + row["time_s"]
            name = (row.get("name") or row["direction"])[:_NAME_CHARS]
            details = {k: row[k] for k in ("blocks", "threads", "bytes", "memory") if k in row}
            yield tracks.slice(node.name, track, name, start_s, end_s, **details)
    tell_if_partial(results, count)
