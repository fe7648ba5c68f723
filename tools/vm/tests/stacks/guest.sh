#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: guest.sh PROGRAMS [STACK...]
#
# In the guest: runs each stack of run.sh as it is, and in strict mode. Some fall back to TCP
# without a word, so the summary of "rox run" must show that their own QPs moved the bytes.

set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tools/vm/tests/ktap.sh
source ../ktap.sh
# shellcheck source=tools/vm/tests/command/lib.sh
source ../command/lib.sh

export PATH=$1/bin:$PATH PYTHONPATH=$1/wheel
shift

# The findings that are known to be true. programs.rst in the manual explains each.
# shellcheck disable=SC2016 # This is jq.
UCX_CONNECTS='.rule == "buffer-changed" and .wr_id > 1e19 and
	(.qp as $qp | $report.qps | any(.qp == $qp and .type == "UD"))'
declare -A KNOWN=([gloo]='.rule == "buffer-changed" and .wr_id == 1' [openmpi]=$UCX_CONNECTS)

# moves STACK SAME_DEVICE [OPTION...]
moves() {
	echo "$2" >/sys/kernel/debug/rdma_rox/devices/rox0/same_device
	rox run --json --report "$work/report" "${@:3}" -- timeout -k 5 120 ./run.sh "$1" || true
	jq -c '.status, .findings, (.qps[] | del(.counters))' "$work/report"
	holds ". as \$report | .status == 0 and (.qps | map(.delivered_bytes) | add >= 1048576) and
		(.findings | all(${KNOWN[$1]:-false}))" cat "$work/report"
}

# Only mckey fails, whose sender exits without waiting for its sends.
tools_are_correct() {
	rox run --strict --json --report "$work/report" -- ../kselftests.sh -t rdma/rox:tools.sh |
		tee "$work/results" || true
	expect 0 '# not ok * IPv4: mckey' grep '^# not ok' "$work/results"
	expect 0 '# # Totals: pass:* fail:1 xfail:0 xpass:0 skip:0 error:0' grep '^# # Tot' "$work/results"
	holds ". as \$report | .findings | all(.kind == \"hint\" or ($UCX_CONNECTS)) and
		any([.process, .rule] == [\"mckey\", \"abandoned\"])" cat "$work/report"
}

if ((!$#)); then
	check "the usual tools: strict" tools_are_correct
	set -- mooncake openmpi gloo fio sideway ceph qemu
fi

make_interfaces net0
rox add rox0 net0
ulimit -l unlimited

for stack; do
	check "$stack: the UDP path" moves "$stack" 0
	check "$stack: strict, on the UDP path" moves "$stack" 0 --strict
	check "$stack: strict, on the same-device path" moves "$stack" 1 --strict
done
finish
