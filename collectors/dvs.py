"""Cray DVS. It counts requests, but no bytes."""

import re

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.filesystem import Counts, FileSystems, declare, is_excluded, label

_TOPS = ("proc/fs/dvs/mounts", "sys/kernel/debug/dvs/mounts")
_METADATA = (
    rb"(?m)^RQ_(LOOKUP|OPEN|CLOSE|READDIR|CREATE|UNLINK|FSYNC|LOCK|LINK|SYMLINK|MKDIR|RMDIR|MKNOD"
    rb"|RENAME|READLINK|TRUNCATE|SETATTR|GETATTR|STATFS|SETXATTR|GETXATTR): (\d+) (\d+) "
)
_CALLS = rb"(?m)^(?:aio_)?(read|write)(?:_iter)?: (\d+) (\d+) "


def parse_stats(data: bytes) -> Counts:
    """Each line starts with the requests that succeeded and those that failed."""
    counts: dict[str, int] = {}
    for pattern, plural in ((_METADATA, ""), (_CALLS, "s")):
        for word, succeeded, failed in re.findall(pattern, data):
            name = word.decode().lower() + plural
            counts[name] = counts.get(name, 0) + int(succeeded) + int(failed)
    return counts


class Dvs(FileSystems):
    metrics = declare("dvs", "DVS")[2:]

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._folders: list[str] = []
        self._mounts: dict[str, str] = {}
        self._look()
        if any(host.files.once(path) is not None for path in self._mounts):
            return
        if any(m.type == "dvs" and not is_excluded(host, m.point) for m in host.files.mounts()):
            raise Unavailable(
                "DVS is mounted, but its counters can't be read",
                present=True,
                remedy="let users read /sys/kernel/debug/dvs",
            )
        raise Unavailable("no DVS file system is mounted, or all are left out")

    def _look(self) -> None:
        files = self.host.files
        listings = ([f"{top}/{name}" for name in files.names(top)] for top in _TOPS)
        folders = next(filter(None, listings), [])
        if folders == self._folders:
            return
        self._folders, self._mounts = folders, {}
        for folder in folders:
            lines = (line.partition(" ") for line in files.text(f"{folder}/mount").splitlines())
            facts = {key: value.strip() for key, _, value in lines}
            remote, point = facts.get("remote-path", ""), facts.get("local-mount")
            if point and (name := label(self.host, remote, [(remote, point)])):
                self._mounts[f"{folder}/stats"] = name

    def scan(self) -> None:
        self._look()
        for path, name in self._mounts.items():
            self.count(name, f"{path} {name}", parse_stats(self.host.files.once(path) or b""))


COLLECTOR = Dvs
