"""The SQLite export's tables of `--mpi-stats`."""

from collections.abc import Iterator

from remorapy.export.sqlite import Table
from remorapy.results import Results


def tables(results: Results) -> Iterator[Table]:
    if results.summary.get("mpi"):
        for name in ("mpi_calls", "mpi_ranks", "mpi_rank_calls", "mpi_sizes"):
            nodes = [node for node in results.job.nodes if node.fact("mpi")]
            columns = ("node", *nodes[0].fact(name)["columns"])
            yield name, columns, ({"node": n.name} | row for n in nodes for row in n.table(name))
