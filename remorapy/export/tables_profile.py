"""The SQLite export's tables of hot functions: the job's, and each node's."""

from collections.abc import Iterator

from remorapy.export.sqlite import Table
from remorapy.results import Results


def tables(results: Results) -> Iterator[Table]:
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
