"""Local cycles per instruction, as PerfExpert defines them: a function's overall figure, and the
most that each cause can have added to it if none of its latency was hidden.
"""

import math
from collections.abc import Mapping
from typing import Any

from remorapy.settings import overridden

LATENCIES = {"l1": 3.5, "l2": 10.5, "l3": 17.0, "memory": 269.0, "tlb": 40.0, "branch": 13.0}

# For each cause, its terms: the latency, the event, and the event to take away from that.
_TERMS: dict[str, dict[str, tuple[str, str, str | None]]] = {
    "data": {
        "L1 accesses": ("l1", "l1_loads", None),
        "L2 hits": ("l2", "l1_misses", "llc_loads"),
        "L3 hits": ("l3", "llc_loads", "llc_misses"),
        "last-level misses": ("memory", "llc_misses", None),
    },
    "tlb": {
        "data TLB misses": ("tlb", "dtlb_misses", None),
        "instruction TLB misses": ("tlb", "itlb_misses", None),
    },
    "branch": {"mispredicted branches": ("branch", "branch_misses", None)},
}
_ADVICE = {
    "data": "Walk arrays in storage order, block loops for the cache, and reuse what is loaded.",
    "tlb": "Use smaller strides, keep related data together, or use huge pages.",
    "branch": "Move conditions out of inner loops, or sort the data so that they are predictable.",
}


def latencies(overrides: Mapping[str, float]) -> dict[str, float]:
    def expected(_: str, cycles: float) -> str | None:
        return None if 0 <= cycles < math.inf else "0 or more cycles"

    return overridden("latencies", LATENCIES, overrides, expected)


def lcpi(rates: Mapping[str, float], cycles: Mapping[str, float]) -> dict[str, Any] | None:
    """`rates` has the count per instruction of each event that was measured."""
    if not rates.get("cycles"):
        return None
    bounds: dict[str, float] = {}
    left_out = []
    for cause, terms in _TERMS.items():
        for term, (latency, event, less) in terms.items():
            if event in rates and (less is None or less in rates):
                rate = max(0.0, rates[event] - (rates[less] if less else 0.0))
                bounds[cause] = bounds.get(cause, 0.0) + rate * cycles[latency]
            else:
                left_out.append(term)
    largest = max((cause for cause in bounds if bounds[cause]), key=bounds.__getitem__, default="")
    return {
        "overall": rates["cycles"],
        **{cause: bounds.get(cause) for cause in _TERMS},
        "largest": largest or None,
        "advice": _ADVICE.get(largest),
        "left_out": left_out,
    }
