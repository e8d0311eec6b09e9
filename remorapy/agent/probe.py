"""One collector at work: opened, read and written to the spool, whatever it raises."""

import struct
import time
from collections.abc import Callable

from remorapy.collect.collector import Collector, Host, Readings, Unavailable
from remorapy.messages import cause
from remorapy.record import spool


class Probe:
    def __init__(
        self,
        name: str,
        kind: type[Collector],
        host: Host,
        writer: spool.Writer,
        set_status: Callable[[str, str], None],
    ) -> None:
        self.name = name
        self.kind = kind
        # Each is given every reading, with its time.monotonic(), and never raises.
        self.listeners: list[Callable[[Collector, float, Readings], None]] = []
        self._host = host
        self._writer = writer
        self._set_status = set_status
        self._collector: Collector | None = None
        self._opened = False
        self._keys: list[str] = []
        self._pack = struct.Struct("").pack
        self._due_s = 0.0

    def sample(self) -> bool:
        """Whether there is nothing more to read."""
        try:
            if not self._opened:
                self._opened = True
                self._open()
            if self._collector:
                self._read(self._collector)
        except Unavailable as error:
            self._collector = None
            self._set_status(self.name, str(error))
            if error.present:
                self._warn(f"no {self.name} figures on {self._host.name}: {error}")
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a collector may not end the agent
            self._set_status(self.name, f"failed: {cause(error)}")
            self._warn(f"the {self.name} collector failed on {self._host.name}: {cause(error)}")
        return self._collector is None

    def _warn(self, text: str) -> None:
        self._host.warn(f"collector {self.name}", text)

    def _open(self) -> None:
        self._collector = self.kind(self._host)
        self._writer.add("metrics", [metric._asdict() for metric in self._collector.metrics])
        self._set_status(self.name, "ok")

    def _read(self, collector: Collector) -> None:
        is_last = self._host.stopping
        if collector.every_s and not is_last:
            if time.monotonic() < self._due_s:
                return
            self._due_s = time.monotonic() + 0.95 * collector.every_s
        readings = collector.read()
        now = time.monotonic()
        if readings or self._keys:
            if list(readings) != self._keys:
                self._declare(collector, list(readings))
            self._writer.add("sample", self.name, now, self._pack(*readings.values()))
            for listener in self.listeners:
                listener(collector, now, readings)
        if is_last:
            self._collector = None
            collector.close()

    def _declare(self, collector: Collector, keys: list[str]) -> None:
        declared = {metric.name for metric in collector.metrics}
        if unknown := {key.partition(":")[0] for key in keys} - declared:
            raise ValueError(f"{min(unknown)} is not among its metrics")
        wraps, ceilings = (
            {key: float(limits[key]) for key in keys if key in limits}
            for limits in (collector.wraps, collector.ceilings)
        )
        self._writer.add("columns", self.name, keys, wraps, ceilings)
        self._keys, self._pack = keys, struct.Struct(f"<{len(keys)}d").pack
