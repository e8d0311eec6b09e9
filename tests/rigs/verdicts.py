"""Findings of generated records. A job starts out healthy; a test changes one thing."""

import tempfile
from unittest import mock

import numpy as np

from remorapy.collectors.processes import COLUMNS
from remorapy.findings.evaluate import conclude
from remorapy.job.model import assemble
from remorapy.record.run import Request
from rigs import records

MIB, GIB = 1 << 20, 1 << 30
ELAPSED_S = 1000
TIME_S = records.sample_times(ELAPSED_S, 10)
SLURM = Request("slurm", "7", 1800, 1, "--mem", 16 * GIB, tasks=8)
FAILED = {"exit_code": 1, "signal": None}
KILLED = {"exit_code": None, "signal": 9}


def process(rank=None, cores=1.0, **fields):
    row = dict.fromkeys(COLUMNS) | {"pid": 1, "name": "app", "rank": rank, "count": 1}
    row |= {"started_s": 0, "last_seen_s": ELAPSED_S, "cpu_s": cores * ELAPSED_S, "threads": 1}
    row |= {"memory_peak_bytes": GIB, "cpus": "0-7", "waiting": 0.001, "write_bytes": 0}
    return list((row | fields).values())


def ranks(loads, first=0, **fields):
    return [process(first + rank, cores, **fields) for rank, cores in enumerate(loads)]


def node(processes=None, values=None, end="stopped", time_s=TIME_S, **facts):
    """8 cores, all the job's, and 16 of its 64 GiB. `values` of None are left out."""
    processes = ranks([1] * 8) if processes is None else processes
    cores = sum(row[COLUMNS.index("cpu_s")] for row in processes) / ELAPSED_S
    values = {"cpu.job": cores, "memory.physical": 10 * GIB} | (values or {})
    values = {"cpu.user": values["cpu.job"], "cpu.system": 0, "memory.total": 64 * GIB} | values
    known = {"cpus": 8, "cores": 8, "node_cpus": 8, "cpu_ids": list(range(8))}
    known |= {"memory_limit_bytes": 16 * GIB, "processes_seen": bool(processes)}
    known |= {"processes": {"columns": COLUMNS, "rows": processes}}
    values = {name: value for name, value in values.items() if value is not None}
    return {"time_s": time_s, "values": values, "facts": known | facts, "end": end}


def record(*nodes, request=SLURM, ending=records.SUCCESS, elapsed_s=ELAPSED_S, **fields):
    """A node of None left no record."""
    directory = tempfile.mkdtemp(dir=".")
    names = [f"c{101 + n}" for n in range(len(nodes))]
    fields["settings"] = {"period": 10} | fields.get("settings", {})
    run = records.write_run(directory, names, elapsed_s, ending, request, **fields)
    for name, parts in zip(names, nodes, strict=True):
        if parts:
            records.write_node(run, name, **parts)
    return directory


class Verdict(dict):
    """Findings by id, worst first."""

    def __init__(self, findings):
        super().__init__((finding["id"], finding) for finding in findings)
        self.ids = list(self)
        self.text = " ".join(f"{f['message']} {f['advice']}" for f in findings)


def _fail(text, topic=""):
    raise AssertionError(text)


def judge(*nodes, **options):
    """Fails if a rule raised, which would otherwise pass for a healthy job."""
    with mock.patch("remorapy.findings.evaluate.say", side_effect=_fail):
        return Verdict(conclude(assemble(record(*nodes or [node()], **options)))["findings"])


def until(time_s, before, after=0):
    return np.where(TIME_S <= time_s, before, after)  # noqa: SIM300
