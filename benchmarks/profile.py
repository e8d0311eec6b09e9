"""What --profile costs a job that fills every core, and how well it splits a 75:25 load.

The job reads the clock in a loop, and adds up the gaps of an interrupt's length. To that come
perf's and the agent's CPU time, which a full node takes from the job.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from peers import BIN
from slowdown import interval

import remorapy

GAPS = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(int argc, char **argv) {
    double last = now(), end = last + atof(argv[1]), lost = 0, ran = 0;
    for (double t; (t = now()) < end; last = t) {
        if (t - last < 200e-6) ran += t - last;
        if (t - last < 200e-6 && t - last > 1e-6) lost += t - last;
    }
    printf("%f\n", lost / ran);
}
"""


def run(folder, *arguments):
    output = Path(tempfile.mkdtemp(dir=folder)) / "out"
    command = [BIN / "remorapy", "--no-html", "-o", output, *map(str, arguments)]
    printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.split()
    return printed, remorapy.load(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10.0)
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gaps.c").write_text(GAPS)
        for source in (
            Path(folder, "gaps.c"),
            Path(__file__).resolve().parents[1] / "tests/rigs/hot.c",
        ):
            subprocess.run(["gcc", "-O1", "-pthread", "-o", source.stem, source], cwd=folder)

        added = []
        for _ in range(options.pairs):
            costs = []
            for flags in ([], ["--profile"]):
                job = (BIN / "mpiexec", "-n", cores, "./gaps", options.seconds)
                printed, results = run(folder, *flags, *job)
                used = results.job.lines("cpu.monitor")[0]  # cores, second by second
                steady = used[len(used) // 2 : -1].mean()
                start_s = results.job.total("cpu.monitor") - steady * options.seconds
                costs.append((statistics.mean(map(float, printed)), steady / cores, start_s))
            added.append([profiled - plain for plain, profiled in zip(*costs, strict=True)])
        interrupts, monitor, start_s = zip(*added, strict=True)
        print(f"{cores} ranks, {options.pairs} pairs of {options.seconds:g} s; added by --profile:")
        print(f"interrupts:              {interval(interrupts)}")
        print(f"CPU of perf and agent:   {interval(monitor)} of all cores")
        print(f"CPU to attach, once:     {statistics.mean(start_s):.2f} s")

        for seconds in (1, 3, 10):
            (_, major_s, minor_s), results = run(folder, "--profile", "./hot", seconds)
            summary = results.summary
            true = float(major_s) / (float(major_s) + float(minor_s))
            found, coverage = (
                summary["hot_functions"][0]["fraction"],
                summary["profile"]["coverage"],
            )
            print(f"{seconds:2} s: {found:.1%} found, {true:.1%} true, {coverage:.0%} covered")


if __name__ == "__main__":
    main()
