#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: runs the tests that we add to rdma-core, on a rox device.

set -euo pipefail

tests=(tools/rdma-core/tests/test_*.py)
tests=("${tests[@]##*/}")

ip link add net0 type veth peer name net1
# Without a link-local address, the tests have only the IPv4 GID to choose.
ip link set net0 addrgenmode none
ip address add 192.0.2.1/24 dev net0
ip link set net0 up
ip link set net1 up
rdma link add rox0 type rox netdev net0

exec run_tests.py --dev rox0 --verbose "${tests[@]%.py}"
