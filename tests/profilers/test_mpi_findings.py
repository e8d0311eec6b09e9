"""The findings, figures and page of `--mpi-stats`, on generated records."""

import random

import pytest

from remorapy.job.model import assemble
from remorapy.job.summary import summarize
from remorapy.shims.mpi_record import RANK_COLUMNS
from rigs.running import Output, remorapy
from rigs.verdicts import ELAPSED_S, judge, node, record

pytest_plugins = ["rigs.browser"]


def mpi_node(shares, first=0, kind="collective", size=8192, per_s=10, run_s=ELAPSED_S, **flags):
    """Ranks that spent these shares of their time in one function."""
    count = per_s * run_s
    ranks = [
        [first + n, run_s, share * run_s, share * run_s * (kind == "file"), count, count * size]
        for n, share in enumerate(shares)
    ]
    count *= len(shares)
    call = ["MPI_Allreduce", kind, count, sum(shares) * run_s, count * size]
    return node(
        values={"mpi.time": sum(shares)},
        mpi={"ranks_started": 0, "threaded": False, "bypassed": False} | flags,
        mpi_ranks={"columns": RANK_COLUMNS, "rows": ranks},
        mpi_calls={"columns": ["function", "kind", "count", "time_s", "bytes"], "rows": [call]},
        mpi_sizes={"columns": ["kind", "from_bytes", "count"], "rows": [[kind, size, count]]},
    )


LATE = [0.05] + [0.7] * 7


@pytest.mark.parametrize(
    ("shares", "options", "expected"),
    [
        ([0.1] * 8, {}, []),
        ([0.6] * 8, {}, ["mpi-bound"]),
        ([0.6] * 8, {"kind": "file"}, []),
        ([0.6] * 8, {"run_s": 100}, []),
        ([0.6], {}, []),
        ([0.6] * 8, {"size": 8, "per_s": 50_000}, ["small-messages"]),
        ([0.1] * 8, {"size": 8, "per_s": 50_000}, []),
        ([0.3] * 8, {"size": 8}, []),
        ([0.3] * 8, {"per_s": 50_000}, []),
        (LATE, {}, ["mpi-wait-imbalance"]),
        (LATE, {"kind": "file"}, []),
        (LATE, {"threaded": True}, []),
        (LATE, {"ranks_started": 16}, []),
    ],
)
def test_findings(shares, options, expected):
    assert judge(mpi_node(shares, **options)).ids == expected


def test_the_late_ranks_are_named_with_their_node():
    found = judge(mpi_node([0.7] * 8), mpi_node([0.7, 0.1, 0.1, 0.7, 0.12], first=8))
    assert "waiting for ranks 9-10,12 on c102" in found["mpi-wait-imbalance"]["message"]


def test_the_late_rank_of_thousands_is_found_and_listed():
    chance = random.Random(9)
    shares = [chance.uniform(0.5, 0.6) for _ in range(3000)]
    shares[late := chance.randrange(3000)] = 0.01
    nodes = [mpi_node(shares[n : n + 1000], first=n) for n in (0, 1000, 2000)]
    mpi = summarize(assemble(record(*nodes)))["mpi"]
    assert mpi["time_fraction"] == pytest.approx(sum(shares) / 3000)
    assert (mpi["ranks"], len(mpi["by_rank"])) == (3000, 1024)
    assert mpi["waiting"]["awaited"] == f"rank {late}"
    assert late in [row["rank"] for row in mpi["by_rank"]]


def test_the_page_and_the_text(show):
    directory = record(mpi_node(LATE))
    assert remorapy("report", directory).returncode == 0
    assert "57% of the time, for rank 0" in Output(directory).text
    page = show(directory)
    assert page.lines("Who waits for whom") == {"Inside MPI": pytest.approx([5] + [70] * 7)}
    page.figure("Message sizes: collective")
    (row,) = page.rows("mpi")
    assert (row["Function"], row["Data a call"]) == ("MPI_Allreduce", "8 KiB")
