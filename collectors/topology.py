"""The switch that the node is plugged into, from Slurm's topology or else from `ibtracert`."""

import re
import threading

from remorapy.collect.collector import Collector, Host, Readings, Unavailable
from remorapy.collect.programs import ask
from remorapy.collectors.infiniband import DEVICES

_REMEDY = "describe the switches in Slurm's topology.conf"


def _slurm_switches(host: Host) -> list[str]:
    """From the top of the tree down. The address is like "core.leaf3.c101"."""
    address = (host.variable("SLURM_TOPOLOGY_ADDR") or "").split(".")
    pattern = (host.variable("SLURM_TOPOLOGY_ADDR_PATTERN") or "").split(".")
    return [
        name for name, kind in zip(address, pattern, strict=False) if kind in ("switch", "block")
    ]


def first_switch(trace: str) -> str | None:
    """Switches often keep their factory description, so its address is part of the name."""
    hop = re.search(r'-> switch port \{0x0*(\w+)\}.*?"(.*)"', trace)
    return f"{hop[2].strip()} ({hop[1]})" if hop else None


class Topology(Collector):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._tracer: threading.Thread | None = None
        self._failure = ""
        if switches := _slurm_switches(host):
            self._found(switches)
            return
        if host.run.node_count == 1:
            raise Unavailable("a job on one node crosses no switch")
        arguments = self._route()
        if not arguments:
            raise Unavailable("Slurm tells no topology, and no InfiniBand port is up")
        self._tracer = threading.Thread(target=self._trace, args=(arguments,), daemon=True)
        self._tracer.start()

    def _found(self, switches: list[str]) -> None:
        self.status = switches[-1]
        self.host.note(switches=switches)

    def _route(self) -> list[str]:
        """To the subnet manager, whose address every port knows. The first hop is what counts."""
        files = self.host.files
        for device in files.names(DEVICES):
            for port in files.names(f"{DEVICES}/{device}/ports"):
                folder = f"{DEVICES}/{device}/ports/{port}"
                lids = [files.text(f"{folder}/{name}") for name in ("lid", "sm_lid")]
                has_lids = all(re.fullmatch("0x0*[1-9a-f][0-9a-f]*", lid) for lid in lids)
                if has_lids and "ACTIVE" in files.text(f"{folder}/state"):
                    return ["-C", device, "-P", port, *(str(int(lid, 16)) for lid in lids)]
        return []

    def _trace(self, arguments: list[str]) -> None:
        try:
            trace = ask(["ibtracert", *arguments], self.host.files.root + "usr/sbin")
        except Unavailable as error:
            self._failure = str(error)
            return
        if switch := first_switch(trace):
            self._found([switch])
        else:
            self._failure = "ibtracert shows no switch"

    def read(self) -> Readings:
        if self._tracer and self.host.stopping:
            self._tracer.join(0.8)
            if self._tracer.is_alive():
                raise Unavailable("ibtracert has not answered", remedy=_REMEDY)
        if self._failure:
            raise Unavailable(self._failure, remedy=_REMEDY)
        return {}


COLLECTOR = Topology
