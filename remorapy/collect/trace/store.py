"""nodes/HOST.trace: a capped number of single kernels and copies, framed as a spool is."""

import contextlib
import math
import os
import queue
import threading
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from remorapy.collect.trace.format import KERNEL, OPERATION, Operations, copy_words
from remorapy.collect.trace.totals import Totals
from remorapy.record import layout, spool
from remorapy.record.marks import OTHERS

_OF_A_NODE, _OF_THE_JOB, _AT_LEAST = 400_000, 4_000_000, 4_000
_WINDOWS, _FIRST_WINDOW_S = 16, 10


class Store:
    """Keeps the start of the run, and a further stretch each time that its length has doubled."""

    def __init__(self, path: str, node_count: int, totals: Totals) -> None:
        self.count = 0
        self._most = max(_AT_LEAST, min(_OF_A_NODE, _OF_THE_JOB // node_count))
        self._totals = totals
        self._named: set[int] = set()
        self._began_s = time.monotonic()
        self._entries: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        # The totals must not wait for a file system that hangs.
        self._thread = threading.Thread(target=self._write, args=(path,), daemon=True)
        self._thread.start()

    def add(self, operations: Operations, gpu: str, pid: int) -> None:
        windows = int(math.log2(max(1, 2 * (time.monotonic() - self._began_s) / _FIRST_WINDOW_S)))
        allowed = self._most * (_WINDOWS + min(windows, _WINDOWS)) // (2 * _WINDOWS)
        if not len(kept := operations[: allowed - self.count]):
            return
        self.count += len(kept)
        keys = set(kept["subject"][kept["kind"] == KERNEL].tolist()) - self._named
        self._named |= keys
        names, symbols = self._totals.names, self._totals.symbols
        new = {key: [names[key], symbols[key]] for key in keys if key in names}
        self._entries.put([gpu, pid, new, zlib.compress(kept.tobytes(), 1)])

    def _write(self, path: str) -> None:
        writer = spool.Writer()
        while entry := self._entries.get():
            writer.add("operations", *entry)
            with contextlib.suppress(OSError):  # the export tells how many records it lacks
                if not writer.is_open:
                    writer.create(path)
                writer.flush()

    def close(self, timeout_s: float) -> None:
        self._entries.put(None)
        self._thread.join(timeout_s)


def read(directory: str, node: str, zero_s: float) -> Iterator[dict[str, Any]]:
    """Each stored kernel (with a name) or copy (with a direction), on the job's time axis."""
    path = layout.node_file(directory, node, "trace")
    names: dict[int, tuple[str, str]] = {}
    entries = spool.Reader(path).entries() if os.path.exists(path) else ()
    for _, gpu, pid, new, data in entries:
        names |= {key: (name, text.decode(errors="replace")) for key, (name, text) in new.items()}
        operations = np.frombuffer(zlib.decompress(data), OPERATION).tolist()
        for start, end, subject, stream, blocks, threads, _, *codes in operations:
            row = {"node": node, "gpu": gpu, "pid": pid, "stream": stream}
            row |= {"start_s": start / 1e9 - zero_s, "time_s": (end - start) / 1e9}
            if codes[0] == KERNEL:
                name, symbol = names.get(subject, (OTHERS, ""))
                yield row | {"name": name, "symbol": symbol, "blocks": blocks, "threads": threads}
            else:
                direction, memory = copy_words(*codes)
                yield row | {"direction": direction, "memory": memory, "bytes": subject}
