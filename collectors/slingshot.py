"""HPE Slingshot: the telemetry of each Cassini adapter, which includes RDMA traffic."""

import re
from collections.abc import Iterator

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.fabric import Fabric, Port, declare

_DEVICES = "sys/class/cxi"
_CLASSES = range(8)  # of traffic


class Slingshot(Fabric):
    metrics = declare("slingshot", "Slingshot", "Cycles in which the switch had paused sending.")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if not self.ports and host.files.names(_DEVICES):
            remedy = f"let users read /{_DEVICES}/*/device/telemetry"
            raise Unavailable("the adapters' telemetry can't be read", present=True, remedy=remedy)
        if not self.ports:
            raise Unavailable("the node has no Slingshot adapter")

    def find(self) -> Iterator[Port]:
        files = self.host.files
        for name in files.names(_DEVICES):
            device = f"{_DEVICES}/{name}/device"
            folder = f"{device}/telemetry"  # thousands of files: never listed
            if name in self.ports or not self.readable(folder, ["hni_sts_tx_ok_octets"]):
                continue
            names = {
                "sent": ["hni_sts_tx_ok_octets"],
                "received": ["hni_sts_rx_ok_octets"],
                "packets_sent": [f"hni_pkts_sent_by_tc_{n}" for n in _CLASSES],
                "packets_received": [f"hni_pkts_recv_by_tc_{n}" for n in _CLASSES],
                "errors": ["hni_pcs_uncorrected_cw"],
                "congestion": [f"hni_tx_paused_{n}" for n in _CLASSES],
            }
            speed = files.text(f"{device}/port/speed") or files.text(f"{device}/port/0/link/speed")
            gigabits = re.search(r"(\d+)G", speed)  # "BS_200G", "ck400G"
            counters = {metric: self.readable(folder, each) for metric, each in names.items()}
            yield Port(
                name, "Slingshot", int(gigabits[1]) * 1e9 / 8 if gigabits else None, counters
            )


COLLECTOR = Slingshot
