"""The job's own I/O, on whatever file system."""

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable
from remorapy.collect.files import read_once

_CALLS = "Includes pipes and reads served from cache, so it is not storage traffic."
_SMALL = "Many calls for few bytes mean small requests."


def _counter(name: str, unit: str, title: str, about: str) -> Metric:
    return Metric(f"io.{name}", unit, "counter", "job", title, about, from_zero=True)


class Io(Collector):
    metrics = (  # in the order of ACCOUNT
        _counter("syscall_read", "B", "Read through system calls", _CALLS),
        _counter("syscall_write", "B", "Written through system calls", _CALLS),
        _counter("read_calls", "count", "Read calls", _SMALL),
        _counter("write_calls", "count", "Write calls", _SMALL),
        _counter("read", "B", "Read from storage by the job", "Cache hits are not counted."),
        _counter("write", "B", "Written to storage by the job", "Counted on entering the cache."),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if not read_once("/proc/self/io"):
            raise Unavailable("the kernel keeps no I/O account for processes")
        self._keys = [metric.name for metric in self.metrics]

    def read(self) -> Readings:
        job = self.host.job
        return dict(zip(self._keys, job.totals[2:], strict=True)) if job.refresh() else {}


COLLECTOR = Io
