"""Messages between launcher and agents, as lines on stdin and stdout.

srun merges the output of all nodes, keeps only lines of under 1,000 bytes whole, and adds lines of
its own; a login shell adds banners. So each line is short, tagged, and names its sender.
"""

import binascii
from collections.abc import Iterator
from typing import Any

from remorapy.record.spool import pack, unpack

PLAN = "REMORA_PLAN"  # an agent's first message, where srun can't be relied on to pass stdin
_TAG = b"@remorapy "
_CHUNK_BYTES = 480
_MAX_LINE_BYTES = 4096

Message = list[Any]


def _text(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False)


def encode(sender: str, *message: Any) -> list[bytes]:
    """Each line has its number within the message, and how many there are."""
    data = pack(message)
    head = _TAG + _text(sender.encode())
    chunks = [data[i : i + _CHUNK_BYTES] for i in range(0, len(data), _CHUNK_BYTES)]
    return [b"%s %d %d %s\n" % (head, i, len(chunks), _text(c)) for i, c in enumerate(chunks)]


class Decoder:
    def __init__(self) -> None:
        self._rest = b""
        self._parts: dict[bytes, list[bytes]] = {}

    def feed(self, data: bytes) -> Iterator[tuple[str, Message]]:
        """(sender, message) pairs. A line that is not ours comes as ["noise", text]."""
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            try:
                if whole := self._take(line):
                    yield whole
            except (ValueError, TypeError):
                if text := line.partition(_TAG)[0].decode(errors="replace").strip():
                    yield "", ["noise", text[:200]]

    def _take(self, line: bytes) -> tuple[str, Message] | None:
        """A message that lacks a line is dropped, and costs no other."""
        _, tag, ours = line.rpartition(_TAG)
        if not tag:
            raise ValueError("not ours")
        sender, number, count, chunk = ours.split(b" ")
        parts = self._parts.pop(sender, [])
        if int(number) == 0:
            parts = []
        if int(number) != len(parts):
            return None
        parts.append(binascii.a2b_base64(chunk))
        if len(parts) < int(count):
            self._parts[sender] = parts
            return None
        return binascii.a2b_base64(sender).decode(), unpack(b"".join(parts))
