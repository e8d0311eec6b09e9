"""Agents over ssh: other schedulers, and lists of hosts."""

import pytest

from rigs.loads import BURN, states, used_s
from rigs.running import Output


@pytest.mark.parametrize(
    ("variables", "nodes", "directory"),
    [
        ("PBS_JOBID=77.server PBS_NODEFILE=hosts", "n1\nn1\nn2\nn3\n", "remora_77"),
        (
            "JOB_ID=78 PE_HOSTFILE=hosts",
            "n1 2 q@n1 UNDEFINED\nn2 1 q@n2 0,1\nn3 1 q U",
            "remora_78",
        ),
        ("LSB_JOBID=79 LSB_MCPU_HOSTS='n1 2 n2 1 n3 1'", "", "remora_79"),
    ],
    ids=["PBS", "SGE", "LSF"],
)
def test_other_schedulers(cluster, variables, nodes, directory):
    cluster.write("burn", BURN)
    cluster.write("hosts", nodes)
    job = "mpiexec -launcher ssh -hosts n1,n2,n3 -n 3 ./burn 0.4 0 1"
    remote = f"cd {cluster.cwd}; PATH=$PATH {variables} remorapy -p 0.2 {job}"
    done = cluster.run("sh", "-c", f'ssh n1 "{remote}"')
    assert done.returncode == 0, done.stderr
    output = Output(cluster.cwd / directory)
    assert states(output) == {"n1": "ok", "n2": "ok", "n3": "ok"}
    assert output.summary["aggregation"] == "mpi"
    # mpiexec and its ssh clients are the job's too.
    assert -0.05 < output.summary["cpu_s"] - used_s(cluster) < 0.6
    assert all(0.35 < output.summary["nodes"][name]["cpu_s"] < 0.6 for name in ("n2", "n3"))


def test_a_host_file_an_unreachable_host_and_a_talkative_tcsh(cluster):
    (cluster.cwd / "hosts").write_bytes(b"# mine\r\nn2 slots=4\r\n\r\nn3:4\r\nn2\r\nn9\r\n")
    cluster.write(
        "reach",
        """\
        #!/bin/bash
        [[ $1 == n9 ]] && { echo "no route to $1" >&2; exit 255; }
        printf 'Welcome!\\nno newline'
        exec ssh "$1" "tcsh -fc $(printf %q "$2")"
        """,
    )
    done = cluster.run(
        "REMORA_SSH=./reach", "remorapy", "-o", "o ut", "--hostfile=hosts", "sleep", "1"
    )
    assert done.returncode == 0
    assert "could not start an agent on n9 (no route to n9)" in done.stderr
    output = Output(cluster.cwd / "o ut")
    assert states(output) == {"n2": "ok", "n3": "ok", "n9": "missing"}
    assert output.summary["basis"]["cpu"] == "node-wide"
    assert output.summary["memory_peak_bytes"] > 0


def test_nodes_with_other_clocks_share_one_time_axis(cluster):
    """The agent on n3 runs in a time namespace whose clocks are a day ahead."""
    shift = "unshare -U --map-current-user -T --monotonic 86400 --boottime 86400 --fork"
    cluster.write("reach", f'#!/bin/sh\n[ $1 = n3 ] && exec ssh $1 "{shift} $2"\nexec ssh "$@"\n')
    settings = ["REMORA_SSH=./reach", "REMORA_MPI_LAUNCH=off"]
    cluster.run(*settings, "remorapy", "-o", "out", "--hosts", "n[2-3]", "sleep", "2")
    job = Output(cluster.cwd / "out").job
    assert [node.last_s for node in job.nodes] == pytest.approx([job.elapsed_s] * 2, abs=0.5)


def test_an_agent_that_starts_after_the_command_has_ended_records_nothing(cluster):
    wait = "until [ -e ended ]; do sleep 0.05; done; sleep 0.2"
    cluster.write("reach", f'#!/bin/sh\n[ $1 = n3 ] && {{ {wait}; }}\nexec ssh "$@"\n')
    command = ["remorapy", "-o", "out", "--hosts", "n[2-3]", "touch", "ended"]
    done = cluster.run("REMORA_SSH=./reach", *command)
    assert "could not start an agent on n3 (the command ended first)" in done.stderr
    assert states(Output(cluster.cwd / "out")) == {"n2": "ok", "n3": "missing"}
