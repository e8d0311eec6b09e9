#!/bin/bash
# An MPI program with one rank a core. `remorapy mpirun ./app` works as well.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --mem-per-cpu=400M
#SBATCH --time=00:30:00

module load remorapy
remorapy srun ./app
