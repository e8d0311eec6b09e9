"""What monitoring costs, beside the installed peers. docs/performance.md has the method."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
import psutil

JOB = """
import os, sys, time
count, habit = int(sys.argv[1]), sys.argv[2]
os.nice(19)
open("/proc/self/comm", "w").write("the job")
for _ in range(count - 1):
    if not (is_parent := os.fork()): break
else:
    open("up", "w").close()
while habit == "busy" and not os.path.exists("up"): time.sleep(0.2)
while habit == "forking" and is_parent:
    os.waitpid(os.fork() or os._exit(len(b"x" * (32 << 20))), 0)
    time.sleep(0.5)
while True:
    if habit != "busy": time.sleep(1000 if habit == "sleeping" else 0.1)
"""
LOADS = [(n, habit) for n in (1, 128, 1024) for habit in ("sleeping", "waking")]
LOADS += [(128, "busy"), (128, "forking")]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def monitor_cpu_s(job):
    """Of every process in this namespace but the job and us, the ended ones included."""
    total_s = sum(os.times()[2:4])
    for pid in set(psutil.pids()) - job - {os.getpid()}:
        with contextlib.suppress(psutil.Error, OSError):
            if psutil.Process(pid).name() == "the job":  # forked since
                continue
            times = psutil.Process(pid).cpu_times()
            own_s = time.clock_gettime((~pid << 3) | 2)
            total_s += own_s + times.children_user + times.children_system
    return total_s


def measure_sampling(tool, count, habit, seconds):
    job = [sys.executable, "-S", "-c", JOB, str(count), habit]
    subprocess.Popen(peers.WRAPPERS[tool](job) if tool in peers.WRAPPERS else job, **QUIET)
    while not os.path.exists("up"):
        time.sleep(0.1)
    if tool in peers.WATCHERS:
        subprocess.Popen(peers.WATCHERS[tool], **QUIET)
    time.sleep(4.5)  # every tool's start is left out
    everyone = [p for p in psutil.process_iter(["name"]) if p.pid != os.getpid()]
    job = {p.pid for p in everyone if p.info["name"] == "the job"}
    assert len(job) - count in (0, habit == "forking")
    before_s = monitor_cpu_s(job)
    time.sleep(seconds)
    cpu_s = monitor_cpu_s(job) - before_s
    pss = 0
    for process in everyone:
        with contextlib.suppress(psutil.Error):
            pss += process.memory_full_info().pss if process.pid not in job else 0
    return {"cpu_ms": 1000 * cpu_s / seconds, "pss_mb": pss / 1e6}


def measure_wall(tool, seconds):
    job = ["sh", "-c", f"date +%s.%N >began; sleep {seconds}; date +%s.%N >ended"]
    started = time.time()
    subprocess.run(peers.WRAPPERS[tool](job), **QUIET)
    wall_s = time.time() - started
    began, ended = (float(Path(name).read_text()) for name in ("began", "ended"))
    return {"start_ms": 1000 * (began - started), "added_s": wall_s - (ended - began)}


def median_of(repeats, variables, *call):
    results = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            command = peers.isolated([sys.executable, __file__, "--call", json.dumps(call)])
            results.append(json.loads(subprocess.check_output(command, cwd=folder, env=variables)))
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def table(title, tools, rows):
    print(f"\n| {title} | {' | '.join(tools)} |\n|{'---|' * (len(tools) + 1)}")
    for label, measure in rows:
        print(f"| {label} | {' | '.join(f'{measure(tool):.3g}' for tool in tools)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--remora", type=Path, help="the prefix of a REMORA installation")
    parser.add_argument("--tools", nargs="+", choices=[*peers.WRAPPERS, *peers.WATCHERS])
    parser.add_argument("--parts", nargs="+", choices=["sampling", "wall", "long"])
    parser.add_argument("--processes", type=int, nargs="+", choices=[1, 128, 1024])
    parser.add_argument("--seconds", type=int, default=10, help="of each sampling measurement")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        name, *arguments = json.loads(options.call)
        print(json.dumps(globals()[name](*arguments)))
        return

    parts = options.parts or ["sampling", "wall", "long"]
    with tempfile.TemporaryDirectory() as scratch:
        variables = peers.environment(Path(scratch), options.remora and options.remora.resolve())
        tools = [t for t in peers.installed(variables) if t in (options.tools or [t])]
        wrappers = [tool for tool in tools if tool in peers.WRAPPERS]
        results = {}

        def figure(key, repeats, function, *arguments):
            def measure(tool):
                call = (function, tool, *arguments)
                if call not in results:
                    results[call] = median_of(repeats, variables, *call)
                return results[call][key]

            return measure

        if "sampling" in parts:
            for key, title in (("cpu_ms", "CPU, ms a sample"), ("pss_mb", "memory (PSS), MB")):
                rows = [
                    (f"{n} {habit}", figure(key, 1, "measure_sampling", n, habit, options.seconds))
                    for n, habit in LOADS
                    if n in (options.processes or [n])
                ]
                table(title, tools, rows)
        rows = []
        if "wall" in parts:
            rows.append(("delay of the start, ms", figure("start_ms", 9, "measure_wall", 0)))
            rows.append(("added to an instant job, s", figure("added_s", 9, "measure_wall", 0)))
        if "long" in parts:
            rows.append(("added to 120 samples, s", figure("added_s", 1, "measure_wall", 120)))
        if rows:
            table("wall time", wrappers, rows)


if __name__ == "__main__":
    main()
