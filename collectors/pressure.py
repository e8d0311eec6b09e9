"""Pressure stall information: the time in which some task waited for a resource."""

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable
from remorapy.collect.files import field

_RESOURCES = {"cpu": "a CPU", "memory": "memory", "io": "a disk"}


class Pressure(Collector):
    metrics = tuple(
        Metric(
            f"pressure.{resource}",
            "s",
            "counter",
            "node",
            f"Waiting for {words}",
            f"The share of time in which at least one task on the node waited for {words}.",
            scale=1e-6,
            max_rate=100,
        )
        for resource, words in _RESOURCES.items()
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._paths = [(f"pressure.{name}", f"proc/pressure/{name}") for name in _RESOURCES]
        if not self.read():
            raise Unavailable("/proc/pressure is absent or off", remedy="boot with psi=1")

    def read(self) -> Readings:
        read = self.host.files.read
        totals = ((key, field(read(path) or b"", b"total=")) for key, path in self._paths)
        return {key: total for key, total in totals if total is not None}


COLLECTOR = Pressure
