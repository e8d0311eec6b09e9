"""What templates/shims/cupti_chunks.c writes: notes with a text, and operations on a GPU."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Operations = NDArray[Any]

KERNEL, COPY, MEMSET = range(3)
CUDA, NAME, DEVICE, PROBLEM, LOST, ALIVE, EXIT, PUSH, POP, START, END = range(11)
OPERATION = np.dtype(
    [
        *(("start", "i8"), ("end", "i8")),  # nanoseconds of CLOCK_MONOTONIC
        ("subject", "u8"),  # the hash of a kernel's name, or the bytes of a copy
        *(("stream", "u4"), ("blocks", "u4"), ("threads", "u2"), ("device", "u2")),
        *(("kind", "u1"), ("direction", "u1"), ("source", "u1"), ("target", "u1")),
    ]
)
_NOTE = struct.Struct("IIQQ")

TO_GPU, TO_HOST, SET = "host to GPU", "GPU to host", "memset"
# By CUpti_ActivityMemcpyKind and CUpti_ActivityMemoryKind. A CUDA array is on the GPU.
_DIRECTIONS = {1: TO_GPU, 3: TO_GPU, 2: TO_HOST, 4: TO_HOST, 9: "host to host", 10: "GPU to GPU"}
_DIRECTIONS |= dict.fromkeys((5, 6, 7, 8), "within GPU")
_MEMORIES = {1: "pageable", 2: "pinned", 5: "managed", 7: "managed"}


class Note(NamedTuple):
    kind: int
    time_ns: int
    id: int
    text: bytes


def _notes(data: bytes, end: int) -> Iterator[Note]:
    offset = 8
    while offset < end:
        kind, length, time_ns, subject = _NOTE.unpack_from(data, offset)
        offset += _NOTE.size + length
        yield Note(kind, time_ns, subject, data[offset - length : offset])


def parse(chunk: bytes) -> tuple[Iterator[Note], Operations]:
    end = 8 + struct.unpack_from("Q", chunk)[0]
    return _notes(chunk, end), np.frombuffer(chunk, OPERATION, offset=end)


def joined(parts: Sequence[Operations]) -> Operations:
    """As bytes: numpy would copy records field by field."""
    return np.concatenate([part.view("u1") for part in parts]).view(parts[0].dtype)


def crosses_the_bus(operations: Operations) -> NDArray[np.bool_]:
    """Which are copies between the host and a GPU."""
    return np.asarray((operations["direction"] >= 1) & (operations["direction"] <= 4))


def copy_words(kind: int, direction: int, source: int, target: int) -> tuple[str, str]:
    """Its direction, and the kind of memory: pageable, if that is at either end."""
    if kind == MEMSET:
        return SET, "device"
    named = sorted(end for end in (source, target) if end in _MEMORIES)
    memory = _MEMORIES[named[0]] if named else "device" if source and target else "unknown"
    return _DIRECTIONS.get(direction, "unknown"), memory
