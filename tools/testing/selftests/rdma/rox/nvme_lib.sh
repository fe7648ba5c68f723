# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# NVMe over Fabrics. Its host and target work only in the initial namespace, so
# they share a device there, and the link is "lo".

shopt -s nullglob
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

DEVICE=kst_nvme
SERVICE=4420
NQN=nqn.2014-08.org.example:kst
SUBSYSTEM=/sys/kernel/config/nvmet/subsystems/$NQN
TARGET_PORT=/sys/kernel/config/nvmet/ports/4791
BYTES=$((4 << 20))

skip_without nft nvme rdma CONFIG_NF_TABLES_INET CONFIG_NVME_RDMA CONFIG_NVME_TARGET_RDMA

create_interface() {
	ip -batch - <<-END
		link add $DEVICE up type dummy
		address add ${ADDR[a]}/32 dev $DEVICE
	END
}

create_device() {
	rdma link add $DEVICE type rox netdev $DEVICE &&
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
		echo $SERVICE >$TARGET_PORT/addr_trsvcid
}

offer() {
	ln -s $SUBSYSTEM $TARGET_PORT/subsystems
}

withdraw() {
	rm -f $TARGET_PORT/subsystems/$NQN
}

remove_all() {
	withdraw
	rmdir $TARGET_PORT $SUBSYSTEM/namespaces/1 $SUBSYSTEM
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

# connect [OPTION...]
connect() {
	nvme connect --transport rdma --traddr "${ADDR[a]}" --trsvcid $SERVICE --nqn $NQN \
		--hostnqn $NQN-host "$@" && wait_for find_disk
}

# use_same_device 0|1
use_same_device() {
	echo "$1" >/sys/kernel/debug/rdma_rox/devices/$DEVICE/same_device
}
