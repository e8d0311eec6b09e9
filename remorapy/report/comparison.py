"""Several runs side by side: what differs from the first, and by how much."""

import os
import shlex
import string
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from remorapy import units
from remorapy.findings.evaluate import conclude, is_judged
from remorapy.job.model import Job
from remorapy.job.summary import Summary
from remorapy.reduce.attribution import EXACT, LOWER_BOUND, NODE_WIDE
from remorapy.report import text
from remorapy.report.templating import grouped
from remorapy.units import quantity
from remorapy.unknowns import sum_known

LETTERS = string.ascii_uppercase
_SAME = 0.02  # a smaller change is not called better or worse
_MOST_PHASES = 20


class Compared(NamedTuple):
    letter: str
    name: str
    command: str
    outcome: str
    job: Job
    summary: Summary

    @property
    def is_whole(self) -> bool:
        """Whether its totals are those of all the work."""
        return bool(self.summary["complete"] and self.summary["exit_code"] == 0)

    @property
    def is_shared(self) -> bool:
        return any(node.get("shared") for node in self.summary["nodes"].values())


class Cell(NamedTuple):
    text: str
    change: str = ""
    tone: str = ""  # good, critical, or "" where neither can be said


class Figure(NamedTuple):
    label: str
    value: float | None
    show: Callable[[float], str]
    better: int = 0  # -1 if less is better, 1 if more is
    basis: str = EXACT


def compared(letter: str, job: Job) -> Compared:
    summary = conclude(job)
    outcome = summary["cause"] or text.outcome(summary)
    outcome += "" if summary["complete"] else ", incomplete record"
    name = os.path.relpath(job.directory)
    name = job.directory if name.startswith("../..") else name
    return Compared(letter, name, shlex.join(summary["command"]), outcome, job, summary)


def _count(value: float) -> str:
    """In at most seven characters."""
    for least, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if value >= least:
            return f"{units.number(value / least)} {suffix}"
    return grouped(value)


def _joules(value: float) -> str:
    return quantity(value, "J")


def _longest_phases(runs: list[Compared]) -> set[str]:
    phases = [phase for run in runs for phase in run.summary.get("phases") or []]
    phases.sort(key=lambda phase: -phase["elapsed_s"])
    return set(list(dict.fromkeys(phase["name"] for phase in phases))[:_MOST_PHASES])


def _figures(run: Compared, phases: set[str]) -> Iterator[Figure]:
    job, s = run.job, run.summary
    cpu, memory, io = (s["basis"][topic] for topic in ("cpu", "memory", "io"))
    size, duration, percent = units.size, units.duration, units.percent
    yield Figure("Elapsed time", s["elapsed_s"], duration, -1)
    yield Figure("Nodes", len(s["nodes"]), grouped)
    yield Figure("Cores", s["cores"], grouped)
    yield Figure("Core time held", s["cores"] and s["cores"] * s["elapsed_s"], duration, -1)
    yield Figure("CPU time", s["cpu_s"], duration, 0, cpu)
    yield Figure("CPU efficiency", s["cpu_efficiency"], percent, 1, cpu)
    yield Figure("Peak memory per node", s["memory_peak_bytes"], size, -1, memory)
    yield Figure("Read from storage", s["read_bytes"], size, 0, io)
    yield Figure("Written to storage", s["write_bytes"], size, 0, io)
    yield Figure("Read calls", job.total("io.read_calls"), _count, -1, io)
    yield Figure("Write calls", job.total("io.write_calls"), _count, -1, io)

    filesystems = (s.get("filesystems") or {}).values()
    fabric, gpus = s.get("fabric") or {}, s.get("gpus_together") or {}
    shared = NODE_WIDE if run.is_shared else EXACT
    metadata = sum_known(found.get("metadata_ops") for found in filesystems)
    yield Figure("Metadata requests", metadata, _count, -1, shared)
    yield Figure("Sent over the fabric", fabric.get("sent_bytes"), size, 0, shared)
    yield Figure("Sent over Ethernet", job.total("ethernet.sent"), size, 0, shared)
    if energy := s.get("energy"):  # only what covers the same parts can be compared
        basis = NODE_WIDE if energy["shared"] else EXACT
        basis = LOWER_BOUND if energy["nodes"] < len(s["nodes"]) else basis
        yield Figure(f"Energy, {energy['covers']}", s["energy_j"], _joules, -1, basis)
    whose = NODE_WIDE if any(gpu["shared"] for gpu in s["gpus"]) else EXACT
    yield Figure("GPUs", len(s["gpus"]), grouped)
    yield Figure("GPU utilization", gpus.get("util"), percent, 1, whose)
    yield Figure("GPU SM activity", gpus.get("sm_active"), percent, 1, whose)
    yield Figure("GPU tensor cores", gpus.get("tensor_active"), percent, 1, whose)
    yield Figure("GPU TFLOP/s (estimate)", gpus.get("tflops"), units.number, 1, whose)
    peaks = [gpu["memory_peak_bytes"] for gpu in s["gpus"] if gpu["memory_peak_bytes"]]
    yield Figure("Peak memory per GPU", max(peaks, default=None), size, -1)
    yield Figure("Time in MPI", (s.get("mpi") or {}).get("time_fraction"), percent, -1)
    for phase in s.get("phases") or []:
        if phase["name"] in phases:
            yield Figure(f"Phase {phase['name']}", phase["elapsed_s"], duration, -1)


def _change(before: float, after: float, is_share: bool) -> tuple[str, float]:
    """In words, and as a share."""
    if is_share:
        points = round(100 * (after - before))
        return f"{points:+} pts" if points else "same", after - before
    if before == after:
        return "same", 0.0
    if not before:
        return "new", 1.0
    share = after / before - 1
    if share >= 1:
        return f"x{_count(after / before)}", share
    if after and share < -0.99:
        return f"1/{_count(before / after)}", share
    return f"{share:+.0%}" if abs(share) >= 0.005 else "same", share


def _cell(figure: Figure | None, first: Figure | None, judged: bool) -> Cell:
    if not figure or figure.value is None:
        return Cell("-")
    shown = figure.show(figure.value)
    shown = {LOWER_BOUND: f">={shown}", NODE_WIDE: f"{shown}*"}.get(figure.basis, shown)
    if not first or first.value is None:
        return Cell(shown)
    words, share = _change(first.value, figure.value, figure.show is units.percent)
    if LOWER_BOUND in (first.basis, figure.basis):  # of a run that was cut off, it says nothing
        return Cell(shown, f"~{words}" if judged else "")
    judged = judged and first.basis == figure.basis == EXACT
    if not (judged and figure.better and abs(share) >= _SAME):
        return Cell(shown, words)
    return Cell(shown, words, "good" if share * figure.better > 0 else "critical")


def table(runs: list[Compared]) -> dict[str, list[Cell]]:
    """By label, a cell for each run. What no run has is left out."""
    phases = _longest_phases(runs)
    figures = [{figure.label: figure for figure in _figures(run, phases)} for run in runs]
    labels = dict.fromkeys(label for own in figures for label in own)
    rows = {}
    for label in sorted(labels, key=lambda label: label.startswith("Phase ")):
        first, *others = found = [own.get(label) for own in figures]
        if any(figure and figure.value for figure in found):
            rows[label] = [_cell(first, None, judged=False)] + [
                _cell(figure, first, judged=runs[0].is_whole and run.is_whole)
                for figure, run in zip(others, runs[1:], strict=True)
            ]
    return rows


def verdict(first: Compared, run: Compared) -> str:
    """A run that failed early is not a faster one."""
    if broken := next((r for r in (first, run) if not r.is_whole), None):
        return (
            f"{run.letter} can't be timed against {first.letter}: "
            f"{broken.letter} may not have done all its work ({broken.outcome})."
        )
    before_s, after_s = first.summary["elapsed_s"], run.summary["elapsed_s"]
    share = after_s / before_s - 1
    if abs(share) < _SAME:
        return f"{run.letter} took as long as {first.letter}."
    if share >= 1:
        return f"{run.letter} took {after_s / before_s:.1f} times as long as {first.letter}."
    if share <= -0.5:
        return f"{run.letter} was {before_s / after_s:.1f} times as fast as {first.letter}."
    way = "more" if share > 0 else "less"
    return f"{run.letter} took {abs(share):.0%} {way} time than {first.letter}."


def findings(first: Compared, run: Compared) -> list[tuple[str, dict[str, Any]]]:
    """Each finding of either run, as "new", "gone" or "still" there; "unsure" if it may not
    have had the chance to show again.
    """
    absent = "gone" if run.is_whole and is_judged(run.job, run.summary) else "unsure"
    before, after = ({f["id"]: f for f in r.summary["findings"]} for r in (first, run))
    return [
        *(("new", finding) for id, finding in after.items() if id not in before),
        *((absent, finding) for id, finding in before.items() if id not in after),
        *(("still", finding) for id, finding in after.items() if id in before),
    ]
