"""`--mpi-stats` on programs whose calls and waits are known."""

import os
import re
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from remorapy.shims.mpi_table import FUNCTIONS
from rigs.mpi_programs import (
    COMPILERS,
    LAUNCHERS,
    LIBRARIES,
    SOURCES,
    build,
    counts,
    known,
    on_two_ranks,
    share_the_cache,
    timed,
)
from rigs.running import BIN, REMORAPY, Output, python, remorapy

EACH_KIND = {
    "Irecv": (20, None),
    "Isend": (20, 16000),
    "Waitall": (20, None),
    "Test": (2, None),
    "Send": (2, 0),
    "Allreduce": (2, 16),
    "Gather": (2, 32),
    "Gatherv": (2, 32),
    "Scatterv": (2, 32),
    "Allgather": (2, 16),
    "Alltoall": (2, 112),
    "Alltoallv": (2, 64),
    "Win_allocate": (2, None),
    "Win_fence": (4, None),
    "Put": (2, 800),
    "Win_free": (2, None),
    "File_open": (2, None),
    "File_write_at_all": (2, 16000),
    "File_close": (2, None),
    "Comm_split": (2, None),
    "Intercomm_create": (2, None),
    "Scatter": (2, None),
    "Ssend": (2, 0),
}


def test_the_table_agrees_with_the_prototypes_of_mpi():
    header = (BIN.parent / "include/mpi_proto.h").read_text()
    prototypes = dict(re.findall(r"^int (MPI_\w+)\((.*?)\)", header, re.M | re.S))
    scalar, array = r"int \w*count$", r"int \w+counts\[\]$"
    expected = {"count": scalar, "each": scalar, "own": array, "all": array}
    expected |= {"type": r"MPI_Datatype \w+$", "peer": r"int (dest|root|target_rank)$"}
    expected |= {"comm": r"MPI_Comm comm$"}
    for name, _, count, roles in FUNCTIONS:
        arguments = prototypes[name].split(",")
        assert len(arguments) == count, name
        assert prototypes[name].count("char *") == roles.get("strings", 0), name
        for role in roles.keys() - {"strings"}:
            pattern = expected[role.removeprefix("root_")]
            assert re.search(pattern, arguments[roles[role] - 1]), (name, role)


@pytest.mark.parametrize("library", LIBRARIES)
def test_counts_and_bytes_are_exact(library):
    result = on_two_ranks(library, known(library), "kinds")
    assert result.stdout == "sum 3\n" * 2
    assert counts(result) == EACH_KIND
    sent = [row for row in result.summary["mpi"]["sizes"] if row["kind"] == "point-to-point"]
    assert [(row["from_bytes"], row["to_bytes"], row["count"]) for row in sent] == [(512, 1023, 20)]
    assert result.job.total("mpi.calls") == pytest.approx(sum(n for n, _ in EACH_KIND.values()))


def test_cpp_and_the_exports():
    program = build("mpicxx.openmpi", "known", "-x", "c++", SOURCES / "known.c", "-pthread")
    result = on_two_ranks("Open MPI", program, "kinds")
    assert counts(result) == EACH_KIND
    assert remorapy("export", result.directory, "--format", "sqlite", "-o", "db").returncode == 0
    query = "SELECT rank, count, bytes FROM mpi_rank_calls WHERE function = 'MPI_Gatherv'"
    assert sqlite3.connect("db").execute(query).fetchall() == [(0, 1, 12), (1, 1, 20)]


@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_fortran(binding):
    options = f"-D{binding}", "-w", "-fallow-argument-mismatch"
    program = build("mpifort.openmpi", "known", *options, SOURCES / "known.F90")
    result = on_two_ranks("Open MPI", program)
    assert (result.stdout, Path("named").exists()) == ("sum 2\n" * 2, True)
    files = {"File_open": (2, None), "File_close": (2, None)}
    data = {"Sendrecv": (20, 16000), "Allreduce": (2, 48), "Allgatherv": (2, 40)}
    assert counts(result) == files | data


@pytest.mark.parametrize("library", LIBRARIES)
def test_mpi4py_which_loads_mpi_late_and_looks_for_mpi_4(library):
    program = python("""
        from array import array
        from mpi4py import MPI
        world, data = MPI.COMM_WORLD, array("d", [1] * 10)
        for _ in range(5):
            world.Allreduce(MPI.IN_PLACE, data)
        world.Allgatherv(MPI.IN_PLACE, [data, [3, 4]])
        assert data[0] == 32
    """)
    chosen = {"MPI4PY_LIBMPI": "libmpi.so.40"} if library == "Open MPI" else {}
    result = on_two_ranks(library, *program, env=chosen)
    assert counts(result) == {"Allreduce": (10, 800), "Allgatherv": (2, 56)}


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-no-pie"])
def test_large_counts_however_the_program_is_linked(binding):
    source = """
        #include <mpi.h>
        int main(void) {
            MPI_Init(0, 0);
            MPI_Bcast_c(MPI_BOTTOM, 0, MPI_BYTE, 0, MPI_COMM_WORLD);
            MPI_Bcast_c(main, 5000000000, MPI_BYTE, 0, MPI_COMM_WORLD); /* alone: none moves */
            return MPI_Finalize();
        }
    """
    program = build(COMPILERS["MPICH"], "large", binding, source=source)
    assert counts(timed(program)) == {"Bcast": (2, 5_000_000_000)}


def check_the_wait(result, lines):
    """Against the ranks' own clocks."""
    inside_s, elapsed_s = map(sum, zip(*(map(float, line.split()) for line in lines), strict=True))
    mpi = result.summary["mpi"]
    assert mpi["time_fraction"] == pytest.approx(inside_s / elapsed_s, abs=0.02)
    assert counts(result) == {"Barrier": (10 * len(lines), None)}
    assert mpi["waiting"]["awaited"] == "rank 0"
    assert re.search(r"^ MPI Communication Time +: \[.*\] \d+% on \d ranks$", result.text, re.M)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_known_wait(library):
    result = timed("-p", 0.05, *LAUNCHERS[library], "-n", 2, known(library), "wait")
    check_the_wait(result, result.stdout.splitlines())
    assert "mpi-wait-imbalance" in result.findings
    assert result.job.total("mpi.time") == pytest.approx(result.summary["mpi"]["time_s"], rel=0.02)


@pytest.mark.parametrize(
    ("library", "launcher"),
    [("MPICH", "srun --mpi=pmi2"), ("Open MPI", "mpirun.openmpi --bind-to none --mca pml ob1")],
)
def test_on_the_cluster(cluster, library, launcher):
    program = known(library, cluster.cwd / "known")
    share_the_cache(cluster)
    script = f"XDG_CACHE_HOME=$PWD remorapy --mpi-stats --no-html {launcher} {program} wait >out"
    result = cluster.job(script, "-N3", "--ntasks-per-node=1")
    check_the_wait(result, (cluster.cwd / "out").read_text().splitlines())
    assert [row["node"] for row in result.summary["mpi"]["by_rank"]] == ["n1", "n2", "n3"]
    assert result.job.run.id not in cluster.root("n2", "ls", "/dev/shm").stdout


def test_a_killed_job_keeps_its_counts_and_the_call_it_hung_in():
    command = [REMORAPY, "--mpi-stats", "--no-html", "-p", "0.1", "-o", "out", *LAUNCHERS["MPICH"]]
    command += ["-n", "2", known("MPICH"), "deadlock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        pids = [int(job.stdout.readline()) for _ in range(2)]
        time.sleep(1.5)
        os.kill(pids[0], signal.SIGKILL)
        job.communicate()
    result = Output("out")
    assert counts(result) == {"Barrier": (14, None), "Recv": (2, None)}
    assert 1 < result.summary["mpi"]["calls"]["MPI_Recv"]["time_s"] < 2 * result.job.elapsed_s
    assert result.summary["mpi"]["time_fraction"] > 0.9


def test_threads_count_once_and_a_forked_child_not_at_all():
    result = timed(known("MPICH"), "threads")
    mpi = result.summary["mpi"]
    assert counts(result) == {"Send": (200_000, 0)}
    assert mpi["threaded"]
    assert 0 < mpi["time_s"] < mpi["elapsed_s"]


def test_a_jump_out_of_an_error_handler_stops_the_clock():
    result = timed(known("MPICH"), "jump")
    assert counts(result) == {"Send": (1, 0), "Barrier": (1, None)}
    assert result.summary["mpi"]["elapsed_s"] - result.summary["mpi"]["time_s"] >= 0.5
