#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Prepares the guest, and passes its arguments to run_kselftest.sh.

set -eu

# The tests add hundreds of devices, whose GID tables would be most of their time.
shrink_gid_tables() {
	mkdir -p /run/modprobe.d
	echo options rdma_rox gids_per_port=32 >/run/modprobe.d/rox.conf
	rmmod rdma_rox
	modprobe rdma_rox
}

# Turns the guest's NVDIMM into memory that a process can pin.
make_dax_device() {
	local bus=/sys/bus/nd
	modprobe -a nfit dax_pmem device_dax
	cat $bus/devices/ndbus0/wait_probe >/dev/null
	cat /proc/sys/kernel/random/uuid >$bus/devices/dax0.0/uuid
	echo ram >$bus/devices/dax0.0/mode
	echo namespace0.0 >$bus/devices/dax0.0/namespace
	echo dax0.0 >$bus/drivers/dax_pmem/bind
	export ROX_TEST_DAX=/dev/dax0.0
}

# Whether the arguments choose the one test that uses that device, or choose none.
needs_dax() {
	[[ $* == *persistence_test* || ! " $* " =~ \ (-t|--test)\  ]]
}

# Removing a device, an interface or a namespace waits for several grace periods.
echo 1 >/sys/kernel/rcu_expedited
[[ ! -e /sys/module/rdma_rox/refcnt ]] || shrink_gid_tables
if [[ -d /sys/firmware/acpi ]] && needs_dax "$@"; then
	make_dax_device
fi
exec "$ROX_SELFTESTS/run_kselftest.sh" "$@"
