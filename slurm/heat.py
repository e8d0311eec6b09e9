"""A small MPI program to monitor: heat spreads over a plate, of which each rank has a strip.

usage: mpiexec -n 2 python heat.py [SECONDS]
"""

import sys
import tempfile
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 8.0
above = world.rank - 1 if world.rank else MPI.PROC_NULL
below = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL

plate = np.full((2002, 2000), 20.0)
plate[:, 0] = 100.0
began, steps = time.monotonic(), 0
while world.bcast(time.monotonic() - began < seconds):
    world.Sendrecv(plate[1], above, recvbuf=plate[-1], source=below)
    world.Sendrecv(plate[-2], below, recvbuf=plate[0], source=above)
    plate[1:-1, 1:-1] = (
        plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    ) / 4
    steps += 1
    if steps % 100 == 0:
        with tempfile.TemporaryFile(dir=".") as checkpoint:
            checkpoint.write(plate.data)

mean = world.reduce(plate[1:-1].mean())
if world.rank == 0:
    print(f"{steps} steps on {world.size} ranks; mean temperature {mean / world.size:.3f}")
