#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Takes the link, and then the module, from under an NVMe host that is reading.

# shellcheck disable=SC2317 # check() and the trap call the functions.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/nvme_lib.sh"

ROUNDS=$((${ROX_TEST_SOAK:-0} ? 20 : 2))
BYTES=$((1 << 20))

reads_back() {
	dd if="$DISK" bs=128k iflag=direct status=none | cmp - "$SCRATCH/data"
}

disk_is_gone() {
	! find_disk
}

# cycle SAME_DEVICE
cycle() {
	local reader status=0
	head -c $BYTES /dev/urandom >"$SCRATCH/data"
	modprobe rdma_rox && create_device && use_same_device "$1" && offer &&
		connect --reconnect-delay 1 --keep-alive-tmo 60 --queue-size 16 &&
		dd if="$SCRATCH/data" of="$DISK" bs=128k oflag=direct status=none || return

	# It ends when the disk has gone.
	while reads_back; do :; done &
	reader=$!
	ip -batch - <<<"link set $DEVICE down"$'\n'"link set $DEVICE up" && wait_for reads_back ||
		status=1
	if ! { rmmod rdma_rox && wait_for disk_is_gone; }; then
		status=1
		kill $reader
	fi
	wait $reader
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
