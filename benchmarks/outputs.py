"""Times what follows a job, on generated records, and exits with 1 if a target is missed.

reduce   a node-day reduces within 1 s, and is stored in at most 10 MB
report   from digests, 1,024 nodes give all outputs within 5 s and 500 MB
small    `load` and each subcommand, on one node and ten minutes
days     the same on 64 node-days: minutes, and 16 GB of $TMPDIR (not run by default)
tenfold  the same on 640, with only cpu.job in the exports (not run by default)
huge     10,240 nodes within 50 s and 5 GB (not run by default)
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import records

DAY_S = 86400.0
REMORAPY = str(Path(sys.executable).with_name("remorapy"))
LOAD = "import remorapy, sys; run = remorapy.load(sys.argv[1])"
REDUCE = """
import sys, time
from remorapy.record import manifest
from remorapy.reduce.node import reduce_node
recorded, began_s = manifest.read(sys.argv[1]), time.perf_counter()
reduce_node(recorded.run, recorded.nodes[0], sys.argv[1])
print(f"  of that, without the imports: {time.perf_counter() - began_s:.2f} s", file=sys.stderr)
"""
missed = []


def megabytes(path):
    files = [Path(path)] if os.path.isfile(path) else Path(path).rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def check(what, value, most, unit):
    if most and value > most:
        missed.append(f"{what}: {value:.2f} {unit}, more than {most:g}")


def measure(what, command, most_s=None, most_mb=None, output=None):
    """Through a small parent: a child's peak memory starts at its parent's."""
    with tempfile.NamedTemporaryFile("r") as usage:
        parent = (
            "import os, sys\n"
            "_, status, use = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)\n"
            "print(use.ru_utime + use.ru_stime, use.ru_maxrss, file=open(sys.argv[1], 'w'))\n"
            "sys.exit(os.waitstatus_to_exitcode(status))"
        )
        began_s = time.perf_counter()
        subprocess.run(
            [sys.executable, "-S", "-c", parent, usage.name, *command],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        wall_s = time.perf_counter() - began_s
        cpu_s, peak_kib = map(float, usage.read().split())
    peak_mb = peak_kib * 1024 / 1e6
    written = f" {megabytes(output):9.1f} MB written" if output else ""
    print(f"{what:34}{wall_s:7.2f} s {cpu_s:7.2f} s CPU {peak_mb:6.0f} MB{written}", flush=True)
    check(what, wall_s, most_s, "s")
    check(what, peak_mb, most_mb, "MB")


def reduce(folder):
    run, (name,) = records.start_job(folder, 1, DAY_S)
    records.write_spool(run, name, DAY_S, seed=0)
    print(f"a node-day's spool: {megabytes(folder):.1f} MB", flush=True)
    measure("reduce a node-day", [sys.executable, "-I", "-c", REDUCE, folder], 1.0, output=folder)
    check("a node-day on disk", megabytes(folder), 10, "MB")


def report(folder, nodes=1024):
    records.write_job(folder, nodes, DAY_S, with_samples=False)
    print(f"a digest of {nodes} nodes: {1000 * megabytes(folder) / nodes:.0f} kB", flush=True)
    times = nodes / 1024
    measure(f"report on {nodes} node-days", [REMORAPY, "report", folder], 5 * times, 500 * times)


def data_out(folder, nodes, elapsed_s, *selection):
    records.write_job(folder, nodes, elapsed_s)
    size = f"{nodes} x {elapsed_s / 3600:.2g} h"
    subprocess.run([REMORAPY, "report", "--no-html", folder], stdout=subprocess.DEVNULL, check=True)
    measure(f"report, {size}", [REMORAPY, "report", folder])
    measure(f"compare, {size}", [REMORAPY, "compare", folder, folder, "-o", f"{folder}.html"])
    measure(f"load, {size}", [sys.executable, "-I", "-c", LOAD, folder])
    every_node = LOAD + "; [run.series('cpu.job', node) for node in run.nodes]"
    measure(f"a series of each node, {size}", [sys.executable, "-I", "-c", every_node, folder])
    for kind in ("csv", "text", "sqlite", "perfetto"):
        path = f"{folder}.{kind}"
        command = [REMORAPY, "export", folder, "--format", kind, "-o", path, *selection]
        measure(f"export {kind}, {size}", command, output=path)
        (shutil.rmtree if kind == "text" else os.unlink)(path)


def small(folder):
    data_out(folder, 1, 600.0)
    for arguments in (["doctor"], ["modulefile"], ["mark", "name"]):
        measure(arguments[0], [REMORAPY, *arguments])
    study = ["scale", "--vary", "threads=1,2", "-o", f"{folder}.scale", "true"]
    measure("scale, two runs of true", [REMORAPY, *study])


PARTS = {
    "reduce": reduce,
    "report": report,
    "small": small,
    "days": lambda folder: data_out(folder, 64, DAY_S),
    "tenfold": lambda folder: data_out(folder, 640, DAY_S, "--metrics", "cpu.job"),
    "huge": lambda folder: report(folder, 10240),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["reduce", "report", "small"])
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as top:
            PARTS[part](f"{top}/job")
    print("\n".join(f"MISSED {line}" for line in missed))
    sys.exit(bool(missed))
