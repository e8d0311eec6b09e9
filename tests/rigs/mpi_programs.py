"""Builds and starts MPI programs, under Debian's Open MPI and the `mpich` wheel."""

import shutil
import subprocess
from pathlib import Path

from remorapy.shims import mpi_stats
from rigs.running import BIN, ROOT, need, remorapy

SOURCES = ROOT / "tests/rigs/mpi"
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
LAUNCHERS = {
    # Without the search for network cards, which takes longer than the programs.
    "Open MPI": [*OPEN_MPI, "--mca", "pml", "ob1", "--mca", "btl", "self,vader"],
    "MPICH": [str(BIN / "mpiexec"), "-launcher", "fork"],
}
COMPILERS = {"Open MPI": "mpicc.openmpi", "MPICH": str(BIN / "mpicc")}
LIBRARIES = list(LAUNCHERS)


def build(compiler, output, *arguments, source=None):
    need(compiler)
    text = ["-x", "c", "-", "-x", "none"] if source else []
    command = [compiler, "-o", output, *text, *arguments]
    subprocess.run(command, input=source, text=True, check=True)
    return str(Path(output).resolve())


def known(library, output="known"):
    return build(COMPILERS[library], output, SOURCES / "known.c", "-pthread")


def share_the_cache(cluster):
    """With XDG_CACHE_HOME=$PWD the cluster's user need not compile the library again."""
    shutil.copytree(Path(mpi_stats.library()).parent, cluster.cwd / "remorapy").chmod(0o777)


def timed(*command, **options):
    result = remorapy("--mpi-stats", "--no-html", *command, **options)
    assert (result.returncode, result.warnings) == (0, []), result.stderr
    return result


def on_two_ranks(library, *command, **options):
    return timed(*LAUNCHERS[library], "-n", 2, *command, **options)


def counts(result):
    return {
        name.removeprefix("MPI_"): (call["count"], call["bytes"])
        for name, call in result.summary["mpi"]["calls"].items()
    }
