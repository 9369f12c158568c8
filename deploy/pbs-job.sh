#!/usr/bin/env bash
# A survey on one node of a PBS Pro or OpenPBS cluster. Activate p4dask's environment, then:
#
#   qsub -v PATH,INPUT=hirise,STORE=survey,CATALOG=hirise/catalog_v1.1 deploy/pbs-job.sh
#
# CATALOG is optional. PBS does not tell a job its memory, so keep 3 GB for each core.
#PBS -N p4dask
#PBS -l select=1:ncpus=16:mem=48gb
#PBS -l walltime=04:00:00
#PBS -j oe
set -euo pipefail

cd "$PBS_O_WORKDIR"
export PATH=${PBS_O_PATH:-$PATH}
exec p4dask run "$INPUT" --out "$STORE" ${CATALOG:+--catalog "$CATALOG"}
