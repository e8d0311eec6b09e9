"""Runs seeded trials of faults against the installed remorapy, and prints counts by kind.

Every kind runs once, and the rest are drawn by weight. A seed fixes a trial's choices, though not
what the machine is doing at the chosen moment. The trials on Slurm need root.
"""

import argparse
import multiprocessing
import random
import shlex
import signal
import sys
import time
import traceback
from collections import Counter

import pytest

from faults import trial
from rigs.cluster import Cluster

# What `remorapy report` gave; or that the fault came before there was anything to harm, or after.
_COLUMNS = ("complete", "incomplete", "damage named", "no record", "no victim", "skipped", "FAILED")


def _work(tasks, results, options):
    clusters = []

    def cluster():
        if not clusters:
            clusters.append(Cluster(2))
        return clusters[0]

    try:
        for name, seed in iter(tasks.get, None):
            began_s, failure = time.monotonic(), ""
            try:
                outcome = trial.run(name, seed, cluster, shlex.split(options.flags), options.quick)
            except pytest.skip.Exception:
                outcome = "skipped"
            except (Exception, pytest.fail.Exception):  # noqa: BLE001 - counted and shown
                outcome, failure = "FAILED", traceback.format_exc()
                while clusters:  # its job may still be there
                    clusters.pop().close()
            results.put((name, seed, outcome, failure, time.monotonic() - began_s))
    finally:
        while clusters:
            clusters.pop().close()


def _print_counts(counts, seconds):
    print(f"\n{'kind':<20}  trials  {'  '.join(_COLUMNS)}  s/trial")
    for name in [*(name for name in trial.KINDS if name in seconds), "all"]:
        own = [counts[name, column] for column in _COLUMNS]
        cells = "  ".join(f"{n:>{len(column)}}" for n, column in zip(own, _COLUMNS, strict=True))
        print(f"{name:<20}  {sum(own):>6}  {cells}  {seconds[name] / sum(own):>7.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial; the next add 1")
    parser.add_argument(
        "--kinds",
        nargs="+",
        choices=trial.KINDS,
        default=list(trial.KINDS),
        metavar="KIND",
        help=", ".join(trial.KINDS),
    )
    parser.add_argument("--flags", default="", help="more flags for remorapy: --flags='--profile'")
    parser.add_argument("--jobs", type=int, default=2, help="trials at a time")
    parser.add_argument("--quick", action="store_true", help="scale the large loads down")
    options = parser.parse_args()
    if min(options.trials, options.jobs) < 1:
        parser.error("--trials and --jobs take 1 or more")

    weights = [trial.WEIGHTS[name] for name in options.kinds]
    drawn = random.Random(options.seed).choices(options.kinds, weights, k=options.trials)
    names = [*options.kinds, *drawn][: options.trials]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # the workers take their clusters down
    context = multiprocessing.get_context("fork")
    tasks, results = context.Queue(), context.SimpleQueue()
    for _ in range(options.jobs):
        context.Process(target=_work, args=(tasks, results, options), daemon=True).start()
    tasks.cancel_join_thread()
    for number, name in enumerate(names):
        tasks.put((name, options.seed + number))
    for _ in range(options.jobs):
        tasks.put(None)

    counts, seconds = Counter(), Counter()
    for _ in names:
        name, seed, outcome, failure, took_s = results.get()
        for row in (name, "all"):
            counts[row, outcome] += 1
            seconds[row] += took_s
        again = f"\nTo repeat: --kinds {name} --seed {seed} --trials 1\n{failure}\n"
        print(again if failure else ".", end="", file=sys.stderr, flush=True)
    for worker in multiprocessing.active_children():
        worker.join()
    _print_counts(counts, seconds)
    return 1 if counts["all", "FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
