"""InfiniBand, RoCE, Omni-Path and EFA: the ports of the kernel's RDMA devices."""

import re
from collections.abc import Iterator

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.fabric import Fabric, Port, declare

DEVICES = "sys/class/infiniband"
_TRAFFIC = ("sent", "received", "packets_sent", "packets_received")
_STANDARD = ("port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets")
_LAYOUTS = (  # the best first
    ("counters_ext", tuple(f"{name}_64" for name in _STANDARD)),
    ("counters", _STANDARD),
    ("hw_counters", ("tx_bytes", "rx_bytes", "tx_pkts", "rx_pkts")),
)
_ERROR_BITS = {
    "counters/symbol_error": 16,
    "counters/port_rcv_errors": 16,
    "counters/port_rcv_remote_physical_errors": 16,
    "counters/port_xmit_discards": 16,
    "counters/link_downed": 8,
    "counters/link_error_recovery": 8,
    "counters/local_link_integrity_errors": 4,
    "counters/excessive_buffer_overrun_errors": 4,
    "hw_counters/rx_drops": 64,
}
_WAIT = "counters/port_xmit_wait"
_BITS = _ERROR_BITS | {_WAIT: 32} | {f"counters/{name}": 32 for name in _STANDARD}
_CONGESTION = {
    "RoCE": ("hw_counters/rp_cnp_handled", "hw_counters/rx_cnp_pkts"),
    "EFA": ("hw_counters/retrans_pkts",),
}
# For these generations `rate` is the signalling rate, of which the line code takes a part.
_PAYLOAD = {"SDR": 0.8, "DDR": 0.8, "QDR": 0.8, "FDR": 64 / 66}


def _link_bytes_per_s(rate: str, kind: str) -> float | None:
    match = re.match(r"(\d+\.?\d*) Gb/sec(?: \(\d+X ?(\w*))?", rate)
    if not match:
        return None
    payload = _PAYLOAD.get(match[2] or "SDR", 1.0) if kind == "InfiniBand" else 1.0
    return float(match[1]) * 1e9 / 8 * payload or None


class Infiniband(Fabric):
    metrics = declare(
        "infiniband",
        "the fabric",
        "Ticks spent waiting to send; on RoCE congestion notices, on EFA packets sent again.",
    )

    def __init__(self, host: Host) -> None:
        self._unreadable = False
        super().__init__(host)
        if self.ports:
            return
        if self._unreadable:
            reason = "a port is up, but its counters can't be read"
            raise Unavailable(reason, present=True, remedy=f"let users read /{DEVICES}/*/ports")
        raise Unavailable("no InfiniBand, RoCE, Omni-Path or EFA port is up")

    def find(self) -> Iterator[Port]:
        files = self.host.files
        for device in files.names(DEVICES):
            for number in files.names(f"{DEVICES}/{device}/ports"):
                name, folder = f"{device}/{number}", f"{DEVICES}/{device}/ports/{number}"
                if name not in self.ports and "ACTIVE" in files.text(f"{folder}/state"):
                    layer = files.text(f"{folder}/link_layer")
                    kind = {"Ethernet": "RoCE", "Unknown": "EFA"}.get(layer, "InfiniBand")
                    kind = "Omni-Path" if device.startswith("hfi") else kind
                    if port := self._port(name, folder, kind):
                        yield port
                    # Many a plain Ethernet card has an RDMA device that counts nothing.
                    self._unreadable |= not port and kind != "RoCE"

    def _port(self, name: str, folder: str, kind: str) -> Port | None:
        for group, names in _LAYOUTS:
            traffic = [self.readable(f"{folder}/{group}", [file]) for file in names]
            if traffic[0] or traffic[1]:
                break
        else:
            return None
        counters = {
            metric: [f"{folder}/{group}/{file}"]
            for metric, file in zip(_TRAFFIC, names, strict=True)
        }
        counters["errors"] = self.readable(folder, list(_ERROR_BITS))
        counters["congestion"] = self.readable(folder, _CONGESTION.get(kind, (_WAIT,)))[:1]
        # The standard counts in words of 4 bytes, whatever the link's width. hfi1 counts flits.
        unit_bytes = 1 if group == "hw_counters" else 8 if kind == "Omni-Path" else 4
        ceilings = {f"{folder}/{file}": 2**bits - 1 for file, bits in _BITS.items()}
        rate = _link_bytes_per_s(self.host.files.text(f"{folder}/rate"), kind)
        return Port(name, kind, rate, counters, unit_bytes, ceilings)


COLLECTOR = Infiniband
