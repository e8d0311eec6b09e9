"""The HTML report, from the sections in templates/report/."""

import heapq
import shlex
import time
from typing import Any

from remorapy.findings.evaluate import is_judged
from remorapy.job.model import Job
from remorapy.job.summary import Summary
from remorapy.reduce.attribution import LOWER_BOUND, NODE_WIDE
from remorapy.report import text
from remorapy.report.html import document, processes, timeline

_MOST_SPANS = 2000  # more than a chart has pixels
_MOST_MARKS = 50


def _phases(summary: Summary) -> list[dict[str, Any]]:
    phases = summary["phases"]
    spans = (
        (end - start, i, start, end) for i, p in enumerate(phases) for start, end in p["spans"]
    )
    kept: dict[int, list[tuple[float, float]]] = {}
    for _, index, start_s, end_s in heapq.nlargest(_MOST_SPANS, spans):
        kept.setdefault(index, []).append((start_s, end_s))
    return [{"name": phases[index]["name"], "spans": kept[index]} for index in sorted(kept)]


def _node_rows(summary: Summary) -> list[dict[str, Any]]:
    rows = []
    for name, node in summary["nodes"].items():
        cpu_s, recorded_s = node["cpu_s"], node.get("recorded_s")
        used = cpu_s / recorded_s if cpu_s is not None and recorded_s else None
        notes = [
            "" if node["state"] == "ok" else f"{node['state']} record",
            "shared" if node.get("shared") else "",
            "node-wide figures" if (node.get("basis") or {}).get("cpu") == NODE_WIDE else "",
            node["damage"],
        ]
        note = "; ".join(filter(None, notes)) or None
        rows.append(node | {"node": name, "cores_used": used, "note": note})
    return rows


def _collectors(summary: Summary) -> dict[tuple[str, str], list[str]]:
    """The nodes on which each collector gave each answer."""
    answers: dict[tuple[str, str], list[str]] = {}
    for name, node in summary["nodes"].items():
        for answer in node["collectors"].items():
            answers.setdefault(answer, []).append(name)
    return answers


def _bounds(summary: Summary) -> str:
    """A sentence for tables and charts, if some of the job's figures are lower bounds."""
    names = {"cpu": "CPU time", "io": "I/O"}
    low = [name for topic, name in names.items() if summary["basis"][topic] == LOWER_BOUND]
    return f" {' and '.join(low)} may be higher than could be measured." if low else ""


def render(job: Job, summary: Summary) -> str:
    return document.render(
        "report.html.j2",
        job=job,
        s=summary,
        command=shlex.join(summary["command"]),
        outcome=text.outcome(summary),
        started=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(summary["started_epoch_s"])),
        charts={chart["name"]: chart for chart in timeline.charts(job, summary)},
        judged=is_judged(job, summary),
        bounds=_bounds(summary),
        node_rows=_node_rows(summary),
        processes=processes.table(job),
        collectors=_collectors(summary),
        axis={
            "end_s": job.edges_s[-1],
            "edges_s": job.edges_s,
            "nodes": [node.name for node in job.nodes],
            "phases": _phases(summary),
            "alerts": summary["alerts"][:_MOST_MARKS],
        },
    )
