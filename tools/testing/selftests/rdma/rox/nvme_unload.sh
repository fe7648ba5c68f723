#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Takes the link, and then the module, from under an NVMe host that is reading.

# shellcheck disable=SC2317 # check() and the trap call the functions.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/nvme_lib.sh"
skip_without rmmod

ROUNDS=$((${ROX_TEST_SOAK:-0} ? 20 : 2))
BYTES=$((1 << 20))

# Adds a line to "passes" for each, until the disk fails. It fails only on wrong data.
keep_reading() {
	local size=$BYTES
	while ((size == BYTES)) &&
		dd if="$DISK" of="$SCRATCH/read" bs=128k iflag=direct status=none; do
		size=$(stat -c %s "$SCRATCH/read")
		cmp -n "$size" "$SCRATCH/read" "$SCRATCH/data" || return
		echo >>"$SCRATCH/passes"
	done
}

# The pass that is under way may have done its reading already.
reads_on() {
	: >"$SCRATCH/passes"
	wait_for has_made_two_passes
}

has_made_two_passes() {
	local lines
	mapfile lines <"$SCRATCH/passes"
	((${#lines[@]} >= 2))
}

has_counted() {
	(($(<"$SYSFS/$DEVICE/ports/1/$1") > 0))
}

# flap_link SAME_DEVICE
#
# The packets go by "lo", so a rule drops them while the link is down. The
# same-device path needs no link, and goes on.
flap_link() {
	local status=0 cut='type filter hook output priority 0; udp dport 4791 drop;'
	nft "table inet kst { chain cut { $cut }; }" &&
		ip link set $DEVICE down && wait_for has_counted counters/link_downed || status=1
	(($1 || status)) || wait_for has_counted hw_counters/tx_drop_stack || status=1
	ip link set $DEVICE up && nft destroy table inet kst && return $status
}

disk_is_gone() {
	! find_disk
}

# If the target lets go of the device first, the host can keep its controller, to reconnect.
has_lost_connection() {
	! find_disk || ! grep -qs live "/sys/block/${DISK##*/}/device/state"
}

unload() {
	rmmod rdma_rox && has_lost_connection && nvme disconnect --nqn $NQN && wait_for disk_is_gone
}

# cycle SAME_DEVICE
cycle() {
	local reader status=0
	head -c $BYTES /dev/urandom >"$SCRATCH/data"
	modprobe rdma_rox && create_device && use_same_device "$1" && offer &&
		connect --reconnect-delay 1 --keep-alive-tmo 60 --queue-size 16 &&
		dd if="$SCRATCH/data" of="$DISK" bs=128k oflag=direct status=none || return

	keep_reading &
	reader=$!
	flap_link "$1" && reads_on && kill -0 $reader || status=1
	if ! unload; then
		status=1
		kill $reader
	fi
	wait $reader || status=1
	withdraw
	return $status
}

ktap_print_header
trap 'remove_all; modprobe rdma_rox' EXIT
if ! { modprobe -a nvme-rdma nvmet-rdma && create_interface && create_target; }; then
	ktap_exit_fail_msg "cannot make the target"
fi
ktap_set_plan $ROUNDS

for ((round = 1; round <= ROUNDS; round++)); do
	check "round $round, with same_device=$((round % 2))" cycle $((round % 2))
done

ktap_finished
