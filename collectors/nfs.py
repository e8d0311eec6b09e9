"""NFS: what went to and from the servers, from the client's table of mounts."""

import re
import time

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.files import field, unescape
from remorapy.collect.filesystem import Counts, FileSystems, declare, label, may_automount

_TABLE = "proc/self/mountstats"
_HEAD = rb"device (\S+) mounted on (\S+) with fstype nfs4? "
_BYTES = rb"\n\s*bytes:\s+(?:\d+ ){4}(\d+) (\d+) "  # before these: what programs asked for
_OPERATION = (
    rb" (READ|READ_PLUS|WRITE|OPEN|OPEN_NOATTR|CLOSE|GETATTR|SETATTR|LOOKUP|ACCESS|READLINK|CREATE"
    rb"|MKDIR|SYMLINK|MKNOD|REMOVE|RMDIR|RENAME|LINK|READDIR|READDIRPLUS|FSSTAT|STATFS|LOCK|LOCKU)"
    rb": (\d+) "
)
_SAME_AS = {"read": "reads", "read_plus": "reads", "write": "writes", "open_noattr": "open"}


def parse_mount(block: bytes) -> Counts | None:
    sizes = re.search(_BYTES, block)
    if not sizes:
        return None
    counts = {"read": int(sizes[1]), "write": int(sizes[2])}
    for operation, number in re.findall(_OPERATION, block.replace(b"\t", b" ")):
        name = operation.decode().lower()
        name = _SAME_AS.get(name, name)
        counts[name] = counts.get(name, 0) + int(number)
    return counts


class Nfs(FileSystems):
    metrics = declare("nfs", "NFS")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._scanned_s = time.monotonic()
        self._heads: list[tuple[bytes, bytes]] = []
        self._chosen: dict[tuple[bytes, bytes], tuple[str, str]] = {}  # its name, its superblock
        self._names: dict[str, str | None] = {}
        self._counted: set[str] | None = None  # the superblocks of the last scan
        if not self._blocks() and not may_automount(host.files):
            raise Unavailable("no NFS file system is mounted")

    def _blocks(self) -> dict[tuple[bytes, bytes], bytes]:
        table = self.host.files.read(_TABLE) or b""
        if b" with fstype nfs" not in table:
            return {}
        pieces = re.split(_HEAD, table)
        return {
            (pieces[i], pieces[i + 1]): pieces[i + 2].partition(b"\ndevice ")[0]
            for i in range(1, len(pieces), 3)
        }

    def _choose(self) -> None:
        """Mounts that share a superblock show the same counters, so one stands for them all."""
        lines = (self.host.files.once("proc/self/mountinfo") or b"").splitlines()
        numbers = {row[4]: row[2] for row in map(bytes.split, lines) if len(row) > 4}
        groups: dict[str, list[tuple[bytes, bytes]]] = {}
        for device, point in self._heads:
            server = device.partition(b":/")[0]
            superblock = unescape(server + b" " + numbers.get(point, device))
            groups.setdefault(superblock, []).append((device, point))
        # A name lasts while its superblock does. The kernel gives the number out again.
        self._names = {key: name for key, name in self._names.items() if key in groups}
        self._chosen = {}
        for superblock, heads in groups.items():
            mounts = [(unescape(device), unescape(point)) for device, point in heads]
            if name := self._names.setdefault(superblock, label(self.host, mounts[0][0], mounts)):
                self._chosen[heads[0]] = name, superblock

    def scan(self) -> None:
        blocks = self._blocks()
        if list(blocks) != self._heads:
            self._heads = list(blocks)
            self._choose()
        since_s, self._scanned_s = time.monotonic() - self._scanned_s, time.monotonic()
        for head, (name, superblock) in self._chosen.items():
            age_s = field(blocks[head], b"age:")
            is_young = age_s is not None and age_s <= since_s + 1
            is_new = is_young and self._counted is not None and superblock not in self._counted
            self.count(name, f"{superblock} {name}", parse_mount(blocks[head]), is_new)
        self._counted = {superblock for _, superblock in self._chosen.values()}


COLLECTOR = Nfs
