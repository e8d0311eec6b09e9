"""What the collectors of fabrics share: metrics, and ports whose counters are one file each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from remorapy.collect.collector import Collector, Host, Metric, Readings, family
from remorapy.collect.files import integer

# Each read is a command to the adapter's firmware, so the lesser counters are read less often.
_SELDOM = 10


class Port(NamedTuple):
    name: str
    type: str
    link_bytes_per_s: float | None  # in one direction
    counters: Mapping[str, Sequence[str]]  # by the metric's last name: files to add up
    unit_bytes: int = 1  # of "sent" and "received"
    ceilings: Mapping[str, int] = {}  # by file: where it sticks, if it is a narrow counter


def declare(kind: str, title: str, congestion: str) -> tuple[Metric, ...]:
    size = family(kind, "B", "counter", "node", per="port", max_rate=1e12)
    count = family(kind, "count", "counter", "node", per="port", max_rate=1e11)
    whole_node = "Everything on the node: messages, and file systems reached over the fabric."
    return (
        size("sent", f"Sent over {title}", whole_node),
        size("received", f"Received over {title}", whole_node),
        count("packets_sent", f"Packets sent over {title}"),
        count("packets_received", f"Packets received over {title}"),
        count("errors", f"Errors on {title}", "A steady count means a bad link."),
        count("congestion", f"Congestion on {title}", congestion),
    )


class Fabric(Collector):
    """A subclass's `find` gives the ports that are up and not yet in `ports`."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._kind = self.metrics[0].name.partition(".")[0]
        self.ports: dict[str, Port] = {}
        self._saturated: set[str] = set()
        self._readings = 0
        self._look()

    def find(self) -> Iterator[Port]:
        raise NotImplementedError

    def number(self, path: str) -> int | None:
        """Slingshot adds `@` and a time."""
        return integer((self.host.files.read(path) or b"").partition(b"@")[0])

    def readable(self, folder: str, names: Sequence[str]) -> list[str]:
        paths = (f"{folder}/{name}" for name in names)
        return [path for path in paths if self.number(path) is not None]

    def _look(self) -> None:
        if found := {port.name: port for port in self.find()}:
            self.ports |= found
            facts = {name: [port.type, port.link_bytes_per_s] for name, port in self.ports.items()}
            self.host.note(**{f"{self._kind}_ports": facts})

    def read(self) -> Readings:
        is_full = self._readings % _SELDOM == 0 or self.host.stopping
        if is_full and self._readings:
            self._look()
        self._readings += 1
        readings: Readings = {}
        for port in self.ports.values():
            for name, paths in port.counters.items():
                is_due = is_full or (len(paths) == 1 and name != "errors")
                value = self._sum(port, name) if is_due and paths else math.nan
                scale = port.unit_bytes if name in ("sent", "received") else 1
                readings[f"{self._kind}.{name}:{port.name}"] = value * scale
        return readings

    def _sum(self, port: Port, name: str) -> float:
        total, stuck = 0, 0
        for path in port.counters[name]:
            value = self.number(path)
            if value is None or value < 0:
                return math.nan
            total += value
            # Nothing tells a counter's width. A wide one all but never rests on this very value.
            stuck += value == port.ceilings.get(path)
        if stuck:
            self._saturated.add(name)
            self.host.note(**{f"{self._kind}_saturated": sorted(self._saturated)})
        return math.nan if stuck == len(port.counters[name]) else total
