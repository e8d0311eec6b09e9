"""The node's own disks."""

import re

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import integer

# Partitions, RAID and LVM volumes repeat their disks' I/O; nvme0c0n1 is one path to nvme0n1.
_NOT_A_DISK = r"(loop|ram|zram|dm-|md|sr|fd)\d|nvme\d+c\d+n"
_PARTITION = r".*\dp\d+$|(sd|vd|hd|xvd)[a-z]+\d+$"
_WHOLE_NODE = "Everything on the node, page cache write-back included."
_sectors = family("disk", "B", "counter", "node", scale=512, per="disk", max_rate=1e12)
_count = family("disk", "count", "counter", "node", per="disk", max_rate=1e12)
_ms = family("disk", "s", "counter", "node", scale=0.001, per="disk", max_rate=100, combine="max")


class Disk(Collector):
    metrics = (
        _sectors("read", "Read from local disks", _WHOLE_NODE),
        _sectors("write", "Written to local disks", _WHOLE_NODE),
        _count("reads", "Disk read requests"),
        _count("writes", "Disk write requests"),
        _ms("busy", "Disk busy", "The share of time with a request in flight."),
    )
    _FIELDS = (2, 6, 0, 4, 9)  # of each metric, counted from the device's name

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        files = host.files
        rows = [line.split() for line in files.text("proc/diskstats").splitlines()]
        names = [row[2] for row in rows if len(row) >= 14 and not re.match(_NOT_A_DISK, row[2])]
        if whole := {name.replace("!", "/") for name in files.names("sys/block")}:
            names = [n for n in names if n in whole and not files.names(f"sys/block/{n}/slaves")]
        else:
            names = [name for name in names if not re.match(_PARTITION, name)]
        if not names:
            raise Unavailable("the node has no disk")
        self._disks = {
            f" {name} ".encode(): [f"{metric.name}:{name}" for metric in self.metrics]
            for name in names
        }
        self.wraps = {f"disk.busy:{name}": 2**32 for name in names}

    def read(self) -> Readings:
        table = self.host.files.read("proc/diskstats") or b""
        readings: Readings = {}
        for label, keys in self._disks.items():
            start = table.find(label)
            words = table[start : start + 300].partition(b"\n")[0].split()[1:]
            for key, index in zip(keys, self._FIELDS, strict=True) if len(words) > 9 else ():
                if (value := integer(words[index])) is not None:
                    readings[key] = value
        return readings


COLLECTOR = Disk
