"""The phases that the job marked, each with its own CPU time, I/O and memory."""

from typing import Any

import numpy as np

from remorapy.job.model import Job
from remorapy.job.phases import Phase, phases
from remorapy.record.node import Array
from remorapy.reduce import apportion
from remorapy.unknowns import known, whole

_WHOLE = 1 / 3  # of a phase lies in whole steps, if it is one span and has any
_UNKNOWN = 0.1  # of a phase may lack readings on a node
_DOUBT = 0.2  # of a phase's bytes may as well be its neighbour's
_DOUBT_BYTES = 1 << 20


class _Stretches:
    """The job's time, cut wherever a phase begins or ends."""

    def __init__(self, found: list[Phase], elapsed_s: float) -> None:
        spans = np.array([span for phase in found for span in phase.spans]).reshape(-1, 2)
        self.cuts_s = np.union1d(spans, [0.0, max(elapsed_s, 1e-6)])
        self._count = len(found)
        owners = np.repeat(np.arange(len(found)), [len(phase.spans) for phase in found])
        firsts, ends = np.searchsorted(self.cuts_s, spans.T)
        # One pair for each stretch of each phase. Phases may overlap.
        self._phase = np.repeat(owners, ends - firsts)
        self._stretch = np.concatenate([np.arange(0), *map(np.arange, firsts, ends)])

    def sums(self, values: Array) -> Array:
        return np.asarray(np.bincount(self._phase, values[self._stretch], self._count), float)

    def highest(self, values: Array) -> Array:
        found = np.full(self._count, np.nan)
        np.fmax.at(found, self._phase, values[self._stretch])
        return found


def _counted(job: Job, name: str, stretches: _Stretches) -> tuple[Array, Array]:
    """Each phase's part of a counter on all nodes, NaN if it can't be told; and the doubt in it."""
    elapsed_s = stretches.sums(np.diff(stretches.cuts_s))
    amounts, doubts = np.zeros((2, len(elapsed_s)))
    told = (elapsed_s > 0) & (name in job.metrics)
    for node in job.nodes:
        if steps := node.steps(name):
            shares = apportion.counter(*steps, stretches.cuts_s)
            amount, doubt, whole_s, unknown_s = map(stretches.sums, shares)
            amounts += amount
            doubts += doubt
            if node.end == "stopped" and job.run.launch == "ranks":  # its ranks may end early
                after_s = np.diff(np.maximum(stretches.cuts_s, steps[0][-1]))
                whole_s, unknown_s = (
                    whole_s + stretches.sums(after_s),
                    unknown_s - stretches.sums(after_s),
                )
            told &= (whole_s > _WHOLE * elapsed_s) & (unknown_s < _UNKNOWN * elapsed_s)
    return np.where(told, amounts, np.nan), doubts


def _bytes(job: Job, name: str, stretches: _Stretches) -> Array:
    """Unlike CPU time, a job's whole I/O can fall into the one step that two phases share."""
    amounts, doubts = _counted(job, name, stretches)
    return np.where(doubts > _DOUBT * amounts + _DOUBT_BYTES, np.nan, amounts)


def _memory_peaks(job: Job, stretches: _Stretches) -> Array:
    peaks = np.full(len(stretches.cuts_s) - 1, np.nan)
    for node in job.nodes:
        if steps := node.steps("memory.physical"):
            own = apportion.highest(*steps, stretches.cuts_s)
            # Single precision may have rounded it up, past the job's own peak.
            peaks = np.fmax(peaks, np.minimum(own, node.fact("memory_peak_bytes", np.inf)))
    return stretches.highest(peaks)


def figures(job: Job) -> dict[str, Any]:
    if not (found := phases(job)):
        return {"phases": []}
    stretches = _Stretches(found, job.elapsed_s)
    cpu_s = _counted(job, "cpu.job", stretches)[0].tolist()
    sizes = {
        "read_bytes": _bytes(job, "io.read", stretches).tolist(),
        "write_bytes": _bytes(job, "io.write", stretches).tolist(),
        "memory_peak_bytes": _memory_peaks(job, stretches).tolist(),
    }
    rows = [
        {"name": phase.name, "elapsed_s": phase.elapsed_s, "cpu_s": known(cpu_s[i])}
        | {key: whole(values[i]) for key, values in sizes.items()}
        | {"spans": [[round(time_s, 6) for time_s in span] for span in phase.spans]}
        for i, phase in enumerate(found)
    ]
    return {"phases": rows}
