"""Time inside MPI, as `--mpi-stats` measures it."""

from typing import Any

from remorapy.findings.case import Case
from remorapy.findings.rule import Finding, rule
from remorapy.units import percent, size

_MOST_OF_THE_JOB = 0.5
_SYMPTOMS = ["low-cpu-efficiency", "load-imbalance"]


def _mpi(case: Case) -> dict[str, Any] | None:
    """If it speaks for the job. A thread that listens is always inside MPI, and holds up nobody."""
    mpi: dict[str, Any] | None = case.summary.get("mpi")
    if not mpi or mpi["threaded"] or mpi["ranks"] < max(2, mpi["ranks_started"]):
        return None
    return mpi if mpi["elapsed_s"] > _MOST_OF_THE_JOB * mpi["ranks"] * case.job.elapsed_s else None


def _communication(mpi: dict[str, Any]) -> dict[str, float]:
    """Each function's share of the ranks' time, without MPI-IO."""
    calls = mpi["calls"].items()
    return {name: c["time_s"] / mpi["elapsed_s"] for name, c in calls if c["kind"] != "file"}


@rule("mpi-bound")
def mpi_bound(case: Case, *, mpi_bound_share: float = 0.4) -> Finding | None:
    shares = _communication(mpi) if (mpi := _mpi(case)) else {}
    if not mpi or sum(shares.values()) <= mpi_bound_share:
        return None
    first = max(shares, key=lambda name: shares[name])
    message = (
        f"The {mpi['ranks']} ranks spent {percent(sum(shares.values()))} of their time inside MPI, "
        f"{percent(shares[first])} in {first}."
    )
    advice = "Try fewer ranks, or a larger problem; `remorapy scale` finds the best number."
    return Finding("warning", message, advice, "mpi.time")


@rule("mpi-wait-imbalance", hides=[*_SYMPTOMS, "mpi-bound", "small-messages"])
def mpi_wait_imbalance(case: Case, *, mpi_wait_share: float = 0.2) -> Finding | None:
    mpi = _mpi(case)
    if not mpi or not (waiting := mpi["waiting"]) or waiting["fraction"] <= mpi_wait_share:
        return None
    several_nodes = len(case.job.node_names) > 1 and len(waiting["awaited_nodes"]) <= 30
    where = f" on {waiting['awaited_nodes']}" * several_nodes
    message = (
        f"{percent(waiting['fraction'])} of the ranks' time went to waiting for "
        f"{waiting['awaited']}{where}: {percent(waiting['awaited_fraction'])} inside MPI there, "
        f"{percent(waiting['others_fraction'])} on the others."
    )
    advice = f"Spread the work more evenly, or look for serial work or I/O on {waiting['awaited']}."
    return Finding("warning", message, advice, "mpi.time")


@rule("small-messages", hides=["mpi-bound"])
def small_messages(
    case: Case,
    *,
    small_message_bytes: float = 1024,
    small_messages_per_s: float = 10_000,
    small_messages_share: float = 0.8,
    small_messages_time_share: float = 0.2,
) -> Finding | None:
    if not (mpi := _mpi(case)):
        return None
    sizes = [row for row in mpi["sizes"] if row["kind"] != "file"]
    small = sum(row["count"] for row in sizes if row["to_bytes"] < small_message_bytes)
    share = sum(_communication(mpi).values())
    if small <= small_messages_per_s * mpi["elapsed_s"] or share <= small_messages_time_share:
        return None
    if small < small_messages_share * sum(row["count"] for row in sizes):
        return None
    message = (
        f"A rank sent {small / mpi['elapsed_s']:,.0f} messages of under "
        f"{size(small_message_bytes)} a second, and spent {percent(share)} of its time inside MPI."
    )
    advice = "Pack them into fewer, larger ones, and reduce several values in one call."
    return Finding("warning", message, advice, "mpi.calls")
