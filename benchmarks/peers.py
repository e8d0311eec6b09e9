"""How to run each monitor at one sample a second, in namespaces of its own.

REMORA signals processes and removes files by pattern, so it must see no others. The same
isolation for all also means that each sees only the job.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
OPT_INS = ["--mpi-stats", "--profile", "--gpu-trace"]
WRAPPERS = {
    "remorapy": lambda job: ["remorapy", "-p", "1", *job],
    "opt-ins": lambda job: ["remorapy", "-p", "1", *OPT_INS, *job],
    "psrecord": lambda job: (
        ["psrecord", "--include-children", "--interval", "1", "--log", "log", shlex.join(job)]
    ),
    "con-duct": lambda job: ["duct", "--sample-interval", "1", "--report-interval", "1", *job],
    "REMORA": lambda job: ["remora", *job],
}
# These watch the node and wrap nothing.
WATCHERS = {
    "nmon": ["nmon", "-F", "nmon.out", "-t", "-s", "1", "-c", "100000"],
    "collectl": ["collectl", "-s+mZ", "-i1:1", "-f", "."],
}

_LOCAL_SSH = """#!/bin/bash
while [[ $1 == -* ]]; do [[ $1 == -f ]] && background=1; shift; done
shift
if [[ $background ]]; then setsid -f bash -c "$*" </dev/null; else bash -c "$*"; fi
"""


def environment(scratch, remora):
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    if remora:
        (scratch / "bin").mkdir(exist_ok=True)
        (scratch / "bin/ssh").write_text(_LOCAL_SSH)
        (scratch / "bin/ssh").chmod(0o755)
        variables["PATH"] = f"{scratch}/bin:{remora}/bin:{variables['PATH']}"
        variables |= {"REMORA_BIN": f"{remora}/bin", "REMORA_PERIOD": "1"}
    return os.environ | variables


def installed(variables):
    programs = {name: command([])[0] for name, command in WRAPPERS.items()}
    programs |= {name: command[0] for name, command in WATCHERS.items()}
    return [name for name, p in programs.items() if shutil.which(p, path=variables["PATH"])]


def isolated(command):
    """The command becomes PID 1, so all that it started ends with it."""
    unshare = ["unshare", *["-r"] * bool(os.geteuid()), "--pid", "--fork", "--mount-proc"]
    return [*unshare, "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "-", *command]
