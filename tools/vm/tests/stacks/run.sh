#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: run.sh STACK
#
# In the guest: has a stack move at least a MiB between two ends on rox0.

set -euo pipefail
cd "$(dirname "$0")"

ADDRESS=192.0.2.1
PORT=$((20000 + RANDOM % 10000))
scratch=$(mktemp -d)

# A server that is left would hold up the next stack.
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

# await COMMAND...: the server must not end meanwhile.
await() {
	until "$@"; do
		kill -0 $!
		sleep 0.2
	done
}

cm_listens() {
	[[ $(rdma resource show cm_id) == *"state LISTEN "*":$PORT "* ]]
}

tcp_listens() {
	[[ $(ss -Hltn "sport = $PORT") ]]
}

run_mooncake() {
	./mooncake-copy.py
}

# UCX is told that it has nothing but verbs, and Open MPI that any device will do.
run_openmpi() {
	UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rox0:1 UCX_MODULES=ib \
		mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 --mca pml ucx --mca btl self \
		--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any mpi-exchange
}

run_gloo() {
	gloo-allreduce "$scratch" 1 &
	gloo-allreduce "$scratch" 0
	wait $!
}

run_fio() {
	local job=(fio --name rdma --ioengine rdma --port "$PORT" --bs 64k --size 2m --iodepth 4)
	"${job[@]}" --rw read &
	await cm_listens
	"${job[@]}" --rw write --hostname $ADDRESS --verb write
	wait $!
}

run_sideway() {
	local end=(rc_pingpong_split -d rox0 -g 1 -p "$PORT" -s 65536 -n 20 -r 30)
	"${end[@]}" &
	await tcp_listens
	"${end[@]}" $ADDRESS
	wait $!
}

run_ceph() {
	export CEPH_CONF=$scratch/ceph.conf
	cat >"$CEPH_CONF" <<-END
		[global]
		ms_type = async+rdma
		ms_async_op_threads = 1
		ms_async_rdma_device_name = rox0
		ms_async_rdma_gid_idx = 1
		ms_async_rdma_receive_buffers = 256
		ms_async_rdma_receive_queue_len = 64
		ms_async_rdma_send_buffers = 64
	END
	ceph_perf_msgr_server --no-mon-config $ADDRESS:$PORT 1 0 &
	await tcp_listens
	ceph_perf_msgr_client --no-mon-config $ADDRESS:$PORT 1 4 32 0 65536
}

# Neither machine ever runs. The first starts with a file in its memory, and the second saves it.
run_qemu() {
	local machine=(qemu-system-x86_64 -S -nodefaults -display none -m 16 -monitor stdio)
	head -c 2M /dev/urandom >"$scratch/sent"
	mkfifo "$scratch/monitor"
	"${machine[@]}" -incoming rdma:$ADDRESS:$PORT <>"$scratch/monitor" >/dev/null &
	await cm_listens
	printf '%s\n' "migrate rdma:$ADDRESS:$PORT" quit |
		"${machine[@]}" -device "loader,file=$scratch/sent,addr=0x400000,force-raw=on" >/dev/null
	printf '%s\n' "pmemsave 0x400000 0x200000 \"$scratch/received\"" quit >"$scratch/monitor"
	wait $!
	cmp "$scratch"/{sent,received}
}

"run_$1"
