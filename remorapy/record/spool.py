"""The spool: an append-only file in which a torn write was never written.

After the first line come frames: a 4-byte length, a 4-byte CRC-32, and a msgpack list of entries.
docs/data-format.md lists the entries.

Samples mean something only by the entries before them. So each CRC starts from the number of such
entries in earlier frames, and after a damaged stretch, frames verify only if none was lost in it.
"""

import os
import re
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgpack

from remorapy.messages import Problem

FORMAT = 1  # of the spool, the HDF5 files and the JSON summary
_MAGIC = b"remorapy spool "
_FRAME = struct.Struct("<II")
_MAX_UNWRITTEN_BYTES = 2 << 20  # held while the disk is full
_MAX_UNWRITTEN_ENTRIES = 10_000  # held while a write hangs
_DISPENSABLE = ("sample", "facts")  # no later entry depends on them
_PAYLOAD_START = rb"(?s)(?=(?:[\x91-\x9f]|\xdc..|\xdd....)[\x91-\x9f][\xa1-\xbf][a-z])"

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


def _essential(entries: list[Entry]) -> int:
    return sum(entry[0] not in _DISPENSABLE for entry in entries)


class Writer:
    """Any thread may `add`. One at a time may `flush`."""

    def __init__(self) -> None:
        self._fd = -1
        self._entries: deque[Entry] = deque()
        self._unwritten = b"%s%d\n" % (_MAGIC, FORMAT)
        self._essentials = 0
        self._held_facts: dict[str, Any] = {}
        self.dropped_samples = 0

    def create(self, path: str) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    def add(self, *entry: Any) -> None:
        if entry[0] == "facts" and (self._held_facts or self._is_backed_up()):
            self._held_facts |= entry[1]  # each is noted only once, and the last counts
        elif entry[0] == "sample" and self._is_backed_up():
            self.dropped_samples += 1
        else:
            self._entries.append(list(entry))

    def _is_backed_up(self) -> bool:
        return len(self._entries) > _MAX_UNWRITTEN_ENTRIES

    def flush(self) -> None:
        """What a full disk refuses is kept, so that the next flush continues the same frame."""
        if len(self._unwritten) >= _MAX_UNWRITTEN_BYTES:
            self._write()
        entries = [self._entries.popleft() for _ in range(len(self._entries))]
        if self._held_facts:
            entries.append(
                ["facts", dict(self._held_facts.popitem() for _ in range(len(self._held_facts)))]
            )
        if entries:
            payload = pack(entries)
            checksum = zlib.crc32(payload, self._essentials)
            self._unwritten += _FRAME.pack(len(payload), checksum) + payload
            self._essentials += _essential(entries)
        self._write()

    def _write(self) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[os.write(self._fd, self._unwritten) :]


class Reader:
    """Each call of `entries` gives those that are new since the last."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damage: str | None = None
        self._offset = 0
        self._essentials = 0
        self._gap: str | None = None  # the first damage that was skipped

    def entries(self) -> Iterator[Entry]:
        self.damage = self._gap
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(self._offset)
            if not self._offset and not self._read_first_line(file.readline(32)):
                return
            while self._offset + _FRAME.size <= size:
                length, checksum = _FRAME.unpack(file.read(_FRAME.size))
                end = self._offset + _FRAME.size + length
                payload = file.read(length) if end <= size else b""
                if payload and zlib.crc32(payload, self._essentials) == checksum:
                    entries = unpack(payload)
                    self._offset = end
                    self._essentials += _essential(entries)
                    yield from entries
                elif not self._skip_damage(file, size, may_be_torn=end > size):
                    return

    def _skip_damage(self, file: BinaryIO, size: int, may_be_torn: bool) -> bool:
        """Whether a later frame can be used. A last one may be torn, or still being written."""
        file.seek(self._offset)
        rest = memoryview(file.read(size - self._offset))
        damage = self._gap or f"the spool is damaged at byte {self._offset} of {size}"
        for match in re.compile(_PAYLOAD_START).finditer(rest, _FRAME.size + 1):
            start = match.start() - _FRAME.size
            length, checksum = _FRAME.unpack_from(rest, start)
            payload = rest[match.start() : match.start() + length]
            if 0 < length == len(payload) and zlib.crc32(payload, self._essentials) == checksum:
                self.damage = self._gap = damage
                self._offset = file.seek(self._offset + start)
                return True
            may_be_torn &= match.start() + length != len(rest)  # a whole frame ends the file
        if not may_be_torn:
            self.damage = damage
        return False

    def _read_first_line(self, line: bytes) -> bool:
        version = line.removeprefix(_MAGIC)
        if line.startswith(_MAGIC) and version.endswith(b"\n") and version[:-1].isdigit():
            check_format(int(version), self.path)
            self._offset = len(line)
        elif not (_MAGIC + b"%d" % FORMAT).startswith(line):
            self.damage = "the spool is damaged in its first line"
        return self._offset > 0
