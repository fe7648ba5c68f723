# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# On a kernel that cannot read counters by item.

UNPATCHED="this kernel cannot read counters by item*tools/patches/linux"

make_interfaces stock0
check "unpatched: add" rox add stock stock0
check "unpatched: port totals" expect 0 "*stock*tx_pkts*0*packets" rox counters stock tx_pkts
check "unpatched: rates" refuses "$UNPATCHED" rox counters stock --watch
check "unpatched: top" refuses "$UNPATCHED" rox top
check "unpatched: export" expect 0 "rox: exporting only ports: $UNPATCHED*rox_port_up*" \
	rox export --once
check "unpatched: del" rox del stock
remove_interfaces stock0
