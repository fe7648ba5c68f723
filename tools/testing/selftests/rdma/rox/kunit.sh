#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: kunit.sh [SUITE...]
#
# Runs the driver's KUnit suites, and those of test_modules/, a kernel verbs user.
# Two run only if they are named: rox_largest is slow, and rox_core_fixes tests the core.

# shellcheck disable=SC2317 # check() calls the functions.
set -u
shopt -s nullglob
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

KUNIT=/sys/kernel/debug/kunit
MODULE=rox_kernel_verbs
declare -A SAVED

create_device_without_write_imm() {
	local dir=$CONFIGFS/kst_off
	on a ip -batch - <<-END || return
		link add dummy up type dummy
		address add 198.51.100.1/24 dev dummy
	END
	mkdir $dir && echo dummy >$dir/netdevs && echo 0 >$dir/write_imm &&
		on a sh -c "echo 1 >$dir/enable"
}

# Lets rox_unwind fail allocations that may sleep, and do so quietly.
inject_everywhere() {
	local knob
	for knob in /sys/kernel/debug/fail{slab,_page_alloc}/{ignore-gfp-wait,verbose}; do
		[[ -e $knob ]] || continue
		SAVED[$knob]=$(<"$knob")
		echo 0 >"$knob"
	done
}

passes() {
	local results
	echo 1 >"$KUNIT/$1/run" && results=$(<"$KUNIT/$1/results") || return
	echo "$results"
	[[ ${results##*$'\n'} == "ok "*" $1" && $results != *'not ok'* && $results != *'# SKIP'* ]]
}

skip_without nsenter rdma CONFIG_KUNIT_DEBUGFS
suites=("$KUNIT"/{rox,rust_rdma}_*)
((${#suites[@]})) || skip "needs CONFIG_RDMA_ROX_KUNIT_TEST"
[[ -e $HERE/test_modules/$MODULE.ko ]] || skip "needs $MODULE.ko; build with KDIR="

ktap_print_header
if ! { bed_create && create_device_without_write_imm; }; then
	ktap_exit_fail_msg "cannot make the devices"
fi

insmod "$HERE/test_modules/$MODULE.ko" || ktap_exit_fail_msg "cannot load $MODULE"

own=${#suites[@]}
suites=("$KUNIT"/{rox,rust_rdma}_*)
((${#suites[@]} > own)) || ktap_exit_fail_msg "$MODULE has no KUnit suites"
if (($# == 0)); then
	for suite in "${suites[@]##*/}"; do
		[[ $suite == rox_largest || $suite == rox_core_fixes ]] || set -- "$@" "$suite"
	done
fi

inject_everywhere
ktap_set_plan $#
for suite; do
	check "$suite" passes "$suite"
done
for knob in "${!SAVED[@]}"; do
	echo "${SAVED[$knob]}" >"$knob"
done

rmmod $MODULE
ktap_finished
