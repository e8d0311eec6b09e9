"""Time inside MPI: in all, by function and by rank; message sizes; and who waits for whom."""

from collections import Counter
from typing import Any

import numpy as np

from remorapy.hosts import fold
from remorapy.job.model import Job
from remorapy.record.node import Array

_MOST_RANKS = 1024  # in the summary; the SQLite export has all
_MOST_NAMED = 8
_SAME_LENGTH = 0.8  # ranks that ran for less of the longest one's time were not all in one program
_LEAST_WAIT = 0.02


def _calls(job: Job) -> dict[str, dict[str, Any]]:
    """Most time first."""
    calls: dict[str, dict[str, Any]] = {}
    for row in (row for node in job.nodes for row in node.table("mpi_calls")):
        sums = calls.setdefault(row.pop("function"), row)
        if sums is not row:
            for key in ("count", "time_s", "bytes"):
                sums[key] = None if None in (sums[key], row[key]) else sums[key] + row[key]
    return dict(sorted(calls.items(), key=lambda item: -item[1]["time_s"]))


def _sizes(job: Job) -> list[dict[str, Any]]:
    counts: Counter[tuple[int, str]] = Counter()
    for row in (row for node in job.nodes for row in node.table("mpi_sizes")):
        counts[row["from_bytes"], row["kind"]] += row["count"]
    return [
        {"kind": kind, "from_bytes": low, "to_bytes": max(0, 2 * low - 1), "count": count}
        for (low, kind), count in sorted(counts.items())
    ]


def _share(time_s: Array, elapsed_s: Array) -> Array:
    return np.asarray(np.clip(time_s / np.maximum(elapsed_s, 1e-9), 0, 1))


def _named(ranks: Array) -> str:
    """As in `ranks 0-7,16`, or the first and how many more."""
    runs = np.split(ranks, np.flatnonzero(np.diff(ranks) != 1) + 1)
    if len(runs) > _MOST_NAMED:
        return f"rank {ranks[0]} and {len(ranks) - 1} others"
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {','.join(spans)}"


def _waiting(ids: Array, sums: dict[str, Array], nodes: list[str]) -> dict[str, Any] | None:
    """The rank that arrives last waits least. What the others spend beyond that is waiting."""
    elapsed_s = sums["elapsed_s"]
    share = _share(sums["time_s"] - sums["file_time_s"], elapsed_s)
    fraction = float(share.mean() - share.min())
    if fraction < _LEAST_WAIT or elapsed_s.min() < _SAME_LENGTH * elapsed_s.max():
        return None
    is_late = share < share.min() + fraction / 2
    return {
        "fraction": fraction,
        "awaited": _named(ids[is_late]),
        "awaited_count": int(is_late.sum()),
        "awaited_nodes": fold({nodes[n] for n in np.flatnonzero(is_late)}),
        "awaited_fraction": float(share[is_late].mean()),
        "others_fraction": float(share[~is_late].mean()),
    }


def figures(job: Job) -> dict[str, Any]:
    tables = {node: table for node in job.nodes if (table := node.fact("mpi_ranks"))}
    if not tables:
        return {"mpi": None} if job.settings.mpi_stats else {}
    rows = np.concatenate([np.array(table["rows"], float) for table in tables.values()])
    names = [node.name for node, table in tables.items() for _ in table["rows"]]
    ids, first, index = np.unique(rows[:, 0].astype(int), return_index=True, return_inverse=True)
    columns = next(iter(tables.values()))["columns"]
    sums = {key: np.bincount(index, rows[:, n]).astype(float) for n, key in enumerate(columns)}
    nodes = [names[n] for n in first]

    share = _share(sums["time_s"], sums["elapsed_s"])
    order = np.argsort(share, kind="stable")
    shown = np.union1d(order[: _MOST_RANKS // 2], order[-_MOST_RANKS // 2 :])
    facts = [node.fact("mpi") for node in tables]
    threaded, bypassed = (any(fact[key] for fact in facts) for key in ("threaded", "bypassed"))
    started = max(int(ids[-1]) + 1, *(fact["ranks_started"] for fact in facts))
    # A thread that listens waits for nobody, and a rank that we missed may be the late one.
    is_comparable = not (threaded or bypassed or started > len(ids))
    mpi = {
        "time_fraction": float(_share(sums["time_s"].sum(), sums["elapsed_s"].sum())),
        "time_s": float(sums["time_s"].sum()),
        "elapsed_s": float(sums["elapsed_s"].sum()),
        "ranks": len(ids),
        "ranks_started": started,
        "threaded": threaded,
        "bypassed": bypassed,
        "calls": _calls(job),
        "sizes": _sizes(job),
        "waiting": _waiting(ids, sums, nodes) if is_comparable else None,
        "by_rank": [
            {"rank": int(ids[n]), "node": nodes[n], "time_fraction": float(share[n])}
            | {key: float(sums[key][n]) for key in ("time_s", "elapsed_s")}
            | {key: int(sums[key][n]) for key in ("count", "bytes")}
            for n in shown
        ],
    }
    return {"mpi": mpi}
