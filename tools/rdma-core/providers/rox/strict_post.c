// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Examining what is posted to a strict QP. See strict.h. */

#include <config.h>

#include <inttypes.h>

#include "ops.h"
#include "strict.h"

/* Shows posts what the kernel has done to the send ring. */
void rox_follow_kernel(struct rox_strict_qp *strict)
{
	struct rox_ring_header *header = &strict->header;

	rox_store_release(&header->flags,
			  rox_ring_flags(&strict->ring) & ~ROX_RING_NEED_DOORBELL);
	if (!strict->follows_polls)
		rox_store_release(&header->consumer, rox_ring_consumer(&strict->ring));
	rox_store_release(&header->unreported, rox_ring_unreported(&strict->ring));
}

static bool overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a_length && b_length && (a - b < b_length || b - a < a_length);
}

static uint64_t length_of(const struct rox_send_wqe *wqe)
{
	const struct rox_sge *sges;
	uint32_t count = rox_wqe_sges(wqe, &sges);
	uint64_t length = wqe->flags & ROX_SEND_INLINE ? wqe->count : 0;

	while (count--)
		length += sges[count].length;
	return length;
}

static bool buffers_overlap(const struct rox_send_wqe *a, const struct rox_send_wqe *b)
{
	const struct rox_sge *x, *y;
	uint32_t i, j;

	for (i = rox_wqe_sges(a, &x); i--; x++) {
		for (j = rox_wqe_sges(b, &y); j--; y++) {
			if (x->lkey == y->lkey && overlap(x->addr, x->length, y->addr, y->length))
				return true;
		}
	}
	return false;
}

/* How a SEND or a WRITE depends on an earlier READ or atomic, or NULL if it does not */
static const char *dependence(const struct rox_send_wqe *wqe, const struct rox_send_wqe *read)
{
	if (buffers_overlap(wqe, read))
		return "sends the result of";
	if (read->opcode != IBV_WR_RDMA_READ || wqe->rkey != read->rkey)
		return NULL;

	switch (wqe->opcode) {
	case IBV_WR_SEND_WITH_INV:
		return "invalidates the key of";
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		if (overlap(wqe->remote_addr, length_of(wqe), read->remote_addr, length_of(read)))
			return "overwrites the source of";
	}
	return NULL;
}

/* Whether the program cannot know that each READ and atomic before @index has ended */
static bool follows_read(const struct rox_strict_qp *strict, uint32_t index)
{
	uint32_t oldest = strict->header.consumer;

	return strict->has_read && strict->latest_read - oldest < index - oldest;
}

/*
 * Checks a SEND or a WRITE against the READs and atomics before it that the
 * program cannot know to have ended. Returns whether one may fill its buffer.
 */
static bool check_fences(struct rox_strict_qp *strict, uint32_t index)
{
	const struct rox_send_wqe *wqe = rox_strict_wqe(strict, index);
	uint32_t oldest = strict->header.consumer;
	bool is_fenced = wqe->flags & ROX_SEND_FENCE;

	if (!follows_read(strict, index))
		return false;

	while (index != oldest) {
		const struct rox_send_wqe *earlier = rox_strict_wqe(strict, --index);
		const char *how;

		if (rox_op(earlier->opcode) & ROX_SCATTER_OPS) {
			if (is_fenced)
				return true;

			how = dependence(wqe, earlier);
			if (how) {
				rox_report(strict, ROX_RULE_FENCE_MISSING, wqe->wr_id,
					   "it %s request %" PRIu64 ", and has no IBV_SEND_FENCE",
					   how, (uint64_t)earlier->wr_id);
				return true;
			}
		}
		is_fenced |= earlier->flags & ROX_SEND_FENCE;
	}
	return false;
}

static void check_sizes(struct rox_strict_qp *strict, const struct rox_send_wqe *wqe)
{
	const struct ibv_qp_cap *asked = &strict->asked;

	if (wqe->flags & ROX_SEND_INLINE && wqe->count > asked->max_inline_data)
		rox_report(strict, ROX_RULE_INLINE_SIZE, wqe->wr_id,
			   "it has %u bytes inline, and max_inline_data is %u", wqe->count,
			   asked->max_inline_data);
	if (!(wqe->flags & ROX_SEND_INLINE) && wqe->count > asked->max_send_sge)
		rox_report(strict, ROX_RULE_SGE_COUNT, wqe->wr_id,
			   "its num_sge is %u, and max_send_sge is %u", wqe->count,
			   asked->max_send_sge);
}

static void examine(struct rox_strict_qp *strict, uint32_t index)
{
	const struct rox_send_wqe *wqe = rox_strict_wqe(strict, index);
	struct ibv_qp *ibqp = &strict->qp->vqp.qp;
	uint32_t op = rox_op(wqe->opcode);
	bool is_watched = op & ROX_GATHER_OPS && !check_fences(strict, index);

	*rox_strict_note(strict, index) = (struct rox_note){
		.hash = is_watched ? rox_hash_buffer(ibqp->context, wqe) : 0,
		.follows_read = follows_read(strict, index),
	};
	check_sizes(strict, wqe);
	if (op & ROX_SCATTER_OPS && ibqp->qp_type == IBV_QPT_RC) {
		if (!strict->max_rd_atomic && ibqp->state != IBV_QPS_ERR)
			rox_report(strict, ROX_RULE_READ_DEPTH, wqe->wr_id,
				   "it is a READ or an atomic, and max_rd_atomic is 0");
		strict->latest_read = index;
		strict->has_read = true;
	}
	if (strict->follows_polls && rox_is_signalled(strict, index)) {
		strict->signalled++;
		rox_expect_completion(strict, ibqp->send_cq, wqe->wr_id);
	}
}

/* Examines and holds what any thread has posted since the last call. */
void rox_examine_posts(struct rox_strict_qp *strict)
{
	uint32_t posted = rox_load_acquire(&strict->header.producer);

	if (strict->examined == posted)
		return;

	while (strict->examined != posted)
		examine(strict, strict->examined++);
	rox_hold(strict);
}

/* Returns the index of the oldest request that takes up an entry. */
static uint32_t begin_post(struct rox_strict_qp *strict)
{
	uint32_t oldest;

	pthread_mutex_lock(&rox_strict_lock);
	rox_follow_kernel(strict);
	oldest = strict->header.consumer;
	pthread_mutex_unlock(&rox_strict_lock);
	return oldest;
}

/* @wr_id is that of the request which has failed with @err, if one has. */
static int end_post(struct rox_strict_qp *strict, uint32_t oldest, int err, uint64_t wr_id)
{
	uint32_t used;

	pthread_mutex_lock(&rox_strict_lock);
	rox_examine_posts(strict);
	used = strict->examined - oldest;
	/* If another thread has polled meanwhile, the queue was not stuck. */
	if (err == ENOMEM && used && used >= strict->asked.max_send_wr && strict->follows_polls &&
	    !strict->signalled && oldest == strict->header.consumer)
		rox_report(strict, ROX_RULE_NEVER_SIGNALLED, wr_id,
			   "the send queue is full for good: none of its %u requests is signalled",
			   used);
	else if (err == ENOMEM)
		rox_report(strict, ROX_RULE_QUEUE_DEPTH, wr_id,
			   "its post failed with ENOMEM, as max_send_wr is %u",
			   strict->asked.max_send_wr);
	pthread_mutex_unlock(&rox_strict_lock);
	return err;
}

int rox_strict_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr,
			 struct ibv_send_wr **bad_wr)
{
	struct rox_strict_qp *strict = to_rox_qp(ibqp)->strict;
	uint32_t oldest = begin_post(strict);
	struct ibv_send_wr *bad;
	int err = rox_post_send(ibqp, wr, &bad);

	if (bad_wr)
		*bad_wr = bad;
	return end_post(strict, oldest, err, bad ? bad->wr_id : 0);
}

static void wr_start(struct ibv_qp_ex *qpx)
{
	struct rox_strict_qp *strict = to_rox_qp(&qpx->qp_base)->strict;
	uint32_t oldest = begin_post(strict);

	strict->wr_start(qpx);
	strict->oldest_at_start = oldest;
}

static int wr_complete(struct ibv_qp_ex *qpx)
{
	struct rox_strict_qp *strict = to_rox_qp(&qpx->qp_base)->strict;
	uint32_t oldest = strict->oldest_at_start;
	uint64_t wr_id = qpx->wr_id;

	return end_post(strict, oldest, strict->wr_complete(qpx), wr_id);
}

void rox_strict_set_wr_ops(struct rox_strict_qp *strict)
{
	struct ibv_qp_ex *qpx = &strict->qp->vqp.qp_ex;

	strict->wr_start = qpx->wr_start;
	strict->wr_complete = qpx->wr_complete;
	qpx->wr_start = wr_start;
	qpx->wr_complete = wr_complete;
}

static int post_one_recv(struct rox_strict_qp *strict, struct ibv_recv_wr wr)
{
	struct ibv_qp *ibqp = &strict->qp->vqp.qp;
	struct ibv_recv_wr *bad_wr;
	int err;

	wr.next = NULL;
	err = rox_post_recv(ibqp, &wr, &bad_wr);

	pthread_mutex_lock(&rox_strict_lock);
	if (!err && wr.num_sge > strict->asked.max_recv_sge)
		rox_report(strict, ROX_RULE_SGE_COUNT, wr.wr_id,
			   "its num_sge is %d, and max_recv_sge is %u", wr.num_sge,
			   strict->asked.max_recv_sge);
	if (!err) {
		strict->receives++;
		rox_expect_completion(strict, ibqp->recv_cq, wr.wr_id);
	} else if (err == ENOMEM) {
		rox_report(strict, ROX_RULE_QUEUE_DEPTH, wr.wr_id,
			   "its post failed with ENOMEM, as max_recv_wr is %u",
			   strict->asked.max_recv_wr);
	}
	pthread_mutex_unlock(&rox_strict_lock);
	return err;
}

/* Another thread may reuse a request as soon as it completes, so each is copied first. */
int rox_strict_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr)
{
	int err = 0;

	while (wr && !err) {
		struct ibv_recv_wr *next = wr->next;

		err = post_one_recv(to_rox_qp(ibqp)->strict, *wr);
		if (!err)
			wr = next;
	}

	if (bad_wr)
		*bad_wr = wr;
	return err;
}
