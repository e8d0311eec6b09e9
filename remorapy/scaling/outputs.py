"""The outputs of a study: its table as text, its page and its JSON."""

import json
import os
import re
import shlex
from typing import Any

from remorapy import units
from remorapy.launcher import describe
from remorapy.messages import Problem, cause, say
from remorapy.record import layout
from remorapy.report import text
from remorapy.report.html import document
from remorapy.report.templating import environment
from remorapy.scaling import analysis
from remorapy.scaling.plan import Point, label, resource
from remorapy.scaling.study import Study

_STEM = "remora_scale"
_POOR_FIT = 0.1
_SHORT_S = 10.0
_NOISY = 0.1
_MOSTLY_WAITING = 0.5


def _hours(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        units.number(value) if value >= 1 else f"{value:#.3g}" if value >= 1e-4 else f"{value:.7f}"
    )


def _typed(command: list[str]) -> str:
    """As shlex.join, but {ranks} needs no quotes."""
    return " ".join(w if re.fullmatch(r"[\w{}=./-]+", w) else shlex.quote(w) for w in command)


def _law(case: dict[str, Any], unit: str) -> str:
    fit = case["amdahl"]
    fraction = fit["serial_fraction"]
    if fit["misfit"] > _POOR_FIT:
        return (
            f"unknown: Amdahl's law misses these times by up to {fit['misfit']:.0%}. "
            "Communication, memory bandwidth, caches or noise matter here."
        )
    said = f"{fraction:.1%} by Amdahl's law"
    if 0.001 <= fraction <= 0.9:
        said += f", so at most {units.number(1 / fraction)} times the speed of 1 {unit}"
    return said + " (from only two sizes)" * (len(case["sizes"]) == 2)


def _verdicts(case: dict[str, Any], unit: str, min_efficiency: float) -> dict[str, str]:
    rows = {row["label"]: row for row in case["rows"] if row["state"] == "ok"}
    if len(rows) < 2:
        return {}
    verdicts = {}
    for title in ("Fastest", "Most economical", "Recommended"):
        if row := rows.get(case.get(title.lower().replace(" ", "_"))):
            facts = [units.duration(row["elapsed_s"])]
            facts += [f"{row['efficiency']:.0%} efficient"] if unit else []
            verdicts[title] = f"{row['label']} ({', '.join(facts)})"
    if unit:
        verdicts["Recommended"] += f", the fastest that is at least {min_efficiency:.0%} efficient"
    return verdicts | ({"Serial fraction": _law(case, unit)} if case.get("amdahl") else {})


def _notes(case: dict[str, Any], unit: str) -> list[str]:
    rows = [row for row in case["rows"] if row["state"] == "ok"]
    if not rows:
        return ["No combination has a result."]
    notes = [f"Speed-up is against {case['baseline']}. Memory is the peak of the fullest node."]
    if not unit:
        notes.append("Efficiency and cost need a name that counts: ranks, threads, nodes or gpus.")
    if wrong := next((row for row in rows if row["miscounted"]), None):
        notes.append(
            f"{wrong['label']} kept {units.number(wrong['busy_cores'])} cores busy, not "
            f"{wrong['cores']}, so its core-hours are unknown and efficiencies may be off. "
            "Give both counts, even a fixed one: --vary ranks=4 --vary threads=1."
        )
    base = next(row for row in rows if row["label"] == case["baseline"])
    if unit == "core" and 0 < (base["busy_cores"] or 0) < _MOSTLY_WAITING * base["cores"]:
        busy = units.percent(base["busy_cores"] / base["cores"])
        notes.append(
            f"{base['label']} kept its cores only {busy} busy. "
            "If other work shares them, these times don't show how the program scales."
        )
    if len(case.get("sizes", ())) > 1 and any(
        row["label"] == case["recommended"] and row["size"] == case["sizes"][-1] for row in rows
    ):
        notes.append(f"The largest size is still efficient: try more {unit}s.")
    if unprofiled := [row["label"] for row in rows if row["profile_left_out"]]:
        notes.append(f"No times of functions for {', '.join(unprofiled)}: too short for perf.")
    if failed := sum(row["failed_runs"] for row in rows):
        notes.append(f"Left out of these times: {units.count(failed, 'failed run')}.")
    if (spread := max(row["spread"] or 0 for row in rows)) > _NOISY:
        notes.append(f"Repeats differ by up to {spread:.0%}: smaller differences may be chance.")
    if min(row["elapsed_s"] for row in rows) < _SHORT_S:
        notes.append(
            "In runs this short, start-up counts as serial time; a longer case scales better."
        )
    return notes


def _series(case: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """A line for each value of the resources other than the first that varies."""
    rows = [row for row in case["rows"] if row.get(key) is not None]
    names = [n for n in case["rows"][0]["values"] if resource(n)]
    others = [n for n in names if len({row["values"][n] for row in rows}) > 1][1:]
    lines: dict[str, dict[str, Any]] = {}
    for row in rows:
        name = label((n, row["values"][n]) for n in others) or "measured"
        line = lines.setdefault(name, {"name": name, "x": [], "y": []})
        line["x"].append(row["size"] or row["label"])
        line["y"].append(row[key])
    return list(lines.values())


def _models(case: dict[str, Any]) -> list[dict[str, Any]]:
    """The speed-up that would be ideal, and the one by Amdahl's law."""
    if not (fit := case.get("amdahl")):
        return []
    sizes = case["sizes"]
    base_s = next(row["elapsed_s"] for row in case["rows"] if row["label"] == case["baseline"])
    lines = [{"name": "ideal", "x": sizes, "y": [n / sizes[0] for n in sizes], "dashed": True}]
    if fit["misfit"] <= _POOR_FIT:
        speedups = [base_s / (fit["serial_s"] + fit["parallel_s"] / n) for n in sizes]
        lines.append({"name": "Amdahl's law", "x": sizes, "y": speedups})
    return lines


def _scaling_of(function: dict[str, Any], unit: str) -> str:
    if sum(time_s is not None for time_s in function["time_s"]) < 2:
        return "unknown"
    if function["stops_at"]:
        return f"stops at {units.count(function['stops_at'], unit)}"
    return "still scales"


class Report:
    def __init__(
        self,
        study: Study,
        command: list[str],
        points: list[Point],
        too_large: dict[Point, str],
        min_efficiency: float,
        with_page: bool,
    ) -> None:
        self._study, self._command, self._too_large = study, describe.command(command), too_large
        self._min_efficiency, self._with_page = min_efficiency, with_page
        self._unit = points[0].unit or ""
        self._cases: dict[str, list[Point]] = {}
        for point in points:
            self._cases.setdefault(point.case, []).append(point)

    def write(self) -> str:
        """Returns the text, even if the files can't be written."""
        unit, least, stem = self._unit, self._min_efficiency, f"{self._study.directory}/{_STEM}"
        cases = [
            analysis.case({p: self._study.trials(p) for p in points}, self._too_large, least)
            for points in self._cases.values()
        ]
        figures = {"command": self._command, "unit": unit or None, "cases": cases}
        values = {
            "command": _typed(self._command),
            "unit": unit,
            "cases": [
                case | {"verdicts": _verdicts(case, unit, least), "notes": _notes(case, unit)}
                for case in cases
            ],
            "scaling_of": _scaling_of,
        }
        table = (
            environment()
            .get_template("scale.txt.j2")
            .render(
                values,
                directory=self._study.directory,
                page=os.path.relpath(f"{stem}.html") if self._with_page else None,
                hours=_hours,
                width=text.WIDTH,
                clip=text.clip,
                paragraph=text.paragraph,
            )
        )
        try:
            layout.publish(f"{stem}.txt", table.encode())
            layout.publish(f"{stem}.json", json.dumps(figures, indent=1).encode())
            if self._with_page:
                page = document.render("scale.html.j2", series=_series, models=_models, **values)
                layout.publish(f"{stem}.html", page.encode())
        except (OSError, Problem) as error:
            say(f"can't write the results: {cause(error)}", topic="results")
        return table
