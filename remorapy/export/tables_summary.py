"""The SQLite export's tables of the summary's figures, and of what each node noted."""

from collections.abc import Iterator

from remorapy.export.sqlite import Table
from remorapy.results import Results

_LISTS = {
    "findings": ("id", "severity", "message", "advice"),
    "phases": ("name", "elapsed_s", "cpu_s"),
    "gpus": ("node", "uuid"),
    "alerts": ("node", "metric", "value", "time_s"),
}
_BY_NAME = {"nodes": "node", "filesystems": "mount"}


def tables(results: Results) -> Iterator[Table]:
    summary, nodes = results.summary, results.job.nodes
    yield "job", ("job_id",), [{k: v for k, v in summary.items() if k not in _LISTS | _BY_NAME}]
    for key, columns in _LISTS.items():
        yield key, columns, summary.get(key) or []
    for key, column in _BY_NAME.items():
        yield key, (column,), ({column: k} | row for k, row in (summary.get(key) or {}).items())
    yield (
        "spans",
        ("phase", "start_s", "end_s"),
        (
            {"phase": phase["name"], "start_s": start_s, "end_s": end_s}
            for phase in results.phases
            for start_s, end_s in phase["spans"]
        ),
    )
    yield (
        "metrics",
        ("metric",),
        (
            {"metric": name, "unit": metric.shown_unit}
            | {key: getattr(metric, key) for key in ("kind", "scope", "per", "combine", "title")}
            for name, metric in results.metrics.items()
        ),
    )
    yield (
        "processes",
        ("node", "pid", "name"),
        ({"node": node.name} | row for node in nodes for row in node.table("processes")),
    )
