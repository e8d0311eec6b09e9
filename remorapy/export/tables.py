"""The SQLite export's tables other than the samples."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from remorapy.collect.trace import store
from remorapy.messages import say
from remorapy.results import Results

# A name, the first columns, and rows. Any other key of a row becomes a further column.
Table = tuple[str, tuple[str, ...], Iterable[Mapping[str, Any]]]
_LISTS = {
    "findings": ("id", "severity", "message", "advice"),
    "phases": ("name", "elapsed_s", "cpu_s"),
    "gpus": ("node", "uuid"),
    "alerts": ("node", "metric", "value", "time_s"),
}
_BY_NAME = {"nodes": "node", "filesystems": "mount"}
_PLACE = ("node", "gpu", "pid", "stream", "start_s", "time_s")
_KERNEL = ("name", "symbol")


def tables(results: Results) -> Iterator[Table]:
    for part in (_summary, _mpi, _profile, _trace):
        yield from part(results)


def _summary(results: Results) -> Iterator[Table]:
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


def _mpi(results: Results) -> Iterator[Table]:
    if results.summary.get("mpi"):
        for name in ("mpi_calls", "mpi_ranks", "mpi_rank_calls", "mpi_sizes"):
            nodes = [node for node in results.job.nodes if node.fact("mpi")]
            columns = ("node", *nodes[0].fact(name)["columns"])
            yield name, columns, ({"node": n.name} | row for n in nodes for row in n.table(name))


def _profile(results: Results) -> Iterator[Table]:
    if not (functions := results.summary.get("hot_functions")):
        return
    yield (
        "hot_functions",
        ("name", "library"),
        (
            {key: value for key, value in function.items() if key != "lcpi"}
            | {f"lcpi_{key}": value for key, value in (function["lcpi"] or {}).items()}
            for function in functions
        ),
    )
    yield (
        "node_functions",
        ("node", "name", "library"),
        ({"node": node.name} | row for node in results.job.nodes for row in node.table("profile")),
    )


def _records(results: Results) -> Iterator[dict[str, Any]]:
    for node in results.job.nodes:
        yield from store.read(results.directory, node.name, node.zero_s)


def tell_if_partial(results: Results, count: int) -> None:
    trace = results.summary["gpu_trace"]
    total = trace["launches"] + sum(row["count"] for row in trace["copies"])
    if count < total:
        say(f"the export has {count:,} of the {total:,} kernels and copies that the totals count")


def _trace(results: Results) -> Iterator[Table]:
    if not (trace := results.summary.get("gpu_trace")):
        return
    yield "kernels", ("name", "count", "total_s"), results.summary["kernels"]
    yield "copies", ("direction", "memory", "up_to_bytes"), trace["copies"]
    yield "gpu_timelines", ("node", "uuid"), trace["gpus"]
    ids: dict[tuple[str, ...], int] = {}  # a name can be ten times as long as the rest of a row
    count = 0

    def stored(key: str) -> Iterator[dict[str, Any]]:
        nonlocal count
        for row in _records(results):
            if key in row:
                count += 1
                if key == "name":
                    row["kernel"] = ids.setdefault(tuple(map(row.pop, _KERNEL)), len(ids))
                yield row

    yield "kernel_records", (*_PLACE, "kernel", "blocks", "threads"), stored("name")
    names = ({"kernel": i, "name": name, "symbol": symbol} for (name, symbol), i in ids.items())
    yield "kernel_names", ("kernel", *_KERNEL), names
    yield "copy_records", (*_PLACE, "direction", "memory", "bytes"), stored("direction")
    tell_if_partial(results, count)
