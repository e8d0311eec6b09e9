#!/bin/bash
# One rank a GPU.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-task=1
#SBATCH --mem=1G
#SBATCH --time=00:30:00

module load remorapy
remorapy srun ./app
