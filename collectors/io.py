"""The job's own I/O, on whatever file system."""

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import read_once

_CALLS = "Includes pipes and reads served from cache, so it is not storage traffic."
_SMALL = "Many calls for few bytes mean small requests."
_bytes = family("io", "B", "counter", "job", from_zero=True)
_count = family("io", "count", "counter", "job", from_zero=True)


class Io(Collector):
    metrics = (  # in the order of ACCOUNT
        _bytes("syscall_read", "Read through system calls", _CALLS),
        _bytes("syscall_write", "Written through system calls", _CALLS),
        _count("read_calls", "Read calls", _SMALL),
        _count("write_calls", "Write calls", _SMALL),
        _bytes("read", "Read from storage by the job", "Cache hits are not counted."),
        _bytes("write", "Written to storage by the job", "Counted on entering the cache."),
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
