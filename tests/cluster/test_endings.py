"""Jobs that end badly, in ordinary batch scripts, still leave a summary."""

import os

import pytest

from remorapy import messages
from remorapy.agent import channel
from remorapy.launcher.fleet import Fleet
from remorapy.launcher.links import Route, spawn
from rigs.cluster import Cluster
from rigs.loads import BURN, states
from rigs.running import Output, wait_until


def started(cluster, script, nodes, *options):
    cluster.write("burn", BURN)
    job_id = cluster.submit(script, f"-N{nodes}", *options)
    wait_until(lambda: len(list(cluster.cwd.glob("up.*"))) == nodes)
    return job_id


def agent_pid(cluster, node):
    pids = cluster.root(node, "pgrep", "-u", "hpc", "-f", "^[^ ]*python.* _agent$").stdout.split()
    (pid,) = pids
    return pid


def test_a_time_limit(cluster):
    job_id = started(cluster, "remorapy srun ./burn 0.2 0 200; echo next", 2, "-t1")
    result = cluster.wait(job_id)
    assert result.stdout.count("REMORAPY SUMMARY") == 1, result.stdout
    assert (result.summary["cause"], result.summary["complete"]) == ("time limit", False)
    assert "time limit" in result.text


@pytest.mark.parametrize(
    ("script", "nodes"),
    [
        ("remorapy ./burn 0.3 50 100; echo next", 1),
        ("remorapy srun ./burn 0.3 50 100; echo next", 3),
        ("exec remorapy srun ./burn 0.3 50 100", 2),
    ],
)
def test_scancel(cluster, script, nodes):
    job_id = started(cluster, script, nodes)
    cluster.run("scancel", job_id)
    result = cluster.wait(job_id)
    assert result.summary["cause"] == "cancelled", result.stdout
    assert result.stdout.count("REMORAPY SUMMARY") == 1
    for node in result.summary["nodes"].values():
        assert node["cpu_s"] > 0.25
        # It may have been cancelled before any sample saw it hold all of its 50 MiB.
        assert 25 << 20 < node["memory_peak_bytes"] < 100 << 20
        assert node["memory_peak_upper_bytes"] > 50 << 20
    assert (result.directory / "remora_summary.html").exists()


def test_a_signal_to_every_step_leaves_the_agents_running(cluster):
    script = (
        'remorapy srun sh -c \'trap "echo got it" USR1; (trap "" USR1; ./burn 0 0 3) & wait; wait\''
    )
    job_id = started(cluster, script, 2)
    cluster.run("scancel", "--signal=USR1", job_id)
    result = cluster.wait(job_id)
    assert result.stdout.count("got it\n") == 2
    assert result.summary["complete"]


@pytest.mark.parametrize("launch", ["", "srun"])
def test_out_of_memory(cluster, launch):
    cluster.write("burn", BURN)
    result = cluster.job(f"remorapy {launch} ./burn 0 900", "-N2", "--mem=400M")
    assert result.summary["exit_code"] != 0
    assert "out of memory" in result.summary["cause"]
    assert "n1" in result.summary["cause_nodes"]
    assert "out of memory" in result.stdout


def test_a_full_page_cache_is_not_out_of_memory(cluster):
    fill = "dd if=/dev/zero of=big bs=1M count=500 status=none; sleep 0.3; rm big"
    summary = cluster.job(f"remorapy -p 0.1 sh -c '{fill}; exit 1'", "--mem=300M").summary
    assert (summary["exit_code"], summary["cause"]) == (1, None)
    assert summary["memory_peak_bytes"] < 60 << 20


def test_a_killed_agent(cluster):
    job_id = started(
        cluster, "remorapy srun sh -c './burn 0; until [ -e go ]; do sleep 0.1; done'", 3
    )
    cluster.root("n2", "kill", "-KILL", agent_pid(cluster, "n2"))
    (cluster.cwd / "go").touch()
    result = cluster.wait(job_id)
    assert (result.returncode, len(result.warnings)) == (0, 1)
    assert states(result) == {"n1": "ok", "n2": "partial", "n3": "ok"}
    assert "partial: n2" in result.text


def test_a_slow_node_joins_late_and_a_dead_one_hangs_nothing():
    cluster = Cluster()
    try:
        cluster.fresh_directory()
        script = """
            touch waiting; until [ -e stopped ]; do sleep 0.1; done
            remorapy -p 0.2 sh -c 'touch began; until [ -e go ]; do sleep 0.1; done'
        """
        job_id = cluster.submit(script, "-N3", "--no-kill")
        wait_until((cluster.cwd / "waiting").exists)
        slurmd = cluster.root("n3", "pgrep", "-x", "slurmd").stdout.strip()
        cluster.root("n3", "kill", "-STOP", slurmd)
        (cluster.cwd / "stopped").touch()
        wait_until((cluster.cwd / "began").exists)
        cluster.root("n3", "kill", "-CONT", slurmd)
        spool = cluster.cwd / f"remora_{job_id}/nodes/n3.spool"
        wait_until(lambda: spool.exists() and spool.stat().st_size > 20_000)

        # Stopped processes answer nothing, like those of a node that has lost power.
        frozen = [agent_pid(cluster, "n2"), *cluster.root("n2", "pgrep", "slurm").stdout.split()]
        cluster.root("n2", "kill", "-STOP", *frozen)
        (cluster.cwd / "go").touch()
        log = cluster.cwd / f"slurm-{job_id}.out"
        wait_until(lambda: "HTML Report" in log.read_text())
        output = Output(spool.parent.parent)
        assert states(output) == {"n1": "ok", "n2": "partial", "n3": "ok"}
        assert output.summary["exit_code"] == 0
        n1, _, n3 = output.job.nodes
        assert n3.first_s > 0
        assert n3.last_s == pytest.approx(n1.last_s, abs=0.5)
    finally:
        cluster.close()


@pytest.mark.parametrize(
    ("says", "warning"),
    [
        (b"srun: error: n[2-3]: tasks 1-2: Killed\n", "on n[2-3] (Killed)"),
        (b"".join(channel.encode("n2", "failed", "MemoryError")), "on n2 (MemoryError)"),
    ],
    ids=["srun names several", "an agent names its failure"],
)
def test_dead_agents_are_missed_at_once_even_before_the_first_is_up(
    says, warning, capfd, monkeypatch
):
    monkeypatch.setattr(messages, "_said", set())
    nodes, ready = ["n1", "n2", "n3"], b"".join(channel.encode("n1", "ready"))
    fleet = Fleet([Route(nodes, [lambda: spawn(["cat"], {}, nodes, says + ready)])])
    wait_until(lambda: fleet.listen(0) or fleet.ready)
    fleet.close()
    os.waitpid(*fleet.pids, 0)
    assert warning in capfd.readouterr().err
    assert "n2" in fleet.lost


@pytest.mark.parametrize("line", ["exec remorapy", "srun -n2 remorapy"])
def test_a_cancelled_job_that_ignores_term_until_it_is_killed(cluster, line):
    job_id = started(cluster, f"{line} sh -c 'trap \"\" TERM; ./burn 0.3 0 100'", 1, "-n2")
    cluster.run("scancel", job_id)
    summary = cluster.wait(job_id).summary
    assert (summary["cause"], summary["complete"]) == ("cancelled", False)
    assert summary["cpu_s"] > 0.25
