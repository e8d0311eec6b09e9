"""The interface of a collector, and what it is given."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from remorapy.collect.cgroup import Cgroup
from remorapy.collect.files import Files
from remorapy.collect.processes.job import JobProcesses
from remorapy.record import layout
from remorapy.record.metric import Metric, family
from remorapy.record.run import Run
from remorapy.settings import Settings

__all__ = ["Collector", "Host", "Metric", "Readings", "Unavailable", "family"]

# Raw numbers by "metric" or "metric:instance". What could not be read is NaN or left out.
Readings = dict[str, float]


class Unavailable(Exception):
    """This source can't be read here. If its hardware is `present`, the user gets one line."""

    def __init__(self, reason: str, *, present: bool = False, remedy: str = "") -> None:
        super().__init__(reason)
        self.present = present
        self.remedy = remedy  # what an administrator could change


class Host:
    """The node, as collectors see it."""

    def __init__(
        self, name: str, run: Run, record: Callable[..., None], warn: Callable[[str, str], None]
    ) -> None:
        self.name = name
        self.run = run
        self.settings = Settings(run.settings)
        self.files = Files(self.settings.sysroot)
        self.cgroup = Cgroup(self.files)
        self.job = JobProcesses(run)
        self.zero_s = time.monotonic()  # when the job began, as far as is known yet
        self.stopping = False  # this is the last sample
        self.warn = warn  # (topic, line): printed in the job's log, once for all nodes
        self._record = record
        self._facts: dict[str, Any] = {}

    def elapsed_s(self) -> float:
        return time.monotonic() - self.zero_s

    def boot_s(self) -> float:
        """When the node booted, on the job's time axis."""
        return self.elapsed_s() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def note(self, **facts: Any) -> None:
        """Record facts: values that JSON can hold, of which the last counts. Repeats are free."""
        changed = {k: v for k, v in facts.items() if k not in self._facts or self._facts[k] != v}
        if changed:
            self._facts |= changed
            self._record("facts", changed)

    def event(self, kind: str, **fields: Any) -> None:
        """Record that something happened now."""
        self._record("event", time.monotonic(), fields | {"kind": kind})

    def make_inbox(self, kind: str) -> str:
        """A private folder, by which a shim in the job knows that it is wanted."""
        try:
            os.mkdir(path := layout.inbox(self.run.id, kind), 0o700)
        except OSError as error:
            raise Unavailable(f"/dev/shm says: {error.strerror}", present=True) from error
        return path

    def variable(self, name: str) -> str | None:
        """A variable as Slurm set it for this node, or else as the job's script had it."""
        own = os.environ.get(name) if self.run.launch != "ssh" else None
        return own if own is not None else self.run.environment.get(name)


class Collector:
    """Opens its sources in `__init__`, or raises `Unavailable`; then returns raw numbers."""

    metrics: ClassVar[tuple[Metric, ...]] = ()
    own_thread: ClassVar[bool] = False  # may block: neither the job nor the others wait for it

    every_s = 0.0  # the least time between two readings, apart from the last
    wraps: Mapping[str, float] = {}  # by key: the raw value at which a counter starts again
    ceilings: Mapping[str, float] = {}  # by key: the raw value at which a counter sticks

    status = ""  # for `remorapy doctor`: what it found, in a few words
    shortfall: Unavailable | None = None  # likewise: it works, but could give more

    def __init__(self, host: Host) -> None:
        self.host = host

    def read(self) -> Readings:
        raise NotImplementedError

    def close(self) -> None:
        """End what `__init__` started."""
