"""What watching a job costs: a refresh of the live view, and the agent with each watcher on.

usage: python benchmarks/live.py [NODES [MINUTES]]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from remorapy.live.follow import Follower
from remorapy.record import layout, spool
from remorapy.record.run import Request
from rigs import records
from rigs.running import REMORAPY

REFRESHES = 5
JOB_S = 20


def running_job(directory, count, elapsed_s):
    """Nodes of 128 cores and 4 GPUs. Returns a function that appends a sample to each."""
    names = [f"c{number:04}" for number in range(count)]
    run = records.write_run(directory, names, elapsed_s, None, Request("slurm", "1"))
    time_s, rng = records.sample_times(elapsed_s), np.random.default_rng(1)
    values = {}
    for name, (collector, metric) in records.declared().items():
        if collector in ("cpu", "memory", "io", "gpu", "disk", "ethernet", "numa", "processes"):
            instances = {"CPU": range(128), "GPU": range(4), "": [None]}.get(metric.per, range(2))
            level = 1e9 if metric.unit.startswith("B") else 1.0
            for instance in instances:
                key = name if instance is None else f"{name}:{instance}"
                values[key] = level * rng.uniform(0.5, 1, len(time_s))
    values |= {"cpu.job": 100, "cpu.cgroup": 101, "memory.total": 256e9, "memory.oom_kills": 0}
    records.write_node(run, "model", time_s, values, {"cores": 128, "cpus": 128}, end=None)
    node, *entries = spool.Reader(layout.node_file(directory, "model", "spool")).entries()
    writers = [spool.Writer() for _ in names]
    for name, writer in zip(names, writers, strict=True):
        writer.create(layout.node_file(directory, name, "spool"))
        writer.add("node", name, node[2])
    per_sample = sum(entry[0] == "columns" for entry in entries)
    held_back = entries[-REFRESHES * per_sample :]

    def append(part):
        for writer in writers:
            for start in range(0, len(part), per_sample):
                for entry in part[start : start + per_sample]:
                    writer.add(*entry)
                writer.flush()

    append(entries[: -len(held_back)])
    return lambda: append([held_back.pop(0) for _ in range(per_sample)])


def cpu_s(work):
    began_s = time.process_time()
    work()
    return time.process_time() - began_s


def view(count, elapsed_s):
    with tempfile.TemporaryDirectory() as top:
        grow = running_job(f"{top}/job", count, elapsed_s)
        follower = Follower(f"{top}/job")

        def refresh():
            follower.refresh()
            follower.compose(120, 50)

        first_s, later_s = cpu_s(refresh), []
        for _ in range(REFRESHES):
            grow()
            later_s.append(cpu_s(refresh))
        before_s = sum(os.times()[2:4])
        subprocess.run([REMORAPY, "live", f"{top}/job"], stdout=subprocess.DEVNULL, check=True)
        print(
            f"{count} nodes after {elapsed_s / 60:g} min, CPU time: first look {first_s:.2f} s, "
            f"refresh {statistics.median(later_s):.2f} s, "
            f"piped with findings {sum(os.times()[2:4]) - before_s:.1f} s"
        )


def agents():
    """All run side by side, around a job that sleeps. The first seconds, with imports, are cut."""
    cases = {
        "default": ([], {}),
        "--min-free": (["--min-free", "100M"], {}),
        "--alert": (["--alert", "memory.physical>1T", "--alert", "cpu.job>1000"], {}),
        "--prometheus": (["--prometheus", "prom"], {}),
        "MONITOR": ([], {"REMORA_MODE": "MONITOR"}),
    }
    from remorapy.job.model import assemble

    with tempfile.TemporaryDirectory() as top:
        jobs = [
            subprocess.Popen(
                [REMORAPY, "--no-html", "-o", f"{top}/{name}", *flags, "sleep", str(JOB_S)],
                env=os.environ | env,
                cwd=top,
                stderr=subprocess.DEVNULL,
            )
            for name, (flags, env) in cases.items()
        ]
        for name, job in zip(cases, jobs, strict=True):
            job.wait()
            line = assemble(f"{top}/{name}").lines("cpu.monitor")[0]
            print(f"agent at a period of 1 s, {name}: {line[3:-1].mean():.3%} of a core")


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if sys.argv[1:]:
        view(int(sys.argv[1]), 60 * float((sys.argv[2:] or [5])[0]))
    else:
        view(256, 300)
        view(8, 24 * 3600)
        agents()
