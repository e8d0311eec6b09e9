"""The nodes of a job, and how they are reached."""

import os
from typing import Literal, NamedTuple

from remorapy.record.run import Request


class Group(NamedTuple):
    """Nodes that one srun can reach."""

    nodes: list[str]
    options: list[str]
    gpu_options: list[str]  # tried one by one: which of them Slurm takes depends on the request


class Allocation(NamedTuple):
    launch: Literal["local", "slurm", "ssh", "ranks"]
    nodes: list[str]
    request: Request
    groups: tuple[Group, ...] = ()


def own_node() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0] or "localhost"


def is_own_node(name: str) -> bool:
    own = os.uname().nodename.lower()
    return name.lower() in ("localhost", own) or name.lower().split(".")[0] == own.split(".")[0]
