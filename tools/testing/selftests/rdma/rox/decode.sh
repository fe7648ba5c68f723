#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs decode.py on a link that carries what a wire would.

set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

configure() {
	# Without these offloads, the stack cuts each batch and fills in its checksums.
	on "$1" ethtool -K "veth_$1" tx off tx-udp-segmentation off >/dev/null || return
	# The RDMA core replaces a unicast path's hop limit with its route's.
	on "$1" sysctl -q net.ipv4.ip_default_ttl=33 "net.ipv6.conf.veth_$1.hop_limit=33"
}

skip_without ethtool nsenter python3 rdma sysctl
python3 -c 'import importlib.util as u; exit(not all(map(u.find_spec, ["pyverbs", "scapy"])))' ||
	skip "needs the Python packages pyverbs and scapy"

if ! { bed_create && configure a && configure b; }; then
	ktap_print_header
	ktap_exit_fail_msg "cannot make the devices"
fi
on b "$HERE/decode.py" veth_b kst_a kst_b "${ADDR[a]},${ADDR[b]}" "${ADDR6[a]},${ADDR6[b]}"
