"""The outputs of `remorapy compare`: its text, and its page with the runs' charts overlaid."""

from typing import Any

import numpy as np

from remorapy.record.metric import Metric
from remorapy.record.node import Array
from remorapy.reduce.samples import combine
from remorapy.report import comparison, text
from remorapy.report.comparison import Compared
from remorapy.report.html import document, metrics, packing
from remorapy.report.templating import environment

_NEVER_ADDED = ("ratio", "C", "Hz")
_ACROSS = {"sum": "all nodes together", "mean": "mean of the nodes", "max": "highest node"}


def _across(metric: Metric) -> Metric:
    """With `combine` saying how the lines of nodes make one."""
    is_level = metric.combine == "sum" and metric.shown_unit in _NEVER_ADDED
    return metric._replace(combine="mean") if is_level else metric


def _rows(found: metrics.Gathered) -> Array:
    """The run's line and, where they are known, its least and greatest values."""
    if len(found.line) == 1:
        return np.vstack([found.line, found.low, found.high])
    lines = found.line[~np.isnan(found.line).all(axis=1)].astype(float)
    metric = _across(found.metric)
    line = lines.sum(axis=0) if metric.combine == "sum" else combine(metric, lines.T)
    return np.asarray(line[None])  # a sum that lacks a node is unknown


def _charts(runs: list[Compared]) -> list[dict[str, Any]]:
    """Where one run has something to see, the zeros of the others count too."""
    names = {name for run in runs for name, metric in run.job.metrics.items() if metric.chart}
    found: dict[str, list[tuple[Metric, dict[str, Any]]]] = {}
    seen = set()
    for index, run in enumerate(runs):
        for own in metrics.charted(run.job, names):
            rows = _rows(own)
            line = {"run": index, "name": run.letter, "packed": packing.pack(rows)}
            found.setdefault(own.metric.name, []).append((own.metric, line))
            if np.nan_to_num(rows).any():
                seen.add(own.metric.name)

    several = any(len(run.job.nodes) > 1 for run in runs)
    widest = [max((m for m, _ in own), key=metrics.order) for n, own in found.items() if n in seen]
    return [
        metrics.describe(metric)
        | {"kind": "runs", "runs": [line for _, line in found[metric.name]]}
        | {"across": _ACROSS[_across(metric).combine] if several else ""}
        | ({"about": "The mean over all CPUs."} if metrics.is_map(metric) else {})
        for metric in sorted(widest, key=metrics.order)
    ]


def _values(runs: list[Compared]) -> dict[str, Any]:
    first, *others = runs
    rows = comparison.table(runs)
    texts = [cell.text for cells in rows.values() for cell in cells]
    notes = {
        ">= marks a lower bound, and ~ a change between such.": any(
            text.startswith(">=") for text in texts
        ),
        "* is node-wide, and may hold the work of others.": any(t.endswith("*") for t in texts),
    }
    return {
        "runs": runs,
        "rows": rows,
        "notes": [note for note, applies in notes.items() if applies],
        "verdicts": [comparison.verdict(first, run) for run in others],
        "findings": {run.letter: comparison.findings(first, run) for run in others},
    }


def render_text(runs: list[Compared]) -> str:
    template = environment().get_template("compare.txt.j2")
    return template.render(
        _values(runs), width=text.WIDTH, clip=text.clip, paragraph=text.paragraph
    )


def render_page(runs: list[Compared]) -> str:
    axis = {
        "end_s": max(run.job.edges_s[-1] for run in runs),
        "edges_of_runs_s": [run.job.edges_s for run in runs],
    }
    values = _values(runs) | {"shared": any(run.is_shared for run in runs)}
    return document.render("compare.html.j2", charts=_charts(runs), axis=axis, **values)
