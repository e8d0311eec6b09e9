"""The job's processes, one by one: a table of the largest, and a sum by name of the rest."""

from typing import Any

from remorapy.collect.collector import Collector, Host, Metric, Readings
from remorapy.collect.processes.process import TICK_NS, Process

COLUMNS = (
    "pid",
    "parent",
    "name",
    "rank",
    "started_s",
    "last_seen_s",
    "cpu_s",
    "memory_peak_bytes",
    "threads",
    "cpus",
    "waiting",
    "read_bytes",
    "write_bytes",
    "count",  # more than 1 in a row that sums the small processes of one name
)
_MAX_LIVE_ROWS = 1024
_MAX_ENDED_ROWS = 256
_MAX_NAMES = 64
_CPU, _MEMORY = COLUMNS.index("cpu_s"), COLUMNS.index("memory_peak_bytes")

Row = list[Any]


def _weight(row: Row) -> float:
    return float(row[_CPU] + row[_MEMORY] / 1e8)


def _fold(rows: list[Row], keep: int, sums: dict[str, Row]) -> list[Row]:
    """The `keep` weightiest rows. The others are added to `sums`."""
    if len(rows) <= keep:
        return rows
    rows = sorted(rows, key=_weight, reverse=True)
    for row in rows[keep:]:
        name = row[2] if row[2] in sums or len(sums) < _MAX_NAMES else "(others)"
        total = sums.setdefault(name, [None, None, name, *[None] * 3, 0.0, 0, *[None] * 5, 0])
        total[_CPU] += row[_CPU]
        total[_MEMORY] = max(total[_MEMORY], row[_MEMORY])
        total[-1] += 1
    return rows[:keep]


class Processes(Collector):
    metrics = (
        Metric(
            "processes.count",
            "count",
            "gauge",
            "job",
            "Processes of the job",
            "Those that live for less than a period are mostly missing here; their CPU time isn't.",
        ),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._ended: list[Row] = []
        self._sums: dict[str, Row] = {}
        self._last_s = self._table_due_s = 0.0
        host.job.on_exit.append(self._take_ended)

    def _row(self, process: Process, seen_s: float, boot_s: float) -> Row:
        io, (cpu_before_ns, read_before, written_before) = process.own_io, process.earlier
        return [
            process.pid,
            process.stat.parent,
            process.stat.name.decode(errors="backslashreplace"),
            process.rank,
            round(max(0.0, boot_s + process.stat.started_ticks * TICK_NS / 1e9), 2),
            seen_s,
            (process.cpu_ns - cpu_before_ns) / 1e9,
            process.peak_bytes,
            process.threads,
            process.cpus,
            process.waiting,
            io[4] - read_before if io else None,
            io[5] - written_before if io else None,
            1,
        ]

    def _take_ended(self, process: Process) -> None:
        self._ended.append(self._row(process, self._last_s, self.host.boot_s()))
        if len(self._ended) > 2 * _MAX_ENDED_ROWS:
            self._ended = _fold(self._ended, _MAX_ENDED_ROWS, self._sums)

    def read(self) -> Readings:
        host = self.host
        if not host.job.refresh():
            return {}
        self._last_s = round(max(0.0, host.elapsed_s()), 2)
        if host.job.seen and (host.stopping or self._last_s >= self._table_due_s):
            # The table is large, and only a killed agent's earlier copies are ever read.
            self._table_due_s = self._last_s + max(10.0, self._last_s / 100)
            self._note_table()
        gone = host.stopping and not host.job.processes
        return {"processes.count": float("nan") if gone else len(host.job.processes)}

    def _note_table(self) -> None:
        boot_s = self.host.boot_s()
        live = [self._row(p, self._last_s, boot_s) for p in list(self.host.job.processes.values())]
        sums = {name: list(row) for name, row in self._sums.items()}
        rows = _fold(live, _MAX_LIVE_ROWS, sums) + _fold(self._ended, _MAX_ENDED_ROWS, sums)
        self.host.note(processes={"columns": COLUMNS, "rows": rows + list(sums.values())})


COLLECTOR = Processes
