"""The job's hot functions over all nodes, and whose code they are."""

import collections
import re
from collections.abc import Mapping
from typing import Any

from remorapy.job import lcpi
from remorapy.job.model import Job

_MOST_FUNCTIONS = 50
_LEAST_SAMPLES_FOR_LCPI = 300  # of the clock; a counter then has up to 50

# How the names of libraries begin and, for those linked statically, of functions.
_KINDS = {
    "mpi": (
        r"lib(p?mpi(ch|fort|cxx)?|open-(pal|rte)|pmix?2?|uc[cmpst]|fabric|psm2|cxi|hcoll|ibverbs"
        r"|mlx5|mca|[a-z0-9]+-fi)[-._]|mca_",
        r"(P?MPI[A-Z0-9]*|ompi|opal|mca_(btl|pml|coll|osc))_",
    ),
    "openmp": (r"lib(gomp|omp|iomp5|nvomp|craymp)[-._]", r"(gomp|GOMP|__kmpc?)_"),
    "math": (
        r"lib(m|mvec|imf|svml|amdlibm|blis|flame|sci|essl\w*|armpl|nvpl|gsl|dnnl|s?fftw\w*"
        r"|\w*blas\w*|\w*lapack\w*|mkl)[-._]",
        r"(mkl|fftwf?|cblas|bli|__svml)_|[sdcz](gemm|gemv|trsm|axpy|getrf)_",
    ),
    "system": (r"(libc|libpthread|libstdc\+\+|libgcc_s|ld)[-.]|\[vdso", r"(?!)"),
}

Key = tuple[str | None, str | None]  # a function and its library; None is the rest


def kind_of(name: str | None, library: str | None) -> str:
    for column, text in enumerate((library, name)):
        for kind, patterns in _KINDS.items():
            if re.match(patterns[column], text or ""):
                return kind
    return "application"


def _rates(counts: Mapping[str, int]) -> dict[str, float]:
    return {e: n / counts[f"per {e}"] for e, n in counts.items() if counts.get(f"per {e}")}


def figures(job: Job) -> dict[str, Any]:
    tables = {node: table for node in job.nodes if (table := node.fact("profile"))}
    cpu_ns: collections.Counter[Key] = collections.Counter()
    busiest_ns: dict[Key, int] = {}
    for table in tables.values():
        for name, library, thread_ns, sampled_ns, *_ in table["rows"]:
            cpu_ns[name, library] += sampled_ns
            busiest_ns[name, library] = max(thread_ns or 0, busiest_ns.get((name, library), 0))
    if not (total_ns := cpu_ns.total()):
        return {"profile": {"sampled_cpu_s": 0.0}} if tables else {}

    kinds = dict.fromkeys(("application", *_KINDS), 0.0)
    for key, sampled_ns in cpu_ns.items():
        kinds[kind_of(*key)] += sampled_ns / total_ns
    hottest = [key for key, ns in cpu_ns.most_common() if key[0] and ns][:_MOST_FUNCTIONS]
    counts = _counts(list(tables.values()), hottest)
    rate_hz = min(table["rate_hz"] for table in tables.values())
    has_counters = any(table["groups"] for table in tables.values())
    cycles = lcpi.latencies(job.settings.latencies)
    functions = []
    for key in hottest:
        cpu_s = cpu_ns[key] / 1e9
        enough = cpu_s * rate_hz >= _LEAST_SAMPLES_FOR_LCPI
        functions.append(
            {"name": key[0], "library": key[1], "kind": kind_of(*key)}
            | {"fraction": cpu_ns[key] / total_ns, "cpu_s": cpu_s}
            | {"busiest_thread_s": busiest_ns[key] / 1e9 or None}
            | {"lcpi": lcpi.lcpi(_rates(counts[key]), cycles) if enough else None}
        )
    job_s = job.total("cpu.job")
    return {
        "hot_functions": functions,
        "profile": {
            "sampled_cpu_s": total_ns / 1e9,
            "coverage": min(1.0, total_ns / 1e9 / job_s) if job_s else None,
            "samples": round(total_ns / 1e9 * rate_hz),
            "nodes": len(tables),
            "kinds": kinds,
            "latencies": cycles if has_counters else None,
        },
    }


def _counts(tables: list[dict[str, Any]], keys: list[Key]) -> dict[Key, collections.Counter[str]]:
    """Each event's count, and under "per EVENT" the instructions counted along with it."""
    counts = {key: collections.Counter[str]() for key in keys}
    for table in tables:
        for row in table["rows"] if table["groups"] else ():
            if (sums := counts.get((row[0], row[1]))) is not None:
                values = dict(zip(table["columns"], row, strict=True))
                for instructions, *events in table["groups"]:
                    for event in events:
                        sums[event] += values[event]
                        sums[f"per {event}"] += values[instructions]
    return counts
