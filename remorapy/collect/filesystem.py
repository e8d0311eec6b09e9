"""What the collectors of network file systems share: metrics, names, and sums of counters."""

import math
import os
import time
from collections.abc import Iterable, Mapping

from remorapy.collect.collector import Collector, Host, Metric, Readings, family
from remorapy.collect.files import Files

DATA = ("read", "write", "reads", "writes")  # any other count is a kind of metadata operation
Counts = Mapping[str, int]

_CPU_SHARE = 0.003  # of one core
_GLITCH = 1 << 50
_MOST_NAMED = 3


def declare(kind: str, title: str) -> tuple[Metric, ...]:
    """The metrics of one type of file system. Their instances are mount points."""
    shared = {"per": "file system", "from_zero": True, "bursts": True}
    size = family(kind, "B", "counter", "node", max_rate=2e12, **shared)
    count = family(kind, "count", "counter", "node", max_rate=1e9, **shared)
    whole_node = "Everything on the node, whichever job caused it."
    storm = "Opens, stats, creates and the like. Thousands a second slow every user down."
    return (
        size("read", f"Read from {title}", whole_node),
        size("write", f"Written to {title}", whole_node),
        count("reads", f"{title} read operations"),
        count("writes", f"{title} write operations"),
        count("metadata", f"{title} metadata operations", storm),
        count(
            "metadata_kinds",
            f"{title} metadata operations by kind",
            per="kind and file system",
            bursts=False,
        ),
    )


def may_automount(files: Files) -> bool:
    """Whether a file system may yet appear. systemd's own automounts are on every node."""
    own = ("/proc/", "/boot", "/efi")
    return any(m.type == "autofs" and not m.point.startswith(own) for m in files.mounts())


def is_excluded(host: Host, *names: str) -> bool:
    """By a whole name, or by its last part as in REMORA's blacklist."""
    if not host.settings.exclude_mounts:
        return False
    from fnmatch import fnmatchcase

    return any(
        fnmatchcase(text, pattern.rstrip("/") or "/")
        for name in names
        for text in (name, os.path.basename(name))
        for pattern in host.settings.exclude_mounts
    )


def label(host: Host, name: str, mounts: Iterable[tuple[str, str]]) -> str | None:
    """What to call one set of counters, given its (remote folder, mount point) pairs.

    None if the settings leave it out. A mount of a part of another mount adds nothing to the name.
    """
    chosen: dict[str, str] = {}
    for folder, point in sorted(mounts, key=lambda mount: (len(mount[0]), len(mount[1]), mount)):
        if not any(f"{folder}/".startswith(outer) for outer in chosen):
            chosen[folder.rstrip("/") + "/"] = point
    points = sorted(set(chosen.values())) or [name]
    if is_excluded(host, name) or all(is_excluded(host, point) for point in points):
        return None
    if len(points) > _MOST_NAMED:
        return os.path.join(os.path.commonpath([f"/{point}" for point in points]), "*")
    return "+".join(points)


class FileSystems(Collector):
    """A file system's counters are spread over parts that may each reset, vanish or come late.

    So the readings are sums of what each part gained. A subclass's `scan` calls `count`.
    """

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._kind = self.metrics[0].name.partition(".")[0]
        self._before: dict[str, Counts] = {}
        self._totals: dict[str, dict[str, int]] = {}
        self._fresh: dict[str, set[str]] = {}
        self._least_every_s = self.every_s
        self._cost_s: float | None = None

    def scan(self) -> None:
        raise NotImplementedError

    def count(self, mount: str, part: str, counts: Counts | None, is_new: bool = False) -> None:
        """`is_new`: these counters began at zero while the job ran."""
        if not counts:
            return
        before = {} if is_new else self._before.get(part, counts)
        self._before[part] = (
            counts if is_new or counts.keys() == before.keys() else {**before, **counts}
        )
        totals = self._totals.setdefault(mount, {})
        self._fresh.setdefault(mount, set()).update(counts)
        for name, value in counts.items():
            gain = value - before.get(name, 0 if is_new else value)
            totals[name] = totals.get(name, 0) + (gain if 0 < gain < _GLITCH else 0)

    def read(self) -> Readings:
        began_s = time.thread_time()
        self._fresh.clear()
        self.scan()
        readings: Readings = {}
        kind = self._kind
        for mount, totals in self._totals.items():
            fresh = self._fresh.get(mount, ())
            for name, total in totals.items():
                value = total if name in fresh else math.nan
                if name in DATA:
                    readings[f"{kind}.{name}:{mount}"] = value
                else:
                    readings[f"{kind}.metadata_kinds:{name} {mount}"] = value
            if operations := [name for name in totals if name not in DATA]:
                is_known = any(name in fresh for name in operations)
                value = sum(totals[name] for name in operations) if is_known else math.nan
                readings[f"{kind}.metadata:{mount}"] = value
        self._pace(time.thread_time() - began_s)
        return readings

    def _pace(self, cost_s: float) -> None:
        """Hundreds of targets or mounts are read less often, so that the job doesn't pay for them.

        One dear reading is no reason yet, least of all the first, which opens and compiles.
        """
        affordable_s = min(cost_s, self._cost_s or cost_s / 3) / _CPU_SHARE
        self._cost_s = cost_s
        self.every_s = max(self._least_every_s, math.ceil(affordable_s) if affordable_s > 1 else 0)
