# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# rox counters, with the traffic of traffic.sh.

# shellcheck disable=SC2154,SC2016 # traffic.sh sets the variables, and jq has its own.

HW_COUNTERS=/sys/class/infiniband/busy/ports/1/hw_counters

lists_what_sysfs_has() {
	local files=("$HW_COUNTERS"/*)
	# One of the files is "lifespan".
	holds ".items | (map(select(.scope == \"port\")) | length) == ${#files[@]} - 1
		and any(. == {scope: \"qp\", number: 2, name: \"tx_bytes\", unit: \"bytes\"})
		and any(.name == \"latency_sum_ns\" and .unit == \"nanoseconds\")" \
		rox counters --list --json
}

port_totals() {
	local before rows
	before=$(<$HW_COUNTERS/tx_bytes)
	rows=$(as_nobody rox counters busy " TX_Bytes,rx-pkts" --port 1 --json)
	holds ".counters | map(.name) == [\"tx_bytes\", \"rx_pkts\"] and $before > 0
		and .[0].value >= $before and .[0].value <= $(<$HW_COUNTERS/tx_bytes)" echo "$rows"
}

rates() {
	local before reports
	before=$(<$HW_COUNTERS/tx_bytes)
	reports=$(rox counters busy tx_bytes --interval 200ms --count 2 --json)
	holds "map(.counters) | .[0][0] as \$a | .[1][0] as \$b | \$a.value >= $before
		and (\$b.interval_ns - (\$b.timestamp_ns - \$a.timestamp_ns) | fabs) < 1024
		and (\$b.rate * \$b.interval_ns / 1e9 - \$b.change | fabs) < 0.01
		and (.[1][1] | [.port, .value, .change, .rate]) == [2, 0, 0, 0]" \
		echo "[${reports/$'\n'/,}]"
}

of_qps() {
	holds ".counters | map([.port, .qp, .pid, .value > 0])
		== [[1, 1, null, false], [2, 1, null, false], [1, $qp, $pid, true]]" \
		rox counters busy tx_bytes --qp ALL --json
	holds '.counters | any(.name == "tx_pkts") and all(.name | startswith("latency") | not)' \
		rox counters --qp "$qp" --json
}

names_in_json() {
	local line
	line=$(rox counters rx_bytes --qp "$peer_qp" --json)
	[[ $line != *[$'\e\xc2\xff']* ]]
	[[ $(jq -j '.counters[0] | .device, .process' <<<"$line") == "$ODD_DEVICE_SHOWN$ODD_PROCESS" ]]
}

names_in_csv() {
	local device="\"'${ODD_DEVICE_SHOWN//\"/\"\"}\"" process="\"'${ODD_PROCESS_SHOWN//\"/\"\"}\""
	local lines
	mapfile -t lines < <(rox counters "$ODD_DEVICE_SHOWN" rx_bytes --pid "$pid" -o csv -c 2 -i 1ms)
	printf '%s\n' "${lines[@]}"
	((${#lines[@]} == 3))
	[[ ${lines[0]} == device,port,qp,pid,process,name,value,unit,timestamp_ns,change,interval_ns,rate* ]]
	[[ ${lines[2]} == "$device,1,$peer_qp,$pid,$process,rx_bytes,"* ]]
}

names_in_a_table() {
	local table
	table=$(rox counters rx_bytes --pid "$pid" --nonzero)
	echo "$table"
	[[ $table == DEVICE*$'\n'"$ODD_DEVICE_SHOWN "*" $ODD_PROCESS_SHOWN "*bytes ]]
}

closed_pipe() {
	rox counters --interval 1ms 2>"$work/error" | read -r
	[[ ! -s $work/error ]]
}

check "counters: the list" lists_what_sysfs_has
check "counters: port totals, for anyone" port_totals
check "counters: rates are of the sample times" rates
check "counters: QPs" of_qps
check "counters: names in JSON" names_in_json
check "counters: names in CSV" names_in_csv
check "counters: names in a table" names_in_a_table
check "counters: a reader that leaves" closed_pipe
check "counters: an unknown item" refuses '*no item "tx_byte"; try tx_bytes*' rox counters busy tx_byte
check "counters: part of a name" refuses '*try tx_retransmitted_pkts or roce_adp_retrans,*' \
	rox counters busy retrans
check "counters: an unknown port" refuses "busy has no port 3; choose from 1, 2" rox counters busy -p 3
check "counters: an unknown QP" refuses "there is no such QP $peer_qp on busy; *" \
	rox counters busy --qp "$peer_qp"
check "counters: QPs without privilege" refuses "*needs CAP_NET_ADMIN; run this as root" \
	as_nobody rox counters busy --qp "$qp"
