#!/bin/bash
# shellcheck disable=SC1003,SC1010,SC1112,SC2016,SC2088  # what is quoted is meant as text
# Written by `aircask submit`. Edit it and give it to sbatch: the job file is not read again.
# Do not add --cpus-per-task, which would shrink the job's steps. Threads are --threads below.
#SBATCH --job-name=run
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=00:20:00
#SBATCH --chdir=/fsx/run
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@60

set -e
cd /fsx/run
export OMP_STACKSIZE=64M

exec /opt/venv/bin/python -P -m aircask execute \
    --model=command \
    --image=/fsx/image.sif \
    --threads=1 \
    --settings='{"checkpoint": "saved", "result": "result"}' \
    --batch-script="$0" \
    -- sh -c '[ "$OMPI_COMM_WORLD_RANK$SLURM_PROCID" -gt 0 ] && exit; n=$(cat saved | wc -l); while [ -e pause.$n ]; do sleep 1; done; cat a.nml > day$n; echo >> saved; [ $n != 2 ] || touch result'
