"""How much memory the job can still take on this node before the kernel kills something."""

import math
import os
import time
from typing import NamedTuple

from remorapy.collect.collector import Host
from remorapy.collect.files import Files, field, read_once
from remorapy.collect.processes.process import PAGE_BYTES

_SURVEY_EVERY_S = 10.0
# What the kernel can't give back. The use minus the cache would not do: they are in two files,
# which a job that deletes a large file changes between two reads.
_PAGES = (b"active_anon", b"inactive_anon", b"unevictable")
_KERNEL = (b"pagetables", b"kernel_stack", b"slab_unreclaimable", b"sock", b"percpu", b"hugetlb")


class Room(NamedTuple):
    free_bytes: int
    limit_bytes: int | None  # of the cgroup that is the tightest; None if the node is


def _held_bytes(stat: bytes, version: int) -> int | None:
    stat, label = b"\n" + stat, b"\ntotal_%s " if version == 1 else b"\n%s "
    pages = [field(stat, label % name) for name in _PAGES]
    if None in pages:
        return None
    held = sum(filter(None, pages))
    if version == 1:  # it doesn't list page tables, which take 8 bytes a page
        return held + held * 8 // PAGE_BYTES
    return held + sum(field(stat, label % name) or 0 for name in _KERNEL)


class Headroom:
    def __init__(self, host: Host) -> None:
        self.may_lag = False  # the last reading may be an old one: take another soon
        self._host = host
        self._files = Files(host.settings.sysroot)  # the collectors' is for their threads
        self._group = host.cgroup.group("memory")
        self._folders: dict[int, str | None] = {}  # the cgroup of each of the job's processes
        self._own_limits: dict[str, int] = {}
        self._tighter_limits: dict[str, int] = {}
        self._before: dict[str, tuple[bytes, bytes | None]] = {}
        self._survey_due_s = 0.0

    def read(self) -> Room | None:
        """None if neither the node nor a cgroup tells."""
        files = self._files
        available_kb = field(files.read("proc/meminfo") or b"", b"MemAvailable:")
        rooms = [] if available_kb is None else [Room(1024 * available_kb, None)]
        self.may_lag = False
        if self._group:
            self._survey()
            for folder, limit in (self._own_limits | self._tighter_limits).items():
                held = _held_bytes(self._read_stat(folder), self._group.version)
                if held is not None:
                    rooms.append(Room(max(0, limit - held), limit))
        return min(rooms, key=lambda room: room.free_bytes, default=None)

    def _read_stat(self, folder: str) -> bytes:
        """The kernel sums memory.stat lazily. Under fast growth, a group's can stand still for 2 s,
        until that of the group below it is read. The use, which is exact, gives that away.
        """
        assert self._group
        files = self._files
        read = files.read if folder in self._own_limits else files.once  # steps come and go
        name = "memory.usage_in_bytes" if self._group.version == 1 else "memory.current"
        stat, use = read(f"{folder}/memory.stat") or b"", read(f"{folder}/{name}")
        stat_before, use_before = self._before.get(folder, (b"", use))
        if stat == stat_before and use != use_before:
            self.may_lag = True
            for below, _, _ in os.walk(files.root + folder, topdown=False):
                stat = read_once(f"{below}/memory.stat") or b""  # the last is the group's own
        self._before[folder] = stat, use
        return stat

    def _survey(self) -> None:
        """Find the limits: ours, and tighter ones of the job's processes, such as a step's."""
        assert self._group
        pids, now_s = self._host.job.pids(), time.monotonic()
        if now_s >= self._survey_due_s:
            self._survey_due_s = now_s + _SURVEY_EVERY_S
        elif pids == self._folders.keys():
            return
        self._folders = {pid: self._folders.get(pid) or self._folder_of(pid) for pid in pids}
        self._before = {f: seen for f, seen in self._before.items() if f in self._own_limits}
        self._own_limits = self._group.memory_limits(self._files, [self._group.folder])
        tightest = min(self._own_limits.values(), default=math.inf)
        leaves = set(filter(None, self._folders.values()))
        # A small step that never had the room asked for is no reason to end the whole job.
        self._tighter_limits = {
            folder: limit
            for folder, limit in self._group.memory_limits(self._files, leaves).items()
            if self._host.settings.min_free < limit < tightest
        }

    def _folder_of(self, pid: int) -> str | None:
        assert self._group
        controller = "memory" if self._group.version == 1 else ""
        for line in os.fsdecode(read_once(f"/proc/{pid}/cgroup") or b"").splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            if controller in controllers.split(","):
                return self._group.mount + path.rstrip("/")
        return None
