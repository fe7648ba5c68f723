#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# NVMe over Fabrics, on each data path. Its host and target work only in the
# initial namespace, so they share a device there, and the link is "lo".

# shellcheck disable=SC2317 # check() and the trap call the functions.
set -u
shopt -s nullglob
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

DEVICE=kst_nvme
SERVICE=4420
NQN=nqn.2014-08.org.example:kst
SUBSYSTEM=/sys/kernel/config/nvmet/subsystems/$NQN
TARGET_PORT=/sys/kernel/config/nvmet/ports/4791
BYTES=$((4 << 20))

create_device() {
	ip -batch - <<-END || return
		link add $DEVICE up type dummy
		address add ${ADDR[a]}/32 dev $DEVICE
	END
	rdma link add $DEVICE type rox netdev $DEVICE && counter_rules lo 4 | nft -f - &&
		wait_for grep -qs :ffff: "$SYSFS/$DEVICE"/ports/1/gids/[0-3]
}

create_target() {
	local namespace=$SUBSYSTEM/namespaces/1
	truncate -s $BYTES "$SCRATCH/disk" &&
		mkdir $SUBSYSTEM $namespace $TARGET_PORT &&
		echo 1 >$SUBSYSTEM/attr_allow_any_host &&
		echo "$SCRATCH/disk" >$namespace/device_path &&
		echo 1 >$namespace/buffered_io &&
		echo 1 >$namespace/enable &&
		echo rdma >$TARGET_PORT/addr_trtype &&
		echo ipv4 >$TARGET_PORT/addr_adrfam &&
		echo "${ADDR[a]}" >$TARGET_PORT/addr_traddr &&
		echo $SERVICE >$TARGET_PORT/addr_trsvcid &&
		ln -s $SUBSYSTEM $TARGET_PORT/subsystems
}

remove_all() {
	rm -f $TARGET_PORT/subsystems/$NQN
	rmdir $TARGET_PORT $SUBSYSTEM/namespaces/1 $SUBSYSTEM
	nft delete table inet kst
	rdma link delete $DEVICE
	ip link delete $DEVICE
	rm -rf "$SCRATCH"
}

# Sets DISK to the block device of our subsystem, and of no other.
find_disk() {
	local dir
	for dir in /sys/block/nvme*; do
		DISK=/dev/${dir##*/}
		[[ $(<"$dir/device/subsysnqn") != "$NQN" || ! -b $DISK ]] || return 0
	done
	return 1
}

# Small writes travel inside their command, and the target READs the others.
verify() {
	local status=0
	nvme connect --transport rdma --traddr "${ADDR[a]}" --trsvcid $SERVICE --nqn $NQN \
		--hostnqn $NQN-host --ctrl-loss-tmo 0 || return
	wait_for find_disk &&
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
	echo "$1" >/sys/kernel/debug/rdma_rox/devices/$DEVICE/same_device || return
	before=$(counter rx_bytes)
	# With an empty disk, what the last run wrote cannot pass for this one's.
	fallocate --punch-hole --length $BYTES "$SCRATCH/disk" && verify || return
	moved=$(($(counter rx_bytes) - before))
	on_link=$(counted_bytes nft) || return
	echo "the device received $moved bytes, and $on_link crossed the link"
	((moved >= 2 * BYTES && ($1 ? on_link == 0 : on_link >= 2 * BYTES)))
}

ktap_print_header
trap remove_all EXIT
if ! { modprobe -a rdma_rox nvme-rdma nvmet-rdma && create_device && create_target; }; then
	ktap_exit_fail_msg "cannot make the target"
fi
ktap_set_plan 2

check "fio --verify on the same-device path" on_path 1
check "fio --verify on the UDP path" on_path 0

ktap_finished
