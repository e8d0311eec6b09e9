"""The library that `--mpi-stats` preloads: generated from the table, and the same for every MPI."""

import os
import subprocess
from collections.abc import Iterator, Mapping

from remorapy.collect.processes.process import RANK_VARIABLES
from remorapy.messages import Problem
from remorapy.shims import compiler, mpi_table
from remorapy.shims.mpi_table import FUNCTIONS, KINDS, Function

# Without libc at link time it asks for no symbol versions, which an older libc in a container
# would refuse by ending the program.
_OPTIONS = (
    *("-std=gnu11", "-fvisibility=hidden", "-fno-stack-protector", "-U_FORTIFY_SOURCE"),
    *("-fasynchronous-unwind-tables", "-nostdlib", "-Wl,-z,lazy,--no-as-needed"),
    *("-l:libdl.so.2", "-lgcc"),
)
_LIFE = [
    Function("MPI_Init", "", 2, {"begins": 1}),
    Function("MPI_Init_thread", "", 4, {"begins": 1}),
    Function("MPI_Finalize", "", 0, {"ends": 1}),
]
_LISTS = {
    "RANK_VARIABLES": [
        *(name for name in RANK_VARIABLES if name != "RANK"),
        *("PMI_ID", "MV2_COMM_WORLD_RANK", "ALPS_APP_PE", "SLURM_PROCID"),
    ],
    "RANKS_VARIABLES": ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"],
    "EXPORTED": [
        symbol
        for name in (function.name for function in FUNCTIONS if not function.is_mpi_4)
        for symbol in (name, f"{name.lower()}_")
    ],
}
# Passed on even where MPI has fewer, for a function of the user's that only shares the name.
_LEAST_ARGUMENTS = 8


def _wrappers(index: int, function: Function) -> Iterator[str]:
    name, kind, arguments, roles = function
    fields = {"index": index, "kind": KINDS.index(kind) if kind else 0} | roles
    in_fortran = arguments - 2 * ("begins" in roles)  # it has no argc and argv
    fields["error"] = in_fortran + 1
    initializer = ", ".join(f".{field} = {value}" for field, value in fields.items())
    yield f"static const struct function of_{name} = {{{initializer}}};"

    def wrapper(scope: str, symbol: str, language: str, count: int) -> str:
        words = [f"a{n}" for n in range(max(count, _LEAST_ARGUMENTS))]
        parameters = ", ".join(f"word {word}" for word in words)
        return f"{scope}({symbol}, of_{name}, {language}, ({parameters}), {', '.join(words)})"

    yield wrapper("MPI_4" if function.is_mpi_4 else "MPI_3", name, "C", arguments)
    if kind not in ("", "wait", "communicator"):
        yield wrapper("MPI_4", f"{name}_c", "LARGE_C", arguments)
    for suffix in ("_", "_f08_", "_f08ts_"):
        count = in_fortran + 1 + roles.get("strings", 0)
        yield wrapper("MPI_3", name.lower() + suffix, "FORTRAN", count)


def source() -> str:
    constants = {k: v for k, v in vars(mpi_table).items() if k.isupper() and isinstance(v, int)}
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    for name, names in _LISTS.items():
        lines.append(f"#define {name} " + ", ".join(f'"{text}"' for text in names))
    lines.append(compiler.source("mpi_binding", "mpi_record", "mpi_calls"))
    for index, function in enumerate(FUNCTIONS + _LIFE):
        lines += _wrappers(index, function)
    return "\n".join(lines) + "\n"


def library() -> str:
    path = os.path.abspath(compiler.library("mpi_stats", source(), _OPTIONS))
    if set(path) & set(" :$"):
        raise Problem(
            f"LD_PRELOAD can't name a path with a space, colon or $ ({os.path.dirname(path)}); "
            "set XDG_CACHE_HOME to another directory"
        )
    # A damaged file would crash every program of the job; one on a noexec mount, litter its log.
    tried = subprocess.run(["/bin/sh", "-c", ":"], env={"LD_PRELOAD": path}, capture_output=True)
    if tried.returncode or tried.stderr:
        raise Problem(f"{path} does not load; delete it, or set XDG_CACHE_HOME elsewhere")
    return path


def _before(ours: str, theirs: str | None) -> str:
    return f"{ours}:{theirs}" if theirs else ours


def variables(command: list[str], environment: Mapping[str, str]) -> dict[str, str]:
    return {
        # First, since a PMPI tool of the user's passes no call on to the next, as this one does.
        "LD_PRELOAD": _before(library(), environment.get("LD_PRELOAD")),
        # AddressSanitizer would end a program in which another library comes first.
        "ASAN_OPTIONS": _before("verify_asan_link_order=0", environment.get("ASAN_OPTIONS")),
    }
