"""The SQLite export's tables of `--gpu-trace`: its totals, and the records that were stored."""

from collections.abc import Iterator
from typing import Any

from remorapy.collect.trace import store
from remorapy.export.sqlite import Table
from remorapy.messages import say
from remorapy.results import Results

_PLACE = ("node", "gpu", "pid", "stream", "start_s", "time_s")
_KERNEL = ("name", "symbol")


def records(results: Results) -> Iterator[dict[str, Any]]:
    for node in results.job.nodes:
        yield from store.read(results.directory, node.name, node.zero_s)


def tell_if_partial(results: Results, count: int) -> None:
    trace = results.summary["gpu_trace"]
    total = trace["launches"] + sum(row["count"] for row in trace["copies"])
    if count < total:
        say(f"the export has {count:,} of the {total:,} kernels and copies that the totals count")


def tables(results: Results) -> Iterator[Table]:
    if not (trace := results.summary.get("gpu_trace")):
        return
    yield "kernels", ("name", "count", "total_s"), results.summary["kernels"]
    yield "copies", ("direction", "memory", "up_to_bytes"), trace["copies"]
    yield "gpu_timelines", ("node", "uuid"), trace["gpus"]
    ids: dict[tuple[str, ...], int] = {}  # a name can be ten times as long as the rest of a row
    count = 0

    def stored(key: str) -> Iterator[dict[str, Any]]:
        nonlocal count
        for row in records(results):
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
