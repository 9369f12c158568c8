#!/usr/bin/env bash
# A survey on one node. Activate p4dask's environment, then:
#
#   sbatch deploy/slurm-job.sh hirise --out survey --catalog hirise/catalog_v1.1
#
# Submit it again to finish what a walltime cut short.
#SBATCH --job-name=p4dask
#SBATCH --cpus-per-task=16
#SBATCH --mem=48G
#SBATCH --time=04:00:00
#SBATCH --output=p4dask-%j.log
set -euo pipefail

exec p4dask run "$@"
