"""Ethernet: the node's physical interfaces."""

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable
from remorapy.collect.files import Files, integer

_NET = "sys/class/net"
_WHOLE_NODE = "Everything on the node, file system traffic included."


def _counter(name: str, unit: str, title: str, about: str = "") -> Metric:
    return Metric(
        f"ethernet.{name}",
        unit,
        "counter",
        "node",
        title,
        about,
        1,
        "interface",
        chart=bool(about),
        max_rate=1e12,
    )


def _interfaces(files: Files, names: list[str]) -> list[str]:
    """Bonds, VLANs and bridges repeat their ports' bytes. IP over a fabric is the fabric's."""
    names = [
        name
        for name in names
        if name != "lo" and files.text(f"{_NET}/{name}/type") in ("1", "")
        if not files.exists(f"{_NET}/{name}/device/cxi") and not name.startswith(("hsn", "ib"))
    ]
    physical = [name for name in names if files.exists(f"{_NET}/{name}/device")]
    # A container has no physical interface, only its end of a veth pair.
    return physical or [
        name for name in names if name.startswith(("eth", "en")) and "." not in name
    ]


class Ethernet(Collector):
    metrics = (
        _counter("received", "B", "Received over Ethernet", _WHOLE_NODE),
        _counter("sent", "B", "Sent over Ethernet", _WHOLE_NODE),
        _counter("packets_received", "count", "Ethernet packets received"),
        _counter("packets_sent", "count", "Ethernet packets sent"),
        _counter("receive_errors", "count", "Ethernet receive errors"),
        _counter("send_errors", "count", "Ethernet send errors"),
    )
    _FIELDS = (0, 8, 1, 9, 2, 10)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        lines = host.files.text("proc/net/dev").splitlines()
        names = [line.rpartition(":")[0].strip() for line in lines if ":" in line]
        self._keys = {
            name.encode(): [f"{metric.name}:{name}" for metric in self.metrics]
            for name in _interfaces(host.files, names)
        }
        if not self._keys:
            raise Unavailable("the node has no Ethernet interface")

    def read(self) -> Readings:
        readings: Readings = {}
        for line in (self.host.files.read("proc/net/dev") or b"").split(b"\n"):
            name, _, counts = line.rpartition(b":")  # a long number touches the colon
            keys = self._keys.get(name.strip())
            if keys and len(words := counts.split()) > 10:
                for key, index in zip(keys, self._FIELDS, strict=True):
                    if (value := integer(words[index])) is not None:
                        readings[key] = value
        return readings


COLLECTOR = Ethernet
