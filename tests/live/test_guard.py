"""The memory guard. Real memory is only ever filled under a limit, on the test cluster."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from remorapy.agent.watch.headroom import Headroom, _held_bytes
from remorapy.collect.cgroup import Group
from rigs.running import MIB, is_gone, python, remorapy

GROW = f"""\
    #!{sys.executable}
    # On n2, grows by 1 GB a second. Every rank logs its TERM; with an argument, it goes on.
    import os, signal, sys, time
    node = os.environ["SLURMD_NODENAME"]
    def on_term(*_):
        os.write(1, f"TERM on {{node}}\\n".encode())
        if not sys.argv[1:]:
            sys.exit(3)
    signal.signal(signal.SIGTERM, on_term)
    open(f"up.{{node}}", "w").close()
    while sum(name[:3] == "up." for name in os.listdir()) < int(os.environ["SLURM_NNODES"]):
        time.sleep(0.05)
    time.sleep(float(os.environ.get("WAIT", 0)))
    held, began = [], time.monotonic()
    while node == "n2":
        held.append(b"x" * 10**7)
        time.sleep(max(0, began + len(held) / 100 - time.monotonic()))
    time.sleep(100)
    """


def meminfo(available_mib):
    Path("root/proc").mkdir(parents=True, exist_ok=True)
    Path("root/proc/meminfo").write_text(f"MemAvailable: {available_mib * 1024} kB\n")


SHRINK = "echo 'MemAvailable: 409600 kB' > root/proc/new; mv root/proc/new root/proc/meminfo"


def guarded(script, *flags, **options):
    """On a node whose free memory is a file that the script changes."""
    meminfo(4000)
    flags = flags or ("--min-free", "500M")
    return remorapy("--no-html", "--sysroot", "root", *flags, "bash", "-c", script, **options)


@pytest.mark.parametrize("argument", ["", "ignore"])
def test_it_beats_the_kernel_and_ends_every_node(cluster, argument):
    cluster.write("grow", GROW)
    script = f"""
        sleep 100 & other=$!
        remorapy --no-html --min-free 400M srun ./grow {argument}
        echo status $?; kill $other && echo the other command lived"""
    result = cluster.job(script, "-N2", "-w", "n[1-2]", "--mem=1G")

    guard = result.summary["guard"]
    assert (result.summary["cause"], guard["node"]) == ("memory guard", "n2")
    assert (guard["process"]["name"], guard["process"]["rank"]) == ("grow", 1)
    assert guard["headroom_bytes"] < 400 * MIB < guard["process"]["memory_bytes"]
    assert result.summary["memory_peak_bytes"] >= guard["process"]["memory_bytes"]
    assert guard["limit_bytes"] == 1024 * MIB
    assert result.job.total("memory.oom_kills") == 0
    assert "oom" not in result.stdout.lower().replace("headroom", "")
    assert result.summary["elapsed_s"] < 90
    for expected in ("TERM on n1", "TERM on n2", "the other command lived", "ending the job: n2"):
        assert expected in result.stdout
    assert "status 0" not in result.stdout
    assert "memory guard on n2" in result.text
    assert f"grow (PID {guard['process']['pid']}, rank 1)" in result.text


def test_a_launcher_for_each_rank_and_a_limit_on_the_step(cluster):
    cluster.write("grow", GROW)
    script = "srun --mem=900M remorapy --no-html --min-free 400M ./grow"
    result = cluster.job(f"export WAIT=2.5; {script}", "-N2", "-w", "n[1-2]", "--mem=1900M")
    assert "TERM on n1" in result.stdout
    assert result.summary["guard"]["node"] == "n2"
    assert result.summary["guard"]["limit_bytes"] == 900 * MIB


def test_a_job_that_fills_the_page_cache_is_left_alone(cluster):
    fill = "dd if=/dev/zero of=big bs=1M count=800; cat big big > /dev/null; sleep 1.2; rm big"
    result = cluster.job(f"remorapy --no-html --min-free 150M sh -c '{fill}'", "--mem=400M")
    assert result.job.nodes[0].peak("memory.cgroup_peak") > 380 * MIB
    assert (result.summary["exit_code"], result.summary["cause"]) == (0, None)
    assert "guard" not in result.summary


def test_kill_reaches_those_born_since_the_last_sample_and_nobody_else():
    bystander = subprocess.Popen(["sleep", "100"])
    deaf = "trap '' TERM; echo $$ > deaf; exec sleep 100"
    script = f"""
        setsid env -i sh -c '{deaf.replace("''", '""')}' > /dev/null 2>&1 &
        until [ -s deaf ]; do sleep 0.05; done; {SHRINK}; sleep 100; touch went_on"""
    try:
        result = guarded(script, "-p", "1h", env={"REMORA_FREEMEM": "512000\r"})
        assert bystander.poll() is None
    finally:
        bystander.kill()
    assert result.returncode == -signal.SIGTERM
    assert not Path("went_on").exists()
    pid = int(Path("deaf").read_text())
    assert is_gone(pid)
    guard = result.summary["guard"]
    assert (guard["headroom_bytes"], guard["min_free_bytes"]) == (400 * MIB, 500 * MIB)
    assert result.summary["complete"]


@pytest.mark.parametrize("attempt", range(3))  # whether it starts within the guard's tick is chance
def test_a_handler_may_save_its_work(attempt):
    script = f"trap 'sleep 0.5 && touch saved; exit 7' TERM; {SHRINK}; sleep 100 & wait"
    result = guarded(script)
    assert Path("saved").exists()
    assert (result.returncode, result.summary["cause"]) == (7, "memory guard")


def test_a_node_that_is_full_from_the_start():
    result = guarded("sleep 100", "--min-free", "8G")
    assert result.returncode in (-signal.SIGTERM, -signal.SIGKILL)
    assert "less than --min-free 8 GiB" in result.warnings[0]


def test_unreadable_memory_is_not_taken_for_none():
    os.mkdir("empty")
    result = remorapy("--no-html", "--sysroot", "empty", "--min-free", "1G", "sleep", "0.3")
    assert result.returncode == 0
    assert any("can't read the free memory" in line for line in result.warnings)


def test_the_tightest_limit_of_cgroup_v2():
    job = Path("root/sys/fs/cgroup/slurm/job_1")
    (job / "step_0").mkdir(parents=True)
    Path("root/proc/self").mkdir(parents=True)
    Path("root/proc/self/cgroup").write_text("0::/slurm/job_1/step_0\n")
    Path("root/proc/mounts").write_text("cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n")
    (job / "memory.max").write_text("max\n")
    (job.parent / "memory.max").write_text(f"{1000 * MIB}\n")
    stat = {"anon": 300, "file": 690, "inactive_anon": 350, "active_anon": 150, "unevictable": 0}
    stat |= {"inactive_file": 490, "pagetables": 10}
    (job.parent / "memory.stat").write_text("".join(f"{k} {v * MIB}\n" for k, v in stat.items()))
    assert guarded("sleep 0.3", "--min-free", "489M").returncode == 0
    assert guarded("sleep 100").summary["guard"]["headroom_bytes"] == 490 * MIB


def test_a_stat_file_that_lags_behind_the_use_is_read_again_soon():
    job = Path("root/cgroup/job_1")
    job.mkdir(parents=True)
    (job / "memory.max").write_text(f"{1000 * MIB}")
    (job / "memory.stat").write_text("active_anon 0\ninactive_anon 0\nunevictable 0\n")
    group = Group("cgroup/job_1", "cgroup/job_1", "cgroup", 2, True)
    headroom = Headroom(
        SimpleNamespace(
            settings=SimpleNamespace(sysroot="root", min_free=MIB),
            cgroup=SimpleNamespace(group=lambda _: group),
            job=SimpleNamespace(pids=set),
        )
    )
    for use, lags in ((1, False), (1, False), (500, True), (500, False)):
        (job / "memory.current").write_text(f"{use * MIB}")
        assert (headroom.read().free_bytes, headroom.may_lag) == (1000 * MIB, lags)


def test_page_cache_never_counts_as_held():
    rng = random.Random(1)
    for _ in range(200):
        stat = {name: rng.randrange(1 << 40) for name in ("inactive_anon", "active_anon")}
        held = sum(stat.values())
        stat |= {name: rng.randrange(1 << 40) for name in ("file", "active_file", "inactive_file")}
        lines = [f"{name} {value}\n" for name, value in (stat | {"unevictable": 0}).items()]
        rng.shuffle(lines)
        assert _held_bytes("".join(lines).encode(), 2) == held
        v1 = "".join([*lines, *(f"total_{line}" for line in lines)])
        assert held <= _held_bytes(v1.encode(), 1) < 1.01 * held


@pytest.mark.parametrize("size", ["500", "-1G", "lots", "9" * 30 + "G"])
def test_a_size_that_is_unclear_is_refused(size):
    result = remorapy("--min-free", size, *python("open('ran', 'w')"))
    assert (result.returncode, os.listdir()) == (2, [])
