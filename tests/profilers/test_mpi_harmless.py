"""`--mpi-stats` where it can't work, or is not alone: the job runs as it would without."""

import subprocess
from pathlib import Path

import pytest

from remorapy.shims.mpi_stats import library
from rigs.mpi_programs import (
    COMPILERS,
    LAUNCHERS,
    build,
    counts,
    known,
    on_two_ranks,
    share_the_cache,
    timed,
)
from rigs.running import BIN, python, remorapy

SENDS = {"Send": (50_000, 0), "Barrier": (1, None)}
TOOL = """
    #include <mpi.h>
    #include <stdio.h>
    int MPI_Barrier(MPI_Comm comm) { puts("the tool saw it"); return PMPI_Barrier(comm); }
"""
# As serial builds of solvers have it: MPI's names, with handles that no MPI would take.
STAND_IN = """
    int MPI_Init(int *argc, char ***argv) { return 0; }
    int MPI_Send(void *data, int count, int type, int to, int tag, int comm) { return type - 77; }
    void mpi_send_(void) {}
    int work(void) { mpi_send_(); return 42 + MPI_Init(0, 0) + MPI_Send(0, 1, 77, 0, 0, 0); }
"""


def shared(name, source, compiler="gcc"):
    return build(compiler, name, "-shared", "-fPIC", source=source)


def test_programs_without_mpi_and_what_stays_behind():
    main = 'int puts(const char *); int main(void) { return puts("ran") < 0; }'
    build("gcc", "static", "-static", source=main)
    build("gcc", "sanitized", "-fsanitize=address", source=main)
    script = "./static; ./sanitized; ASAN_OPTIONS= ./sanitized; echo $REMORA_RUN"
    result = timed("sh", "-ec", script)
    *lines, run = result.stdout.split()
    assert (lines, result.summary["mpi"]) == (["ran"] * 3, None)
    assert "no MPI_Init seen" in result.text
    assert list(Path("/dev/shm").glob(f"*{run}*")) == []


def test_the_library_asks_nothing_of_the_version_of_libc():
    shown = subprocess.run(["readelf", "-V", library()], capture_output=True, text=True, check=True)
    assert "GLIBC_2.3" not in shown.stdout


def test_a_serial_stand_in_is_not_mpi():
    code = f"import ctypes; print(ctypes.CDLL({shared('serial.so', STAND_IN)!r}).work())"
    result = timed(*python(code))
    assert (result.stdout, result.summary["mpi"]) == ("42\n", None)


def test_a_stand_in_and_a_real_mpi_in_one_process_each_get_their_own_calls():
    stand_in = shared("serial.so", STAND_IN)
    result = timed(
        *python(f"""
            import ctypes
            serial = ctypes.CDLL({stand_in!r})
            from mpi4py import MPI
            ctypes.CDLL({str(BIN.parent / "lib/libmpi.so.12")!r}, ctypes.RTLD_GLOBAL)
            MPI.COMM_WORLD.Barrier()
            print(serial.work())
        """)
    )
    assert (result.stdout, counts(result)["Barrier"]) == ("42\n", (1, None))


def test_two_mpis_in_one_job():
    steps = [[*LAUNCHERS[name], "-n", "1", known(name, name[0]), "sends"] for name in LAUNCHERS]
    result = timed("sh", "-ec", "; ".join(map(" ".join, steps)))
    assert counts(result) == {"Send": (100_000, 0), "Barrier": (2, None)}


def test_a_preloaded_tool_of_the_users_still_gets_its_calls():
    tool = shared("tool.so", TOOL, COMPILERS["MPICH"])
    result = timed(known("MPICH"), "sends", env={"LD_PRELOAD": tool})
    assert (result.stdout, counts(result)) == ("the tool saw it\n", SENDS)
    assert not result.summary["mpi"]["bypassed"]


def test_a_tool_that_comes_first_makes_the_time_a_lower_bound():
    tool = shared("tool.so", TOOL, COMPILERS["MPICH"])
    result = timed("sh", "-c", f"LD_PRELOAD={tool}:$LD_PRELOAD {known('MPICH')} sends")
    assert (result.stdout, list(counts(result))) == ("the tool saw it\n", ["Send"])
    assert "Another MPI profiler took calls first" in result.text


def test_a_rank_without_the_library_is_missed_aloud():
    script = f"test $PMI_RANK = 0 || unset LD_PRELOAD; exec {known('MPICH')} sends"
    result = on_two_ranks("MPICH", "sh", "-c", script)
    assert counts(result) == SENDS
    assert "Only 1 of 2 ranks were timed" in result.text


def test_a_full_dev_shm(cluster):
    """Full for the record, but not for MPI itself: a process alone needs no shared memory."""
    program = known("Open MPI", cluster.cwd / "known")
    share_the_cache(cluster)
    mounted = cluster.root("n1", "mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", "/dev/shm")
    assert mounted.returncode == 0, mounted.stderr
    try:
        result = cluster.job(
            f"""
            cat /dev/zero >/dev/shm/filler
            export XDG_CACHE_HOME=$PWD OMPI_MCA_btl=self OMPI_MCA_pml=ob1
            remorapy --mpi-stats --no-html srun --mpi=pmix {program} sends
            """,
            "-wn1",
        )
    finally:
        cluster.root("n1", "umount", "-l", "/dev/shm")
    assert (result.summary["exit_code"], result.summary["mpi"]) == (0, None), result.stdout
    assert result.node["collectors"]["mpi_stats"] == "ok"


def test_a_node_that_can_not_see_the_cache(cluster):
    program = known("MPICH", cluster.cwd / "known")
    share_the_cache(cluster)
    script = f"""
        export XDG_CACHE_HOME=$(mktemp -d /var/tmp/cache.XXXX); cp -r remorapy $XDG_CACHE_HOME
        remorapy --mpi-stats --no-html srun --mpi=pmi2 {program} sends
    """
    result = cluster.job(script, "-N2", "--ntasks-per-node=1")
    assert (result.returncode, counts(result)) == (0, SENDS)
    assert "Only 1 of 2 ranks were timed" in result.text


def test_doctor_tells_of_a_broken_compiler(tmp_path):
    Path("bin").mkdir()
    Path("bin/gcc").symlink_to("/bin/false")
    env = {"XDG_CACHE_HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    Path("site.toml").write_text('mpi_stats = true\nmpi_launch = "off"\n')
    told = remorapy("doctor", env=env | {"REMORA_SITE_CONFIG": "site.toml"})
    assert "gcc failed" in " ".join(told.stdout.partition("mpi_stats")[2].split()[:8])


@pytest.mark.parametrize(("folder", "cause"), [("my cache", "a space"), ("cut", "does not load")])
def test_a_library_that_can_not_be_preloaded_costs_one_line(folder, cause):
    copy = Path(folder, "remorapy", Path(library()).name)
    copy.parent.mkdir(parents=True)
    copy.write_bytes(Path(library()).read_bytes()[: 5000 if folder == "cut" else None])
    options = ["--mpi-stats", "--no-html", "sh", "-c", "echo ran$LD_PRELOAD"]
    result = remorapy(*options, env={"XDG_CACHE_HOME": str(Path(folder).resolve())})
    (line,) = result.warnings
    assert (result.returncode, result.stdout, cause in line) == (0, "ran\n", True)
