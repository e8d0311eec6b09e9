"""--profile with the real perf."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pytest import approx

from rigs.running import REMORAPY, ROOT, Output, need, python, remorapy, unavailable, wait_until

PROFILE = ("--profile", "--no-html")


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    need("perf", "gcc")
    path = tmp_path_factory.mktemp("bin (1)") / "hot"
    subprocess.run(["gcc", "-O1", "-pthread", "-o", path, ROOT / "tests/rigs/hot.c"], check=True)
    return path


def by_name(result):
    return {function["name"]: function for function in result.summary["hot_functions"]}


def assert_three_to_one(result, processes=1):
    took = [list(map(float, pair)) for pair in re.findall(r"took (\S+) (\S+)", result.stdout)]
    major_s, minor_s = map(sum, zip(*took, strict=True))
    major, minor = result.summary["hot_functions"][:2]
    assert (len(took), major["name"], minor["name"]) == (processes, "major", "minor")
    share = major["cpu_s"] / (major["cpu_s"] + minor["cpu_s"])
    assert share == approx(major_s / (major_s + minor_s), abs=0.05)
    assert 0.5 * major_s < major["cpu_s"] < 1.1 * major_s  # attaching takes a moment
    assert major["busiest_thread_s"] == approx(major["cpu_s"] / processes, rel=0.35)


def wrap_perf(monkeypatch, script):
    """Puts a shell script first on the PATH. In it, $perf is the real one."""
    Path("path").mkdir()
    Path("path/perf").write_text(f"#!/bin/bash\nperf={shutil.which('perf')}\n{script}\n")
    Path("path/perf").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('path').resolve()}:{os.environ['PATH']}")


def test_a_known_load_is_split_right_and_nothing_is_left_behind(hot):
    Path("home").mkdir()
    Path("home/.perfconfig").write_text("[call-graph]\nrecord-mode = fp\n")
    result = remorapy(*PROFILE, hot, 2.5, env={"HOME": os.path.abspath("home")})
    assert (result.returncode, result.warnings) == (0, [])
    assert_three_to_one(result)
    assert by_name(result)["major"]["library"] == "hot"
    assert by_name(result)["major"]["fraction"] == approx(0.75, abs=0.05)
    assert re.search(r"^ major +hot +\d\d% ", result.text, re.M)
    assert os.listdir("home") == [".perfconfig"]
    assert [row["name"] for row in result.job.nodes[0].table("processes")] == ["hot"]
    assert result.summary["cpu_s"] == approx(sum(map(float, result.stdout.split()[1:])), abs=0.05)

    assert remorapy("export", result.directory, "--format", "sqlite", "-o", "db").returncode == 0
    for table, column in (("hot_functions", "cpu_s"), ("node_functions", "cpu_ns / 1e9")):
        query = f"SELECT {column} FROM {table} WHERE name = 'major'"
        assert sqlite3.connect("db").execute(query).fetchall() == [
            (approx(by_name(result)["major"]["cpu_s"]),)
        ]


def test_processes_shorter_than_a_period_and_their_late_threads_count(hot):
    script = 'sleep 1; for n in 1 2 3 4; do "$0" 0.4 late; done'
    assert_three_to_one(remorapy(*PROFILE, "-p", 30, "sh", "-c", script, hot), processes=4)


@pytest.mark.parametrize(
    "limits",
    ["p._MOST_COPIED = 0", "p._MOST_COPIED, p._MOST_THREADS = 0, 1", "p._RENEW_S = 0.9"],
    ids=["many CPUs", "many threads", "a long run"],
)
def test_a_new_session_takes_over_and_counts_nothing_twice(hot, limits):
    code = f"import remorapy.cli as c, remorapy.collect.perf.profiler as p; {limits}; c.main()"
    command = [sys.executable, "-Ic", code, *PROFILE, "-o", "out", hot, "3", "late"]
    subprocess.run(command, check=True, capture_output=True)
    functions = by_name(Output("out"))
    assert 0.5 < functions["major"]["cpu_s"] < 2.4  # of 2.25; attaching is slow under load
    if "THREADS" in limits:  # the first thread stays the busiest
        assert "minor" not in functions
    else:
        assert 0 < functions["minor"]["cpu_s"] < 0.85


def test_ranks_under_srun_as_an_ordinary_user(cluster, hot):
    shutil.copy(hot, cluster.cwd)
    script = "remorapy --profile --no-html sh -c 'sleep 1; srun ./hot 1.5'"
    result = cluster.job(script, "-N2", "-n3", "--mem=500M")
    assert (result.returncode, result.warnings) == (0, [])
    assert_three_to_one(result, processes=3)
    assert result.summary["profile"]["nodes"] == 2
    assert result.summary["cpu_s"] == approx(3 * 1.5, abs=0.4)  # without perf's


def test_a_cancelled_job_keeps_its_profile(cluster, hot):
    shutil.copy(hot, cluster.cwd)
    script = "remorapy --profile --no-html srun sh -c './hot 1.2; touch done; sleep 100'"
    job_id = cluster.submit(script, "--mem=500M")
    wait_until((cluster.cwd / "done").exists)
    cluster.run("scancel", job_id)
    assert_three_to_one(cluster.wait(job_id))


def test_time_is_split_between_mpi_openmp_and_math():
    need("perf", "gcc")
    Path("spin.c").write_text(
        "#include <omp.h>\n#include <unistd.h>\nint main(void) {\n"
        "#pragma omp parallel num_threads(2)\nif (omp_get_thread_num()) usleep(1500000);\n}\n"
    )
    subprocess.run(["gcc", "-fopenmp", "-o", "spin", "spin.c"], check=True)
    ranks = """
        import time
        from mpi4py import MPI
        import numpy
        if MPI.COMM_WORLD.rank:
            a, began = numpy.ones((400, 400)), time.process_time()
            while time.process_time() < began + 0.7:
                a @ a
        MPI.COMM_WORLD.Barrier()
    """
    env = {"OMP_WAIT_POLICY": "active", "OPENBLAS_NUM_THREADS": "1"}
    script = './spin; mpiexec -n 2 "$@"'
    result = remorapy(*PROFILE, "sh", "-c", script, "sh", *python(ranks), env=env)
    profile = result.summary["profile"]
    seconds = {kind: share * profile["sampled_cpu_s"] for kind, share in profile["kinds"].items()}
    assert seconds["math"] == approx(0.7, abs=0.2)
    assert min(seconds["mpi"], seconds["openmp"]) > 0.02
    assert sum(profile["kinds"].values()) == approx(1)


def test_counters_go_through_the_real_perf_with_clocks_standing_in(hot, monkeypatch):
    """Every event then counts alike, so each rate is 1. This CPU has no LLC events."""
    wrap_perf(
        monkeypatch,
        r"""
        if [ $3 = stat ]; then
            for e in ${6//,/ }; do
                [[ $e = LLC* ]] && echo "<not supported>,,$e,0,100.00,," || echo "7,,$e,9,100.00,,"
            done >&2
            exit
        fi
        exec $perf $(sed -E 's/[A-Za-z1-]+\/name/cpu-clock\/name/g' <<<"$*")
        """,
    )
    lcpi = by_name(remorapy(*PROFILE, hot, 3.2))["major"]["lcpi"]
    expected = {"overall": 1, "data": 3.5, "tlb": 80, "branch": 13}
    assert {key: lcpi[key] for key in expected} == approx(expected, rel=0.1)
    assert lcpi["left_out"] == ["L2 hits", "L3 hits", "last-level misses"]


def test_counters_that_count_but_cannot_sample_leave_the_hot_functions(hot, monkeypatch):
    wrap_perf(
        monkeypatch,
        """
        [ $3 = stat ] && { for e in ${6//,/ }; do echo "7,,$e,9,100.00,,"; done >&2; exit; }
        [[ $* = *instructions* ]] && { printf 'Error:\\nno overflow interrupts\\n' >&2; exit 255; }
        exec $perf "$@"
        """,
    )
    result = remorapy(*PROFILE, hot, 1.5)
    (warning,) = result.warnings
    assert re.fullmatch(r"remorapy: no LCPI on \S+: perf says: no overflow interrupts", warning)
    assert result.summary["hot_functions"][0]["name"] == "major"


@pytest.mark.parametrize("works", ["never", "stat"])
def test_a_perf_that_fails_costs_one_line(monkeypatch, works):
    need("perf")
    wrap_perf(monkeypatch, f'[ $3 = {works} ] && exec $perf "$@"; echo "No way." >&2; exit 1')
    result = remorapy(*PROFILE, "-p", 0.2, "sh", "-c", "sleep 2; exit 7")
    assert result.returncode == 7
    assert [line.split(": ", 2)[2] for line in result.warnings] == ["perf says: No way."]
    assert "Profiled" not in result.text


def test_no_perf_costs_one_line(monkeypatch):
    Path("path").mkdir()
    for program in ("bash", "sh", "readlink", "dirname", "env"):
        Path("path", program).symlink_to(shutil.which(program))
    result = remorapy(*PROFILE, "sh", "-c", "exit 3", env={"PATH": os.path.abspath("path")})
    assert result.returncode == 3
    assert [line.split(": ", 2)[2] for line in result.warnings] == ["perf is not on the PATH"]


def test_perf_dies_with_its_agent_and_the_job_goes_on(hot):
    command = [REMORAPY, *PROFILE, "sh", "-c", "read line; exit 5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as launcher:

        def both():
            family = psutil.Process(launcher.pid).children(recursive=True)
            found = [p for p in family if "perf" in (p.as_dict(["name"])["name"] or "")]
            return found if len(found) == 2 else None

        programs = wait_until(lambda: ignoring(psutil.NoSuchProcess, both))
        for program in programs:
            assert program.environ()["DEBUGINFOD_URLS"] == ""
            program.suspend()  # it can't even notice a closed pipe
        programs[0].parent().kill()
        wait_until(lambda: not any(ignoring(psutil.NoSuchProcess, p.cmdline) for p in programs))
        launcher.communicate(b"\n")
    assert launcher.returncode == 5


def ignoring(error, call):
    try:
        return call()
    except error:
        return None


def test_a_file_that_a_container_replaces_gives_no_names(hot):
    need("unshare")
    if os.geteuid():
        unavailable("a mount namespace needs root")
    shutil.copy("/bin/sh", "app")
    script = 'mount --bind "$0" app && exec ./app 1.5'
    result = remorapy(*PROFILE, "unshare", "--mount", "sh", "-c", script, hot)
    top = result.summary["hot_functions"][0]
    assert (top["name"], top["library"]) == ("(unnamed)", "app")
