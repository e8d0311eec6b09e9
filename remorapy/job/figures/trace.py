"""What `--gpu-trace` recorded: kernels, copies, and each GPU's timeline, over all nodes."""

import os
import re
import shlex
from typing import Any

from remorapy.collect.trace.format import SET, TO_GPU, TO_HOST
from remorapy.job.model import Job
from remorapy.record.marks import OTHERS
from remorapy.reduce.digest import Digest
from remorapy.units import duration

Row = dict[str, Any]

_MOST_KERNELS = 1000
_MOST_LISTED = 10


def _function(name: str) -> str:
    """Without its return type, namespaces, template arguments and parameters, as ncu has it."""
    name = name.replace("(anonymous namespace)", "")
    depth, outside = 0, ""
    for part in re.split("([<>])", name):
        depth += (part == "<") - (part == ">")
        outside += part if not depth and part != ">" else ""
    words = re.findall(r"[\w$.]+", outside.partition("(")[0])
    return words[-1] if words else name


def _add_kernels(kernels: dict[str, Row], fact: Row) -> None:
    for name, count, total, least, most, symbol, program in fact["kernels"]:
        row = kernels.setdefault(name, {"count": 0, "total": 0, "min": least, "max": most})
        row |= {"count": row["count"] + count, "total": row["total"] + total}
        row |= {"min": min(row["min"], least), "max": max(row["max"], most)}
        if symbol:
            row |= {"symbol": symbol, "program": program}


def _kernel_rows(kernels: dict[str, Row]) -> list[Row]:
    ranked = sorted(kernels, key=lambda name: -kernels[name]["total"])
    for name in set(ranked[_MOST_KERNELS:]) - {OTHERS}:
        row = kernels.pop(name)
        fields = [OTHERS, row["count"], row["total"], row["min"], row["max"], "", ""]
        _add_kernels(kernels, {"kernels": [fields]})
    return [
        {"name": name, "function": _function(name), "count": row["count"]}
        | {f"{key}_s": row[key] / 1e9 for key in ("total", "min", "max")}
        | {"mean_s": row["total"] / row["count"] / 1e9}
        for name, row in sorted(kernels.items(), key=lambda k: (k[0] == OTHERS, -k[1]["total"]))
    ]


def _ncu(command: list[str], rows: list[Row], kernels: dict[str, Row]) -> str | None:
    """NCCL's kernels wait for other ranks, and would hang when ncu replays them."""
    top = next((r for r in rows if r["name"] != OTHERS and not r["name"].startswith("nccl")), None)
    if not top or not (symbol := kernels[top["name"]].get("symbol")):
        return None
    is_alone = sum(row["function"] == top["function"] for row in rows) == 1
    if is_alone and top["function"].isidentifier() and OTHERS not in kernels:
        options = ["-k", top["function"]]
    else:
        options = ["--kernel-name-base", "mangled", "-k", symbol]
    # After srun or mpirun, whose ranks are not their children.
    programs = [os.path.basename(word) for word in command]
    if (program := kernels[top["name"]]["program"]) in programs:
        at = programs.index(program)
    else:
        at, options = 0, ["--target-processes", "all", *options]
    return shlex.join([*command[:at], "ncu", *options, "-c", "1", "--set", "full", *command[at:]])


def _copy_rows(copies: dict[tuple[Any, ...], list[int]]) -> list[Row]:
    return [
        {"direction": direction, "memory": memory, "up_to_bytes": limit, "count": count}
        | {"bytes": size, "total_s": time / 1e9, "bytes_per_s": size / time * 1e9 if time else None}
        for (direction, memory, limit), (count, size, time) in sorted(
            copies.items(), key=lambda item: -item[1][2]
        )
    ]


def _gpu_rows(job: Job, node: Digest, fact: Row) -> list[Row]:
    # A trace that broke off says nothing of the time after it.
    is_whole = fact["final"] and not (fact["problems"] or fact["lost"])
    return [
        {"node": node.name, "uuid": uuid}
        | own
        | {key: own[key] - node.zero_s for key in ("first_s", "last_s")}
        | {"idle_s": max(0.0, job.elapsed_s - own["busy_s"]) if is_whole else None}
        for uuid, own in sorted(fact["gpus"].items())
    ]


def _moment(node: Digest, length_ns: int, start_ns: int, uuid: str) -> Row:
    start_s = start_ns / 1e9 - node.zero_s
    return {"node": node.name, "uuid": uuid, "start_s": start_s, "time_s": length_ns / 1e9}


def _longest(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row["time_s"])[:_MOST_LISTED]


def _shortfalls(job: Job, facts: list[Row]) -> list[str]:
    """Why the totals may be too low."""
    found = list(dict.fromkeys(problem for fact in facts for problem in fact["problems"]))[:3]
    if lost := sum(fact["lost"] for fact in facts):
        found.append(f"{lost} records were lost")
    if unfinished := sum(fact["unfinished"] for fact in facts if fact["final"]):
        whose = "a process" if unfinished == 1 else f"{unfinished} processes"
        found.append(f"{whose} did not exit normally, so the last moments are missing")
    if unplaced_s := sum(gpu["unplaced_s"] for fact in facts for gpu in fact["gpus"].values()):
        found.append(f"{duration(unplaced_s)} of GPU work was reported too late for the timeline")
    if cut := len(job.node_names) - sum(fact["final"] for fact in facts):
        found.append(f"the trace of {cut} of {len(job.node_names)} nodes has no end")
    return found


def _transfers(copies: list[Row], gpus: list[Row]) -> Row:
    """Copies between host and GPU, together."""
    rows = [row for row in copies if row["direction"] in (TO_GPU, TO_HOST)]
    found = {key: sum(row[key] for row in rows) for key in ("count", "bytes", "total_s")}
    overlap_s, transfer_s = (sum(gpu[key] for gpu in gpus) for key in ("overlap_s", "transfer_s"))
    return found | {
        "bytes_per_s": found["bytes"] / found["total_s"] if found["total_s"] else None,
        "pageable_bytes": sum(row["bytes"] for row in rows if row["memory"] == "pageable"),
        "overlap_fraction": overlap_s / transfer_s if transfer_s else None,
    }


def figures(job: Job) -> dict[str, Any]:
    if not job.settings.gpu_trace:
        return {}
    kernels: dict[str, Row] = {}
    copies: dict[tuple[Any, ...], list[int]] = {}
    facts, gpus, slowest, gaps = [], [], [], []
    for node in job.nodes:
        if not (fact := node.fact("gpu_trace")):
            continue
        _add_kernels(kernels, fact)
        for *key, count, size, time in fact["copies"]:
            sums = copies.get(tuple(key), [0, 0, 0])
            copies[tuple(key)] = [sums[0] + count, sums[1] + size, sums[2] + time]
        gpus += _gpu_rows(job, node, fact)
        for length, start, name, uuid, stream in fact["slowest"]:
            slowest.append(_moment(node, length, start, uuid) | {"name": name, "stream": stream})
        for length, start, name, uuid in fact["gaps"]:
            gaps.append(_moment(node, length, start, uuid) | {"ended_by": name})
        slowest, gaps = _longest(slowest), _longest(gaps)
        facts.append(fact | {"kernels": None})
    kernel_rows, copy_rows = _kernel_rows(kernels), _copy_rows(copies)
    trace = {
        "processes": sum(fact["processes"] for fact in facts),
        "shortfalls": _shortfalls(job, facts),
        "launches": sum(row["count"] for row in kernel_rows),
        "copy_count": sum(row["count"] for row in copy_rows if row["direction"] != SET),
        "stored_records": sum(fact["stored"] for fact in facts),
        "ncu_command": _ncu(job.run.command, kernel_rows, kernels),
        "transfers": _transfers(copy_rows, gpus),
    }
    lists = {"copies": copy_rows, "gpus": gpus, "slowest_kernels": slowest, "gaps": gaps}
    return {"kernels": kernel_rows, "gpu_trace": trace | lists}
