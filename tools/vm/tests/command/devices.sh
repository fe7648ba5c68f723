# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# rox add, del, set, show and clock.

CONFIGFS=/sys/kernel/config/rdma_rox

is_absent() {
	[[ ! -e /sys/class/infiniband/$1 && ! -e $CONFIGFS/$1 ]]
}

add_with_settings() {
	rox add two "one0, one1" --clock-khz " 156250" --clock-bits 0x30 --clock-wrap-in 1H \
		--write-imm No --gso " OFF "
	holds '.devices[0] | .device == "two" and .clock_khz == 156250 and .clock_bits == 48
		and .clock_start == pow(2; 48) - 3600 * 156250000
		and [.write_imm, .same_device, .gso, .hardware_gso] == [false, true, false, false]
		and [.ports[] | .port, .interface, .state] == [1, "one0", "active", 2, "one1", "active"]
		and .ports[0].counter_set != .ports[1].counter_set
		and any(.ports[1].gids[]; .address == "192.0.2.2")' rox show two --json
	expect 0 "two*clock-bits*48*port 2*one1*from the pool*192.0.2.2*Free counter sets: 62" rox show
}

set_switches() {
	rox set two --gso on --same-device 0
	expect 0 "device,index,*"$'\n'"two,*,false,false,true,false,1,one0,active,1024,*" \
		rox show --format CSV
}

clock_page() {
	holds '.clocks[0] | .khz == 156250 and .bits == 48 and .page_mask == pow(2; 48) - 1
		and .ticks > .page_start
		and (.wraps_in_ns - (pow(2; 48) - .ticks) * 6.4 | fabs) < 2
		and (.system_offset_ns | fabs) < 1e6 + .system_uncertainty_ns' \
		rox clock two --count 2 --interval 1ms --json
	expect 0 "*DEVICE*two*WRAPS IN*PAGE MULT*" rox clock
}

ptp_clock() {
	local clocks=(/sys/class/infiniband/two/device/ptp/ptp*)
	holds ".clocks[0] | .ptp_clock == \"/dev/${clocks[0]##*/}\" and .ptp_offset_ns != null
		and (.ptp_offset_ns | fabs) < 1e6 + .ptp_uncertainty_ns" rox clock two --json
	expect 0 "rox: not permitted to read /dev/ptp*as root*SYSTEM OFFSET*" as_nobody rox clock
}

failed_add() {
	refuses "$@"
	is_absent bad
}

on_lo() {
	expect 0 "" rox add local lo
	expect 0 "" rox del local
}

unprivileged() {
	refuses "not permitted to add bad; run this as root" as_nobody rox add bad one2
	refuses "not permitted to remove two; run this as root" as_nobody rox del two
	refuses "not permitted to * faults of two; run this as root" as_nobody rox fault list
	expect 0 "rox: not permitted*as root"$'\n''{*"gso":null*"interface":"one1"*' \
		as_nobody rox show --json
}

made_by_rdma() {
	rdma link add plain type rox netdev one2
	expect 0 "plain*interface*one2*" rox show plain
	refuses 'there is no device "bad"; choose from plain, two' rox del plain bad
	rox del plain
	is_absent plain
}

# The second "two" has a directory in debugfs with a suffix.
renamed() {
	rdma dev set two name other
	refuses "*made as two has been renamed*" rox add two one2
	rdma link add two type rox netdev one2
	rox set two --gso off
	holds '[.devices[] | .device, .gso] == ["other", true, "two", false]' rox show --json
	rox del two
	[[ $(<$CONFIGFS/two/enable) == 1 ]]
	rox del other
	is_absent two
	is_absent other
}

leftover_directory() {
	mkdir $CONFIGFS/{left,over}
	echo 40 >$CONFIGFS/left/clock_bits
	rox add left one0
	[[ $(<$CONFIGFS/left/clock_bits) == 64 ]]
	rox del left over
	is_absent left
	is_absent over
}

# "ip netns exec" hides configfs and debugfs.
in_namespace() {
	ip -batch - <<<$'netns add inner\nlink add inner0 netns inner up type dummy'
	ip netns exec inner rox add inner inner0 --gso off
	expect 0 "*  gso *off*inner0*from the pool*" ip netns exec inner rox show inner
	expect 0 "*interface*inner0*" rox show inner
	ip netns exec inner rox del inner
	is_absent inner
	ip netns delete inner
}

# add_on_card NODE_TYPE LINK_LAYER: adds a device while sysfs shows a card beneath its interface.
# shellcheck disable=SC2154 # lib.sh sets "work".
add_on_card() {
	local card=$work/net/slave/device/infiniband/card0
	mkdir -p "$card/ports/1" "$work/net/one0"
	ln -sfn ../slave "$work/net/one0/lower_slave"
	echo "$1" >"$card/node_type"
	echo "$2" >"$card/ports/1/link_layer"
	# shellcheck disable=SC2016 # The inner shell expands this.
	unshare --mount sh -ec 'mount --bind "$1" /sys/class/net; rox add card one2 one0' sh "$work/net"
	rox del card
}

on_a_card() {
	expect 0 "rox: one0 is on the RoCE card card0, * 4791 *enable_roce*" add_on_card "1: CA" Ethernet
	expect 0 "" add_on_card "1: CA" InfiniBand
	expect 0 "" add_on_card "4: RNIC" Ethernet
}

make_interfaces one{0,1,2}
check "no device yet" refuses 'there is no rox device; make one with "rox add*' rox counters
check "add: two ports and settings" add_with_settings
check "set: switches" set_switches
check "clock: the page and the system's clock" clock_page
check "clock: the PTP clock" ptp_clock
check "clock: a file that is no clock" refuses "/dev/null is no PTP clock; *" rox clock --ptp /dev/null
check "add: a missing interface" failed_add "there is no interface none *" rox add bad one2 none
check "add: lo" on_lo
check "add: a port" failed_add "one1 is a port of two already; *" rox add bad one1
check "add: a name in use" refuses "there is an RDMA device two already; *" rox add two one2
check "add: a path for a name" failed_add '"../bad" cannot name a device; *' rox add ../bad one2
check "without privilege" unprivileged
check "show and del: a device made by rdma" made_by_rdma
check "set and del: a renamed device" renamed
check "add and del: a directory without a device" leftover_directory
check "add: a warning on a RoCE card" on_a_card
check "add, show and del: in a network namespace" in_namespace
remove_interfaces one{0,1,2}
