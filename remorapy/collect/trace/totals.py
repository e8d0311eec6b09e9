"""Exact totals of a node's kernels and copies, however many there are."""

import contextlib
import ctypes
import zlib
from collections import defaultdict
from typing import Any

import numpy as np

from remorapy.collect.trace.format import KERNEL, Operations, copy_words
from remorapy.collect.trace.timeline import Timeline
from remorapy.linux import libc
from remorapy.record.marks import OTHERS

_MOST_NAMES = 20_000  # a program that compiles kernels as it goes may have no end of them
_NAME_CHARS = 600
_MOST_SLOWEST = 10
_MOST_STREAMS = 10_000
_SYMBOLS_KEPT = 10
_SIZE_LIMITS = (4 << 10, 64 << 10, 1 << 20, 16 << 20)


def demangled(symbol: bytes) -> str:
    if symbol.startswith(b"_Z"):  # else "f" would become "float"
        with contextlib.suppress(OSError):
            demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
            demangle.restype = ctypes.c_void_p
            if address := demangle(symbol, None, None, None):
                symbol = ctypes.string_at(address)
                libc.free(ctypes.c_void_p(address))
    name = symbol.decode(errors="replace") or "(unnamed)"
    if len(name) > _NAME_CHARS:
        return f"{name[:_NAME_CHARS]}... #{zlib.crc32(symbol):08x}"
    return name


def _grouped(keys: Any) -> tuple[Any, Any, Any]:
    """The order that sorts the keys; where in it each distinct one begins; and how many it has."""
    order = keys.argsort()
    ordered = keys[order]
    firsts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]][: len(keys)])
    return order, firsts, np.diff(np.r_[firsts, len(keys)])


class Totals:
    def __init__(self) -> None:
        self.symbols: dict[int, bytes] = {}  # by hash
        self.names: dict[int, str] = {}
        self._labels: dict[str, int] = {}  # numbers for what may end a gap
        self._kernels: dict[str, list[Any]] = {}  # count, total, min, max, symbol, program
        self._copies: dict[tuple[str, str, int], list[int]] = defaultdict(lambda: [0, 0, 0])
        self._slowest: list[tuple[int, int, str, str, int]] = []
        self._timelines: dict[str, Timeline] = defaultdict(Timeline)
        self._streams: dict[str, dict[str, set[int]]] = defaultdict(dict)
        self._most_streams: dict[str, int] = defaultdict(int)

    def name(self, key: int, symbol: bytes) -> None:
        if key not in self.names and len(self.names) < _MOST_NAMES:
            self.symbols[key], self.names[key] = symbol, demangled(symbol)

    def _label(self, text: str) -> int:
        return self._labels.setdefault(text, len(self._labels))

    def add(self, operations: Operations, gpu: str, process: str, program: str) -> None:
        """Of one process on one GPU."""
        labels, is_kernel = np.zeros(len(operations), "u4"), operations["kind"] == KERNEL
        labels[is_kernel] = self._add_kernels(operations.compress(is_kernel), gpu, program)
        labels[~is_kernel] = self._add_copies(operations.compress(~is_kernel))
        self._timelines[gpu].add(operations, labels)
        streams = self._streams[process].setdefault(gpu, set())
        if len(streams) < _MOST_STREAMS:
            streams.update(np.unique(operations["stream"]).tolist())
        self._most_streams[gpu] = max(self._most_streams[gpu], len(streams))

    def forget(self, process: str) -> None:
        self._streams.pop(process, None)

    def _add_kernels(self, kernels: Operations, gpu: str, program: str) -> Any:
        labels, times = np.zeros(len(kernels), "u4"), kernels["end"] - kernels["start"]
        order, firsts, counts = _grouped(kernels["subject"])
        reduced = (f.reduceat(times[order], firsts) for f in (np.add, np.minimum, np.maximum))
        columns, found = (kernels["subject"][order[firsts]], counts, *reduced), []
        for key, count, total, least, most in zip(*(c.tolist() for c in columns), strict=True):
            name, symbol = self.names.get(key, OTHERS), self.symbols.get(key, b"")
            row = self._kernels.setdefault(name, [0, 0, least, most, symbol, program])
            row[:4] = row[0] + count, row[1] + total, min(row[2], least), max(row[3], most)
            found.append(self._label(name))
        labels[order] = np.repeat(found, counts)
        is_full = len(self._slowest) == _MOST_SLOWEST
        slow = np.flatnonzero(times > (self._slowest[-1][0] if is_full else -1))
        for i in slow[times[slow].argsort()[-_MOST_SLOWEST:]]:
            start, _, key, stream, *_ = kernels[i].tolist()
            self._slowest.append((int(times[i]), start, self.names.get(key, OTHERS), gpu, stream))
        self._slowest = sorted(self._slowest, reverse=True)[:_MOST_SLOWEST]
        return labels

    def _add_copies(self, copies: Operations) -> Any:
        labels, times = np.zeros(len(copies), "u4"), copies["end"] - copies["start"]
        keys = sizes = np.searchsorted(_SIZE_LIMITS, copies["subject"].astype("i8"))
        for field in ("kind", "direction", "source", "target"):
            keys = keys * 256 + copies[field]
        order, firsts, _ = _grouped(keys)
        for rows in np.split(order, firsts)[1:]:
            direction, memory = copy_words(*copies[rows[0]].tolist()[-4:])
            row = self._copies[direction, memory, int(sizes[rows[0]])]
            row[0] += len(rows)
            row[1] += int(copies["subject"][rows].sum())
            row[2] += int(times[rows].sum())
            labels[rows] = self._label(f"[{direction}]")
        return labels

    def _kernel_rows(self, most: int) -> list[list[Any]]:
        rows: list[list[Any]] = [[name, *row] for name, row in self._kernels.items()]
        rows.sort(key=lambda row: -row[2])
        if rest := rows[most:]:
            _, counts, totals, least, greatest, *_ = zip(*rest, strict=True)
            rows[most:] = [[OTHERS, sum(counts), sum(totals), min(least), max(greatest), b"", ""]]
        for i, row in enumerate(rows):
            row[5] = row[5].decode(errors="replace") if i < _SYMBOLS_KEPT else ""
        return rows

    def fact(self, most_names: int) -> dict[str, Any]:
        """Times are nanoseconds, but for those of `gpus`. `job/figures/trace.py` reads it."""
        labels, gpus, gaps = list(self._labels), {}, []
        for gpu, timeline in self._timelines.items():
            figures, own = timeline.figures()
            gpus[gpu] = figures | {"streams": self._most_streams[gpu]}
            gaps += [[length, start, labels[label], gpu] for length, start, label in own]
        limits = (*_SIZE_LIMITS, None)
        return {
            "kernels": self._kernel_rows(most_names),
            "copies": [[*key[:2], limits[key[2]], *row] for key, row in self._copies.items()],
            "slowest": [list(row) for row in self._slowest],
            "gaps": sorted(gaps, reverse=True)[:_MOST_SLOWEST],
            "gpus": gpus,
        }
