#!/bin/bash
# One process on one core.
#SBATCH --ntasks=1
#SBATCH --mem=1G
#SBATCH --time=00:30:00

module load remorapy
remorapy ./app
