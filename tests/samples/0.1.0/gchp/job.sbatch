#!/bin/bash
# Written by `aircask submit`. Edit it and give it to sbatch: the job file is not read again.
# Do not add --cpus-per-task, which would shrink the job's steps. Threads are --threads below.
#SBATCH --job-name=run
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --chdir=/fsx/run
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

set -e
cd /fsx/run

exec /opt/venv/bin/python -P -m aircask execute \
    --model=gchp \
    --image=/fsx/image.sif \
    --ranks-per-node=3 \
    --threads=1 \
    --oversubscribe \
    --settings='{"segment": "1 day"}' \
    --batch-script="$0"
