"""The report's table of ranks or, in a job without any, of processes."""

from operator import itemgetter
from typing import Any, NamedTuple

from remorapy.job.model import Job

_MOST_ROWS = 2048


class Table(NamedTuple):
    rows: list[dict[str, Any]]
    total: int  # of rows, before it was cut
    are_ranks: bool


def _ends(rows: list[Any], count: int) -> list[Any]:
    return rows if len(rows) <= count else rows[: count // 2] + rows[-(count // 2) :]


def table(job: Job) -> Table:
    """If there are too many: the least and the most busy ranks, or the busiest processes."""
    ranks: list[dict[str, Any]] = []
    processes: list[dict[str, Any]] = []
    rank_count = process_count = 0
    share = max(2, 4 * _MOST_ROWS // max(1, len(job.nodes)))  # of the candidates, for each node
    for node in job.nodes:
        if not (fact := node.fact("processes")):
            continue
        columns = ["node", *fact["columns"]]
        rank, cpu = (fact["columns"].index(name) for name in ("rank", "cpu_s"))
        rows = sorted(fact["rows"], key=itemgetter(cpu))
        # A rank's wrapper script and helpers have its number too. The busiest stands for it.
        busiest = {row[rank]: row for row in rows if row[rank] is not None}
        own = sorted(busiest.values(), key=itemgetter(cpu))
        rank_count, process_count = rank_count + len(own), process_count + len(rows)
        for found, kept in ((ranks, _ends(own, share)), (processes, rows[-share:])):
            found += (dict(zip(columns, [node.name, *row], strict=True)) for row in kept)

    if rank_count > 1:
        shown = _ends(sorted(ranks, key=itemgetter("cpu_s")), _MOST_ROWS)
        return Table(sorted(shown, key=itemgetter("rank")), rank_count, True)
    processes.sort(key=itemgetter("cpu_s"), reverse=True)
    return Table(processes[:_MOST_ROWS], process_count, False)
