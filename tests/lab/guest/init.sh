#!/bin/sh
# Process 1 of a guest. The kernel's command line sets $lab, the cluster's folder, and $number.
set -eu
: "${lab:?}" "${number:?}"
export PATH=/usr/bin:/usr/sbin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --mkdir -t devpts devpts /dev/pts
mount --mkdir -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
mount -t tmpfs -o mode=755 tmpfs /run
chmod 755 /root # the checkout or Python may lie under it
while read -r tag options folder; do
    mount --mkdir -t 9p -o "trans=virtio,msize=512000,$options" "$tag" "$folder"
done <"$lab/guest/mounts"
cp -r "$lab/etc/." /etc

# What udev and systemd would do.
hostname "node$number"
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
chmod 666 /dev/fuse
mkdir /run/munge /run/slurmd /run/sshd /sys/fs/cgroup/system.slice
for group in /sys/fs/cgroup /sys/fs/cgroup/system.slice; do
    echo +cpuset +cpu +memory >"$group/cgroup.subtree_control"
done
prlimit --pid $$ --memlock=unlimited --nofile=1024:65536

ip link set lo up
if [ ! -e /sys/class/net/eth0 ]; then
    ip address add "10.77.0.$number/32" dev lo
else
    ip address add "10.77.0.$number/24" dev eth0
    ip link set eth0 up
fi
if [ -e /sys/class/net/eth1 ]; then
    ip address add "10.77.1.$number/24" dev eth1
    ip link set eth1 mtu 4200 up
    rdma link add rxe0 type rxe netdev eth1
    chmod 666 /dev/infiniband/*
fi

munged --force --key-file=/etc/munge.key
if [ "$number" = 1 ]; then
    slurmctld -D -i &
fi
slurmd -D &

# The one way in: SSH on a serial port, whose other end is QEMU's standard input and output.
set -- /dev/vport*
/usr/sbin/sshd -i -e -f "$lab/guest/sshd_config" <>"$1" >&0
