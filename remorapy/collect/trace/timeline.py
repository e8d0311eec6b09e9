"""One GPU's time in kernels and in copies, and its longest gaps, in bounded memory."""

from typing import Any

import numpy as np

from remorapy.collect.trace.format import KERNEL, Operations, crosses_the_bus, joined

# Operations arrive when they have ended, and from several processes. So many wait for the late.
_HELD = 1 << 18
_MOST_GAPS = 10
_SPAN = np.dtype([("start", "i8"), ("end", "i8"), ("label", "u4"), ("kernel", "?"), ("bus", "?")])


def _covered_ns(spans: Operations, chosen: Any) -> int:
    """By at least one of the chosen spans, which are in the order of their starts."""
    start, reach = spans["start"][chosen], np.maximum.accumulate(spans["end"][chosen])
    return int(reach[-1] - start[0] - (start[1:] - reach[:-1]).clip(0).sum()) if len(start) else 0


class Timeline:
    def __init__(self) -> None:
        self._held: list[Operations] = []
        self._count = 0
        self._settled_ns = 0  # all before it has been added up
        self._reach_ns = 0  # the end of the last settled operation
        self._first_ns = 1 << 63
        self._sums_ns = np.zeros(5, np.int64)
        self._gaps: list[tuple[int, int, int]] = []  # length, start, the label of what ended it
        self._late_ns = 0

    def add(self, operations: Operations, labels: Any) -> None:
        spans = np.empty(len(operations), _SPAN)
        spans["start"] = operations["start"].clip(self._settled_ns)
        spans["end"] = operations["end"].clip(self._settled_ns)
        spans["label"], spans["bus"] = labels, crosses_the_bus(operations)
        spans["kernel"] = operations["kind"] == KERNEL
        lengths = [(each["end"] - each["start"]).sum() for each in (operations, spans)]
        self._late_ns += int(lengths[0] - lengths[1])
        self._first_ns = min(self._first_ns, int(operations["start"].min()))
        self._held.append(spans)
        self._count += len(spans)
        if self._count > 2 * _HELD:
            self._settle()

    def _sorted(self) -> Operations:
        spans = joined(self._held)
        return np.asarray(spans.take(spans["start"].argsort(kind="stable")))

    def _settle(self) -> None:
        spans = self._sorted()
        old, new = spans[:-_HELD], spans[-_HELD:]
        self._settled_ns = int(new["start"][0])
        going_on = old[old["end"] > self._settled_ns]
        going_on["start"] = self._settled_ns
        old["end"] = old["end"].clip(None, self._settled_ns)
        self._sums_ns, self._gaps, self._reach_ns = self._with(old)
        self._held, self._count = [joined([going_on, new])], len(new)

    def _with(self, spans: Operations) -> tuple[Any, list[tuple[int, int, int]], int]:
        kernel, bus = spans["kernel"], spans["bus"]
        sums = [_covered_ns(spans, c) for c in (kernel, ~kernel, slice(None), bus, bus | kernel)]
        reach = np.maximum.accumulate(np.r_[self._reach_ns or spans["start"][0], spans["end"]])
        idle = spans["start"] - reach[:-1]
        longest = idle.argpartition(-min(_MOST_GAPS, len(idle)))[-_MOST_GAPS:]
        gaps = [(int(idle[i]), int(reach[i]), int(spans["label"][i])) for i in longest]
        gaps = sorted(self._gaps + [gap for gap in gaps if gap[0] > 0], reverse=True)
        return self._sums_ns + sums, gaps[:_MOST_GAPS], int(reach[-1])

    def figures(self) -> tuple[dict[str, float], list[tuple[int, int, int]]]:
        """Seconds, with first and last on the node's clock; and the gaps, in nanoseconds."""
        sums_ns, gaps, last_ns = self._with(self._sorted())
        kernel, copy, busy, transfer, kernel_or_transfer = sums_ns.tolist()
        found = {
            "first_s": self._first_ns,
            "last_s": last_ns,
            "kernel_s": kernel,
            "copy_s": copy,
            "busy_s": busy,
            "transfer_s": transfer,
            "overlap_s": kernel + transfer - kernel_or_transfer,
            "unplaced_s": self._late_ns,
        }
        return {key: value / 1e9 for key, value in found.items()}, gaps
