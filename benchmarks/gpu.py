"""Checks the installed command against known loads on a real GPU, and measures what it costs.

Needs one NVIDIA GPU of Hopper or newer that nothing else uses, and PyTorch beside remorapy. Run it
as an ordinary user. It takes about 8 minutes, and exits with 1 if a target is missed.
"""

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

import psutil

from remorapy.collect.processes.process import cpu_clock
from remorapy.job.model import assemble

LOADS = str(Path(__file__).with_name("gpu_loads.py"))
# By load: the series that should equal the rate that the program timed.
SERIES = dict.fromkeys(("fp32", "tf32", "fp16", "bf16", "fp64", "int8", "fp8"), "gpu.flops")
SERIES |= {"add": "gpu.memory_bandwidth", "spin": None, "tiny": None}
SERIES |= dict.fromkeys(("pageable", "pinned"), "gpu.pcie_received")
COST_WINDOW_S = 20  # one round of the collector's slower readings
missed = []


def check(what, value, most, form=".1%"):
    verdict = "ok" if value <= most else "MISSED"
    print(f"  {what}: {value:{form}} (at most {most:{form}}) {verdict}")
    if value > most:
        missed.append(what)


def load(seconds, *names):
    return [sys.executable, LOADS, str(seconds), *names]


def monitored(folder, *options):
    output = Path(tempfile.mkdtemp(dir=folder)) / "out"
    return ["remorapy", "--no-html", "-o", str(output), *options], output


def timings(command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or "remorapy: " in done.stderr:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def steady_mean(job, name, timed):
    """Over the whole intervals during which the program was timing itself."""
    # The job's clock starts a moment after `started_epoch_s`.
    began_s, ended_s = (timed[key] - job.run.started_epoch_s for key in ("began_s", "ended_s"))
    inside = (job.edges_s[:-1] >= began_s) & (job.edges_s[1:] <= ended_s - 0.3)
    series = job.nodes[0].series(name)
    return float(series.line[inside].mean()) if series else float("nan")


def accuracy(folder, arguments):
    recorder, recorded = None, {}
    if arguments.record:
        from gpu_record import Recorder

        recorder = Recorder()
    for name in arguments.loads:
        command, output = monitored(folder)
        timed = timings([*command, *load(arguments.seconds, name)])[name]
        summary = json.loads((output / "remora_summary.json").read_text())
        (gpu,), job = summary["gpus"], assemble(str(output))
        util, sms = (steady_mean(job, f"gpu.{key}", timed) for key in ("util", "sm_active"))
        print(f"{name}: utilization {util:.0%}, SMs {sms:.1%}, as {gpu['precision']}")
        if SERIES[name]:
            rate = steady_mean(job, SERIES[name], timed)
            print(f"  timed {timed['rate']:.4g}/s, {SERIES[name]} {rate:.4g}/s")
        if name in ("fp32", "fp16", "bf16", "fp64"):
            check(f"{name} rate, error", abs(rate / timed["rate"] - 1), 0.05)
            total = gpu["tflops"] * 1e12 * summary["elapsed_s"]
            check(f"{name} summary x elapsed, error", abs(total / timed["total"] - 1), 0.05)
        if name == "spin":
            check("SM activity of one thread", sms, 0.02)
        error = abs(gpu["memory_peak_bytes"] / timed["memory_bytes"] - 1)
        check(f"{name} peak of {timed['memory_bytes'] / 2**20:.0f} MiB, error", error, 0.05)
        if recorder:
            readings = recorder.between(timed["began_s"], timed["ended_s"])
            recorded[name] = {key: timed[key] for key in ("rate", "memory_bytes")} | readings
            lines = [f' "{key}": {json.dumps(value)}' for key, value in recorded.items()]
            text = ",\n".join([f' "card": {json.dumps(recorder.card)}', *lines])
            Path(arguments.record).write_text("{\n" + text + "\n}\n")


def slowdown(folder, arguments):
    """One load that is bound by the GPU and one by its launches, in alternating order."""
    names, ratios = ("fp32", "tiny"), {}
    for pair in range(arguments.pairs):
        commands = {"bare": [], "monitored": monitored(folder)[0]}
        order = sorted(commands, reverse=bool(pair % 2))
        rates = {kind: timings([*commands[kind], *load(3, *names)]) for kind in order}
        for name in names:
            ratio = rates["bare"][name]["rate"] / rates["monitored"][name]["rate"]
            ratios.setdefault(name, []).append(ratio - 1)
    for name, values in ratios.items():
        print(f"{name}, slowdown in each pair:", *(f"{value:+.2%}" for value in values))
        check(f"{name} slowdown, median", statistics.median(values), 0.01, ".2%")


def pauses(folder, arguments):
    """The launch-bound load again, which varies from process to process: so in one process, with
    the agent stopped in every other second. It catches up when it goes on, so this errs high.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*monitored(folder)[0], *load(1)], text=True, **pipes) as job:

        def rate():
            print("tiny", file=job.stdin, flush=True)
            return json.loads(job.stdout.readline())["tiny"]["rate"]

        rate()
        (agent,) = (p for p in monitor_processes(job.pid)[1:] if LOADS not in p.cmdline()[:2])
        values = []
        for _ in range(3 * arguments.pairs):
            agent.suspend()
            try:
                bare = rate()
            finally:
                agent.resume()
            values.append(bare / rate() - 1)
    print("tiny, slowdown in each pair of seconds:", *(f"{value:+.2%}" for value in values))
    check("tiny slowdown within one process, median", statistics.median(values), 0.01, ".2%")


def monitor_processes(pid):
    top = psutil.Process(pid)
    living = (p for p in top.children() if p.status() != psutil.STATUS_ZOMBIE)
    return [top, *(p for p in living if p.name() not in ("sleep", "cat"))]


def cpu_s(processes):
    return sum(time.clock_gettime(cpu_clock(process.pid)) for process in processes)


@contextlib.contextmanager
def watching(command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as started:
        try:
            time.sleep(2)
            yield monitor_processes(started.pid)
        finally:
            started.terminate()


def cpu_ms(*commands):
    """For a sample, of commands that take one each second, side by side."""
    with contextlib.ExitStack() as stack:
        groups = [stack.enter_context(watching(command)) for command in commands]
        before_s = [cpu_s(group) for group in groups]
        window_s = COST_WINDOW_S if len(commands) > 1 else COST_WINDOW_S / 2
        time.sleep(window_s)
        return [(cpu_s(g) - s) * 1000 / window_s for g, s in zip(groups, before_s, strict=True)]


def cost(folder, _):
    def sleeper(*options):  # the load is not the job's, so the GPU must be named as allocated
        return ["env", "CUDA_VISIBLE_DEVICES=0", *monitored(folder, *options)[0], "sleep", "60"]

    with watching(sleeper()) as processes:  # before a load shares the driver's libraries
        pss_mb = sum(process.memory_full_info().pss for process in processes) / 1e6
    check("PSS of launcher and agent, MB", pss_mb, 50, ".1f")
    with watching(load(600, "fp16")):
        without, whole = cpu_ms(sleeper("--collectors=-gpu"), sleeper())
        (dmon,) = cpu_ms(["nvidia-smi", "dmon"])
    print(
        f"CPU ms a sample: {whole:.2f}, {without:.2f} without the GPU; nvidia-smi dmon {dmon:.2f}"
    )
    check("CPU ms a sample for the GPU", whole - without, 6, ".2f")


def main():
    parts = {part.__name__: part for part in (cost, slowdown, pauses, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--loads", nargs="+", choices=SERIES, default=list(SERIES))
    parser.add_argument("--seconds", type=float, default=8, help="of each load")
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument(
        "--record", metavar="FILE", help="keep NVML's readings, for tests/rigs/gpu/"
    )
    arguments = parser.parse_args()
    print(f"as user {os.getuid()}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            parts[name](folder, arguments)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
