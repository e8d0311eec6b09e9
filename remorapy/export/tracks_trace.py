"""The Perfetto export's tracks of `--gpu-trace`: one for each stream of each process and GPU."""

import itertools
from collections.abc import Iterator

from remorapy.collect.trace import store
from remorapy.export.perfetto import Event, Tracks
from remorapy.export.tables_trace import tell_if_partial
from remorapy.results import Results

_MOST_SLICES = 500_000
_NAME_CHARS = 160


def events(results: Results, tracks: Tracks) -> Iterator[Event]:
    if not (trace := results.summary.get("gpu_trace")):
        return
    traced, count = {gpu["node"] for gpu in trace["gpus"]}, 0
    for node in (node for node in results.job.nodes if node.name in traced):
        stored = store.read(results.directory, node.name, node.zero_s)
        rows = list(itertools.islice(stored, _MOST_SLICES // len(traced)))
        count += len(rows)
        free_s: dict[str, list[float]] = {}  # even in one stream, kernels may overlap
        for row in sorted(rows, key=lambda row: row["start_s"]):
            track = f"{row['gpu'][:12]}, process {row['pid']}, stream {row['stream']}"
            start_s, end_s = row["start_s"], row["start_s"] + row["time_s"]
            lanes = free_s.setdefault(track, [])
            lane = next((i for i, time_s in enumerate(lanes) if time_s <= start_s), len(lanes))
            lanes[lane : lane + 1] = [end_s]
            track += f" ({lane + 1})" * (lane > 0)
            name = (row.get("name") or row["direction"])[:_NAME_CHARS]
            details = {k: row[k] for k in ("blocks", "threads", "bytes", "memory") if k in row}
            yield tracks.slice(node.name, track, name, start_s, end_s, **details)
    tell_if_partial(results, count)
