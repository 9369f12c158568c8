#!/usr/bin/env bash
# A survey as an array of independent jobs that share one store. Activate p4dask's environment, then:
#
#   sbatch deploy/slurm-array.sh hirise --out survey --catalog hirise/catalog_v1.1
#
# Submit it again to finish what a walltime cut short. Always submit the whole array: the number of
# shards is the number of tasks, and a task with nothing left to do ends in seconds.
#SBATCH --job-name=p4dask
#SBATCH --array=0-15
#SBATCH --cpus-per-task=4
#SBATCH --mem=12G
#SBATCH --time=02:00:00
#SBATCH --output=p4dask-%A-%a.log
set -euo pipefail

exec p4dask run "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
