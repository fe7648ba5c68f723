/* SPDX-License-Identifier: GPL-2.0 */
/* Requests that name a key and an address of the test's choosing. */
#ifndef ROX_TEST_KEYS_H
#define ROX_TEST_KEYS_H

#include <string.h>

#include "verbs.h"

#define PEER_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define EVERY_RIGHT (IBV_ACCESS_LOCAL_WRITE | PEER_RIGHTS)

/* Where a request of the peer's acts. */
struct target {
	__u64 addr;
	__u32 rkey;
};

#define TARGET(address, key) ((struct target){ (uintptr_t)(address), key })

/* Connects a pair afresh, whatever state it is in, for every kind of request. */
static inline void pair_restart(struct pair *pair)
{
	struct end *ends[] = { &pair->a, &pair->b };

	for (int i = 0; i < 2; i++)
		REQUIRE(!set_state(ends[i], IBV_QPS_RESET));
	for (int i = 0; i < 2; i++) {
		struct end *end = ends[i];
		struct ibv_qp_attr attr;

		/* So that no packet from before can pass for a new one. */
		end->options.psn = (end->options.psn + 0x10000) & 0xffffff;
		attr = qp_attr(end, &end->peer->port->gid, end->peer->qp->qp_num);
		attr.qp_access_flags = PEER_RIGHTS;
		attr.max_rd_atomic = 4;
		attr.max_dest_rd_atomic = 4;
		end_advance_with(end, attr, IBV_QPS_RTS);
	}
}

/* Checks how a WRITE, READ or fetch-and-add of one ends, whose own buffer is @sge. */
static inline bool moves(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge sge,
			 struct target target, enum ibv_wc_status status)
{
	struct request req;

	request_init(&req, end, opcode, target.rkey, 0, sge.length);
	req.sge = sge;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		req.wr.wr.atomic.remote_addr = target.addr;
		req.wr.wr.atomic.rkey = target.rkey;
		req.wr.wr.atomic.compare_add = 1;
		req.wr.wr.atomic.swap = 0;
	} else {
		req.wr.wr.rdma.remote_addr = target.addr;
		req.wr.wr.rdma.rkey = target.rkey;
	}
	REQUIRE(!submit(end, &req));
	return completes(end, target.rkey, status);
}

/* WRITEs new data to @target, and checks that it arrives at @lands. */
static inline bool writes_to(struct end *end, struct target target, void *lands, __u32 len)
{
	static __u64 seed;

	fill_random(end->buf, len, ++seed);
	return moves(end, IBV_WR_RDMA_WRITE, sge_at(end, 0, len), target, IBV_WC_SUCCESS) &&
	       same_bytes(end->buf, lands, len);
}

/* READs @target, and checks that it has the bytes at @expected. */
static inline bool reads_from(struct end *end, struct target target, void *expected, __u32 len)
{
	memset(end->buf, 0xa5, len);
	return moves(end, IBV_WR_RDMA_READ, sge_at(end, 0, len), target, IBV_WC_SUCCESS) &&
	       same_bytes(expected, end->buf, len);
}

/* Checks that a request from the pair's first end is refused, and restarts the pair. */
static inline bool is_denied(struct pair *pair, enum ibv_wr_opcode opcode, struct target target,
			     __u32 len)
{
	bool denied = moves(&pair->a, opcode, sge_at(&pair->a, 0, len), target,
			    IBV_WC_REM_ACCESS_ERR) &&
		      raises(pair->b.port, IBV_EVENT_QP_ACCESS_ERR, pair->b.qp);

	pair_restart(pair);
	return denied;
}

#endif
