"""Findings of real programs, on this machine and on the test cluster.

Others may be loading the machine, so no test relies on getting whole cores.
"""

import os
import re
import shlex
from pathlib import Path

import pytest

from rigs.running import python, remorapy, unavailable

SPIN = """
import os, sys, time
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
rank = int(os.environ.get("PMI_RANK") or os.environ.get("SLURM_PROCID") or 0)
"""
WATCH = "remorapy -p 0.1 --no-html"


def program(code):
    return python(SPIN + code)


def line(code):
    return shlex.join(program(code))


def watch(*command):
    result = remorapy(*WATCH.split()[1:], *command)
    assert result.warnings == []
    return result


def configure(**thresholds):
    path = Path(os.environ["XDG_CONFIG_HOME"], "remorapy/config.toml")
    path.parent.mkdir(parents=True)
    path.write_text("[thresholds]\n" + "".join(f"{k} = {v}\n" for k, v in thresholds.items()))


def advice(result, name):
    return next(f["advice"] for f in result.summary["findings"] if f["id"] == name)


@pytest.fixture
def two_cpus():
    """A workstation of two CPUs."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        unavailable("needs two CPUs")
    chosen = sorted(allowed)[:2]
    os.sched_setaffinity(0, chosen)
    yield chosen
    os.sched_setaffinity(0, allowed)


def test_busy_ranks_are_healthy(two_cpus):
    assert watch("mpiexec", "-n", 2, *program("spin(2.5)")).findings == []


def test_more_ranks_than_cpus(two_cpus):
    result = watch("mpiexec", "-n", 6, *program("spin(3)"))
    assert result.findings == ["oversubscribed"]
    assert "competed for 2 CPUs" in result.stderr


def test_ranks_on_one_cpu(two_cpus):
    result = watch("mpiexec", "-n", 2, "taskset", "-c", two_cpus[1], *program("spin(3)"))
    assert result.findings == ["bad-pinning"]
    assert f"2 processes were pinned to CPU {two_cpus[1]}" in result.stderr


def test_one_rank_does_the_work(two_cpus):
    result = watch("mpiexec", "-n", 2, *program("(time.sleep if rank else spin)(3)"))
    assert result.findings == ["load-imbalance"]


def test_work_that_stops():
    assert watch(*program("spin(1); time.sleep(3)")).findings == ["stalled"]


def test_a_leak():
    code = """
held, began = [], time.monotonic()
while (elapsed := time.monotonic() - began) < 3:
    held += [b"x" * 2**20 for _ in range(int(40 * elapsed) - len(held))]
    time.sleep(0.01)
"""
    configure(memory_growth_horizon_s="inf")  # whatever memory this machine has
    result = watch(*program(code))
    assert result.findings == ["memory-growth"]
    assert 30 < float(re.search(r"by ([\d.]+) MiB/s", result.stderr)[1]) < 50


def test_one_rank_writes(two_cpus):
    code = "rank or open('out', 'wb').write(bytes(40 << 20)); spin(2.5)"
    configure(single_writer_bytes_per_s=1e6)
    result = watch("mpiexec", "-n", 2, *program(code))
    if not result.summary["write_bytes"]:
        unavailable("the temporary directory is not on storage")
    assert result.findings == ["single-writer"]


def test_small_writes():
    code = """
file, end = open("out", "wb", buffering=0), time.monotonic() + 2.5
while time.monotonic() < end:
    file.write(b"x" * 50)
"""
    result = watch(*program(code))
    if not result.summary["write_bytes"]:
        unavailable("the temporary directory is not on storage")
    assert result.findings == ["small-io"]
    assert re.search("of (49|50|51) B on average", result.stderr)
    # Serial, too, which is no fault on a workstation.
    assert watch(*program(code.replace('"out"', '"/dev/null"'))).findings == []


def test_a_healthy_slurm_job(cluster):
    result = cluster.job(f"{WATCH} srun {line('spin(4)')}", "-N2", "-n2", "--time=5", "--mem=400M")
    assert (result.findings, result.warnings) == ([], [])


def test_a_job_of_a_few_seconds_is_not_judged(cluster):
    result = cluster.job("remorapy --no-html sleep 1", "-N2", "-n8", "--time=600", "--mem=1800M")
    assert (result.findings, result.warnings) == ([], [])


def test_a_node_left_idle(cluster):
    result = cluster.job(f"{WATCH} {line('spin(3)')}", "-N2", "-n2", "--time=5")
    assert result.findings == ["idle-node"]
    assert "n2 was idle" in result.stderr
    assert "--nodes=1" in advice(result, "idle-node")


def test_a_serial_job_that_asks_for_too_much_survives_the_advice(cluster):
    code = "held = b'x' * 300 * 2**20; spin(4)"
    script = f"{WATCH} srun {line(code)}"
    result = cluster.job(script, "-n1", "-c4", "--time=600", "--mem-per-cpu=500M")
    assert result.findings == ["serial-job", "memory-overrequested", "time-overrequested"]

    memory = re.search(r"--mem-per-cpu=\w+", advice(result, "memory-overrequested"))[0]
    limit = re.search(r"--time=[\d:]+", advice(result, "time-overrequested"))[0]
    again = cluster.job(script.replace("spin(4)", "spin(1)"), "-n1", "-c4", memory, limit)
    assert (again.returncode, again.summary["cause"]) == (0, None)


def test_running_out_of_memory(cluster):
    code = "spin(0.5); held = b'x' * 900 * 2**20"
    result = cluster.job(f"{WATCH} srun {line(code)}", "-n1", "--mem=300M", "--time=600")
    assert result.findings == ["out-of-memory"]
    assert "--mem=600M" in result.stderr
