"""The job's MPI calls, from the records that the preloaded shim keeps in the node's memory."""

import contextlib
import copy
import fcntl
import os
import shutil

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable
from remorapy.messages import Problem
from remorapy.shims import mpi_table
from remorapy.shims.mpi_record import RECORD_BYTES, Record, Tally

_RANK_CALLS = 200_000  # rows of a rank and a function, on all nodes together


def _try_the_library() -> None:
    from remorapy.shims.mpi_stats import library

    try:
        library()
    except Problem as problem:
        raise Unavailable(str(problem), present=True) from problem


class MpiStats(Collector):
    metrics = (
        Metric(
            "mpi.time",
            "s",
            "counter",
            "job",
            "Ranks inside MPI",
            "They communicate or wait, and mostly look busy while they do.",
            rate_unit="ranks",
            from_zero=True,
        ),
        Metric("mpi.calls", "count", "counter", "job", "MPI calls", from_zero=True),
        Metric(
            "mpi.bytes",
            "B",
            "counter",
            "job",
            "Data given to MPI",
            "Sends, collectives, one-sided calls and MPI-IO, counted when the call returns.",
            from_zero=True,
        ),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if not host.run.command:  # `remorapy doctor`; for a job, the launcher has done this
            _try_the_library()
        self._path = host.make_inbox("mpi")
        self._folder = os.open(self._path, os.O_RDONLY)
        fcntl.flock(self._folder, fcntl.LOCK_EX)  # by which the shim knows that the agent lives
        self._running: list[Record] = []
        self._ended = Tally()
        self._ended_totals = self._totals = [0.0] * len(self.metrics)
        self._facts_due_s = 0.0
        self._is_stale = False
        self.status = f"{len(mpi_table.FUNCTIONS)} MPI functions"

    def _adopt(self) -> None:
        """An adopted file has no name, so it can't be left behind."""
        for name in os.listdir(self._path):
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path := f"{self._path}/{name}").st_size == RECORD_BYTES:
                    record = Record(os.open(path, os.O_RDONLY))
                    if record.words[mpi_table.BEGAN]:
                        self._running.append(record)
                        os.unlink(path)
                    else:
                        record.close()

    def read(self) -> Readings:
        self._adopt()
        self._is_stale |= bool(self._running)
        for record in self._running:
            record.look()
        ended = [record for record in self._running if not record.lives]
        self._running = [record for record in self._running if record.lives]
        self._ended_totals = _sums(self._ended_totals, ended)
        for record in ended:
            self._ended.add(record)
            record.close()
        if self._is_stale and (self.host.stopping or self.host.elapsed_s() >= self._facts_due_s):
            self._note()
        # A call under way is an estimate, and a counter must not fall.
        self._totals = list(map(max, self._totals, _sums(self._ended_totals, self._running)))
        return {m.name: total for m, total in zip(self.metrics, self._totals, strict=True)}

    def _note(self) -> None:
        # The tables are large, and only a killed agent's earlier copies are ever read.
        self._facts_due_s = self.host.elapsed_s() + max(10.0, self.host.elapsed_s() / 20)
        self._is_stale = False
        tally = copy.deepcopy(self._ended)
        for record in self._running:
            tally.add(record)
        self.host.note(**tally.facts(_RANK_CALLS // self.host.run.node_count))

    def close(self) -> None:
        os.close(self._folder)
        shutil.rmtree(self._path, ignore_errors=True)


def _sums(start: list[float], records: list[Record]) -> list[float]:
    return [sum(column) for column in zip(start, *(r.totals() for r in records), strict=True)]


COLLECTOR = MpiStats
