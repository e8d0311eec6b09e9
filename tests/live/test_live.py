"""`remorapy live`, and `remorapy report` on a job that runs."""

import itertools
import os
import random
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from remorapy.live.follow import Follower
from remorapy.live.nodes import HISTORY, LiveNode
from remorapy.record import layout
from remorapy.record.run import Request
from rigs import records
from rigs.running import MIB, REMORAPY, Output, need, python, remorapy, wait_until

GIB = 1 << 30
HOLD = """
    import os, time
    held = b"x" * (100 << 20)
    while not os.path.exists("stop"):
        time.sleep(0.05)
    """


def running(names, elapsed_s=900, **special):
    """Nodes of 10 cores and 100 GiB that are 80% busy, unless `special` has other values."""
    run = records.write_run(Path("job").absolute(), names, elapsed_s, None, Request("slurm", "7"))
    usual = {"cpu.job": 8, "memory.physical": 20 * GIB, "memory.total": 100 * GIB}
    usual |= {"io.read": 3 * MIB, "io.write": 0}
    for name in names:
        values = usual | special.get(name, {})
        facts = {"cores": 10, "cpus": 10}
        records.write_node(run, name, records.sample_times(elapsed_s), values, facts, end=None)
    return run


def figures(text, node):
    (row,) = [line for line in text.splitlines() if line.startswith(f"{node} ")]
    return re.findall(r"(?<= )\d[\d.]*[%BKMGT]", row)


def files():
    return {path: path.stat().st_mtime_ns for path in Path("job").rglob("*")}


@pytest.fixture
def tmux(tmp_path_factory):
    need("tmux")
    socket = tmp_path_factory.mktemp("tmux") / "s"

    def call(*words):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", socket, *words]
        return subprocess.run(argv, capture_output=True, encoding="utf-8", check=True).stdout

    def shows(pattern):
        return wait_until(lambda: re.search(pattern, text := call("capture-pane", "-p")) and text)

    call("new", "-d", "-x", "80", "-y", "24", "bash --norc")
    call.shows = shows
    yield call
    call("kill-server")


@pytest.fixture
def job():
    argv = [REMORAPY, "--no-html", "-o", "job", "-p", "0.2", "--alert", "memory.physical>90M"]
    with subprocess.Popen([*argv, *python(HOLD)], stderr=subprocess.PIPE, text=True) as process:
        assert "alert on" in process.stderr.readline()
        yield process
        Path("stop").touch()


def test_a_pipe_gets_one_plain_snapshot_and_nothing_is_written():
    gpus = {
        "gpu.util:0": 1.0,
        "gpu.util:1": 0.5,
        "gpu.memory_used:0": GIB,
        "gpu.memory_used:1": GIB,
    }
    running(["n1", "n2", "n3", "n4"], n1=gpus, n2={"cpu.job": 0})
    os.utime("job/nodes/n3.spool", (0, time.time() - 3600))
    os.unlink("job/nodes/n4.spool")
    before = files()
    result = remorapy("live", "7", env={"FORCE_COLOR": "1"})

    assert (result.returncode, result.stderr, files()) == (0, "", before)
    lines = result.stdout.splitlines()
    assert lines[0] == "Job 7 on 2 of 4 nodes, 15 min: ./app"
    assert all(line.isascii() and line.isprintable() and len(line) <= 80 for line in lines)
    assert figures(result.stdout, "n1") == ["80%", "20G", "20%", "75%", "2G", "3M", "0B"]
    assert figures(result.stdout, "n2") == ["0%", "20G", "20%", "3M", "0B"]
    assert figures(result.stdout, "All") == ["40%", "40G", "20%", "75%", "2G", "6M", "0B"]
    assert re.search(r"n3 +no sample for 60.* min\nn4 +no record", result.stdout)
    assert "indings in the first 15 min" in result.stdout


def test_a_spool_read_in_pieces_gives_the_same_and_is_read_once():
    rng = random.Random(1)
    busy = np.array([rng.uniform(0, 10) for _ in records.sample_times(900)])
    run = running(["n1"], n1={"cpu.job": busy})
    path = Path(layout.node_file("job", "n1", "spool"))
    data = path.read_bytes()
    path.write_bytes(b"")
    node = LiveNode(run, "job", "n1")
    cuts = [0, *sorted(rng.randrange(len(data)) for _ in range(40)), len(data) - 5, len(data)]
    for start, end in itertools.pairwise(cuts):
        with path.open("r+b") as file:
            file.write(bytes(max(0, start - 20_000)))  # whoever read this again would find damage
            file.seek(start)
            file.write(data[start:end])
        node.refresh()
    np.testing.assert_allclose(node.now.cpu, busy[-HISTORY:] / 10, atol=1e-6)
    assert node.now.elapsed_s == 900


def test_any_size_of_screen_is_kept_to():
    running(
        [f"node{n}" for n in range(30)] + ["e\x1b[2J" + "long" * 20], 20, node3={"gpu.util:0": 1}
    )
    follower, rng = Follower("job"), random.Random(2)
    follower.refresh()
    for _ in range(200):
        width, height = rng.randrange(80, 250), rng.randrange(6, 60)
        lines = [line.text for line in follower.compose(width, height)]
        assert len(lines) <= height
        assert all(len(line) <= width and line.isprintable() for line in lines)


def test_the_worst_nodes_come_first_in_a_terminal(tmux):
    names = [f"n{number:02}" for number in range(40)]
    running(names, 60, n31={"cpu.job": 1}, n17={"memory.physical": 95 * GIB})
    os.utime("job/nodes/n22.spool", (0, time.time() - 3600))
    for name in set(names) - {"n22"}:
        os.utime(f"job/nodes/{name}.spool", (0, time.time() + 3600))
    tmux("send", "stty -g; remorapy live job; echo status $?; stty -g", "Enter")
    screen = tmux.shows(r"n31 +10%")
    assert re.findall(r"(?m)^n\d\d", screen)[:3] == ["n22", "n17", "n31"]
    assert "more; the worst are shown" in screen
    tmux("resize-window", "-x", "100", "-y", "90")
    assert re.findall(r"(?m)^n\d\d", tmux.shows(r"n00 .*\nn01 (.*\n){38}n39")) == names
    tmux("send", "C-c")
    screen = tmux.shows(r"status 0\n\w+:")
    before, after = re.findall(r"(?m)^\w+:\w+:\w+:\w+:", screen)
    assert before == after
    assert "n31" not in screen


def test_a_real_job_is_followed_to_its_summary(job, tmux):
    tmux("send", "remorapy live; echo status $?; remorapy live; echo ended $?", "Enter")
    screen = tmux.shows(r"! +\d+% .* 1\d\dM (.|\n)*Alert on .*memory.physical>90M")
    first_s = int(re.search(r"Run on 1 node, (\d+) s", screen)[1])
    assert tmux.shows(rf"Run on 1 node, (?!{first_s} s)").count("Run on") == 1
    tmux("send", "q")
    wait_until(lambda: "status 0" in tmux("capture-pane", "-p", "-a", "-q"))
    Path("stop").touch()
    assert "(exit 0)" in tmux.shows("ended 0")


def test_report_does_not_disturb_a_running_job(job):
    early = remorapy("report", "job")
    assert early.returncode == 0
    partial = Output("job").summary
    assert (partial["complete"], partial["exit_code"]) == (False, None)
    assert partial["memory_peak_bytes"] > 90 * MIB
    assert "Run on 1 node" in remorapy("live").stdout
    Path("stop").touch()

    assert "remorapy: " not in job.stderr.read()
    final = Output("job")
    assert (job.wait(), final.summary["complete"], len(final.summary["alerts"])) == (0, True, 1)
    assert final.summary["elapsed_s"] > partial["elapsed_s"]
    assert remorapy("live", "job").stdout == final.text


def test_by_job_id_from_another_directory(cluster):
    job_id = cluster.submit("remorapy --no-html srun sleep 100", "-N2")
    held = cluster.submit("true", "--hold")
    assert "has not started" in cluster.run("remorapy", "live", held).stderr
    live = ["env", "-C", "/", "remorapy", "live", job_id]
    wait_until(lambda: len(re.findall(r"(?m)^n\d +\d+% ", cluster.run(*live).stdout)) == 2)


def test_nothing_to_watch():
    result = remorapy("live", "no-such-job")
    assert (result.returncode, len(result.warnings)) == (1, 1)
