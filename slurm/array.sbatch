#!/bin/bash
# Independent tasks. Each gets its own report.
#SBATCH --array=1-3
#SBATCH --mem=500M
#SBATCH --time=00:30:00

module load remorapy
remorapy --output "remora_${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" ./app "$SLURM_ARRAY_TASK_ID"
