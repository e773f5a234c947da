#!/bin/busybox sh
# Mounts the disk and hands over to systemd.
set -e
busybox mkdir -p /dev /disk
busybox mount -t devtmpfs none /dev
for module in /modules/*/*; do busybox insmod "$module"; done
busybox mount -t ext4 -o noatime,nobarrier /dev/vda /disk
# Guests share one disk. The kernel's command line names the directory with this one's own files.
busybox cp -a "/disk/$own_files/." /disk
exec busybox switch_root /disk /lib/systemd/systemd
