#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: reports.sh DIR warnings|sanitizers|races
#
# In the guest: with the modules of misbehave/, built in DIR, checks that the selftests
# fail by themselves when the kernel reports a fault. Each case leaves the kernel tainted
# for the next.

set -euo pipefail
# shellcheck source=tools/vm/tests/ktap.sh
source "$(dirname "$0")/ktap.sh"

modules=$1
PARAMETERS=/sys/module/misbehave/parameters
C_TEST=(./rc_test -r pair.udp.read_scatters -r pair.udp.empty_read_takes_any_key)
SHELL_TEST=(./kunit.sh rox_doorbell rox_latency)
FIRST_FAILS=$'\nnot ok 1 *\nok 2 *'
BOTH_PASS=$'\nok 1 *\nok 2 *'
REPORTED='# the kernel reported:'

# with FAULT WHEN STATUS PATTERN COMMAND...
with() {
	echo "$1" >$PARAMETERS/fault
	echo "$2" >$PARAMETERS/when
	expect "${@:3}"
}

warnings() {
	local warning="$REPORTED WARNING: *misbehave.c*"
	check "a warning fails a case in C" \
		with warn_once new_veth 1 "*$warning$FIRST_FAILS" "${C_TEST[@]}"
	check "the same WARN_ONCE fails a case in shell" \
		with warn_once new_veth 1 "*$warning$FIRST_FAILS" "${SHELL_TEST[@]}"
	check "a warning in teardown fails a program in C" \
		with warn namespace_exit 1 "*$BOTH_PASS$warning" "${C_TEST[@]}"
	check "an underflow in teardown fails a script" \
		with underflow namespace_exit 1 "*$BOTH_PASS$REPORTED refcount_t: *" "${SHELL_TEST[@]}"
	check "earlier warnings fail nothing" expect 0 "*$BOTH_PASS" "${C_TEST[@]}"
}

sanitizers() {
	local round
	check lockdep with invert_locks new_veth 1 \
		"*$REPORTED WARNING: possible circular locking*$FIRST_FAILS" "${C_TEST[@]}"
	for round in first second; do
		check "KASAN's $round report" with use_after_free new_veth 1 \
			"*$REPORTED BUG: KASAN: slab-use-after-free*$FIRST_FAILS" "${C_TEST[@]}"
	done
	check "a test says that lockdep is off" expect 0 "*lockdep has turned itself off*" "${C_TEST[@]}"
}

races() {
	check "a race outside rox fails nothing" \
		with race new_veth 0 "*$BOTH_PASS# ignored * outside rox*" "${C_TEST[@]}"
	check "that race was reported" expect 0 "*BUG: KCSAN: data-race in *\[misbehave\]*" dmesg
	check "a race in Rust fails a test" \
		expect 1 "*$REPORTED BUG: KCSAN: data-race in _R*\[rox_race\]*" \
		./kernel_watch insmod "$modules/rox_race.ko"
}

cd "$ROX_SELFTESTS/rdma/rox"
insmod "$modules/misbehave.ko"
case $2 in
warnings) warnings ;;
sanitizers) sanitizers ;;
races) races ;;
esac
finish
