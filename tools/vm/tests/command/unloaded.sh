# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Without the module. That it can be unloaded shows that the other parts left no
# directory in configfs.

without_module() {
	local arguments
	rmmod rdma_rox
	for arguments in "add a b" "del a" show counters top clock "fault list" export; do
		# shellcheck disable=SC2086 # They are words.
		refuses 'the module is not loaded; run "modprobe rdma_rox" as root' rox $arguments
	done
}

check "without the module" without_module
