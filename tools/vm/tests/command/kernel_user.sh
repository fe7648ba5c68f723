# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The QPs of a kernel user, which rings no doorbell and has no process.

top_times_nvme_reads() {
	# shellcheck source=tools/testing/selftests/rdma/rox/nvme_lib.sh
	source "$ROX_SELFTESTS/rdma/rox/nvme_lib.sh"
	trap 'nvme disconnect --nqn $NQN; remove_all; rmmod nvme-rdma nvmet-rdma' EXIT
	modprobe -a nvme-rdma nvmet-rdma
	create_interface
	create_device
	create_target
	offer
	connect --ctrl-loss-tmo 0

	while dd if="$DISK" of=/dev/null iflag=direct bs=4k status=none; do :; done &
	wait_for holds '.qps | any(.pid == null and .latency_requests >= 10
		and .latency_p50_ns > 0 and .latency_p99_ns < 1e9)' \
		rox top "$DEVICE" --count 1 --interval 200ms --json
}

check "top: the latency of a kernel user's QPs" top_times_nvme_reads
