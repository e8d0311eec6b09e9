"""The control group that holds the job, in cgroup v1 or v2."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from remorapy.collect.files import Files, integer

_UNLIMITED = 1 << 62


class Group(NamedTuple):
    folder: str  # the Slurm job's; outside Slurm, our own
    own: str  # ours, at or below `folder`
    mount: str
    version: int
    is_job: bool

    def upwards(self, folder: str) -> Iterator[str]:
        while folder and folder.startswith(self.mount):
            yield folder
            folder = os.path.dirname(folder)

    def memory_limits(self, files: Files, leaves: Iterable[str]) -> dict[str, int]:
        """Of those folders at or above the leaves that have one."""
        name = "memory.limit_in_bytes" if self.version == 1 else "memory.max"
        folders = {folder for leaf in leaves for folder in self.upwards(leaf)}
        limits = {folder: integer(files.once(f"{folder}/{name}")) for folder in folders}
        return {folder: limit for folder, limit in limits.items() if limit and limit < _UNLIMITED}


class Cgroup:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._mounts = [m for m in files.mounts() if m.type in ("cgroup", "cgroup2")]
        rows = [line.split(":", 2) for line in files.text("proc/self/cgroup").splitlines()]
        self._paths = {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}

    def group(self, controller: str) -> Group | None:
        """`controller` is the v1 name; v2 serves if v1 doesn't have it."""
        version = 1 if controller in self._paths else 2
        path = self._paths.get(controller if version == 1 else "")
        for mount in self._mounts:
            if path and (controller in mount.options if version == 1 else mount.type == "cgroup2"):
                top = mount.point.strip("/")
                own = (top + path).rstrip("/")
                # The job's folder is named differently from one Slurm to the next; steps are not.
                folder, step, _ = own.partition("/step_")
                if not self._files.exists(folder):  # a container sees only its own part
                    folder = own = top
                return Group(folder, own, top, version, bool(step))
        return None

    def memory_limit_bytes(self) -> int | None:
        """The tightest limit on the way up: the job's own folder may well say "max"."""
        group = self.group("memory")
        limits = group.memory_limits(self._files, [group.folder]) if group else {}
        return min(limits.values(), default=None)

    def cpu_quota(self) -> float | None:
        """How many CPUs' worth of time the group may use."""
        group = self.group("cpu")
        if not group:
            return None
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if group.version == 1 else ("cpu.max",)
        quotas = []
        for folder in group.upwards(group.folder):
            words = " ".join(self._files.text(f"{folder}/{name}") for name in names).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
        return min(quotas, default=None)
