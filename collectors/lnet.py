"""LNet, the network layer of Lustre: all Lustre file systems together."""

import math

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import integer

_PATHS = ("proc/sys/lnet/stats", "sys/kernel/debug/lnet/stats")
_ALL = "All Lustre mounts together. These bytes are part of the fabric's or of Ethernet's."
_bytes = family("lnet", "B", "counter", "node", max_rate=2e12)
_count = family("lnet", "count", "counter", "node", max_rate=2e7)


class Lnet(Collector):
    metrics = (
        _bytes("sent", "Sent over LNet", _ALL),
        _bytes("received", "Received over LNet", _ALL),
        _count("messages_sent", "LNet messages sent"),
        _count("messages_received", "LNet messages received"),
        _count("drops", "LNet messages dropped", "Drops make Lustre wait and resend."),
        _count("errors", "LNet errors"),
    )
    _FIELDS = (7, 8, 3, 4, 6, 2)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._path = next((path for path in _PATHS if host.files.once(path) is not None), "")
        if not self._path and host.files.exists("sys/fs/lustre"):
            # Usual since Lustre 2.11, and no figure of the summary is lost: not worth a line.
            remedy = "let users read /sys/kernel/debug/lnet"
            raise Unavailable("only root can read LNet's counters", remedy=remedy)
        if not self._path:
            raise Unavailable("the node has no Lustre client")
        self.wraps = {metric.name: 2**32 for metric in self.metrics if metric.unit == "count"}

    def read(self) -> Readings:
        numbers = [integer(word) for word in (self.host.files.once(self._path) or b"").split()]
        values = (numbers[index] if len(numbers) == 11 else None for index in self._FIELDS)
        return {
            metric.name: math.nan if value is None else value
            for metric, value in zip(self.metrics, values, strict=True)
        }


COLLECTOR = Lnet
