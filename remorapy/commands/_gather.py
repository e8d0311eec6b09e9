"""One MPI rank of the aggregation. Without arguments: which MPI library is there?"""

import os
import sys
import time
from typing import Any

import mpi4py

from remorapy import hosts
from remorapy.agent import channel
from remorapy.messages import Problem, cause
from remorapy.record.run import Run


def _tell(*message: Any) -> None:
    sys.stdout.buffer.writelines(channel.encode("rank", *message))
    sys.stdout.flush()


def main(arguments: list[str]) -> int:
    mpi4py.rc.initialize = bool(arguments)
    mpi4py.rc.threads = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise Problem(f"no MPI library: {cause(error).splitlines()[0]}") from error
    if not arguments:
        _tell("finished", MPI.Get_library_version())
        return 0

    ((_, (brief, folded)),) = channel.Decoder().feed(bytes.fromhex(arguments[0]))
    run, nodes, world = Run.from_dict(brief), sorted(hosts.expand(folded)), MPI.COMM_WORLD
    # A library that doesn't fit the launcher starts many worlds of one.
    if world.size != len(nodes):
        raise Problem(f"MPI started {world.size} of {len(nodes)} ranks together")
    world.Barrier()
    if world.rank == 0:
        _tell("started")

    from remorapy.reduce.node import reduce_node

    name = os.environ["SLURMD_NODENAME"] if run.launch == "slurm" else nodes[world.rank]
    try:
        own = name, reduce_node(run, name, run.directory)[0]
    except (Problem, OSError):
        own = name, None  # still take part, or the others would wait
    # A blocking call spins, on a core that a slower rank may share.
    everyone = world.Ibarrier()
    while not everyone.Test():
        time.sleep(0.005)
    for node, digest in world.gather(own) or []:
        if digest:
            _tell("digest", node, digest)
    if world.rank == 0:
        _tell("finished")
    return 0
