"""Cores that look busy, but spin in a runtime."""

from remorapy.findings.case import Case
from remorapy.findings.rule import Finding, rule
from remorapy.units import percent


def _share(case: Case, kind: str) -> float:
    """Of all the job's CPU time, so that a profile of a small part proves nothing."""
    profile = case.summary.get("profile") or {}
    return float(profile["kinds"][kind] * profile["coverage"] if profile.get("coverage") else 0)


@rule("openmp-waiting")
def openmp_waiting(case: Case, *, openmp_waiting_share: float = 0.25) -> Finding | None:
    if (share := _share(case, "openmp")) <= openmp_waiting_share:
        return None
    message = f"Threads spent {percent(share)} of the CPU time in the OpenMP runtime, waiting."
    advice = "Try a lower OMP_NUM_THREADS, or even out the loops with schedule(dynamic)."
    return Finding("warning", message, advice, "cpu.job")


@rule("mpi-spinning")
def mpi_spinning(case: Case, *, mpi_spinning_share: float = 0.4) -> Finding | None:
    if (share := _share(case, "mpi")) <= mpi_spinning_share or case.summary.get("mpi"):
        return None
    message = f"Ranks spent {percent(share)} of the CPU time inside MPI, where waiting looks busy."
    advice = "Try fewer ranks, or run with --mpi-stats to see who waits for whom."
    return Finding("warning", message, advice, "cpu.job")
