"""Signs that the job runs a profiler which needs the GPU's performance counters for itself."""

import os
import re

from remorapy.collect.collector import Host
from remorapy.collect.files import read_once
from remorapy.collect.processes.process import read_stat

_PROGRAM = re.compile(
    rb"(?<![\w.-])(ncu|nv-nsight-cu(?:-cli)?|nsys|nvprof|hpcrun|tau_exec)(?![\w./-])"
)
# What profilers inject, and what CUPTI loads to read counters. PyTorch always has libcupti itself.
_LIBRARY = re.compile(rb"/(lib(?:nvperf_\w+|cuda-injection|ToolsInjection64|papi))\.so")
_SCRIPT_BYTES = 1 << 16
_WORD = r"""[^\s\0;&|()<>'"`=]+"""
_MOST_PATHS = 256  # each may be a request to a file server


def _script(path: str) -> bytes:
    """Without its comments. Empty for any other file."""
    try:
        small = os.path.isfile(path) and os.path.getsize(path) < _SCRIPT_BYTES
    except OSError:
        small = False
    text = (small and read_once(path)) or b""
    is_script = text.startswith(b"#!") or path.endswith(".sh")
    return re.sub(rb"(?m)^\s*#.*", b"", text) if is_script else b""


def in_command(words: list[str], folders: list[str]) -> str | None:
    """On the command line, in a script that it names in one of these folders, and so on."""
    pending, tried = [words], set[str]()
    for words in pending:
        if match := _PROGRAM.search(os.fsencode(" ".join(words))):
            return match[1].decode()
        for path in (os.path.join(folder, word) for word in words for folder in folders):
            if path not in tried and len(tried) < _MOST_PATHS:
                tried.add(path)
                pending.append(re.findall(_WORD, os.fsdecode(_script(path))))
    return None


def named(host: Host, gpu_pids: set[int]) -> str | None:
    """One that the job may start later. The agent's own directory is not the job's."""
    folders = [f"/proc/{pid}/cwd" for pid in sorted(host.job.pids() or gpu_pids)[:1]]
    return in_command(host.run.command, folders)


def running(host: Host, gpu_pids: set[int]) -> str | None:
    """Among the job's processes, or inside one that is on the GPU."""
    stats = map(read_stat, host.job.pids())
    match = _PROGRAM.search(b" ".join(stat.name for stat in stats if stat))
    for pid in gpu_pids:
        match = match or _LIBRARY.search(read_once(f"/proc/{pid}/maps") or b"")
    return match[1].decode() if match else None
