# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Unmodified programs, with a server on host B and a client on host A.
#
# Some pass without sending anything, so each must also move its bytes over the
# link. A case is a function of this file and its arguments, in one string.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

PROGRAMS=(fi_pingpong ib_write_bw ibv_rc_pingpong mpiexec.mpich NPmpich2 qperf rping ucx_perftest)
skip_without nft nsenter rdma "${PROGRAMS[@]}" \
	CONFIG_INFINIBAND_ADDR_TRANS CONFIG_IP_MULTICAST CONFIG_NF_TABLES_INET

# The cases use these addresses, and the indices of their GIDs.
declare -A IP GID

# Seconds after which a program is taken to hang.
PATIENCE=60

# Each case has a port of its own, so that it never meets what the last one left.
PORT=18515

# find_gid HOST SUFFIX_PATTERN
find_gid() {
	local file gid
	for file in "$SYSFS/kst_$1"/ports/1/gids/[0-3]; do
		read -r gid 2>/dev/null <"$file" || continue
		# shellcheck disable=SC2053 # It is a pattern.
		[[ $gid != $2 ]] || { GID[$1]=${file##*/} && return; }
	done
	return 1
}

# use_family 4|6
use_family() {
	local host
	for host in a b; do
		counter_rules "veth_$host" "$1" | on $host nft -f - || return
		if (($1 == 4)); then
			IP[$host]=${ADDR[$host]}
			wait_for find_gid $host '0000:*:ffff:*' || return
		else
			IP[$host]=${ADDR6[$host]}
			wait_for find_gid $host '2001:*' || return
		fi
	done
}

# prepare DRIVER_A [DRIVER_B]
prepare() {
	DRIVER=([a]=$1 [b]=${2:-$1})
	# UCX 1.18 takes a datagram's IP version from wc.sl, which rxe leaves zero.
	[[ ${DRIVER[*]} != *rxe* ]] || UCX_ENV+=(UCX_UD_VERBS_ETH_DGID_CHECK=n)
	bed_create && use_family 4 && return
	ktap_exit_fail_msg "cannot make the $1 and ${DRIVER[b]} devices"
}

# run_cases LABEL CASE...
run_cases() {
	local case
	for case in "${@:2}"; do
		PORT=$((PORT + 1))
		# shellcheck disable=SC2086 # It is a list of words.
		check "$1: $case" run_$case
	done
}

# crossed BYTES_TO_B BYTES_TO_A: at least these have arrived since the last call.
crossed() {
	local to_b to_a
	to_b=$(counted_bytes on b nft) && to_a=$(counted_bytes on a nft) || return
	echo "$to_b bytes reached B and $to_a reached A; expected at least $1 and $2"
	((to_b >= $1 && to_a >= $2))
}

# Replaces the shell with a program on host $1, whose arguments can name that
# host's device, GID index and address as @dev, @gid and @ip.
exec_on() {
	local command=("${@:2}")
	command=("${command[@]//@dev/kst_$1}")
	command=("${command[@]//@gid/${GID[$1]}}")
	exec nsenter --net="/run/netns/kst_$1" timeout -k 5 $PATIENCE "${command[@]//@ip/${IP[$1]}}"
}

# These tell whether the server, which is process $1, is ready for its client.

tcp_listens() {
	local pattern
	printf -v pattern ':%04X [0:]+ 0A ' $PORT
	[[ $(<"/proc/$1/net/tcp") =~ $pattern || $(<"/proc/$1/net/tcp6") =~ $pattern ]]
}

cm_listens() {
	[[ $(on b rdma resource show cm_id) == *"state LISTEN "*":$PORT "* ]]
}

has_joined() {
	[[ $(<"$SCRATCH/server") == *'joined dgid'* ]]
}

ready_or_gone() {
	[[ ! -e /proc/$2/net/tcp ]] || "$@"
}

# pair READY COMMAND... -- SERVER_ARGUMENT... -- CLIENT_ARGUMENT...
pair() {
	local ready=$1 command=() server_arguments=() server server_status=0 client_status=0
	shift
	while [[ $1 != -- ]]; do
		command+=("$1")
		shift
	done
	while shift && [[ $1 != -- ]]; do
		server_arguments+=("$1")
	done

	: >"$SCRATCH/server"
	: >"$SCRATCH/client"
	exec_on b "${command[@]}" "${server_arguments[@]}" &>"$SCRATCH/server" &
	server=$!
	wait_for ready_or_gone "$ready" $server &&
		(exec_on a "${command[@]}" "${@:2}") &>"$SCRATCH/client" || client_status=$?
	((!client_status)) || kill $server
	wait $server || server_status=$?
	printf '%s exited with %d:\n%s\n' server $server_status "$(<"$SCRATCH/server")" \
		client $client_status "$(<"$SCRATCH/client")"
	((!server_status && !client_status))
}

# moves BYTES_TO_B BYTES_TO_A COMMAND...
moves() {
	local status=0
	"${@:3}" || status=1
	crossed "$1" "$2" && ((!status))
}

# The server READs each ping and WRITEs it back.
run_rping() {
	moves $((10 * 5000)) $((10 * 5000)) \
		pair cm_listens rping -V -C 10 -S 5000 -a "${IP[b]}" -p $PORT -- -s -- -c
}

run_ucmatose() {
	moves $((2 * 10 * 3000)) $((2 * 10 * 3000)) \
		pair cm_listens ucmatose -c 2 -C 10 -S 3000 -b @ip -p $PORT -- -- -s "${IP[b]}"
}

# udaddy has no option for its port.
run_udaddy() {
	local PORT=7174
	moves $((10 * 1000)) $((10 * 1000)) \
		pair cm_listens udaddy -C 10 -S 1000 -b @ip -- -- -s "${IP[b]}"
}

run_mckey() {
	moves $((10 * 1000)) 0 \
		pair has_joined stdbuf -oL mckey -m 239.0.2.1 -C 10 -S 1000 -b @ip -- -- -s
}

# run_pingpong PROGRAM [OPTION...]
#
# Most of these meet only over IPv4. It is the GID that chooses the QP's family.
run_pingpong() {
	local size=4096
	[[ $1 != ibv_ud_pingpong ]] || size=1024
	moves $((20 * size)) $((20 * size)) \
		pair tcp_listens "$@" -n 20 -s $size -d @dev -g @gid -p $PORT -- -- "${ADDR[b]}"
}

# An atomic request and its answer, from BTH to ICRC. A GSO batch has only one IP and UDP header.
ATOMIC_BYTES=44
ATOMIC_ACK_BYTES=28

# run_perftest PROGRAM [OPTION...]
run_perftest() {
	local count=20 size=5000 to_b=0 to_a=0 options ready=tcp_listens
	[[ $* != *'-c UD'* ]] || size=1000
	options=(-F -n "$count" -d @dev -p "$PORT")
	case $1 in
	ib_atomic_*) to_b=$ATOMIC_BYTES to_a=$ATOMIC_ACK_BYTES ;;
	ib_read_*) to_a=$size ;;
	*_bw) to_b=$size ;;
	*_lat) to_b=$size to_a=$size ;;
	esac
	[[ $1 == ib_atomic_* ]] || options+=(-s "$size")
	if [[ $* == *' -R'* ]]; then
		ready=cm_listens
	else
		options+=(-x @gid)
	fi
	moves $((count * to_b)) $((count * to_a)) \
		pair $ready "$@" "${options[@]}" -- -- "${IP[b]}"
}

# qperf runs for a time, and then says how many operations it has verified.
run_qperf() {
	local count=0 status=0
	pair tcp_listens qperf -lp $PORT -- -- "${IP[b]}" -cm1 -t 1 -vvs -un "$1" quit || status=1
	[[ ! $(<"$SCRATCH/client") =~ _recv_msgs\ *=\ *([0-9,]+) ]] || count=${BASH_REMATCH[1]//,/}
	crossed $((count * ATOMIC_BYTES)) $((count * ATOMIC_ACK_BYTES)) && ((count && !status))
}

UCX_ENV=(env UCX_MODULES=ib UCX_NET_DEVICES=@dev:1)

# run_ucx_perftest TRANSPORT. It starts Open MPI, which must not probe for networks.
run_ucx_perftest() {
	moves $((20 * 1000)) $((20 * 1000)) \
		pair tcp_listens "${UCX_ENV[@]}" OMPI_MCA_pml=ob1 OMPI_MCA_btl=self \
		ucx_perftest -P 0 -p $PORT -x "$1" -d @dev:1 -- -- \
		"${IP[b]}" -t am_lat -D bcopy -s 1000 -n 20 -w 1
}

# Each rank enters its host's namespace, and keeps its pipe to the launcher.
run_NPmpich2() {
	local host ranks=() signalling=()
	# See programs.rst in the manual: without this, rxe can retry a last flush for ever.
	[[ ${DRIVER[*]} != *rxe* ]] || signalling=(UCX_RC_VERBS_TX_CQ_MODERATION=0)
	for host in a b; do
		ranks+=(: -n 1 nsenter --net="/run/netns/kst_$host" "${UCX_ENV[@]//@dev/kst_$host}"
			"UCX_TLS=rc_verbs,ud_verbs,self" MPIR_CVAR_NOLOCAL=1 "${signalling[@]}"
			NPmpich2 -i -n 2 -l 4096 -u 65536 -o "$SCRATCH/netpipe")
	done
	moves $((2 * 65536)) $((2 * 65536)) \
		says '65536 bytes.*Integrity check passed' -- \
		timeout -k 5 $PATIENCE mpiexec.mpich "${ranks[@]:1}"
}

# run_fi_pingpong ENDPOINT_TYPE [VARIABLE=VALUE...]
run_fi_pingpong() {
	local size=4096 domain=@dev provider=verbs
	case $1 in
	dgram) size=512 domain=@dev-dgram ;;
	rdm) provider='verbs;ofi_rxm' ;;
	esac
	# libfabric's default monitor rewrites munmap() in place. Under QEMU a CPU can then run
	# half of the old code and half of the new.
	moves $((10 * size)) $((10 * size)) \
		pair tcp_listens env FI_VERBS_GID_IDX=@gid FI_MR_CACHE_MONITOR=disabled "${@:2}" \
		fi_pingpong -c -p "$provider" -e "$1" -d $domain -I 10 -S $size -- \
		-B $PORT -- -P $PORT "${IP[b]}"
}

# What runs with either driver at either end.
# shellcheck disable=SC2034 # The scripts use it.
CASES=(rping ucmatose udaddy "pingpong ibv_"{rc,uc,ud,srq}_pingpong
	"perftest ib_"{write,read,send,atomic}_{bw,lat}{," -R"}
	"qperf ver_rc_"{fetch_add,compare_swap} "ucx_perftest "{rc,ud}_verbs NPmpich2
	"fi_pingpong "{msg,dgram})
