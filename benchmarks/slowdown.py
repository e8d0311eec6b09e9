"""How much the monitor slows an MPI job that fills every core and does nothing but synchronise.

Runs with and without it alternate in a seeded order. Each gives two figures: its rate of
iterations, and the share of its time lost in interruptions. The second is blind to the drift of
the machine's speed, so its interval is much narrower.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile

from peers import BIN, OPT_INS

RANK = """
import sys, time
from mpi4py import MPI
barrier, clock = MPI.COMM_WORLD.Barrier, time.perf_counter
stop, lost_s, rounds = bytearray(1), 0.0, 0
barrier()
began = last = clock()
while not stop[0]:
    for _ in range(1000):
        barrier()
        now = clock()
        if now - last > 50e-6: lost_s += now - last
        last = now
    rounds += 1
    stop[0] = now - began > float(sys.argv[1])
    MPI.COMM_WORLD.Bcast(stop)
if MPI.COMM_WORLD.rank == 0: print(rounds / (last - began), lost_s / (last - began))
"""


def interval(values):
    half = 1.96 * statistics.stdev(values) / len(values) ** 0.5
    return f"{100 * statistics.mean(values):.2f}% ± {100 * half:.2f} (95%)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--opt-ins", action="store_true", help=" ".join(OPT_INS))
    options = parser.parse_args()
    cores = str(len(os.sched_getaffinity(0)))
    job = [BIN / "mpiexec", "-n", cores, "-bind-to", "core", sys.executable, "-c", RANK]
    monitor = [BIN / "remorapy", "--no-html", *OPT_INS * options.opt_ins]
    rng, slower, lost = random.Random(1), [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(options.pairs):
            results = {}
            for monitored in rng.sample([False, True], 2):
                command = monitor * monitored + [*job, str(options.seconds)]
                done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
                results[monitored] = [float(word) for word in done.stdout.split()]
            slower.append(1 - results[True][0] / results[False][0])
            lost.append(results[True][1] - results[False][1])
    print(f"{cores} ranks, {options.pairs} pairs of {options.seconds:g} s")
    print(f"slowdown by rate:          {interval(slower)}")
    print(f"slowdown by interruptions: {interval(lost)}")


if __name__ == "__main__":
    main()
