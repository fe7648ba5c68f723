# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The shell tests' topology, which is that of lib/bed.h, and their reporting.

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=/dev/null
source "$HERE/../../kselftest/ktap_helpers.sh"

CONFIGFS=/sys/kernel/config/rdma_rox
SYSFS=/sys/class/infiniband

# Host X, which is a or b, has namespace kst_X, interface veth_X and device kst_X.
declare -A ADDR=([a]=192.0.2.1 [b]=192.0.2.2)

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT

# Unlike "ip netns exec", this leaves sysfs and configfs mounted as they are.
on() {
	nsenter --net="/run/netns/kst_$1" "${@:2}"
}

# Tries a command until it succeeds, for up to a minute.
wait_for() {
	local deadline=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < deadline)) || return
		sleep 0.05
	done
}

bed_remove() {
	local dir
	for dir in "$CONFIGFS"/kst_*; do
		[[ ! -d $dir ]] || rmdir "$dir"
	done
	for dir in "$SYSFS"/kst_*; do
		[[ ! -d $dir ]] || rdma link delete "${dir##*/}"
	done
	for dir in /run/netns/kst_*; do
		[[ ! -e $dir ]] || ip netns delete "${dir##*/}"
	done
}

bed_create() {
	local host
	[[ -d $CONFIGFS ]] || modprobe rdma_rox || return
	bed_remove
	trap 'bed_remove; rm -rf "$SCRATCH"' EXIT

	ip -batch - <<-END || return
		netns add kst_a
		netns add kst_b
		link add veth_a index 101 netns kst_a type veth peer veth_b index 102 netns kst_b
	END
	for host in a b; do
		on "$host" ip -batch - <<-END || return
			address add ${ADDR[$host]}/24 dev veth_$host
			link set veth_$host up
			link set lo up
		END
		on "$host" rdma link add "kst_$host" type rox netdev "veth_$host" || return
	done
}

# check NAME COMMAND...: reports one test, with its output if it failed.
check() {
	if "${@:2}" >"$SCRATCH/output" 2>&1; then
		ktap_test_pass "$1"
	else
		sed 's/^/# /' "$SCRATCH/output"
		ktap_test_fail "$1"
	fi
}
