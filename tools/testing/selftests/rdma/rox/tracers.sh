#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# perf and trace-cmd record and decode the tracepoints.

# shellcheck disable=SC2317 # check() calls the functions.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

TRAFFIC=("$HERE/tracepoints_test" -r pair.udp.loss_and_repair)
DROP='rox_drop: +dev=[0-9]+ port=1 qpn=[0-9]+ reason=tx_drop_fault packets=1'
EVENTS=("$DROP" 'rox_'{post,complete}': +dev=[0-9]+ qpn=[0-9]+ wr_id=[0-9a-fx]+ op=write bytes=2049'
	'rox_'{transmit,retransmit,receive}': +dev=[0-9]+ qpn=[0-9]+ op=write psn=4097')

with_perf() {
	perf record -a -e 'rox:*' -o "$SCRATCH/data" -- "${TRAFFIC[@]}" &&
		says "${EVENTS[@]}" -- perf script -i "$SCRATCH/data"
}

with_trace_cmd() {
	trace-cmd record -e rox -o "$SCRATCH/data" "${TRAFFIC[@]}" &&
		says "${EVENTS[@]}" -- trace-cmd report -i "$SCRATCH/data"
}

filtered() {
	trace-cmd record -e rox_drop -f 'reason == "tx_drop_fault"' -o "$SCRATCH/data" \
		"${TRAFFIC[@]}" &&
		says "^cpus=[0-9]+"$'\n[^\n]*'"$DROP\$" -- trace-cmd report -i "$SCRATCH/data"
}

skip_without perf trace-cmd CONFIG_EVENT_TRACING CONFIG_PERF_EVENTS
ktap_print_header
ktap_set_plan 3

check perf with_perf
check trace-cmd with_trace_cmd
check "trace-cmd, with a filter" filtered

ktap_finished
