"""Whole allocations on real Slurm: starting agents, attribution and aggregation."""

import re
import sys

import pytest
from pytest import approx

from rigs.loads import BURN, states, used_s
from rigs.running import MIB, ROOT, Output, need, wait_until

ALL_OK = {"n1": "ok", "n2": "ok", "n3": "ok"}


@pytest.fixture(autouse=True)
def _burn(cluster):
    cluster.write("burn", BURN)


def test_every_node_is_monitored_and_ranks_shorter_than_a_period_count(cluster):
    script = "srun ./burn 0.5; rm used; remorapy -p 30 srun ./burn 1 200"
    result = cluster.job(script, "-N3", "--mem=500M", "-t10")
    summary = result.summary
    assert (result.returncode, result.warnings, states(result)) == (0, [], ALL_OK)
    assert result.text in result.stdout
    assert (summary["aggregation"], summary["basis"]["cpu"]) == ("mpi", "exact")
    for name, node in summary["nodes"].items():
        assert node["cpu_s"] == approx(used_s(cluster, name), abs=0.15)
        assert node["memory_peak_bytes"] == approx(204 * MIB, rel=0.05)
        assert node["memory_limit_bytes"] == 500 * MIB
    assert summary["basis"]["io"] == "lower bound"
    assert summary["request"]["time_limit_s"] == 600

    for path in result.directory.glob("remora_summary.*"):
        path.unlink()
    assert cluster.run("remorapy", "report", summary["job_id"]).returncode == 0
    assert Output(result.directory).summary == summary | {"aggregation": "files"}


@pytest.mark.parametrize("library", ["Open MPI", "MPICH"])
def test_a_real_mpi_program_under_mpirun(cluster, library):
    need("orterun")
    cluster.write("heat.py", (ROOT / "slurm/heat.py").read_text())
    script = f"remorapy -p 0.2 mpiexec -n 3 {sys.executable} heat.py 1"
    if library == "Open MPI":
        script = script.replace("mpiexec", "/usr/bin/mpirun --bind-to none")
        script = f"export MPI4PY_LIBMPI=libmpi.so.40 REMORA_VERBOSE=1; {script}"
    result = cluster.job(script, "-N3", "--mem=600M")
    assert "steps on 3 ranks" in result.stdout
    assert (states(result), result.summary["aggregation"]) == (ALL_OK, "mpi"), result.stdout
    for rank, node in enumerate(result.job.nodes):
        ranked = [row for row in node.table("processes") if row["rank"] is not None]
        assert [(row["name"][:6], row["rank"]) for row in ranked] == [("python", rank)]


def test_the_users_steps_are_neither_blocked_nor_moved(cluster):
    cluster.write(
        "steps",
        """\
        #!/bin/bash
        show='echo $0 $SLURM_PROCID $(hostname) $(grep Cpus_allowed_list /proc/self/status) $CUDA_VISIBLE_DEVICES'
        srun sh -c "$show" plain
        srun --exclusive -n4 sh -c "$show" exclusive
        srun --exact -N1 -n1 sh -c "$show" exact
        srun --export=NONE /bin/sh -c "$show" bare
        for n in 1 2 3 4; do
            srun --exact -N1 -n1 --mem=100M sh -c "touch $1.$n; until [ \\$(ls $1.* | wc -l) = 4 ]; do sleep 0.1; done" &
        done
        wait
        """,  # noqa: E501
    )
    script = "./steps a | sort >plain; remorapy ./steps b | sort >wrapped"
    result = cluster.job(script, "-N2", "-n4", "--ntasks-per-node=2", "--gpus-per-task=1")
    plain, wrapped = ((cluster.cwd / name).read_text() for name in ("plain", "wrapped"))
    assert len(plain.splitlines()) == 13
    assert wrapped == plain
    assert result.summary["complete"]


def test_agents_see_all_gpus_of_an_uneven_allocation(cluster):
    cluster.write(
        "show",
        """\
        #!/bin/bash
        for pid in $(pgrep -f '^[^ ]*python.* _agent$'); do
            echo "$(hostname) $(grep -z ^CUDA_VISIBLE_DEVICES /proc/$pid/environ | tr -d '\\0')"
        done | grep CUDA
        """,
    )
    result = cluster.job("remorapy srun ./show", "-N2", "-n3", "--gpus-per-task=1")
    assert set(re.findall(r"^n\d CUDA.*", result.stdout, re.M)) == {
        "n1 CUDA_VISIBLE_DEVICES=0,1",
        "n2 CUDA_VISIBLE_DEVICES=0",
    }
    assert result.summary["request"]["gpus"] == 3


def test_ranks_without_the_environment_are_found(cluster):
    result = cluster.job("remorapy -p 0.2 srun --export=NONE ./burn 0.3 0 1", "-N2")
    for node in result.job.nodes:
        assert "burn" in [row["name"] for row in node.table("processes")]


def test_work_beside_the_command_is_not_counted(cluster):
    other = cluster.submit("./burn 3 100 60", "-wn2", "--mem=300M")
    script = """
        srun --overlap ./burn 1.5 100 1 &
        remorapy -p 0.2 srun --overlap sh -c 'sleep 1; ./burn 0.4 0 1.5'
        wait
    """
    result = cluster.job(script, "-wn[1-2]", "--mem=400M")
    cluster.run("scancel", other)
    assert result.summary["basis"]["cpu"] == "lower bound"
    assert "at least" in result.text
    for node in result.summary["nodes"].values():
        assert node["cpu_s"] == approx(0.42, abs=0.12)
        assert node["memory_peak_bytes"] < 30 * MIB


def test_ranks_started_by_ssh_give_node_wide_figures(cluster):
    result = cluster.job("remorapy -p 0.2 ssh n2 $PWD/burn 1 0 1", "-wn[1-2]")
    node = result.summary["nodes"]["n2"]
    assert node["basis"]["cpu"] == "node-wide"
    assert node["cpu_s"] > 0.9
    assert "node-wide on n2" in result.text


def test_a_heterogeneous_job(cluster):
    script = "remorapy -p 0.2 srun ./burn 0.3 0 0.5 : ./burn 0.6 0 0.5"
    result = cluster.job(script, "-wn1", ":", "-wn[2-3]", "-N2")
    assert (result.warnings, states(result)) == ([], ALL_OK)
    assert result.summary["cpu_s"] == approx(used_s(cluster), abs=0.4)


def test_a_requeued_job_keeps_both_records(cluster):
    script = 'remorapy ./burn 0 0 "$(( SLURM_RESTART_COUNT ? 0 : 100 ))"'
    job_id = cluster.submit(script, "--requeue", "--open-mode=append")
    wait_until(lambda: list(cluster.cwd.glob("up.*")))
    cluster.root("login", "scontrol", "requeue", job_id)
    wait_until(lambda: "PD" in cluster.run("squeue", "-j", job_id).stdout)
    cluster.root("login", "scontrol", "update", f"job={job_id}", "starttime=now")
    first = cluster.wait(job_id)
    assert not first.summary["complete"]
    assert Output(f"{first.directory}-2").summary["complete"]


def test_salloc_leaves_the_login_host_out(cluster):
    done = cluster.run("salloc", "-wn[2-3]", "remorapy", "-o", "out", "srun", "./burn", "0.5")
    output = Output(cluster.cwd / "out")
    assert (done.returncode, states(output)) == (0, {"n2": "ok", "n3": "ok"})
    assert output.summary["cpu_s"] == approx(used_s(cluster), abs=0.25)


@pytest.mark.parametrize("code", [0, 5])
def test_the_wrapper_inside_srun_gives_one_report(cluster, code):
    rank = f"./burn 0.4 20 $SLURM_LOCALID; exit $(( SLURM_PROCID == 3 ? {code} : 0 ))"
    result = cluster.job(f"srun remorapy -p 0.2 sh -c '{rank}'", "-N2", "--ntasks-per-node=2")
    assert [path.name for path in cluster.cwd.glob("remora_*")] == [result.directory.name]
    assert result.stdout.count("REMORAPY SUMMARY") == 1
    summary = result.summary
    assert (result.returncode, summary["exit_code"], summary["complete"]) == (code, code, True)
    assert summary["aggregation"] == "files"
    assert summary["cpu_s"] == approx(used_s(cluster), abs=0.1)


@pytest.mark.parametrize(
    "setting",
    [
        "REMORA_MPI_LAUNCH=off",
        "MPI4PY_LIBMPI=/missing/libmpi.so",
        "REMORA_MPI_LAUNCH='srun --overlap --mpi=none'",
        "REMORA_MPI_LAUNCH='sh -c \"sleep 100\"'",
    ],
    ids=["off", "missing", "mismatched", "hanging"],
)
def test_without_mpi_the_files_give_the_report(cluster, setting):
    result = cluster.job(f"{setting} remorapy srun ./burn 0.1", "-N3")
    assert (result.warnings, states(result)) == ([], ALL_OK)
    assert result.summary["aggregation"] == "files"


@pytest.mark.parametrize(("launch", "aggregation"), [("auto", "mpi"), ("off", "files")])
def test_no_shared_file_system_is_needed(cluster, launch, aggregation):
    script = f"""
        REMORA_MPI_LAUNCH={launch} remorapy -o /var/tmp/out$SLURM_JOB_ID srun ./burn 0.2
        cp -r /var/tmp/out$SLURM_JOB_ID remora_$SLURM_JOB_ID
    """
    result = cluster.job(script, "-N3")
    assert (states(result), result.summary["aggregation"]) == (ALL_OK, aggregation)
    assert result.summary["nodes"]["n3"]["samples_left_in"].startswith("/var/tmp/remora_")


def test_spools_stay_on_local_disk_and_results_come_back(cluster):
    script = """
        export REMORA_TMPDIR=/var/tmp/spools
        remorapy srun sh -c 'ls remora_*/nodes /var/tmp/spools/*/nodes'
        srun find /var/tmp/spools -mindepth 1 >left
    """
    result = cluster.job(script, "-N3")
    assert result.stdout.count(".spool") == 3
    assert (cluster.cwd / "left").read_text() == ""
    assert states(result) == ALL_OK
    assert len(list(result.directory.glob("nodes/*.h5"))) == 3
