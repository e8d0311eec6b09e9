"""Reading the small text files of /proc and /sys. Unreadable is None, never zero."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_BLOCK = 1 << 16


class Mount(NamedTuple):
    device: str
    point: str
    type: str
    options: list[str]


def _read_all(fd: int) -> bytes:
    # A table such as /proc/diskstats comes a page at a time, so a short read is not the end.
    data = os.pread(fd, _BLOCK, 0)
    while data and (more := os.pread(fd, _BLOCK, len(data))):
        data += more
    return data


def read_once(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None


class Files:
    """The files below a root, by paths such as "proc/stat"."""

    def __init__(self, root: str = "/") -> None:
        self.root = root.rstrip("/") + "/"
        self._open: dict[str, int] = {}

    def read(self, path: str) -> bytes | None:
        """For every sample: the descriptor is kept, which halves the cost."""
        if self.root != "/":
            return self.once(path)  # an ordinary file may be replaced under its descriptor
        try:
            if path not in self._open:
                self._open[path] = os.open("/" + path, os.O_RDONLY)
            return _read_all(self._open[path])
        except OSError:
            if path in self._open:
                os.close(self._open.pop(path))
            return None

    def once(self, path: str) -> bytes | None:
        return read_once(self.root + path)

    def text(self, path: str) -> str:
        """A name or label, read once; empty if there is none."""
        return (self.once(path) or b"").decode(errors="replace").strip()

    def number(self, path: str) -> int | None:
        """A file that holds one integer, for every sample."""
        return integer(self.read(path))

    def names(self, folder: str) -> list[str]:
        """A folder's entries, with "node2" before "node10"."""
        try:
            return sorted(os.listdir(self.root + folder), key=lambda name: (len(name), name))
        except OSError:
            return []

    def exists(self, path: str) -> bool:
        return os.path.exists(self.root + path)

    def mounts(self) -> list[Mount]:
        rows = (line.split(b" ") for line in (self.once("proc/mounts") or b"").splitlines())
        return [
            Mount(unescape(row[0]), unescape(row[1]), unescape(row[2]), unescape(row[3]).split(","))
            for row in rows
            if len(row) >= 4
        ]


def unescape(field: bytes) -> str:
    r"""A field of a mount table, in which a space is `\040`."""
    if b"\\" in field:
        field = re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), field)
    return field.decode(errors="backslashreplace")


def integer(text: bytes | str | None) -> int | None:
    try:
        return int(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def field(data: bytes, label: bytes) -> int | None:
    """The number after `label` in a file such as meminfo."""
    start = data.find(label)
    if start < 0:
        return None
    start += len(label)
    try:
        return int(data[start : start + 40].split(None, 1)[0])
    except (IndexError, ValueError):
        return None


def fields(data: bytes | None, labels: Iterable[tuple[str, bytes]]) -> dict[str, float]:
    """Readings by key, for those (key, label) pairs whose label is followed by a number."""
    data = b"\n" + (data or b"")
    return {key: value for key, label in labels if (value := field(data, label)) is not None}


def parse_cpus(text: str) -> list[int]:
    """A list such as "0-3,8"."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]


def format_cpus(cpus: set[int]) -> str:
    firsts = sorted(cpu for cpu in cpus if cpu - 1 not in cpus)
    lasts = sorted(cpu for cpu in cpus if cpu + 1 not in cpus)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
