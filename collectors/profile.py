"""The job's hot functions, sampled by Linux perf."""

import time

from remorapy.collect.collector import Collector, Host, Readings, Unavailable

_LAST_SAMPLES_S = 1.5  # of the 2 s that an agent has for its last sample


class Profile(Collector):
    own_thread = True

    def __init__(self, host: Host) -> None:
        from remorapy.collect.perf import program
        from remorapy.collect.perf.profiler import Profiler

        super().__init__(host)
        groups = program.countable_groups()
        self.status = "hot functions" + " and LCPI" * bool(groups)
        if not groups:
            self.shortfall = Unavailable("no LCPI, since the CPU shows no hardware counters")
        self._profiler = Profiler(host, groups)
        self._note_due_s = 0.0

    def read(self) -> Readings:
        host, profiler = self.host, self._profiler
        if host.stopping:
            profiler.finish(time.monotonic() + _LAST_SAMPLES_S)
        profiler.reap()
        elapsed_s = host.elapsed_s()
        if host.stopping or profiler.failure or elapsed_s >= self._note_due_s:
            # Only a killed agent's earlier tables, or a running job's, are ever read.
            self._note_due_s = elapsed_s + max(5.0, elapsed_s / 20)
            table = profiler.tally.table()
            if table["rows"] or (host.stopping and not profiler.failure):
                host.note(profile=table)
        if profiler.failure:
            raise Unavailable(profiler.failure, present=True)
        return {}


COLLECTOR = Profile
