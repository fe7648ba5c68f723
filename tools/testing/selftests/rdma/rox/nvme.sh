#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# NVMe over Fabrics, on each data path.

# shellcheck disable=SC2317 # check() and the trap call the functions.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/nvme_lib.sh"
skip_without fio CONFIG_AIO

# Small writes travel inside their command, and the target READs the others.
verify() {
	local status=0
	connect --ctrl-loss-tmo 0 &&
		fio --name kst --filename "$DISK" --direct 1 --ioengine libaio --iodepth 8 \
			--rw randwrite --bssplit 4k/50:12k/25:64k/20:512k/5 \
			--verify crc32c --verify_fatal 1 --verify_state_save 0 || status=1
	nvme disconnect --nqn $NQN && ((!status))
}

counter() {
	echo "$(<"$SYSFS/$DEVICE/ports/1/hw_counters/$1")"
}

# on_path SAME_DEVICE: every byte is written and read back, on that path alone.
on_path() {
	local before moved on_link
	use_same_device "$1" || return
	before=$(counter rx_bytes)
	# With an empty disk, what the last run wrote cannot pass for this one's.
	fallocate --punch-hole --length $BYTES "$SCRATCH/disk" && verify || return
	moved=$(($(counter rx_bytes) - before))
	on_link=$(counted_bytes nft) || return
	echo "the device received $moved bytes, and $on_link crossed the link"
	((moved >= 2 * BYTES && ($1 ? on_link == 0 : on_link >= 2 * BYTES)))
}

ktap_print_header
trap 'nft delete table inet kst; remove_all' EXIT
if ! { modprobe -a nvme-rdma nvmet-rdma && create_interface && create_device &&
	counter_rules lo 4 | nft -f - && create_target && offer; }; then
	ktap_exit_fail_msg "cannot make the target"
fi
ktap_set_plan 2

check "fio --verify on the same-device path" on_path 1
check "fio --verify on the UDP path" on_path 0

ktap_finished
