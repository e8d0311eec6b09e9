"""The sums of perf's samples by function, of a bounded size."""

import collections
import os
import re
import threading
from collections.abc import Callable
from typing import Any

from remorapy.collect.perf.program import CLOCK, Groups

FIELDS = "tid,period,event,ip,sym,dso"  # perf names a function only along with its address
_SAMPLE = re.compile(rb"^ *(-?\d+) +(\d+) +(\w+): +[0-9a-f]+ (.*?) \(([/\[].*)\)$", re.M)
_UNKNOWN = b"[unknown]"
_MOST_KEPT = 8000
_MOST_THREAD_SUMS = 30_000
_MOST_FUNCTIONS = 100
_MOST_LIBRARIES = 40
_NAME_LENGTH = 200

Key = tuple[str | None, str | None]  # a function and its library; None is any or several
Sums = dict[Key, collections.Counter[str]]


def _text(raw: bytes) -> str:
    text = raw.decode(errors="backslashreplace")
    return text if len(text) <= _NAME_LENGTH else f"{text[:150]}...{text[-47:]}"


def _folded(sums: Sums, functions: int, libraries: int) -> Sums:
    """The hottest functions; the rest by library; and at last the rest of all."""
    kept: Sums = collections.defaultdict(collections.Counter)
    rests: set[str | None] = set()
    for place, key in enumerate(sorted(sums, key=lambda key: -sums[key][CLOCK])):
        if place >= functions and len(rests) < libraries:
            rests.add(key[1])
        into = key if place < functions else (None, key[1] if key[1] in rests else None)
        kept[into].update(sums[key])
    return kept


class Tally:
    def __init__(self, groups: Groups, rate_hz: int, is_readable: Callable[[bytes], bool]) -> None:
        self.unmapped = 0  # samples in code of which perf missed the mapping
        self._groups = [list(group.values()) for group in groups]
        self._rate_hz = rate_hz
        self._is_readable = is_readable
        self._sums: Sums = collections.defaultdict(collections.Counter)
        self._thread_ns: collections.Counter[tuple[Key, bytes]] = collections.Counter()
        self._lock = threading.Lock()

    def add(self, lines: bytes) -> None:
        samples = collections.Counter(_SAMPLE.findall(lines))
        readable = {path: self._is_readable(path) for path in {sample[-1] for sample in samples}}
        with self._lock:
            for (thread, period, event, symbol, path), count in samples.items():
                self.unmapped += count * (path == _UNKNOWN)
                name = _text(symbol) if symbol != _UNKNOWN and readable[path] else "(unnamed)"
                file = os.path.basename(path.removesuffix(b" (deleted)"))
                library = "[jit]" if path.startswith(b"/tmp/perf-") else _text(file)
                self._sums[name, library][event.decode()] += count * int(period)
                if event.decode() == CLOCK:
                    self._thread_ns[(name, library), thread] += count * int(period)
            if len(self._thread_ns) > _MOST_THREAD_SUMS:
                busiest = self._thread_ns.most_common(_MOST_THREAD_SUMS // 2)
                self._thread_ns = collections.Counter(dict(busiest))
            if len(self._sums) > _MOST_KEPT:
                self._sums = _folded(self._sums, _MOST_KEPT // 2, _MOST_KEPT // 8)

    def table(self) -> dict[str, Any]:
        """The fact "profile". In each of `groups`, the first event is that group's instructions."""
        events = [CLOCK, *(event for group in self._groups for event in group)]
        with self._lock:
            sums = _folded(self._sums, _MOST_FUNCTIONS, _MOST_LIBRARIES)
            busiest: dict[Key, int] = {}
            for (key, _), sampled_ns in self._thread_ns.items():
                busiest[key] = max(sampled_ns, busiest.get(key, 0))
        return {
            "columns": ["name", "library", "busiest_thread_ns", *events],
            "rows": [[*key, busiest.get(key), *(sums[key][e] for e in events)] for key in sums],
            "groups": self._groups,
            "rate_hz": self._rate_hz,
        }
