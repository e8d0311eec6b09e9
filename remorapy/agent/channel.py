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
    data = pack(message)
    head = _TAG + _text(sender.encode())
    return [
        b"%s %d %s\n" % (head, i + _CHUNK_BYTES >= len(data), _text(data[i : i + _CHUNK_BYTES]))
        for i in range(0, len(data), _CHUNK_BYTES)
    ]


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
                sender, last, chunk = line.partition(_TAG)[2].split(b" ")
                self._parts.setdefault(sender, []).append(binascii.a2b_base64(chunk))
                if last == b"1":
                    message = unpack(b"".join(self._parts.pop(sender)))
                    yield binascii.a2b_base64(sender).decode(), message
            except ValueError:
                if line.strip():
                    yield "", ["noise", line.decode(errors="replace").strip()[:200]]
