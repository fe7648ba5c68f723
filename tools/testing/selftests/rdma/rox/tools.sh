#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unmodified tools, with a server on host B and a client on host A. Some pass
# without sending anything, so each must also move its bytes to UDP port 4791.

# shellcheck disable=SC2317 # check() calls the functions.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

TCP_PORT=18515

ipv4_gid() {
	local file gid
	for file in "$SYSFS/kst_$1"/ports/1/gids/[0-3]; do
		read -r gid <"$file"
		[[ $gid != 0000:0000:0000:0000:0000:ffff:* ]] || { echo "${file##*/}" && return; }
	done
	return 1
}

count_packets() {
	on b nft -f - <<-END
		table ip kst {
			counter roce {}
			chain input {
				type filter hook input priority 0
				udp dport 4791 counter name roce
			}
		}
	END
}

# Prints the bytes that have reached host B since the last call.
wire_bytes() {
	[[ $(on b nft reset counter ip kst roce) =~ bytes\ ([0-9]+) ]] && echo "${BASH_REMATCH[1]}"
}

# Whether process $1 has got as far as it will without a client.
is_ready() {
	[[ ! -e /proc/$1/net/tcp ]] ||
		grep -qs "$(printf ':%04X [0:]* 0A ' $TCP_PORT)" /proc/"$1"/net/tcp{,6}
}

# pair MIN_BYTES GID_OPTION TOOL [OPTION...]
pair() {
	local least=$1 gid=$2 server status=0 bytes
	shift 2

	nsenter --net=/run/netns/kst_b timeout 120 "$@" -d kst_b "$gid" "${GID[b]}" -p $TCP_PORT &
	server=$!
	wait_for is_ready "$server" &&
		on a timeout 120 "$@" -d kst_a "$gid" "${GID[a]}" -p $TCP_PORT "${ADDR[b]}" ||
		status=1
	((!status)) || kill "$server"
	wait "$server" || status=1

	bytes=$(wire_bytes)
	echo "${bytes:-no} bytes reached the port; expected at least $least"
	((!status && bytes >= least))
}

# says PATTERN... -- COMMAND...
says() {
	local patterns=() pattern output
	while [[ $1 != -- ]]; do
		patterns+=("$1")
		shift
	done
	output=$("${@:2}") || return
	echo "$output"
	for pattern in "${patterns[@]}"; do
		[[ $output =~ $pattern ]] || { echo "nothing matches: $pattern" && return 1; }
	done
}

statistic_matches_sysfs() {
	local name value patterns=()
	for name in tx_pkts rx_pkts tx_bytes rx_bytes rx_write_imm_requests; do
		read -r value <"$SYSFS/kst_b/ports/1/hw_counters/$name" || return
		((value > 0)) || { echo "$name is zero" && return 1; }
		patterns+=(" $name $value ")
	done
	says "${patterns[@]}" -- rdma statistic show link kst_b/1
}

ktap_print_header
declare -A GID
if ! { bed_create && count_packets && GID[a]=$(wait_for ipv4_gid a) &&
	GID[b]=$(wait_for ipv4_gid b); }; then
	ktap_exit_fail_msg "cannot make the devices"
fi
ktap_set_plan 10

check "ibv_devinfo -v" says PORT_ACTIVE 'link_layer:\s+Ethernet' 'hca_core_clock:\s+1000000kHZ' \
	'timestamp_mask:\s+0xffffffffffffffff' "::ffff:${ADDR[a]}, RoCE v2" -- ibv_devinfo -v -d kst_a
check "rdma link" says 'state ACTIVE.* netdev veth_a' -- on a rdma link show kst_a/1

pingpong=(pair $((50 * 4096)) -g ibv_rc_pingpong -n 50)
check "ibv_rc_pingpong" "${pingpong[@]}"
check "ibv_rc_pingpong -e" "${pingpong[@]}" -e
check "ibv_rc_pingpong -t" says 'Average receive completion clock cycles = [1-9]' -- \
	"${pingpong[@]}" -t
check "ibv_rc_pingpong -N" "${pingpong[@]}" -N

check "ib_write_bw --write_with_imm" pair $((100 * 65536)) -x ib_write_bw -F -n 100 --write_with_imm
check "ib_send_lat" pair $((50 * 1024)) -x ib_send_lat -F -n 50 -s 1024
check "rdma statistic" statistic_matches_sysfs
check "rdma resource" says 'kst_a: .*qp 1 ' -- rdma resource show kst_a

ktap_finished
