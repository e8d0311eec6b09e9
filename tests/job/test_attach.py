"""Monitoring what was started without us."""

import signal
import subprocess
import time

import pytest

from rigs.loads import BURN, states
from rigs.running import MIB, REMORAPY, Output, python, remorapy, wait_until


@pytest.fixture
def process():
    """Has used a second of CPU already. Each line of input makes a child use half a second."""
    code = """
        import os, time
        block = b"x" * (100 << 20)
        while time.process_time() < 1: pass
        print(flush=True)
        for line in open(0):
            if not os.fork():
                while time.process_time() < 0.5: pass
                os._exit(0)
            os.wait(); print(flush=True)
    """
    with subprocess.Popen(python(code), stdin=-1, stdout=-1, bufsize=0) as started:
        started.stdout.readline()
        yield started


@pytest.mark.parametrize("end", ["it exits", "Ctrl-C"])
def test_only_what_it_does_from_now_on_counts(process, end):
    command = [REMORAPY, "attach", "--pid", str(process.pid), "-p", "0.1", "-o", "out"]
    attach = subprocess.Popen(command, stderr=subprocess.PIPE)
    assert b"recording" in attach.stderr.readline()
    process.stdin.write(b"\n")
    process.stdout.readline()
    time.sleep(0.5)
    attach.send_signal(signal.SIGINT) if end == "Ctrl-C" else process.stdin.close()
    assert b"(attached)" in attach.communicate()[1]
    summary = Output("out").summary
    assert (attach.returncode, summary["complete"], summary["exit_code"]) == (0, True, None)
    assert summary["cpu_s"] == pytest.approx(0.5, abs=0.1)
    assert summary["memory_peak_bytes"] == pytest.approx(105 * MIB, rel=0.1)
    assert process.poll() == (None if end == "Ctrl-C" else 0)


def test_a_number_of_samples(process):
    result = remorapy("attach", "--pid", process.pid, "--samples", 3)
    assert result.summary["elapsed_s"] >= 1.8
    assert result.node["samples"] in (3, 4)  # one more if we are slow to stop
    assert process.poll() is None


def test_what_cannot_be_attached_to(cluster):
    assert remorapy("attach", "--pid", 2**22 + 1).warnings == [
        f"remorapy: there is no process {2**22 + 1}"
    ]
    assert "another user" in cluster.run("remorapy", "attach", "--pid", "1").stderr
    assert "Invalid job id" in cluster.run("remorapy", "attach", "--job", "9999").stderr
    held = cluster.submit("true", "--hold")
    assert "is pending" in cluster.run("remorapy", "attach", "--job", held).stderr


def test_a_slurm_job_on_all_its_nodes_until_it_ends(cluster):
    cluster.write("burn", BURN)
    ranks = (
        "./burn 0.7; until [ -e out/nodes/$(hostname).spool ]; do sleep 0.2; done; ./burn 1 80 1.5"
    )
    job_id = cluster.submit(f"srun sh -c '{ranks}'", "-N2")
    wait_until(lambda: len(list(cluster.cwd.glob("up.*"))) == 2)
    done = cluster.run("remorapy", "attach", "--job", job_id, "-o", "out", "-p", "0.2")
    output = Output(cluster.cwd / "out")
    assert states(output) == {"n1": "ok", "n2": "ok"}, done.stderr
    for node in output.summary["nodes"].values():
        assert node["cpu_s"] == pytest.approx(1.05, abs=0.2)
        assert node["memory_peak_bytes"] == pytest.approx(85 * MIB, rel=0.15)
    assert cluster.wait(job_id).returncode == 0
