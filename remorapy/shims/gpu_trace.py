"""The library behind `--gpu-trace`, which the CUDA driver and NVTX load into the job."""

import glob
import os
import shutil
from collections.abc import Iterator, Mapping

from remorapy.collect.gpu import profilers
from remorapy.messages import Problem
from remorapy.shims import compiler

_PARTS = ("cupti_chunks", "cupti_activity", "cupti_nvtx")
_INJECTED = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")
_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDATOOLKIT_HOME", "TACC_CUDA_DIR")
# Below a toolkit. NVIDIA's installer, conda and Debian each have their own place for CUPTI.
_PLACES = ("extras/CUPTI", "targets/*", ".")


def _toolkits(environment: Mapping[str, str]) -> Iterator[str]:
    """One that the user has named is the only one."""
    if named := [environment[name] for name in _HOMES if environment.get(name)]:
        yield from named
        return
    if nvcc := shutil.which("nvcc", path=environment.get("PATH")):
        yield os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
    if root := environment.get("NVHPC_ROOT"):
        yield f"{root}/cuda"
    yield from filter(None, [environment.get("CONDA_PREFIX"), "/usr/local/cuda", "/usr"])


def _find(toolkit: str, *patterns: str) -> list[str]:
    wanted = (f"{glob.escape(toolkit)}/{place}/{p}" for place in _PLACES for p in patterns)
    return [os.path.realpath(path) for pattern in wanted for path in sorted(glob.glob(pattern))]


def find_cupti(environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """The library, and the folders of its headers and CUDA's."""
    toolkits = list(_toolkits(environment))
    for toolkit in toolkits:
        libraries = _find(toolkit, "lib*/libcupti.so*", f"lib/{os.uname().machine}-*/libcupti.so*")
        if libraries and (headers := _find(toolkit, "include/cupti.h")):
            headers += _find(toolkit, "include/cuda.h")
            return libraries[0], list(dict.fromkeys(map(os.path.dirname, headers)))
    raise Problem(
        f"no CUDA toolkit with CUPTI in {' or '.join(toolkits)}; load its module or set CUDA_HOME"
    )


def variables(command: list[str], environment: Mapping[str, str]) -> dict[str, str]:
    for name in _INJECTED:
        if environment.get(name):
            raise Problem(f"a profiler is attached already ({name} is set)")
    # ncu refuses to start beside another tool, and would fail the job.
    if profiler := profilers.in_command(command, ["."]):
        raise Problem(f"the command runs {profiler}, and CUDA serves one profiler")
    cupti, folders = find_cupti(environment)
    path = "".join(f"\\{byte:03o}" for byte in os.fsencode(cupti))
    source = f'#define CUPTI_LIBRARY "{path}"\n{compiler.source(*_PARTS)}'
    # nodelete: its thread and exit handler outlive a dlclose.
    options = [*(f"-I{folder}" for folder in folders), "-pthread", "-ldl", "-Wl,-z,nodelete"]
    return dict.fromkeys(_INJECTED, compiler.library("cupti", source, options))
