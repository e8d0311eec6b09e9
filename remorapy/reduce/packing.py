"""The bytes of a digest: its checksum, and its arrays."""

import zlib
from typing import Any

import numpy as np

from remorapy.messages import Problem
from remorapy.record import spool
from remorapy.record.node import Array

_LAYOUT = [spool.FORMAT, 1]  # a digest with another is made again from the node's samples


def seal(content: dict[str, Any]) -> bytes:
    body = spool.pack(content)
    return spool.pack([_LAYOUT, zlib.crc32(body), body])


def checked_body(data: bytes) -> bytes:
    try:
        version, checksum, body = spool.unpack(data)
        if version != _LAYOUT or zlib.crc32(body) != checksum:
            raise ValueError("wrong format or checksum")
    except (ValueError, TypeError) as error:
        raise Problem(f"a digest is damaged: {error}") from error
    return bytes(body)


def unseal(data: bytes) -> dict[str, Any]:
    content: dict[str, Any] = spool.unpack(checked_body(data))
    return content


def pack_floats(values: Array, deflate: bool) -> bytes:
    """Single precision. If deflated, then with the bytes of equal weight side by side."""
    single = np.ascontiguousarray(values, "<f4").ravel()
    if single.size and single.tobytes() == single[:1].tobytes() * single.size:
        return spool.pack([single.size, single[:1].tobytes()])
    if not deflate:
        return spool.pack([1, single.tobytes()])
    return spool.pack([0, zlib.compress(single.view("u1").reshape(-1, 4).T.tobytes(), 1)])


def unpack_floats(packed: bytes) -> Array:
    repeats, data = spool.unpack(packed)
    if repeats:
        return np.frombuffer(data * repeats, "<f4").astype(float)
    planes = np.frombuffer(zlib.decompress(data), "u1").reshape(4, -1)
    return np.frombuffer(planes.T.tobytes(), "<f4").astype(float)
