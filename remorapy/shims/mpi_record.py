"""Reads the records that the shim keeps for each process, and sums them by rank."""

import fcntl
import mmap
import os
import time
from typing import Any

from remorapy.shims import mpi_table as table
from remorapy.shims.mpi_table import FUNCTIONS, KINDS, SIZE_CLASSES

RECORD_BYTES = 8 * table.WORDS
RANK_COLUMNS = ("rank", "elapsed_s", "time_s", "file_time_s", "count", "bytes")
_TICK_S = table.TICK_NS / 1e9
_TIMER_RANGE = 1 << (64 - table.TIMER_BITS)


def _now() -> int:
    return time.monotonic_ns() // table.TICK_NS


def _seconds(timer: int, until: int) -> float:
    """With the calls that are under way."""
    ticks, under_way = divmod(timer, 1 << table.TIMER_BITS)
    ticks = (ticks + under_way * until) % _TIMER_RANGE
    # Two threads can get between each other's look at the clock and at the timer.
    return ticks * _TICK_S if ticks < _TIMER_RANGE // 2 else 0.0


class Record:
    """Of one process, which may be running."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._map = mmap.mmap(fd, RECORD_BYTES, prot=mmap.PROT_READ)
        self.words = memoryview(self._map).cast("Q")  # read word by word, so that none is torn
        self.lives = True
        self._seen = 0

    def look(self) -> None:
        now = _now()
        try:
            fcntl.flock(self._fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            self._seen = now
        else:
            self.lives = False

    def until(self) -> int:
        """MPI_Finalize, or the last that is known of it. To be asked after reading a timer."""
        return self.words[table.ENDED] or max(self._seen, self.words[table.LATEST])

    def totals(self) -> tuple[float, int, int]:
        """Seconds inside MPI, calls and bytes."""
        words = self.words
        calls, data = words[table.CALLS : table.TIMES], words[table.BYTES : table.UNSIZED]
        return _seconds(words[table.INSIDE], self.until()), sum(calls), sum(data)

    def close(self) -> None:
        self.words.release()
        self._map.close()
        os.close(self._fd)


class Tally:
    """Processes that had the same rank, one after the other, count as one."""

    def __init__(self) -> None:
        self._times: dict[int, list[float]] = {}  # by rank: elapsed, and inside MPI
        self._calls: dict[int, dict[int, list[Any]]] = {}  # by rank and function: count, s, bytes
        self._sizes = [0] * (table.WORDS - table.SIZES)
        self._unsized: set[int] = set()
        self._expected = self._threaded = self._bypassed = 0

    def add(self, record: Record) -> None:
        words, until = record.words.tolist(), record.until()
        rank = words[table.RANK]
        elapsed_s = max(0, until - words[table.BEGAN]) * _TICK_S
        times = self._times.setdefault(rank, [0.0, 0.0])
        times[0] += elapsed_s
        times[1] += min(elapsed_s, _seconds(words[table.INSIDE], until))
        calls = self._calls.setdefault(rank, {})
        for n, count in enumerate(words[table.CALLS : table.TIMES]):
            if count:
                more = count, _seconds(words[table.TIMES + n], until), words[table.BYTES + n]
                calls[n] = _added(calls.get(n), more)
                if words[table.UNSIZED + n]:
                    self._unsized.add(n)
        self._sizes = _added(self._sizes, words[table.SIZES :])
        self._expected = max(self._expected, words[table.RANKS])
        self._threaded |= words[table.THREADED]
        self._bypassed |= words[table.BYPASSED]

    def _row(self, n: int, count: int, time_s: float, data: int) -> list[Any]:
        function = FUNCTIONS[n]
        is_sized = "type" in function.roles and n not in self._unsized
        return [function.name, function.kind, count, time_s, data if is_sized else None]

    def facts(self, most_rank_calls: int) -> dict[str, Any]:
        ranks, rank_calls = [], []
        node: dict[int, list[Any]] = {}
        for rank, calls in sorted(self._calls.items()):
            file_s = sum(row[1] for n, row in calls.items() if FUNCTIONS[n].kind == "file")
            count, data = (sum(row[column] for row in calls.values()) for column in (0, 2))
            ranks.append([rank, *self._times[rank], file_s, count, data])
            for n, row in calls.items():
                node[n] = _added(node.get(n), row)
                rank_calls.append([rank, *self._row(n, *row)])
        columns = ["function", "kind", "count", "time_s", "bytes"]
        sizes = [
            [KINDS[n // SIZE_CLASSES], (1 << n % SIZE_CLASSES) // 2, count]
            for n, count in enumerate(self._sizes)
            if count
        ]
        return {
            "mpi": {
                "ranks_started": self._expected,
                "threaded": bool(self._threaded),
                "bypassed": bool(self._bypassed),
            },
            "mpi_ranks": {"columns": RANK_COLUMNS, "rows": ranks},
            "mpi_calls": {"columns": columns, "rows": [self._row(n, *r) for n, r in node.items()]},
            "mpi_sizes": {"columns": ["kind", "from_bytes", "count"], "rows": sizes},
            "mpi_rank_calls": {
                "columns": ["rank", *columns],
                "rows": rank_calls if len(rank_calls) <= most_rank_calls else [],
            },
        }


def _added(sums: Any, more: Any) -> list[Any]:
    return [a + b for a, b in zip(sums, more, strict=True)] if sums else list(more)
