"""Means of readings that jump about between two samples.

At its power cap a GPU changes its clock ten times a second, by up to a tenth. One reading for each
sample would put the FLOP rate of a short job off by several percent.
"""

import threading
import time
from collections.abc import Callable

from remorapy.collect.collector import Host
from remorapy.collect.gpu.source import Values
from remorapy.record.schedule import period_at
from remorapy.unknowns import mean_known, or_nan

_STEP = 0.29  # of the period; an even share could fall in step with the GPU's regulator
_SHORTEST_STEP_S = 0.29
_MOST_CPU_S = 0.001  # for each GPU and sample: with some drivers these readings are dear


class Means:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._taken: dict[Callable[[], Values], list[Values]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def take(self, reads: list[Callable[[], Values]]) -> list[Values]:
        """For each function, its means since the last call. From now on these are followed."""
        with self._lock:
            taken, self._taken = self._taken, {read: [] for read in reads}
        if reads and not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()
        return [_means([*taken.get(read, ()), read()]) for read in reads]

    def _run(self) -> None:
        host, cost_s = self._host, 0.0
        while not host.stopping:
            period_s = period_at(host.elapsed_s(), host.settings.period)
            time.sleep(max(_SHORTEST_STEP_S, period_s * min(1, max(_STEP, cost_s / _MOST_CPU_S))))
            began_s = time.thread_time()
            readings = {read: read() for read in list(self._taken)}
            cost_s = (time.thread_time() - began_s) / max(1, len(readings))
            with self._lock:
                for read in readings.keys() & self._taken.keys():
                    self._taken[read].append(readings[read])


def _means(rows: list[Values]) -> Values:
    return {name: or_nan(mean_known(row[name] for row in rows)) for name in rows[0]}
