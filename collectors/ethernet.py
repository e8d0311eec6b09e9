"""Ethernet: the node's physical interfaces."""

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import Files, integer

_NET = "sys/class/net"
_WHOLE_NODE = "Everything on the node, file system traffic included."
_bytes = family("ethernet", "B", "counter", "node", per="interface", max_rate=1e12)
_count = family("ethernet", "count", "counter", "node", per="interface", max_rate=1e12)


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
        _bytes("received", "Received over Ethernet", _WHOLE_NODE),
        _bytes("sent", "Sent over Ethernet", _WHOLE_NODE),
        _count("packets_received", "Ethernet packets received"),
        _count("packets_sent", "Ethernet packets sent"),
        _count("receive_errors", "Ethernet receive errors"),
        _count("send_errors", "Ethernet send errors"),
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
