#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: provider.sh 'same device'|UDP
#
# In the guest: runs rdma-core's tests, with those that we add, on that path of a rox device.

set -euo pipefail

here=$(dirname "$0")

ip link add net0 type veth peer name net1
# GID 0 is the link-local address, which must be usable at once.
echo 0 >/proc/sys/net/ipv6/conf/net0/accept_dad
ip address add 192.0.2.1/24 dev net0
ip link set net0 up
ip link set net1 up
rdma link add rox0 type rox netdev net0
# The tests of huge pages skip without these.
echo 16 >/proc/sys/vm/nr_hugepages

export PYTHONPATH=$PYTHONPATH:$ROX_SELFTESTS/kselftest
# The tests would choose GID 0 too, each after a slow search of the whole table.
exec "$here/provider.py" /opt/rdma-core/share/doc/rdma-core/tests "$here/provider-passes" \
	/sys/kernel/debug/rdma_rox/devices/rox0/same_device "$1" --dev rox0 --gid 0
