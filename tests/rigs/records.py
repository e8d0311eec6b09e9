"""Writes records of jobs that never ran, for what these machines can't produce."""

import os

import numpy as np

from remorapy.collect import catalog
from remorapy.record import layout, spool
from remorapy.record.run import Ending, Request, Run

SUCCESS = {"exit_code": 0, "signal": None}


def declared():
    """Every built-in metric by name, with its collector."""
    return {
        metric.name: (collector, metric)
        for collector, load in catalog.available().items()
        for metric in load().metrics
    }


def sample_times(elapsed_s, period_s=None):
    if period_s:
        return np.arange(0, elapsed_s + period_s / 2, period_s, dtype=float)
    return np.r_[np.arange(min(600, elapsed_s)), np.arange(600, elapsed_s, 10), elapsed_s] * 1.0


def write_run(directory, nodes, elapsed_s, ending=SUCCESS, request=None, **fields):
    """The launcher's part. `ending=None` is a launcher that was killed."""
    os.makedirs(f"{directory}/{layout.NODES}")
    request = request or Request()
    launch = "slurm" if request.scheduler == "slurm" else "local"
    run = Run(
        "id", ["./app"], str(directory), 1.8e9, launch, len(nodes), request, {}, {}, "", 0, None
    )
    run = run._replace(**fields)
    writer = spool.Writer()
    writer.create(f"{directory}/{layout.RUN}")
    writer.add("nodes", nodes)
    writer.add("run", run.to_dict())
    if ending:
        writer.add("ending", Ending(elapsed_s, **ending)._asdict())
    writer.flush()
    return run


def write_node(run, name, time_s, values, facts=None, events=(), end="stopped"):
    """`values` has a number or an array over `time_s` for each "metric" or "metric:instance",
    in the unit shown: a counter's is its rate. `events` are (time_s, fields) pairs.
    """
    metrics, columns = declared(), {}
    values = dict(values)
    if "cpu.job" in values and run.launch == "slurm":
        values = {"cpu.cgroup": values["cpu.job"], "cpu.monitor": 0, "cpu.neighbours": 0} | values
    if "memory.physical" in values:
        peak = np.fmax.accumulate(np.broadcast_to(values["memory.physical"], time_s.shape))
        values = {"memory.peak": peak, "memory.peak_upper": peak} | values
    for key, value in values.items():
        collector, metric = metrics[key.partition(":")[0]]
        raw = np.broadcast_to(value, time_s.shape) / metric.scale
        if metric.kind == "counter":
            raw = np.cumsum(raw * np.diff(time_s, prepend=time_s[0]))
        is_whole = metric.kind == "counter" or metric.scale != 1 or metric.unit == "B"
        columns.setdefault(collector, {})[key] = np.round(raw) if is_whole else raw

    writer = spool.Writer()
    writer.create(layout.node_file(run.directory, name, "spool"))
    writer.add("node", name, run.to_dict())
    known = {"collectors": dict.fromkeys(columns, "ok"), "page_bytes": 4096}
    writer.add("facts", known | {"processes_seen": True, "accounts_exact": True} | (facts or {}))
    writer.add("metrics", [metric._asdict() for c, metric in metrics.values() if c in columns])
    tables = {}
    for collector, raws in columns.items():
        writer.add("columns", collector, list(raws), {}, {})
        tables[collector] = np.column_stack(list(raws.values())).astype("<f8")
    for row, now_s in enumerate(time_s.tolist()):
        for collector, table in tables.items():
            writer.add("sample", collector, now_s, table[row].tobytes())
        writer.flush()
    for now_s, fields in events:
        writer.add("event", now_s, fields)
    if end:
        writer.add("end", end)
    writer.flush()
    return writer
