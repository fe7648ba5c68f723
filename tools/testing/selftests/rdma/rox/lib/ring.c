// SPDX-License-Identifier: GPL-2.0
#include <string.h>
#include <unistd.h>

#include "ring.h"

struct roxdv_qp_attr qp_rings(struct end *end)
{
	struct roxdv_qp_attr attr;

	REQUIRE(!roxdv_query_qp(end->qp, &attr, sizeof(attr)));
	return attr;
}

struct roxdv_cq_attr cq_ring(struct end *end)
{
	struct roxdv_cq_attr attr;

	REQUIRE(!roxdv_query_cq(end->cq, &attr, sizeof(attr)));
	return attr;
}

struct rox_ring_header *ring_header(struct roxdv_ring ring)
{
	return ring.header;
}

void *ring_entry(struct roxdv_ring ring, __u32 index)
{
	return ring.entries + (size_t)(index & (ring.entry_count - 1)) * ring.entry_size;
}

__u32 ring_flags(struct roxdv_ring ring)
{
	return __atomic_load_n(&ring_header(ring)->flags, __ATOMIC_ACQUIRE);
}

__u32 cq_produced(struct end *end)
{
	return __atomic_load_n(&ring_header(cq_ring(end).ring)->producer, __ATOMIC_ACQUIRE);
}

int uverbs_write(struct ibv_context *ctx, __u32 command, const void *in, size_t in_len,
		 size_t out_len)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		char body[256];
	} msg = {
		.header.command = command,
		.header.in_words = (sizeof(msg.header) + in_len) / 4,
		.header.out_words = out_len / 4,
	};

	REQUIRE(in_len <= sizeof(msg.body));
	memcpy(msg.body, in, in_len);
	return write(ctx->cmd_fd, &msg, sizeof(msg.header) + in_len) < 0 ? errno : 0;
}

int ring_doorbell(struct end *end)
{
	struct ib_uverbs_post_send_resp resp = {};
	struct ib_uverbs_post_send cmd = {
		.response = (uintptr_t)&resp,
		.qp_handle = end->qp->handle,
		.wqe_size = sizeof(struct ib_uverbs_send_wr),
	};

	return uverbs_write(end->port->ctx, IB_USER_VERBS_CMD_POST_SEND, &cmd, sizeof(cmd),
			    sizeof(resp));
}

static void ring_push(struct roxdv_ring ring, const void *wqe, size_t len,
		      const struct ibv_sge *sge)
{
	struct rox_ring_header *header = ring_header(ring);
	void *entry = ring_entry(ring, header->producer);

	memset(entry, 0, ring.entry_size);
	memcpy(entry, wqe, len);
	if (sge)
		*(struct rox_sge *)(entry + len) =
			(struct rox_sge){ sge->addr, sge->length, sge->lkey };
	__atomic_store_n(&header->producer, header->producer + 1, __ATOMIC_SEQ_CST);
}

void ring_post_send(struct end *end, const struct rox_send_wqe *wqe, const struct ibv_sge *sge)
{
	ring_push(qp_rings(end).sq, wqe, sizeof(*wqe), sge);
	REQUIRE(!ring_doorbell(end));
}

void ring_post_recv(struct end *end, const struct rox_recv_wqe *wqe, const struct ibv_sge *sge)
{
	ring_push(qp_rings(end).rq, wqe, sizeof(*wqe), sge);
}
