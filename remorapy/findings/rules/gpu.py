"""GPUs that wait, or work below what they can do."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.node import Node
from remorapy.findings.rule import Finding, rule
from remorapy.units import count, percent, size

Gpu = dict[str, Any]

_CPU_SYMPTOMS = ["low-cpu-efficiency", "serial-job", "load-imbalance"]
_UNUSED = 0.005
_AT_WORK = 0.3  # below this utilization, how the kernels run is not the first thing to mend
_PIPES = ("tensor_active", "fp16_active", "fp32_active", "fp64_active")
_PROGRAM_XIDS = {13, 31, 43, 45, 68, 109}  # such as a bad address: no fault of the card


def _own(case: Case) -> list[Gpu]:
    """A GPU's counters include the work of others who use it."""
    return [gpu for gpu in case.gpus if not gpu.get("shared")]


def _claimed(case: Case) -> list[Gpu]:
    """Those that the job asked for or put to use, not those that merely are in the machine."""
    if case.request.gpus or (case.request.whole_nodes and case.request.scheduler):
        return _own(case)
    is_request = bool(case.request.scheduler)
    return [
        g for g in _own(case) if (is_request and g.get("allocated")) or g.get("memory_peak_bytes")
    ]


def _most(case: Case, keys: tuple[str, ...], test: Callable[[Gpu], bool]) -> dict[str, float]:
    """If `test` holds for most GPUs in use, the means of `keys` over those; else empty."""
    used = [gpu for gpu in _own(case) if gpu["util"] > _UNUSED]
    found = [gpu for gpu in used if all(gpu.get(key) is not None for key in keys) and test(gpu)]
    if 2 * len(found) <= len(used):
        return {}
    return {key: sum(gpu[key] for gpu in found) / len(found) for key in ("util", *keys)}


@rule("gpu-idle", hides=[*_CPU_SYMPTOMS, "gpu-imbalance"])
def gpu_idle(case: Case, *, gpu_idle_share: float = 0.15) -> Finding | None:
    gpus = _claimed(case)
    if not gpus or case.gpu_nodes or len(case.nodes) < len(case.job.node_names):
        return None
    what = "The GPU was" if len(gpus) == 1 else f"The {len(gpus)} GPUs were"
    if all(gpu["util"] < _UNUSED and (gpu.get("util_peak") or 0) < 0.05 for gpu in gpus):
        advice = "Check that the program is built for GPUs and set to use them"
        if case.request.scheduler:
            advice += f"; if it is not, drop {wording.gpu_request(case)}"
        return Finding("critical", f"{what} idle for the whole run.", f"{advice}.", "gpu.util")
    util = sum(gpu["util"] for gpu in gpus) / len(gpus)
    advice = (
        "Keep it fed with larger batches and prefetching, and do CPU-only stages in another job."
    )
    return Finding("warning", f"{what} busy only {percent(util)} of the time.", advice, "gpu.util")


@rule("gpu-imbalance")
def gpu_imbalance(case: Case, *, gpu_imbalance_share: float = 0.25) -> Finding | None:
    gpus = _claimed(case)
    busiest = max((gpu["util"] for gpu in gpus), default=0.0)
    working = [gpu for gpu in gpus if gpu["util"] >= gpu_imbalance_share * busiest]
    if busiest < case.thresholds["gpu_idle_share"] or len(working) == len(gpus):
        return None
    rest = max(gpu["util"] for gpu in gpus if gpu["util"] < gpu_imbalance_share * busiest)
    message = (
        f"{len(working)} of {count(len(gpus), 'GPU')} did the work: up to {percent(busiest)} busy, "
        f"against {percent(rest)} at most for the rest."
    )
    per_node = max(Counter(gpu["node"] for gpu in working).values())
    advice = "Give each GPU its own rank or worker, chosen by local rank"
    held = max(Counter(gpu["node"] for gpu in gpus).values())
    if per_node < held and (fewer := wording.gpu_option(case, len(working), per_node)):
        advice += f", or use {fewer}"
    return Finding("warning", message, f"{advice}.", "gpu.util")


@rule("gpu-underfilled")
def gpu_underfilled(case: Case, *, gpu_filled_share: float = 0.3) -> Finding | None:
    mean = _most(
        case,
        ("sm_active",),
        lambda gpu: gpu["util"] > 0.5 and gpu["sm_active"] < gpu_filled_share * gpu["util"],
    )
    if not mean:
        return None
    message = (
        f"The GPU shows {percent(mean['util'])} utilization, but only "
        f"{percent(mean['sm_active'])} of its SMs were at work."
    )
    advice = "The kernels are too small: use larger batches, or share the GPU (MPS or MIG)."
    return Finding("warning", message, advice, "gpu.sm_active")


@rule("tensor-cores-unused")
def tensor_cores_unused(case: Case, *, gpu_fp32_share: float = 0.4) -> Finding | None:
    def is_plain_fp32(gpu: Gpu) -> bool:
        heavy = gpu["util"] > _AT_WORK and gpu["fp32_active"] > gpu_fp32_share * gpu["util"]
        return bool(heavy and gpu.get("has_tf32") and gpu["tensor_active"] < 0.01)

    if not (mean := _most(case, ("fp32_active", "tensor_active"), is_plain_fp32)):
        return None
    message = (
        f"The GPU's FP32 units were {percent(mean['fp32_active'])} busy, its tensor cores idle."
    )
    advice = (
        "Matrix products run several times faster in TF32 or FP16, if that precision will do. "
        "PyTorch: torch.set_float32_matmul_precision('high')."
    )
    return Finding("note", message, advice, "gpu.tensor_active")


@rule("gpu-memory-bound")
def gpu_memory_bound(case: Case, *, gpu_memory_active_share: float = 0.7) -> Finding | None:
    def is_bound(gpu: Gpu) -> bool:
        util, busiest = gpu["util"], max(gpu.get(pipe) or 0 for pipe in _PIPES)
        heavy = util > _AT_WORK and gpu["dram_active"] > gpu_memory_active_share * util
        return bool(heavy and busiest < 0.3 * util)

    if not (mean := _most(case, ("dram_active", "fp32_active", "tensor_active"), is_bound)):
        return None
    message = (
        f"The GPU used {percent(mean['dram_active'])} of its memory bandwidth, "
        "while its arithmetic units mostly waited."
    )
    advice = "Only moving fewer bytes will speed it up: fuse kernels, or use smaller data types."
    return Finding("note", message, advice, "gpu.dram_active")


@rule("gpu-transfer-bound", hides=[*_CPU_SYMPTOMS, "gpu-idle", "gpu-underfilled", "cpu-bound-gpu"])
def gpu_transfer_bound(case: Case, *, gpu_pcie_share: float = 0.05) -> Finding | None:
    def is_bound(gpu: Gpu) -> bool:
        # Copies from pageable memory fill only an eighth of the link.
        copying = gpu["pcie_bytes_per_s"] / (gpu["pcie_link_bytes_per_s"] or math.inf)
        return bool(copying > gpu_pcie_share and gpu["sm_active"] < min(0.3, 2 * copying))

    keys = ("pcie_bytes_per_s", "pcie_link_bytes_per_s", "sm_active")
    if not (mean := _most(case, keys, is_bound)):
        return None
    message = (
        f"The GPU copied {size(mean['pcie_bytes_per_s'])}/s over PCIe, "
        f"while its SMs were {percent(mean['sm_active'])} active."
    )
    advice = "Keep data on the GPU, pin host memory, and overlap copies with kernels in streams."
    return Finding("warning", message, advice, "gpu.pcie_received")


def _starved_util(node: Node, gpus: list[Gpu], most_util: float) -> float | None:
    """The busiest GPU's utilization from its first work to its last, if the CPU held it back."""
    busiest = max(gpus, key=lambda gpu: gpu["util"])
    if not _UNUSED < busiest["util"] < most_util or node.node_wide:
        return None
    util, cpu = node.digest.series("gpu.util"), node.digest.series("cpu.job")
    if not (util and cpu) or not len(rows := np.flatnonzero(util.line > _UNUSED)):
        return None
    span = slice(rows[0], rows[-1] + 1)  # loading a program keeps a core busy too
    if 2 * (rows[-1] - rows[0]) < len(util.line):
        return None
    while_in_use = busiest["util"] * np.nanmean(util.line[span]) / util.mean
    # A core that spins while it waits for the GPU is saturated too, but then the GPU is busy.
    starved = (util.line[span] < most_util) & (cpu.line[span] > 0.5)
    table = node.processes
    lasting = table.alive_s > node.recorded_s / 2
    saturated = any(table.runnable_s[lasting] > 0.9 * table.alive_s[lasting])
    saturated = saturated or node.used_cores > 0.9 * (node.figures["cores"] or math.inf)
    is_starved = saturated and while_in_use < most_util and starved.mean() > 0.5
    return float(while_in_use) if is_starved else None


@rule("cpu-bound-gpu", hides=[*_CPU_SYMPTOMS, "gpu-idle", "gpu-underfilled"])
def cpu_bound_gpu(case: Case, *, gpu_starved_share: float = 0.5) -> Finding | None:
    by_node: dict[str, list[Gpu]] = {}
    for gpu in _own(case):
        by_node.setdefault(gpu["node"], []).append(gpu)
    nodes = [node for node in case.nodes if node.name in by_node]
    starved = {n: u for n in nodes if (u := _starved_util(n, by_node[n.name], gpu_starved_share))}
    if 2 * len(starved) <= len(nodes):
        return None
    message = (
        f"The GPU was busy only {percent(sum(starved.values()) / len(starved))} of the time, "
        "while a CPU core that feeds it was saturated."
    )
    node = next(iter(starved))
    advice = "Prepare data in more workers, or launch fewer and larger kernels."
    if node.granted_cores and node.used_cores > 0.8 * node.granted_cores:
        cores = 2 * (
            case.request.cpus_per_task or math.ceil(node.granted_cores / max(1, node.rank_count))
        )
        more = wording.option(case, "threads", cores=cores)
        advice += f" All its cores are busy: try {more}." * (not case.request.whole_nodes)
    return Finding("warning", message, advice, "gpu.util")


def _has_faults(gpu: Gpu) -> bool:
    by_program = gpu.get("xid_codes") and set(gpu["xid_codes"]) <= _PROGRAM_XIDS
    return bool(gpu.get("ecc_errors") or (gpu.get("xid_errors") and not by_program))


@rule("gpu-throttled", needs_samples=False)
def gpu_throttled(case: Case, *, gpu_throttled_share: float = 0.1) -> Finding | None:
    if faulty := [gpu for gpu in case.summary.get("gpus") or [] if _has_faults(gpu)]:
        names, gpu = list(dict.fromkeys(gpu["node"] for gpu in faulty)), faulty[0]
        kinds = {"ecc_errors": "uncorrected memory error", "xid_errors": "Xid error"}
        errors = " and ".join(count(gpu[key], noun) for key, noun in kinds.items() if gpu.get(key))
        codes = ", ".join(map(str, gpu.get("xid_codes") or []))
        message = f"A GPU on {gpu['node']} had {errors}{f' (Xid {codes})' * bool(codes)}"
        message += f", and {len(faulty) - 1} more had errors." if faulty[1:] else "."
        return Finding("critical", message, wording.tell_the_site(case, names))
    slowed = [g for g in case.gpus if (g.get("throttled_fraction") or 0) > gpu_throttled_share]
    if not slowed:
        return None
    gpu = max(slowed, key=lambda gpu: gpu["throttled_fraction"])
    message = (
        f"Heat or a hardware brake slowed a GPU on {gpu['node']} "
        f"{percent(gpu['throttled_fraction'])} of the time"
    )
    if celsius := gpu.get("temperature_peak_c"):
        message += f" (it reached {celsius:.0f} C)"
    message += f", and {len(slowed) - 1} more too." if slowed[1:] else "."
    advice = wording.tell_the_site(case, list(dict.fromkeys(gpu["node"] for gpu in slowed)))
    return Finding("warning", message, advice, "gpu.temperature")
