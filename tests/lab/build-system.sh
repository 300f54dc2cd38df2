#!/bin/sh
# Make what the namespace hosts need to be of Debian's release $2, with its Slurm, in the folder $1.
set -eu

slurm=munge,slurmctld,slurmd,slurm-client,libpmix-dev
tools=iproute2,mount,procps,util-linux
for_python=libexpat1,libffi8,libsqlite3-0,libssl3t64
# mmdebstrap reads none of the machine's settings. One that uses a snapshot of Debian has this one.
dated=true
eval "$(apt-config shell dated Acquire::Check-Valid-Until/b)"
mmdebstrap --variant=minbase --include="$slurm,$tools,$for_python" \
    --aptopt="Acquire::Check-Valid-Until \"$dated\"" \
    --dpkgopt='path-exclude=/usr/share/doc/*' "$2" "$1"
