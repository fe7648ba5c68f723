#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests of the test bed, on whose verdict every other test rests. With --long, the
# slow ones instead, and with --kcsan those of that kernel.

# shellcheck disable=SC2016 # The guest expands what is quoted here.
# shellcheck source=tools/vm/lib/common.sh
source "$(dirname "$(realpath "$0")")/../lib/common.sh"
# shellcheck source=tools/vm/tests/ktap.sh
source "$VM/tests/ktap.sh"

run() {
	"$VM/run" "$@"
}

# Several cases share a guest where they can, as each boot takes seconds.
arguments=('' 'two words' "it's" '"$HOME" `id` *' $'new\nline\\' --debug é)

streams() {
	local status=0
	mkdir "$work/a share,1"
	head -c 300000 /dev/urandom >"$work/input"
	cd "$work/a share,1"
	run --share . -- bash -c 'printf "%s\0" "$@" >arguments; pwd >directory
		sleep 1000 & cat; echo error >/dev/stderr; exit 42' bash "${arguments[@]}" \
		<"$work/input" >"$work/output" 2>"$work/error" || status=$?
	cat "$work/error"
	[[ $status == 42 ]]
}

verbatim() {
	printf '%s\0' "${arguments[@]}" | cmp - "$work/a share,1/arguments"
}

contents_and_isolation() {
	run --cpus 3 --memory ' 0.75 GB' -- bash -ex <<-'EOF'
		test "$(nproc)" = 3
		awk '$1 == "MemTotal:" { exit !($2 > 600000 && $2 < 786432) }' /proc/meminfo
		test -d /sys/module/rdma_rox -a -d /sys/module/ib_uverbs -a -d /sys/module/rdma_ucm
		test -z "$(rdma link)"
		test "$(ls /sys/class/net | grep -vx bonding_masters)" = lo
		modprobe -a rdma_rxe siw
		ldd "$(command -v ib_write_bw)" | grep /opt/rdma-core/lib/libibverbs
		python3 -c 'import pyverbs.device'

		touch /usr/bin/written-by-guest
		if touch written-by-guest; then exit 1; fi
		mount -o remount,rw /mnt || true
		if touch /mnt/usr/bin/written-by-guest; then exit 1; fi
	EOF
	[[ ! -e $ROOT/usr/bin/written-by-guest && ! -e $TOP/written-by-guest ]]
}

# The limit includes the boot, which a slow host may not get through at first.
time_out() {
	local output status limit
	for limit in 12 60 300; do
		status=0
		output=$(run --timeout $limit -- sh -c 'echo began; sleep 1000 & sleep 2000' 2>&1) || status=$?
		echo "$status: $output"
		[[ $output != *PID*"sleep 1000"*"sleep 2000"* ]] || break
	done
	[[ $status == 124 && $output == began*PID*"sleep 1000"*"sleep 2000"*"timed out after $limit seconds" ]]
	[[ $output != *[Pp]anic* ]]
}

# misbehave KERNEL STATUS PATTERN COMMAND...: runs it with those modules built in $work/KERNEL.
misbehave() {
	[[ -d $work/$1 ]] || cp -r "$VM/tests/misbehave" "$work/$1"
	"$VM/enter" --kernel "$1" make -C /rox/linux/build M="$work/$1" modules
	expect "$2" "$3" run --kernel "$1" --share "$work" -- "${@:4}"
}

# reports KERNEL PART PATTERN: that part of reports.sh passes, and tools/vm/run names the fault.
reports() {
	misbehave "$1" 125 "*all of reports.sh passed*rox: the kernel reported:$3" \
		sh -c '"$@" && echo all of reports.sh passed' sh tools/vm/tests/reports.sh "$work/$1" "$2"
}

# tally STATUS TOTALS FORMAT SUITE_STATUS LINE...
tally() {
	printf '%s\n' "${@:5}" >"$work/log"
	expect "$1" "*"$'\n'"$2" "$VM/enter" tools/vm/tally.py --suite "$work/log" "$3" "$4"
}

# may_skip STATUS TOTALS SUITE_STATUS
may_skip() {
	printf '%s\n' 1..2 "ok 1 a" "ok 2 b # SKIP why" >"$work/log"
	expect "$1" "*"$'\n'"$2" "$VM/enter" tools/vm/tally.py --may-skip "$work/log" \
		--suite "$work/log" ktap "$3"
}

# provider STATUS PATTERN REQUIRED_TEST [PATH]: runs a stand-in for rdma-core's tests.
provider() {
	mkdir -p "$work/tests"
	echo 'import argparse; parser = argparse.ArgumentParser()' >"$work/tests/args_parser.py"
	cat >"$work/tests/__init__.py" <<-EOF
		import pathlib, unittest
		class T(unittest.TestCase):
		    def test_passes(self): pass
		    def test_skips(self): self.skipTest("why")
		    def test_switch(self): assert pathlib.Path("$work/switch").read_text() == "1"
	EOF
	echo "$3" >"$work/required"
	expect "$1" "$2" "$VM/enter" env PYTHONPATH="/rox/linux/src/$SELFTESTS/kselftest" \
		tools/vm/tests/provider.py "$work"/{tests,required,switch} "${4:-same device}"
}

edit() {
	echo new | tee "$2"/{edited,added}
}

# An edit reaches the tree and its removal is undone, leaving other files alone.
incremental_tree() {
	mkdir -p "$work"/{source/tree,built}
	echo one >"$work/source/stamp"
	echo old | tee "$work"/source/tree/{edited,kept}
	update_tree "$work/source" "$work/built" edit
	[[ $(<"$work/built/src/edited") == new && $(<"$work/source/tree/edited") == old ]]

	touch -d @0 "$work"/built/src/{edited,kept}
	update_tree "$work/source" "$work/built" edit
	[[ $(stat -c %Y "$work/built/src/edited") == 0 ]]

	update_tree "$work/source" "$work/built" true
	[[ $(<"$work/built/src/edited") == old && ! -e $work/built/src/added ]]
	[[ $(stat -c %Y "$work/built/src/edited") != 0 && $(stat -c %Y "$work/built/src/kept") == 0 ]]
}

cd "$TOP"
work=$(mktemp -d -p /tmp)
trap 'rm -rf "$work"' EXIT

if [[ ${1:-} == --kcsan ]]; then
	"$VM/build" --kernel kcsan
	check "run and selftests: data races" reports kcsan races "*BUG: KCSAN:*rox_race*"
	finish
fi

"$VM/build"

slow_checks() {
	"$VM/build" --debug
	check "run: a time-out lists the processes, and is no crash" time_out
	check "run: a time-out of a guest that hangs" expect 124 "*Kernel panic*no longer answers" \
		run --timeout 30 -- sh -c 'kill -STOP -1; sleep 1000'
	check "run: packages are installed, and only for the guests that ask" expect 0 "*Hello, world*" \
		run --package ' Hello' --package=bc,ed -- sh -c 'command -v ed && hello'
	check "run: another guest lacks them" expect 127 "*" run -- sh -c hello
	check "run: an unknown package" expect 100 "*Unable to locate package no-such*" \
		run --package no-such -- true
	check "run: memory leak" \
		misbehave debug 125 "*init_module*misbehave*reported:*memory leaks*" \
		insmod "$work/debug/misbehave.ko" fault=leak
	check "run and selftests: lockdep and KASAN" reports debug sanitizers "*WARNING:*"
	check "provider: a skip" \
		provider 0 $'*# why\nok 2 same device: T.test_skips # SKIP*' T.test_passes
	check "provider: a failure on one path" \
		provider 1 "*not ok 1 UDP: T.test_switch*fail:1 *" T.test_switch UDP
	check "provider: a required test skips" \
		provider 1 "*not ok 2 same*T.test_skips*" T.test_skips
	check "provider: a required test is gone" \
		provider 1 "*not ok 1 same device: T.gone*" T.gone
}

if [[ ${1:-} == --long ]]; then
	slow_checks
	finish
fi

check "run: exit status, despite a process left behind" streams
check "run: arguments arrive verbatim" verbatim
check "run: the current directory is kept" grep -x "$work/a share,1" "$work/a share,1/directory"
check "run: standard input and output carry any bytes" cmp "$work/input" "$work/output"
check "run: standard error is separate" grep -x error "$work/error"
check "run: the guest has its size, our modules and rdma-core, and cannot change the host's files" \
	contents_and_isolation
check "run: panic" expect 125 "*reported:*Kernel panic*" run -- sh -c 'echo c >/proc/sysrq-trigger'
check "run and selftests: kernel warnings" reports normal warnings "*WARNING:*misbehave*"
check "run: a missing share" expect 2 "*is not a directory" run --share "$work/none" -- true
check "run: a share in the cache" expect 2 "*is in the cache*" run --share "$CACHE" -- true
check "run: a bad time-out" expect 2 "*not a number of seconds" run --timeout soon -- true
check "run: too many CPUs" expect 2 "*can have at most*" run --cpus 999 -- true
check "run: a bad size" expect 2 "*is not a size*" run --memory lots -- true
check "run: a bad package" expect 2 "*is not NAME*" run --package 'Hello, -oDebug' -- true
check "run: a bad link" expect 2 "*is not NAME:1*" run --link ../x:1 -- true
check "run: a bad card" expect 2 "*choose virtio*" run --card ne2k -- true
check "run: a bad ROX_SKIP" expect 2 "*all is not one of*" env ROX_SKIP=all "$VM/run" -- true
check "sources: patched incrementally" incremental_tree

check "tally: nested cases" tally 0 "3 passed, 0 failed, 0 skipped" ktap 0 \
	1..2 "# 1..2" "# ok 1 a" "# ok 2 b" "ok 1 parent" "ok 2 c"
check "tally: a failure counts once" tally 1 "1 passed, 1 failed, 0 skipped" ktap 1 \
	1..1 "# 1..2" "# ok 1 a" "# not ok 2 b" "not ok 1 parent"
check "tally: a skip" tally 1 "0 passed, 0 failed, 1 skipped" ktap 0 1..1 "ok 1 a # SKIP why"
check "tally: a program that stops early" tally 1 "1 passed, 1 failed, 0 skipped" ktap 0 \
	1..1 "# 1..2" "# ok 1 a" "ok 1 parent"
check "tally: a kernel report" tally 1 "1 passed, 1 failed, 0 skipped" ktap 125 1..1 "ok 1 a"
check "tally: an empty suite" tally 1 "0 passed, 1 failed, 0 skipped" cargo 0 ""
check "tally: cargo" tally 1 "2 passed, 1 failed, 1 skipped" cargo 101 \
	"test a ... FAILED" "test b ... ignored" "test result: FAILED. 2 passed; 1 failed; 1 ignored"
check "tally: a suite that may skip" may_skip 0 "1 passed, 0 failed, 1 skipped" 0
check "tally: a kernel report in such a suite" may_skip 1 "1 passed, 1 failed, 1 skipped" 125
finish
