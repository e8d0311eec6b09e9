"""What the trace of `--gpu-trace` shows. Its counts are exact, so a short run will do."""

from typing import Any

from remorapy.collect.trace.format import SET, TO_GPU, TO_HOST
from remorapy.findings.case import Case
from remorapy.findings.rule import Finding, rule
from remorapy.units import duration, number, percent, size

Row = dict[str, Any]

_CALL_S = 5e-6  # about what a launch or a copy costs the host, however small it is
_LEAST_S = 0.05  # less is not worth anybody's time, whatever its share


def _sum(rows: list[Row], key: str) -> float:
    return float(sum(row[key] for row in rows))


def _trace(case: Case, key: str) -> list[Row]:
    rows: list[Row] = case.summary.get("gpu_trace", {}).get(key, [])
    return rows


def _matters(case: Case, seconds: float) -> bool:
    """Against the time from each GPU's first operation to its last."""
    gpus = _trace(case, "gpus")
    in_use_s = _sum(gpus, "last_s") - _sum(gpus, "first_s")
    return seconds > max(_LEAST_S * len(gpus), case.thresholds["trace_cost_share"] * in_use_s)


@rule("tiny-kernels", hides=["gpu-underfilled", "cpu-bound-gpu"], needs_samples=False)
def tiny_kernels(
    case: Case, *, tiny_kernel_us: float = 10, trace_cost_share: float = 0.1
) -> Finding | None:
    kernels, gpus = case.summary.get("kernels") or [], _trace(case, "gpus")
    tiny = [row for row in kernels if row["mean_s"] * 1e6 < tiny_kernel_us]
    count, launches = _sum(tiny, "count"), _sum(kernels, "count")
    # Launches that queue up behind long kernels cost nothing.
    waiting_s = _sum(gpus, "last_s") - _sum(gpus, "first_s") - _sum(gpus, "busy_s")
    cost_s = min(count * _CALL_S, waiting_s + _sum(tiny, "total_s"))
    if 2 * count <= launches or not _matters(case, cost_s):
        return None
    message = (
        f"{count:,.0f} of {launches:,.0f} launches were of kernels that take "
        f"{number(_sum(tiny, 'total_s') / count * 1e6)} us on average, about what a launch costs."
    )
    advice = "Use larger batches, fuse kernels (torch.compile), or replay them as a CUDA graph."
    return Finding("warning", message, advice, "gpu.util")


@rule("small-copies", needs_samples=False)
def small_copies(case: Case) -> Finding | None:
    copies = [row for row in _trace(case, "copies") if row["direction"] != SET]
    small = [row for row in copies if (row["up_to_bytes"] or 1 << 30) <= 64 << 10]
    count = _sum(small, "count")
    if not count or not _matters(case, count * _CALL_S + _sum(small, "total_s")):
        return None
    message = (
        f"{count:,.0f} of {_sum(copies, 'count'):,.0f} copies moved only "
        f"{size(_sum(small, 'bytes') / count)} on average."
    )
    advice = (
        "Gather them into a few large copies, or leave the values on the GPU. "
        "PyTorch: keep .item() and .cpu() out of inner loops."
    )
    return Finding("warning", message, advice, "gpu.pcie_received")


def _large_transfers(case: Case) -> list[Row]:
    """Pinning and overlap do little for small ones."""
    return [
        row
        for row in _trace(case, "copies")
        if row["direction"] in (TO_GPU, TO_HOST) and (row["up_to_bytes"] or 1 << 30) > 64 << 10
    ]


@rule("pageable-copies", hides=["gpu-transfer-bound", "no-copy-overlap"], needs_samples=False)
def pageable_copies(case: Case) -> Finding | None:
    rows = [row for row in _large_transfers(case) if row["memory"] == "pageable"]
    total_s, moved = _sum(rows, "total_s"), _sum(rows, "bytes")
    if not _matters(case, total_s):
        return None
    message = (
        f"Copying {size(moved)} to or from pageable host memory took {duration(total_s)}, "
        f"at {size(moved / total_s)}/s."
    )
    advice = "Pinned memory is faster: use cudaMallocHost, or pin_memory=True in PyTorch."
    return Finding("warning", message, advice, "gpu.pcie_received")


@rule("no-copy-overlap", needs_samples=False)
def no_copy_overlap(case: Case, *, copy_overlap_share: float = 0.1) -> Finding | None:
    gpus = _trace(case, "gpus")
    transfer_s, overlap_s = _sum(gpus, "transfer_s"), _sum(gpus, "overlap_s")
    could_s = sum(min(gpu["transfer_s"], gpu["kernel_s"]) for gpu in gpus)
    gain_s = min(could_s, _sum(_large_transfers(case), "total_s")) - overlap_s
    if overlap_s >= copy_overlap_share * could_s or not _matters(case, gain_s):
        return None
    streams = max(gpu["streams"] for gpu in gpus)
    message = (
        f"Copies to and from the host took {duration(transfer_s)}, and kernels ran during "
        f"{percent(overlap_s / transfer_s)} of that"
        f"{', in a single stream' if streams == 1 else f', despite {streams} streams'}."
    )
    advice = (
        "Copy the next piece while one is computed: cudaMemcpyAsync from pinned memory, in a "
        f"stream of its own. That can save up to {duration(gain_s / len(gpus))}."
    )
    return Finding("warning", message, advice, "gpu.pcie_received")
