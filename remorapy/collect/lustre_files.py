"""The counter files of a Lustre client. Each reader gives cumulative counts, or None."""

from remorapy.collect.files import Files, field
from remorapy.collect.filesystem import Counts
from remorapy.collect.processes.process import PAGE_BYTES

LLITE_KINDS = (
    *("open", "close", "getattr", "setattr", "truncate", "create", "mknod", "mkdir", "rmdir"),
    *("link", "symlink", "unlink", "rename", "readdir", "statfs", "fsync", "flock"),
    *("getxattr", "setxattr", "listxattr", "removexattr"),
)
# Opens, lookups and most stats are `intent_lock`. `revalidate_lock` never leaves the node.
MDC_KINDS = (
    *("intent_lock", "intent_getattr_async", "enqueue", "close", "getattr", "setattr", "create"),
    *("link", "unlink", "rename", "read_page", "fsync", "getxattr", "setxattr"),
)
_HEADERS = (b"snapshot_time", b"start_time", b"elapsed_time")
_DIRECTIONS = (("read", "reads"), ("write", "writes"))


def parse_stats(data: bytes | None, kinds: tuple[str, ...], with_bytes: bool) -> Counts | None:
    """Lines are `name COUNT samples [unit] min max SUM sumsq`. A counter at zero has none."""
    if not data or data.isspace():
        return None
    try:
        lines = (line.split() for line in data.splitlines() if not line.startswith(_HEADERS))
        rows = {words[0].decode(): words for words in lines if words}
        if any(words[2] != b"samples" for words in rows.values()):
            return None
        counts = {kind: int(rows[kind][1]) if kind in rows else 0 for kind in kinds}
        for size, calls in _DIRECTIONS if with_bytes else ():
            row = rows.get(f"{size}_bytes")
            counts[size], counts[calls] = (int(row[6]), int(row[1])) if row else (0, 0)
    except (IndexError, ValueError):
        return None
    return counts


def _histogram(table: bytes) -> list[tuple[int, int, int]]:
    """For reads and for writes: RPCs, and the fewest and the most pages that they can have had."""
    reads = writes = most_read = most_written = fewest_read = fewest_written = 0
    for line in table.splitlines():
        # Row `k:` counts the RPCs of more than k/2 and up to k pages.
        row, read, _, _, _, written, _, _ = line.split()
        pages, read_rpcs, write_rpcs = int(row[:-1]), int(read), int(written)
        reads += read_rpcs
        writes += write_rpcs
        most_read += pages * read_rpcs
        most_written += pages * write_rpcs
        fewest_read += pages // 2 * read_rpcs
        fewest_written += pages // 2 * write_rpcs
    return [(reads, fewest_read, most_read), (writes, fewest_written, most_written)]


class Estimate:
    """One target's bytes, from the files that stay readable without root.

    They are its number of RPCs times their mean size since the mount. That mean is rounded, and
    lags behind the number, so each gain is held within what the histogram of sizes allows.
    """

    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        self._folder = folder
        self._table = b""
        self._before: dict[str, tuple[int, int, int, int | None]] = {}
        self._counts = {"read": 0, "write": 0, "reads": 0, "writes": 0}

    def read(self) -> Counts | None:
        data = self._files.once(f"{self._folder}/rpc_stats") or b""
        start = data.find(b"pages per rpc")
        end = data.find(b"\n\n", start)
        table = data[start : end if end >= 0 else None].partition(b"\n")[2]
        if start < 0 or not table:
            return None
        if table != self._table:
            try:
                self._advance(_histogram(table))
            except ValueError:
                return None
            self._table = table
        return self._counts

    def _advance(self, histogram: list[tuple[int, int, int]]) -> None:
        averages = self._files.once(f"{self._folder}/import") or b""
        counts = dict(self._counts)
        for (size, calls), (rpcs, fewest, most) in zip(_DIRECTIONS, histogram, strict=True):
            block = averages.partition(size.encode() + b"_data_averages:")[2]
            mean = field(block, b"bytes_per_rpc:") if rpcs else 0
            total = None if mean is None else mean * rpcs
            now = rpcs, fewest, most, total
            old_rpcs, old_fewest, old_most, old_total = self._before.get(size, now)
            self._before[size] = now
            if rpcs > old_rpcs and most > old_most:
                low, high = (fewest - old_fewest) * PAGE_BYTES, (most - old_most) * PAGE_BYTES
                gain = high if total is None or old_total is None else total - old_total
                counts[size] += min(high, max(low, gain, 0))
                counts[calls] += rpcs - old_rpcs
        self._counts = counts
