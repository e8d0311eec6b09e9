"""From lines as `perf script` prints them to the summary, the findings and the page."""

import random

import pytest
from pytest import approx

from remorapy.collect.perf.tally import Tally
from remorapy.job.figures.profile import kind_of
from remorapy.record import spool
from remorapy.report.build import build
from rigs.records import sample_times, write_node, write_run
from rigs.running import Output

pytest_plugins = ["rigs.browser"]

GROUPS = [
    {name: name for name in group.split()}
    for group in (
        "instructions_0 cycles branch_misses",
        "instructions_1 l1_loads l1_misses",
        "instructions_2 llc_loads llc_misses",
        "instructions_3 dtlb_misses itlb_misses",
    )
]
# The groups had different turns on the CPU: 1, 2, 0.5 and 1 billion instructions.
COUNTS = {"instructions_0": 1e9, "cycles": 2.5e9, "branch_misses": 1e7}
COUNTS |= {"instructions_1": 2e9, "l1_loads": 8e8, "l1_misses": 2e8}
COUNTS |= {"instructions_2": 5e8, "llc_loads": 2e7, "llc_misses": 5e6}
COUNTS |= {"instructions_3": 1e9, "dtlb_misses": 4e6, "itlb_misses": 1e6}


def lines(name, path="/bin/app", thread=1, **counts):
    return "".join(
        f"{thread:7} {round(count):10} {event:>14}:      56543c19014e {name} ({path})\n"
        for event, count in counts.items()
    ).encode(errors="surrogateescape")


def table(text, groups=()):
    tally = Tally(list(groups), 100, lambda path: True)
    tally.add(text)
    return tally.table()


def report(*tables, directory="out", html=False, **fields):
    """Each node used 100 s of CPU."""
    names = [f"n{number}" for number in range(len(tables))]
    run = write_run(directory, names, 100, **fields)
    for name, profile in zip(names, tables, strict=True):
        write_node(run, name, sample_times(100), {"cpu.job": 1}, {"profile": profile})
    build(directory, html=html)
    return Output(directory)


def test_lcpi_by_the_formula_also_on_the_page(show):
    name = "Grid<a<b>, (c)>::</script>step"
    text = lines(name, cpu_ns=95e9, **COUNTS) + lines("brief", cpu_ns=1e9, **COUNTS)
    output = report(table(text, GROUPS), table(text, GROUPS), html=True)
    first, second = output.summary["hot_functions"]
    data = 0.4 * 3.5 + (0.1 - 0.04) * 10.5 + (0.04 - 0.01) * 17 + 0.01 * 269
    expected = {"overall": 2.5, "data": data, "tlb": 0.005 * 40, "branch": 0.01 * 13}
    assert {key: first["lcpi"][key] for key in expected} == approx(expected)
    assert (first["cpu_s"], first["busiest_thread_s"]) == (190, 95)
    assert second["lcpi"] is None  # too few samples
    assert "largest bound is data access, up to 5.23 cycles" in " ".join(output.text.split())
    assert max(len(line) for line in output.text.splitlines() if "Report" not in line) <= 80
    page = show("out")
    row = page.rows("profile")[0]
    assert (row["Function"], row["Share"]) == (name, "99%")
    assert [(r["Overall"], r["Largest"]) for r in page.rows("lcpi")] == [("2.5", "Data access")]


def test_a_missing_event_is_left_out_visibly_and_sites_set_latencies(capfd):
    latencies = {"branch": 200, "l9": 1, "l1": -1}
    profile = table(lines("f", cpu_ns=95e9, **COUNTS), GROUPS[:2])
    output = report(profile, settings={"latencies": latencies})
    lcpi = output.summary["hot_functions"][0]["lcpi"]
    assert (lcpi["data"], lcpi["tlb"], lcpi["branch"]) == (approx(1.4), None, approx(2))
    assert lcpi["largest"] == "branch"
    assert "Not counted here: L2 hits, L3 hits, last-level" in " ".join(output.text.split())
    assert [line.split()[2] for line in capfd.readouterr().err.splitlines()] == ["l9", "l1"]


@pytest.mark.parametrize(
    ("path", "seconds", "finding"),
    [
        ("/lib/libgomp.so.1", 50, ["openmp-waiting"]),
        ("/lib/libmpi.so.12", 50, ["mpi-spinning"]),
        ("/lib/libmpi.so.12", 5, []),  # most of the job was not sampled
        ("/lib/libblas.so", 50, []),
    ],
)
def test_findings(path, seconds, finding):
    text = lines("[unknown]", path, cpu_ns=seconds * 1e9) + lines("f", cpu_ns=seconds * 0.9e9)
    output = report(table(text), None)
    assert "on 1 of 2 nodes" in " ".join(output.text.split())
    output = report(table(text), directory="whole")
    assert [name for name in output.findings if "mp" in name] == finding


def test_whose_code_it_is():
    libraries = {
        "mpi": "libmpi.so.40 libmpi_mpifh.so libmpifort.so libopen-pal.so mca_btl_vader.so "
        "libuct_ib.so libfabric.so.1 libmlx-fi.so libmpi_cray.so.12 libpsm2.so.2",
        "openmp": "libgomp.so.1.0.0 libgomp-a34b3233.so.1 libiomp5.so libomp.so",
        "math": "libm.so.6 libm-2.28.so libmkl_avx512.so.2 libscipy_openblas64_-6bb31eeb.so "
        "libfftw3f.so.3 libsci_gnu.so libopenblasp-r0.3.21.so libscalapack.so",
        "system": "libc.so.6 libc-2.28.so ld-linux-x86-64.so.2 [vdso] libstdc++.so.6",
        "application": "app libmesh.so libmpfr.so libompl.so libcurl.so lda libscience.so [jit]",
    }
    for kind, names in libraries.items():
        assert {name: kind_of("f", name) for name in names.split()} == dict.fromkeys(
            names.split(), kind
        )
    static = ["MPIDI_CH3I_Progress", "gomp_barrier_wait_end", "dgemm_kernel", "mpi_exchange_"]
    assert [kind_of(name, "app") for name in static] == ["mpi", "openmp", "math", "application"]


@pytest.mark.parametrize("seed", range(2))
def test_endless_functions_stay_bounded_and_lose_no_time(seed):
    rng, tally, total_ns = random.Random(seed), Tally([], 100, lambda path: True), 0
    for _ in range(40):
        text = lines("hot", thread=7, cpu_ns=10**6) + lines("hot", thread=8, cpu_ns=10**5)
        for _ in range(1000):
            name = f"f{rng.random()}" + rng.choice(["", "<int (*)(int)>" * 40, " \udcff"])
            text += lines(name, f"/a (b)/lib{rng.randrange(3000)}.so", cpu_ns=1000)
        total_ns += 21 * 10**5
        tally.add(text)
    rows = tally.table()["rows"]
    assert rows[0] == ["hot", "app", 40 * 10**6, 44 * 10**6]
    assert sum(row[3] for row in rows) == total_ns
    assert len(spool.pack(rows)) < 30_000
    assert len(tally._sums) <= 8000 and len(tally._thread_ns) <= 30_000
