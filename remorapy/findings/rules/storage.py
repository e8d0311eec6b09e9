"""How the job uses its file systems."""

from typing import Any

import numpy as np

from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.node import Node
from remorapy.findings.rule import MIB, Finding, rule
from remorapy.units import number, percent, size

_OWN_OPS_PER_SAMPLE = 5  # more than appending to a spool takes
_OWN_OPS_PER_NODE = 2000  # loading Python and remorapy
_WORDS = {"write": ("writes", "Buffer the output"), "read": ("reads", "Read in large blocks")}


def _own_ops(case: Case) -> int:
    """The most requests that remorapy itself can have made."""
    return sum(_OWN_OPS_PER_NODE + _OWN_OPS_PER_SAMPLE * node.samples for node in case.job.nodes)


def _unshared(case: Case) -> dict[str, dict[str, Any]]:
    """A file system's counters are node-wide."""
    return {} if case.any_shared else case.summary.get("filesystems") or {}


@rule("metadata-storm", hides=["low-cpu-efficiency", "io-wait", "small-io"])
def metadata_storm(case: Case, *, metadata_ops_per_s: float = 1000) -> Finding | None:
    mounts = _unshared(case)
    mount = max(mounts, key=lambda mount: mounts[mount].get("metadata_ops") or 0, default=None)
    ops = (mounts[mount].get("metadata_ops") or 0) if mount else 0
    if not mount or ops - _own_ops(case) <= metadata_ops_per_s * case.job.elapsed_s:
        return None
    message = f"The job made {number(ops / case.job.elapsed_s)} metadata requests/s to {mount}"
    if kinds := mounts[mount].get("metadata_by_kind"):
        kind = max(kinds, key=lambda kind: kinds[kind] or 0)
        message += f" ({percent(kinds[kind] / ops)} {kind})"
    advice = "Keep files open, use fewer and larger ones, or put small files in a local $TMPDIR."
    metric = f"{mounts[mount]['type']}.metadata"
    return Finding("warning", f"{message}, which slows it for everyone.", advice, metric)


def _small_calls(
    node: Node, kind: str, least_per_s: float, small_bytes: float
) -> tuple[float, float]:
    """Calls and their bytes. Pipes and sockets take calls too, so storage must have been busy."""
    calls = node.digest.series(f"io.{kind}_calls")
    if not calls or not calls.mean > least_per_s:
        return 0.0, 0.0
    moved, stored = (node.digest.series(f"io.{name}") for name in (f"syscall_{kind}", kind))
    if not (moved and stored):
        return 0.0, 0.0
    small = (moved.line < small_bytes * calls.line) & (stored.line >= moved.line / 2)
    small &= moved.line > calls.line / 2  # calls that move nothing are polls
    spans_s = np.diff(node.digest.edges_s)[small]
    return float(spans_s @ calls.line[small]), float(spans_s @ moved.line[small])


@rule("small-io", hides=["low-cpu-efficiency", "io-wait"])
def small_io(
    case: Case, *, small_io_bytes: float = 4096, small_io_per_s: float = 2000
) -> Finding | None:
    elapsed_s = case.job.elapsed_s
    for kind, (plural, fix) in _WORDS.items():
        calls, moved = max(
            _small_calls(n, kind, small_io_per_s, small_io_bytes) for n in case.nodes
        )
        place, metric = " on one node" * (len(case.job.node_names) > 1), f"io.{kind}_calls"
        if calls <= small_io_per_s * elapsed_s:
            for mount, figures in _unshared(case).items():
                ops, amount = figures.get(f"{kind}_ops") or 0, figures.get(f"{kind}_bytes")
                many = ops - _own_ops(case) > small_io_per_s * elapsed_s
                if many and amount and amount < small_io_bytes * ops:
                    calls, moved, place = ops, amount, f" on {mount}"
                    metric = f"{figures['type']}.{plural}"
                    break
            else:
                continue
        message = f"The job made {number(calls / elapsed_s)} {plural}/s{place}, "
        message += f"of {size(round(moved / calls))} on average."
        advice = f"{fix}: 1 MiB a call is far cheaper."
        advice += " Don't flush after each line." * (kind == "write")
        return Finding("warning", message, advice, metric)
    return None


def _waiting_share(node: Node) -> float:
    """Of the time that its cores either worked or waited for a disk."""
    waiting = None if node.shared else node.digest.mean("cpu.iowait")
    if not waiting or waiting < 0.2:
        return 0.0
    own = (node.figures["read_bytes"] or 0) + (node.figures["write_bytes"] or 0)
    on_disks = sum(node.digest.total(f"disk.{kind}") or 0 for kind in _WORDS)
    if own < max(MIB, on_disks / 10):  # somebody else's I/O, or ours
        return 0.0
    return waiting / (waiting + node.wanted_cores)


@rule("io-wait", hides=["low-cpu-efficiency", "serial-job", "load-imbalance", "gpu-idle"])
def io_wait(case: Case, *, io_wait_share: float = 0.3) -> Finding | None:
    # Beside busy GPUs, a loader that waits for the disk holds up nothing.
    shares = {n.name: _waiting_share(n) for n in case.nodes if n.name not in case.gpu_nodes}
    names = [name for name, share in shares.items() if share > io_wait_share]
    if not names:
        return None
    message = (
        f"The job spent up to {percent(max(shares.values()))} of its time waiting for storage"
        if len(names) > 1
        else f"The job spent {percent(shares[names[0]])} of its time waiting for storage"
    )
    advice = "Move less data, sync less often, or use a faster file system. More cores won't help."
    return Finding("warning", f"{message}{wording.on(case, names)}.", advice, "cpu.iowait")


@rule("single-writer", hides=["low-cpu-efficiency", "load-imbalance", "io-wait"])
def single_writer(
    case: Case, *, single_writer_share: float = 0.9, single_writer_bytes_per_s: float = 50 * MIB
) -> Finding | None:
    total, least = case.summary["write_bytes"] or 0, single_writer_bytes_per_s * case.job.elapsed_s
    if total <= least or len(case.nodes) < len(case.job.node_names):
        return None
    ranks = case.ranks
    if len(ranks.ids) < 2 or any(node.node_wide for node in case.nodes):
        return None
    writer = ranks.write_bytes.argmax()
    written = ranks.write_bytes[writer]
    if written <= max(least, single_writer_share * total):
        return None
    message = (
        f"Of {len(ranks.ids)} ranks, rank {ranks.ids[writer]:.0f} alone wrote {size(written)}, "
        f"{percent(min(1.0, written / total))} of the output."
    )
    advice = "If the others wait for it, write in parallel (MPI-IO, parallel HDF5) or less often."
    return Finding("warning", message, advice, "io.write")
