#!/bin/sh
# Unpack the package $3 of Debian's release $2 into the folder $1.
set -eu

# mmdebstrap reads none of the machine's settings. One that uses a snapshot of Debian has this one.
dated=true
eval "$(apt-config shell dated Acquire::Check-Valid-Until/b)"
mmdebstrap --variant=extract --include="$3" --aptopt="Acquire::Check-Valid-Until \"$dated\"" \
    "$2" "$1"
