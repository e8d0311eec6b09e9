"""From the runs of a study to its figures: speed-up, cost, Amdahl's law and the choices."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

from remorapy.scaling.plan import Point
from remorapy.scaling.study import Trial
from remorapy.unknowns import only_known

Row = dict[str, Any]

_SAME_COST = 1.03  # closer than this, the faster is the better buy
_MORE_CORES = 1.3  # CPU time beyond this shows that ranks x threads is not what ran
_STILL_SCALING = math.log2(1.25)  # twice the resources make it 1.25 times as fast
_SHOWN_FUNCTIONS = 12
_LEAST_SHARE = 0.01  # of a run's profile: below it, a few samples decide


def _median(values: Iterable[float | None]) -> float | None:
    known = only_known(values)
    return statistics.median(known) if known else None


def amdahl(times_s: dict[int, float]) -> dict[str, float] | None:
    """Fits time = serial + parallel / size, with the least relative error."""
    if len(times_s) < 2:
        return None
    points = [(1 / size, time_s, time_s**-2) for size, time_s in times_s.items()]
    weight = sum(w for _, _, w in points)
    mean_x = sum(w * x for x, _, w in points) / weight
    mean_s = sum(w * t for _, t, w in points) / weight
    spread = sum(w * (x - mean_x) ** 2 for x, _, w in points)
    parallel_s = max(0.0, sum(w * (x - mean_x) * t for x, t, w in points) / spread)
    serial_s = mean_s - parallel_s * mean_x
    if serial_s < 0:  # better than linear
        serial_s = 0.0
        parallel_s = sum(w * x * t for x, t, w in points) / sum(w * x * x for x, _, w in points)
    return {
        "serial_fraction": serial_s / (serial_s + parallel_s),
        "serial_s": serial_s,
        "parallel_s": parallel_s,
        "misfit": max(abs((serial_s + parallel_s * x) / t - 1) for x, t, _ in points),
    }


def stops_at(times_s: dict[int, float]) -> int | None:
    """The smallest size beyond which none gains much. None if the largest still does."""
    sizes = sorted(times_s)
    for index, size in enumerate(sizes[:-1]):
        gains = (math.log(times_s[size] / times_s[n], n / size) for n in sizes[index + 1 :])
        if max(gains) < _STILL_SCALING:
            return size
    return None


def _row(point: Point, trials: list[Trial], skipped: str | None) -> Row:
    good = [trial for trial in trials if not trial["failure"]]
    row: Row = {"label": point.label, "values": dict(point.values), "size": point.size}
    row |= {"runs": [t["directory"] for t in good], "failed_runs": len(trials) - len(good)}
    if not good:
        state = "failed" if trials else "skipped" if skipped else "not run"
        return row | {"state": state, "reason": trials[-1]["failure"] if trials else skipped}
    times_s = [trial["elapsed_s"] for trial in good]
    time_s, cores = statistics.median(times_s), point.cores
    busy = _median(t["cpu_s"] and t["cpu_s"] / t["elapsed_s"] for t in good)
    miscounted = bool(cores and busy and busy > _MORE_CORES * cores)
    peaks = [trial["memory_peak_bytes"] for trial in good if trial["memory_peak_bytes"]]
    return row | {
        "state": "ok",
        "elapsed_s": time_s,
        "spread": (max(times_s) - min(times_s)) / time_s if len(good) > 1 else None,
        "cores": cores,
        "busy_cores": busy,
        "miscounted": miscounted,
        "profile_left_out": all(trial.get("profile_left_out") for trial in good),
        "core_hours": cores * time_s / 3600 if cores and not miscounted else None,
        "unit_hours": point.size and point.size * time_s / 3600,
        "memory_peak_bytes": max(peaks, default=None),
    }


def _functions(trials: dict[int, list[Trial]]) -> list[dict[str, Any]]:
    """A function takes as long as the thread that spent the most time in it."""
    seen: dict[tuple[str, str], dict[int, list[dict[str, Any]]]] = {}
    hot = set()
    for size, runs in trials.items():
        for own in (function for run in runs for function in run["hot_functions"]):
            seen.setdefault((own["name"], own["library"]), {}).setdefault(size, []).append(own)
            if own["fraction"] >= _LEAST_SHARE:
                hot.add((own["name"], own["library"]))
    functions: list[dict[str, Any]] = []
    for (name, library), by_size in seen.items():
        if (name, library) not in hot:
            continue
        cpu_s, times_s = (
            {n: t for n, own in by_size.items() if (t := _median(f[key] for f in own))}
            for key in ("cpu_s", "busiest_thread_s")
        )
        first_s = times_s.get(min(trials))
        functions.append(
            {
                "name": name,
                "library": library,
                "cpu_s": [cpu_s.get(size) for size in trials],
                "time_s": [times_s.get(size) for size in trials],
                "speedup": [
                    first_s / times_s[n] if first_s and n in times_s else None for n in trials
                ],
                "stops_at": stops_at(times_s),
            }
        )
    functions.sort(key=lambda function: -max(t or 0 for t in function["cpu_s"]))
    return functions[:_SHOWN_FUNCTIONS]


def _time_s(row: Row) -> float:
    return float(row["elapsed_s"])


def case(
    trials: dict[Point, list[Trial]], too_large: dict[Point, str], min_efficiency: float
) -> dict[str, Any]:
    """The figures of combinations that do the same work."""
    rows = [_row(point, own, too_large.get(point)) for point, own in trials.items()]
    figures: dict[str, Any] = {"name": next(iter(trials)).case, "rows": rows}
    if not (measured := [row for row in rows if row["state"] == "ok"]):
        return figures
    figures["fastest"] = min(measured, key=_time_s)["label"]
    if measured[0]["size"] is None:
        for row in measured:
            row["speedup"] = measured[0]["elapsed_s"] / row["elapsed_s"]
        return figures | {"baseline": measured[0]["label"]}

    best: dict[int, Row] = {}
    for row in sorted(measured, key=lambda row: (row["size"], row["elapsed_s"])):
        best.setdefault(row["size"], row)
    base = best[min(best)]
    for row in measured:
        row["speedup"] = base["elapsed_s"] / row["elapsed_s"]
        row["efficiency"] = base["unit_hours"] / row["unit_hours"]
    top = max(row["efficiency"] for row in measured)
    cheap = [row for row in measured if row["efficiency"] * _SAME_COST >= top]
    worthwhile = [row for row in measured if row["efficiency"] >= min_efficiency]
    good = {p.label: [t for t in own if not t["failure"]] for p, own in trials.items()}
    return figures | {
        "baseline": base["label"],
        "most_economical": min(cheap, key=_time_s)["label"],
        "recommended": min(worthwhile, key=_time_s)["label"],
        "amdahl": amdahl({size: row["elapsed_s"] for size, row in best.items()}),
        "sizes": list(best),
        "hot_functions": _functions({size: good[row["label"]] for size, row in best.items()}),
    }
