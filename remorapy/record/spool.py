"""The spool: an append-only file in which a torn write was never written.

After the first line come frames: a 4-byte length, a 4-byte CRC-32, and a msgpack list of entries.
docs/data-format.md lists the entries.
"""

import os
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import msgpack

from remorapy.messages import Problem

FORMAT = 1  # of the spool, the HDF5 files and the JSON summary
_MAGIC = b"remorapy spool "
_FRAME = struct.Struct("<II")
_MAX_UNWRITTEN_BYTES = 2 << 20  # held while the disk is full
_MAX_UNWRITTEN_ENTRIES = 10_000  # held while a write hangs

Entry = list[Any]


def pack(value: Any) -> bytes:
    return msgpack.packb(value, unicode_errors="surrogateescape")  # type: ignore[no-any-return]


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape", strict_map_key=False)


def check_format(found: int, path: str) -> None:
    if found > FORMAT:
        raise Problem(
            f"{path} has format {found}, from a newer remorapy; this one reads up to {FORMAT}"
        )


class Writer:
    """Any thread may `add`. One at a time may `flush`."""

    def __init__(self) -> None:
        self._fd = -1
        self._entries: deque[Entry] = deque()
        self._unwritten = b"%s%d\n" % (_MAGIC, FORMAT)
        self.dropped_samples = 0

    def create(self, path: str) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    def add(self, *entry: Any) -> None:
        if entry[0] in ("sample", "facts") and len(self._entries) > _MAX_UNWRITTEN_ENTRIES:
            self.dropped_samples += 1
        else:
            self._entries.append(list(entry))

    def flush(self) -> None:
        """What a full disk refuses is kept, so that the next flush continues the same frame."""
        if self._entries and len(self._unwritten) < _MAX_UNWRITTEN_BYTES:
            payload = pack([self._entries.popleft() for _ in range(len(self._entries))])
            self._unwritten += _FRAME.pack(len(payload), zlib.crc32(payload)) + payload
        while self._unwritten:
            self._unwritten = self._unwritten[os.write(self._fd, self._unwritten) :]


class Reader:
    """Each call of `entries` gives those that are new since the last."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damage: str | None = None
        self._offset = 0

    def entries(self) -> Iterator[Entry]:
        self.damage = None
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(self._offset)
            if not self._offset and not self._read_first_line(file.readline(32)):
                return
            while self._offset + _FRAME.size <= size:
                length, checksum = _FRAME.unpack(file.read(_FRAME.size))
                end = self._offset + _FRAME.size + length
                if end > size:
                    return  # torn, or still being written
                payload = file.read(length)
                if not length or zlib.crc32(payload) != checksum:
                    self.damage = f"the spool is damaged at byte {self._offset} of {size}"
                    return
                self._offset = end
                yield from unpack(payload)

    def _read_first_line(self, line: bytes) -> bool:
        version = line.removeprefix(_MAGIC)
        if line.startswith(_MAGIC) and version.endswith(b"\n") and version[:-1].isdigit():
            check_format(int(version), self.path)
            self._offset = len(line)
        elif not (_MAGIC + b"%d" % FORMAT).startswith(line):
            self.damage = "the spool is damaged in its first line"
        return self._offset > 0
