#!/bin/bash
# MPI ranks with OpenMP threads.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem=1G
#SBATCH --time=00:30:00

module load remorapy
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
remorapy srun --cpus-per-task="$SLURM_CPUS_PER_TASK" ./app
