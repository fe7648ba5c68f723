# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# rox fault, with the traffic of traffic.sh.

# shellcheck disable=SC2154 # traffic.sh sets the variables.

has_struck() {
	[[ $(rox fault list busy --format csv) == *,drop,*,3,,, ]]
}

drop_is_resent() {
	holds ".faults | length == 1 and .[0].fault == \"drop\" and .[0].qp == $qp" \
		rox fault set busy DROP --qp "$qp" --opcode Write --count 3 --json
	wait_for has_struck
}

# The second port has no traffic.
every_key() {
	holds '.faults | map(del(.id)) == [{device: "busy", fault: "delay", direction: "rx", qp: 5,
		port: 2, opcode: "read", nth: 3, share_percent: 0.25, seed: 7, count: 9,
		time_ns: 1500000, seen: 0, hits: 0, jitter_ns: 1000, left_ns: null, tag: null}]' \
		rox fault set busy delay --direction rx --qp 5 --port 2 --opcode read --nth 3 \
		--share "0.25 %" --seed 7 --count 9 --time 1.5ms --jitter 1us --json
}

clear_by_id() {
	local id
	id=$(rox fault set busy rnr --port 2 --json)
	id=${id#*'"id":'} id=${id%%,*}
	refuses 'busy has no rule 999; see "rox fault list"' rox fault clear busy "$id" 999
	rox fault clear busy "$id"
	holds '.faults | map(.fault) == ["drop", "delay"]' rox fault list --json
}

too_many_rules() {
	local rule
	for ((rule = 2; rule < 32; rule++)); do
		echo drop port=2 >/sys/kernel/debug/rdma_rox/devices/busy/faults
	done
	refuses '*as many rules as it can; *"rox fault clear"' rox fault set busy drop --port 2
	rox fault clear busy
	expect 0 '{"faults":\[\]}' rox fault list --json
}

port_is_down() {
	[[ $(</sys/class/infiniband/busy/ports/2/state) == *DOWN ]]
}

flap() {
	expect 0 "" rox fault set busy flap --port 2 --time 1h
	wait_for port_is_down
	holds '.faults | map([.fault, .port, .left_ns > 3e12]) == [["flap", 2, true]]' \
		rox fault list --json
}

has_no_rules() {
	[[ $(rox fault list --json) == '{"faults":[]}' ]]
}

lasts_for_a_time() {
	holds '.faults[0].left_ns | . > 0 and . <= 1e9' rox fault set busy drop --port 2 --for 1s --json
	wait_for has_no_rules
}

cannot_strike() {
	expect 0 "rox: rule * cannot strike yet: busy has no QP 99999;*" rox fault set busy drop --qp 99999
	expect 0 "rox: rule * cannot strike yet: access * set the rule on its peer*" \
		rox fault set busy access --qp "$qp"
	expect 0 "*no QP 99999*on its peer*" rox fault list busy
	rox fault clear busy
	# The peer does get WRITEs.
	expect 0 "DEVICE*" rox fault set "$ODD_DEVICE" access --qp "$peer_qp" --nth 1000000000
	rox fault clear "$ODD_DEVICE"
}

check "fault: a drop strikes" drop_is_resent
check "fault: every key comes back" every_key
check "fault: clear by id" clear_by_id
check "fault: too many rules, and clearing all" too_many_rules
check "fault: a rule that ends" lasts_for_a_time
check "fault: a rule that cannot strike says so" cannot_strike
check "fault: a flap" flap
check "fault: an option of another kind" refuses "--time means nothing to drop; *" \
	rox fault set busy drop --time 1s
check "fault: a delay that is too long" refuses "a delay lasts at most 10s; *" \
	rox fault set busy delay --time 11s
