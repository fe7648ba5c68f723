# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Traffic from a process to a device that both have awkward names, and the parts that
# watch it.

# shellcheck disable=SC2034,SC2154 # The parts use these variables, and lib.sh sets "work".
ODD_DEVICE=$'@d"\e[31m,\xff'
ODD_DEVICE_SHOWN='@d"\x1b[31m,\xff'
ODD_PROCESS=$'=p"\\\e[2J\n\xc2\x9b,é'
ODD_PROCESS_SHOWN='=p"\\x1b[2J\x0a\xc2\x9b,é'

make_interfaces busy{0,1,2}
rox add busy busy0 busy2
rox add "$ODD_DEVICE" busy1
ln -s /opt/rox/bin/rox-stopwatch "$work/$ODD_PROCESS"
read -r _ qp _ _ _ _ peer_qp < <(exec "$work/$ODD_PROCESS" busy "$ODD_DEVICE" 3600 2>/dev/null)
pid=$! peer_qp=${peer_qp%.}

# shellcheck source-path=tools/vm/tests
{
	source command/counters.sh
	source command/fault.sh
	source command/top.sh
	source command/export.sh
}

kill "$pid" 2>/dev/null || true
remove_interfaces busy{0,1,2}
rox del busy "$ODD_DEVICE"
