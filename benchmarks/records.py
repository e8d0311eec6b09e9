"""Generates the records of jobs that these machines can't run: 128 cores, 128 ranks, 4 GPUs a node.

Every reading is as noisy as a busy node's, in the steps that its source counts in, because that
decides how well a record compresses. `python benchmarks/records.py DIR NODES HOURS` writes one.
"""

import os
import sys
from pathlib import Path

import numpy as np

from remorapy.collectors.processes import COLUMNS
from remorapy.record import hdf5, layout
from remorapy.record.phases import EVENT
from remorapy.record.run import Request
from remorapy.reduce.condense import condense
from remorapy.reduce.node import read_node
from remorapy.reduce.packing import seal, unseal

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from rigs.records import declared, sample_times, write_node, write_run

CORES, GPUS = 128, 4
GIB = 1 << 30
COLLECTORS = """cpu memory io processes numa disk ethernet pressure frequency gpu lustre infiniband
    power temperature""".split()  # noqa: SIM905
INSTANCES = {
    "cpu.core": range(CORES),
    "cpu.frequency": range(0, CORES, 17),
    "numa": range(8),
    "gpu": range(GPUS),
    "disk": ["nvme0n1"],
    "ethernet": ["eno1"],
    "lustre": ["/scratch", "/work"],
    "infiniband": ["mlx5_0:1"],
    "power": ["package-0", "package-1"],
    "temperature": ["0", "1"],
}
# By unit: a busy node's value, and the step in which a gauge is read.
TYPICAL = {
    "ratio": (0.6, 0),
    "B": (60 * GIB, 4096),
    "B/s": (2e8, 0),
    "1/s": (2e4, 0),
    "W": (400, 0.001),
    "C": (60, 1),
    "Hz": (2e9, 15e6),
    "FLOP/s": (2e14, 0),
    "cores": (0.5, 0),
    "count": (4, 1),
}
LEVELS = {"cpu.job": 120, "cpu.user": 119.5, "cpu.core": 0.94, "gpu.memory_used": 40 * GIB}
CONSTANT = {"memory.total": 256 * GIB, "processes.count": CORES, "gpu.memory_clock": 2.6e9}
CONSTANT |= {"gpu.memory_job": 40 * GIB, "cpu.monitor": 0.001}
NEVER = """error oom swap steal strays neighbours ecc throttle coder misses congestion unprofiled
    memory.huge dev_shm""".split()  # noqa: SIM905
# Those that follow from others, or stand in for them on other hardware.
LEFT_OUT = ("cpu.cgroup", "memory.peak", "memory.peak_upper", "power.meter", "power.meter_parts")


def _readings(time_s, random):
    swing = 1 + 0.03 * np.sin(time_s / 300)
    values = {}
    for name, (collector, metric) in declared().items():
        if collector not in COLLECTORS or name in LEFT_OUT:
            continue
        level, step = TYPICAL.get(metric.shown_unit, (100, 0))
        step = 0.01 if name in ("gpu.util", "gpu.memory_util") else step
        for instance in INSTANCES.get(name) or INSTANCES.get(collector) or [None]:
            is_traffic = metric.shown_unit in ("B/s", "1/s")
            noise = random.lognormal(0, 1.0 if is_traffic else 0.02, len(time_s))
            value = LEVELS.get(name, level) * swing * noise
            if metric.unit == "ratio" or name == "cpu.core":
                value = np.minimum(value, 1.0)
            if name in CONSTANT or any(word in name for word in NEVER):
                value = CONSTANT.get(name, 0)
            elif step:
                value = np.round(value / step) * step
            values[name if instance is None else f"{name}:{instance}"] = value
    return values


def _processes(now_s, random):
    rows = [
        [
            *(5000 + rank, 4000, "app", rank, 0.3, now_s, now_s * random.uniform(0.9, 0.95)),
            *(int(random.normal(0.45, 0.01) * GIB), 3, str(rank), None),
            *(int(random.uniform(1, 2) * 1e6 * now_s), int(random.uniform(1, 2) * 1e6 * now_s), 1),
        ]
        for rank in range(CORES)
    ]
    return {"processes": {"columns": COLUMNS, "rows": rows}}


def _append_tables(writer, elapsed_s, random):
    """An agent writes its table of processes again and again. Then it ends the spool."""
    now_s = 1.0
    while now_s < elapsed_s:
        now_s = min(elapsed_s, now_s + max(10, now_s / 100))
        writer.add("facts", _processes(now_s, random))
        writer.flush()
    writer.add("end", "stopped")
    writer.flush()


def start_job(directory, node_count, elapsed_s):
    """The launcher's part of the record. Returns the run and the names of its nodes."""
    names = [f"c{number:05}" for number in range(node_count)]
    request = Request("slurm", "4711", 1.2 * elapsed_s, 1.0, whole_nodes=True)
    request = request._replace(tasks=CORES * node_count, gpus=GPUS * node_count)
    return write_run(directory, names, elapsed_s, request=request), names


def write_spool(run, name, elapsed_s, seed):
    """At the default period, with a checkpoint phase every hour."""
    random = np.random.default_rng(seed)
    time_s = sample_times(elapsed_s)
    time_s[1:] += random.exponential(0.0005, len(time_s) - 1)
    card = {"name": "NVIDIA H100", "memory_total_bytes": 80 * GIB, "allocated": True}
    facts = dict.fromkeys(("cores", "cpus", "node_cpus"), CORES) | {
        "cpu_ids": list(range(CORES)),
        "gpus": [card | {"instance": str(i), "uuid": f"GPU-{seed}-{i}"} for i in range(GPUS)],
        "ending": {"elapsed_s": elapsed_s, "exit_code": 0, "signal": None},
    }
    marks = [(0.5, "solve")]
    for hour_s in range(3600, int(elapsed_s), 3600):
        marks += [(hour_s + 3.0, "checkpoint"), (hour_s + 97.0, "solve")]
    events = [
        (at_s, {"kind": EVENT, "action": "mark", "name": phase, "at_s": at_s, "value_s": at_s - 60})
        for at_s, phase in marks
    ]
    writer = write_node(run, name, time_s, _readings(time_s, random), facts, events, end=None)
    _append_tables(writer, elapsed_s, random)


def write_job(directory, node_count, elapsed_s, with_samples=True, distinct=4):
    """A finished job, as its agents leave it. Its nodes repeat a few `distinct` records."""
    run, names = start_job(directory, node_count, elapsed_s)
    for seed, model in enumerate(names[:distinct]):
        write_spool(run, model, elapsed_s, seed)
        record = read_node(run, model, run.directory)
        os.unlink(layout.node_file(run.directory, model, "spool"))
        samples = layout.node_file(run.directory, model, "h5")
        if with_samples:
            hdf5.write(record, samples)
        content = unseal(condense(record))
        for name in names[seed::distinct]:
            path = layout.node_file(run.directory, name, "digest")
            Path(path).write_bytes(seal(content | {"name": name}))
            if with_samples and name != model:
                os.link(samples, layout.node_file(run.directory, name, "h5"))


if __name__ == "__main__":
    write_job(os.path.abspath(sys.argv[1]), int(sys.argv[2]), 3600 * float(sys.argv[3]))
