"""Records with noise in every metric: as much as a page can be asked to hold."""

import numpy as np

from remorapy.collectors.processes import COLUMNS
from remorapy.record import layout, spool
from remorapy.record.run import Request
from remorapy.reduce.node import reduce_node
from remorapy.reduce.packing import pack_floats, seal, unpack_floats, unseal
from rigs.records import declared, sample_times, write_node, write_run

GIB = 1 << 30
_TYPICAL = {"B": 20 * GIB, "B/s": 2e8, "ratio": 0.7, "Hz": 2e9, "C": 60, "W": 300, "cores": 8}
_INSTANCES = {"GPU": ["0", "1", "2", "3"], "": [""]}


def _values(random, time_s, cores):
    values = {}
    for name, (_, metric) in declared().items():
        if metric.chart and "swap" not in name:
            instances = map(str, range(cores)) if name == "cpu.core" else ["0", "1"]
            wave = 0.8 + 0.2 * np.sin(time_s / time_s[-1] * (5 + len(name)))
            for instance in _INSTANCES.get(metric.per, instances):
                level = _TYPICAL.get(metric.shown_unit, 100) * wave
                key = f"{name}:{instance}" if instance else name
                values[key] = level * random.uniform(0.8, 1.2, len(time_s))
    busy = cores * random.uniform(0.85, 1, len(time_s))
    return values | {"cpu.job": busy, "cpu.user": busy, "memory.total": 256 * GIB}


def _facts(random, index, cores, elapsed_s):
    rows = [
        dict.fromkeys(COLUMNS, 1)
        | {"pid": 5000 + i, "name": "app", "rank": index * cores + i, "cpus": str(i)}
        | {"cpu_s": elapsed_s * random.uniform(0.8, 1), "waiting": random.uniform(0, 0.01)}
        | {"memory_peak_bytes": int(random.uniform(1e8, 2e8))}
        for i in range(cores)
    ]
    gpu = {"name": "NVIDIA H100", "memory_total_bytes": 80 * GIB, "allocated": True}
    return {
        "cores": cores,
        "cpus": cores,
        "memory_limit_bytes": 64 * GIB,
        "switches": ["spine", f"leaf{index // 40}"],
        "processes": {"columns": COLUMNS, "rows": [list(row.values()) for row in rows]},
        "gpus": [gpu | {"instance": i, "uuid": f"GPU-{index}-{i}"} for i in _INSTANCES["GPU"]],
    }


def _varied(random, digest, name, facts):
    """Another node's digest, with its own name and noise: much quicker than recording one."""
    content = unseal(digest)
    content["name"] = name
    content["facts"] |= {key: spool.pack(fact) for key, fact in facts.items()}
    for metric, packed in content["series"].items():
        *rest, bins = spool.unpack(packed)
        bins = unpack_floats(bins).reshape(3, -1)
        bins = bins * random.uniform(0.9, 1, bins.shape[1])
        content["series"][metric] = spool.pack([*rest, pack_floats(bins, False)])
    return seal(content)


def write_busy_job(directory, count, elapsed_s=4000, cores=128, idle=None):
    """Nodes c1 and up, each with 4 GPUs. On node number `idle`, the job uses no CPU."""
    random = np.random.default_rng(count)
    names = [f"c{index + 1}" for index in range(count)]
    request = Request("slurm", "7306879", 3 * elapsed_s, 0, whole_nodes=True)
    run = write_run(directory, names, elapsed_s, request=request)
    time_s, digest = sample_times(elapsed_s, max(1, elapsed_s // 1000)), None
    for index, name in enumerate(names):
        facts = _facts(random, index, cores, elapsed_s)
        if count <= 32 or index in (0, idle):
            values = _values(random, time_s, cores)
            if index == idle:
                values |= {key: 0.0 for key in values if key.startswith(("cpu.job", "cpu.core"))}
            write_node(run, name, time_s, values, facts)
            own = reduce_node(run, name, str(directory))[0]
            digest = digest or own
        else:
            path = layout.node_file(str(directory), name, "digest")
            layout.publish(path, _varied(random, digest, name, facts))
