#!/bin/sh
# Brings up the link to the lab, and a private Ethernet segment with the ports
# d0 to d7 (10.1.0.10 to 10.1.0.17) for soft-RoCE devices to sit on.
set -e
. /etc/lab/addresses
modprobe -a virtio_net veth bridge overlay crc32_generic
sysctl -q -w net.ipv4.ip_forward=1 net.ipv4.conf.all.accept_local=1 \
	net.ipv4.conf.all.arp_ignore=1 net.ipv6.conf.default.accept_dad=0
{
	echo "link set lo up"
	echo "addr add $GUEST/30 dev eth0"
	echo "link set eth0 up"
	echo "route add default via $HOST"
	echo "link add fabric up type bridge"
	for i in 0 1 2 3 4 5 6 7; do
		echo "link add d$i address 02:00:00:00:00:1$i mtu 4200 type veth peer name p$i mtu 4200"
		echo "addr add 10.1.0.1$i/24 dev d$i"
		echo "link set p$i master fabric up"
		echo "link set d$i up"
	done
} | /bin/ip -batch -
[ ! -e /etc/lab/at-boot.sh ] || . /etc/lab/at-boot.sh
