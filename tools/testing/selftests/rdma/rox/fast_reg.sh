#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the KUnit suite of a kernel user that registers memory with work requests.

# shellcheck disable=SC2317 # check() calls the function.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

MODULE=rox_fast_reg
SUITE=/sys/kernel/debug/kunit/$MODULE

passes() {
	local results
	echo 1 >"$SUITE/run" && results=$(<"$SUITE/results") || return
	echo "$results"
	[[ ${results##*$'\n'} == "ok "*" $MODULE" && $results != *'not ok'* && $results != *'# SKIP'* ]]
}

ktap_print_header
bed_create || ktap_exit_fail_msg "cannot make the devices"
insmod "$HERE/test_modules/$MODULE.ko" || ktap_exit_fail_msg "cannot load $MODULE"

ktap_set_plan 1
check $MODULE passes

rmmod $MODULE
ktap_finished
