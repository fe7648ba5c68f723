# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# rox run, and what an ordinary user sees.

# shellcheck disable=SC2016,SC2154 # Inner shells expand what is quoted, and lib.sh sets "work".

# summary STATUS JQ_FILTER COMMAND...: that form of "rox run" has this status and JSON report.
summary() {
	local status=0
	"${@:3}" >"$work/output" || status=$?
	holds "$2" tail -n 1 "$work/output"
	matches $status "$1"
}

RUN=(rox run --json --report -)

sums_up_children() {
	summary 7 '.status == 7 and .findings == [] and (.qps | length == 4 and
		(map(.pid) | unique | length == 2) and .[0].peer_qp == .[1].qp and
		map([.device, .type, .process, .peer, .writes, .received, .delivered_bytes, .errors]) ==
		[["near", "RC", "rox-lucky", "192.0.2.1", 1, 0, 10, 0],
		 ["near", "RC", "rox-lucky", "192.0.2.1", 0, 1, 0, 0],
		 ["far", "RC", "rox-lucky", "192.0.2.2", 1, 0, 10, 0],
		 ["far", "RC", "rox-lucky", "192.0.2.2", 0, 1, 0, 0]] and .[0].latency_p50_ns > 0)' \
		as_nobody "${RUN[@]}" -- sh -c 'rox-lucky near; rox-lucky far; exit 7'
}

outlives_a_kill() {
	summary 137 '.qps[0] | .writes > 0 and .delivered_bytes >= 4096 and .peer == "192.0.2.2"' \
		"${RUN[@]}" -- bash -c 'read -r < <(exec rox-stopwatch near far 600); kill -9 $! $$'
}

a_finding_fails() {
	summary 1 '.status == 0 and .seed == 9 and (.qps[0].qp as $qp | .findings |
		map([.kind, .rule, .qp, .wr_id]) == [["finding", "buffer-changed", $qp, 42]])' \
		as_nobody "${RUN[@]}" --strict --seed 9 -- rox-lucky near
}

a_correct_program_passes() {
	summary 0 '.strict and .findings == [] and .qps[0].writes > 1' \
		"${RUN[@]}" --strict -- rox-stopwatch near far 0.2
}

aims_a_fault() {
	summary 0 '.qps[0].retransmits > 0 and (.faults | map(.hits) | add == 2)' \
		"${RUN[@]}" --fault 'drop opcode=write count=2' -- rox-stopwatch near far 0.1
	summary 1 '.qps[0].errors == 1' "${RUN[@]}" --fault access -- rox-lucky near
	expect 0 "*rox: rnr never struck on near*" rox run --fault rnr -- rox-lucky near
}

rules_are() {
	matches "$(rox fault list near --json)" "$1" >/dev/null
}

# The program is still running, and still has its QP, when "rox run" is killed.
fault_spares_others_and_ends() {
	local runner program
	rox run --fault drop -- sh -c 'echo $$ >"$0"; exec rox-stopwatch near far 600' \
		"$work/pid" &>/dev/null &
	runner=$!
	wait_for rules_are '*"hits":[1-9]*'
	program=$(<"$work/pid")
	rox-stopwatch near far 0.1
	kill -9 $runner
	wait_for rules_are '{"faults":\[\]}'
	kill "$program" || true
}

passes_signals_on() {
	summary 5 '.qps == []' "${RUN[@]}" -- \
		bash -c 'trap "kill \$!; exit 5" TERM; sleep 600 & kill $PPID; wait'
}

arguments_stay_as_they_are() {
	expect 0 '$(id) --strict *' rox run echo '$(id)' --strict ''
	expect 0 'in*' rox run cat <<<in
}

a_user_sees_their_own() {
	local ours theirs qp
	read -r < <(exec rox-stopwatch near far 600)
	theirs=$!
	read -r _ qp _ < <(exec setpriv --reuid 65534 rox-stopwatch near far 600)
	ours=$!
	holds ".qps | map([.qp, .pid]) == [[$qp, $ours]]" as_nobody rox top near --count 1 --json
	holds '.counters[0].value > 0' as_nobody rox counters near tx_pkts --qp "$qp" --json
	holds ".qps | map(.qp) == [$qp]" as_nobody unshare --map-root-user rox top near --count 1 --json
	kill $ours $theirs
}

make_interfaces near0 far0
rox add near near0
rox add far far0

check "run: the QPs of children that are gone" sums_up_children
check "run: the QPs of a program that is killed" outlives_a_kill
check "run: a finding fails the run" a_finding_fails
check "run: a correct program has no finding" a_correct_program_passes
check "run: faults strike" aims_a_fault
check "run: a fault spares others, and ends with a kill" fault_spares_others_and_ends
check "run: a signal reaches the program" passes_signals_on
check "run: arguments and input stay as they are" arguments_stay_as_they_are
check "run: no such program" expect 127 "rox: cannot run absent: *" rox run absent
check "run: a fault needs root" refuses "not permitted to inject faults; run this as root" \
	as_nobody rox run --fault drop -- true
check "run: a report that cannot be written" refuses "cannot write /absent/file: *" \
	rox run --report /absent/file -- echo ran
check "top: a user sees their own QPs" a_user_sees_their_own

remove_interfaces near0 far0
rox del near far
