#!/bin/sh
# Serve a folder of this guest's disk to the other guest, with NFS's default options.
set -eu

mkdir -m 1777 /exported
modprobe nfsd
mount -t nfsd nfsd /proc/fs/nfsd
exportfs -o rw,fsid=0,no_subtree_check 10.77.0.0/24:/exported
rpc.mountd --no-nfs-version 3 >/dev/null 2>&1
rpc.nfsd --no-nfs-version 3 --grace-time 10 4
