#!/bin/sh
# Make the guests' kernel, initramfs and root disk from Debian's packages, in the folder $1.
set -eu
cd "$1"

# tiny-initramfs is never used, but keeps the kernel from asking for a slower generator.
system=linux-image-amd64,tiny-initramfs,busybox-static,kmod,iproute2,procps,openssh-server
slurm=munge,slurmctld,slurmd,slurm-client,libpmix-dev,hwloc-nox
fabric=rdma-core,ibverbs-providers,ibverbs-utils,libfabric-bin,ucx-utils
storage=nfs-kernel-server
for_python=libexpat1,libffi8,libsqlite3-0,libssl3t64
mmdebstrap --variant=minbase --include="$system,$slurm,$fabric,$storage,$for_python" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/gpu/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/media/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/net/wireless/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/sound/*' \
    trixie root

version=$(ls root/usr/lib/modules)
cp "root/boot/vmlinuz-$version" kernel

# The initramfs holds every module that a guest needs, unpacked: emulated xz is slow.
mkdir -p initramfs/modules initramfs/dev initramfs/root
cp root/usr/bin/busybox initramfs/
chroot root modprobe --set-version "$version" --show-depends --all \
    virtio_pci virtio_blk virtio_console virtio_net crc32c_generic ext4 9p 9pnet_virtio \
    fuse overlay crc32_generic rdma_rxe ib_uverbs rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >modules
number=100
while read -r module; do
    number=$((number + 1))
    root/usr/bin/busybox xzcat "root$module" >"initramfs/modules/$number.ko"
done <modules
cat >initramfs/init <<'END'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount --move /dev /root/dev
/busybox mkdir -p "/root$lab"
/busybox mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose lab "/root$lab"
exec /busybox switch_root /root /bin/sh "$lab/guest/init.sh"
END
chmod +x initramfs/init
(cd initramfs && find . | ./busybox cpio -o -H newc) >initrd

cp root/etc/passwd root/etc/group .
rm -r root/boot root/etc/resolv.conf root/etc/apt
mke2fs -q -t ext4 -O ^has_journal -d root disk 3G
rm -r --one-file-system root initramfs modules
