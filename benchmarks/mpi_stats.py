"""What --mpi-stats adds to an MPI call, and what it costs to start.

python benchmarks/mpi_stats.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path
from types import SimpleNamespace

BIN = Path(sys.executable).parent
LIBRARIES = {
    "Open MPI": ("mpicc.openmpi", ["mpirun.openmpi", "--allow-run-as-root"]),
    "MPICH": (BIN / "mpicc", [BIN / "mpiexec"]),
}
# One rank, so that nothing waits. MPI_ and PMPI_ take turns, and the best round of each counts.
PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <time.h>
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}
#define ROUND(best, call) { double t = now(); for (int n = 0; n < 20000; n++) call; \
                            if ((t = (now() - t) / 20000) < best) best = t; }
#define COMPARE(name, ...) { double with = 1e9, without = 1e9; \
    for (int round = 0; round < 50; round++) { \
        ROUND(with, name(__VA_ARGS__)) ROUND(without, P##name(__VA_ARGS__)) } \
    printf("  %-14s %4.0f ns, and %4.0f ns more\n", #name, without, with - without); }
int main(void) {
    MPI_Init(0, 0);
    MPI_Request none = MPI_REQUEST_NULL;
    MPI_Comm all = MPI_COMM_WORLD;
    int a = 0, b, one = 1, zero = 0;
    COMPARE(MPI_Test, &none, &b, MPI_STATUS_IGNORE)
    COMPARE(MPI_Sendrecv, &a, 1, MPI_INT, 0, 0, &b, 1, MPI_INT, 0, 0, all, MPI_STATUS_IGNORE)
    COMPARE(MPI_Allreduce, &a, &b, 1, MPI_INT, MPI_SUM, all)
    COMPARE(MPI_Gatherv, &a, 1, MPI_INT, &b, &one, &zero, MPI_INT, 0, all)
    return MPI_Finalize();
}
"""


def cpu_s(*command, **options):
    def used_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before_s = used_s()
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL, **options)
    return used_s() - before_s


def on_a_large_job(nodes=4000, ranks=128):
    """The agent's part with stand-ins for the ranks' records, and the summary's."""
    from remorapy.job.figures.mpi import figures
    from remorapy.record import spool
    from remorapy.reduce.digest import Digest
    from remorapy.shims import mpi_table
    from remorapy.shims.mpi_record import Record, Tally

    def timed(work):
        began_s = time.process_time()
        return work(), 1000 * (time.process_time() - began_s)

    records = []
    for rank in range(ranks):
        words = array("Q", [0] * mpi_table.WORDS)
        words[mpi_table.RANK], words[mpi_table.ENDED] = rank, 10**9
        words[mpi_table.CALLS : mpi_table.CALLS + 20] = array("Q", [10**6] * 20)
        Path(f"rank{rank}").write_bytes(words)
        records.append(Record(os.open(f"rank{rank}", os.O_RDONLY)))
    tally = Tally()
    sample_ms = timed(lambda: [(record.look(), record.totals()) for record in records])[1]
    facts, tables_ms = timed(lambda: ([tally.add(record) for record in records], tally.facts(50)))
    print(f"agent, {ranks} ranks: {sample_ms:.1f} ms a sample, {tables_ms:.1f} ms for its tables")
    digests = [Digest.__new__(Digest) for _ in range(nodes)]
    for n, digest in enumerate(digests):
        for local, row in enumerate(facts[1]["mpi_ranks"]["rows"]):
            row[0] = n * ranks + local
        digest.name, digest._facts = f"c{n}", {k: spool.pack(v) for k, v in facts[1].items()}
    figures_ms = timed(lambda: figures(SimpleNamespace(nodes=digests)))[1]
    size = sum(map(len, digests[-1]._facts.values()))
    print(f"summary, {nodes} such nodes: {figures_ms:.0f} ms, from {size} bytes a node")


def main():
    plain = [BIN / "remorapy", "--no-html"]
    timed = [*plain, "--mpi-stats"]
    cpu_s(*plain, "true")
    began_s = time.monotonic()
    first_s = cpu_s(*timed, "true")
    print(f"first use: {first_s:.2f} s of CPU, {time.monotonic() - began_s:.2f} s in all")
    with_s, without_s = (min(cpu_s(*c, "true") for _ in range(5)) for c in (timed, plain))
    print(f"later: {1000 * with_s:.0f} ms of CPU a run, against {1000 * without_s:.0f} ms without")
    loop = ["sh", "-c", "for n in $(seq 1000); do /bin/true; done"]
    preload = {"LD_PRELOAD": str(next(Path("remorapy").glob("mpi_stats-*.so")).resolve())}
    with_s, without_s = (min(cpu_s(*loop, env=env) for _ in range(3)) for env in (preload, {}))
    print(f"starting any process: {with_s - without_s:.2f} ms of CPU more")
    for name, (compiler, launcher) in LIBRARIES.items():
        print(name, flush=True)
        cpu_s(compiler, "-O2", "-x", "c", "-o", "calls", "-", input=PROGRAM.encode())
        cpu_s(*timed, *launcher, "-n", "1", "./calls")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        main()
        on_a_large_job()
