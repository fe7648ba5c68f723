// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The completions of a strict CQ. See strict.h. */

#include <config.h>

#include "strict.h"

int rox_strict_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc)
{
	rox_note_poll();
	return rox_poll_cq(ibcq, num_entries, wc);
}

static int start_poll(struct ibv_cq_ex *cqx, struct ibv_poll_cq_attr *attr)
{
	rox_note_poll();
	return to_rox_cq(ibv_cq_ex_to_cq(cqx))->strict.start_poll(cqx, attr);
}

void rox_strict_create_cq(struct rox_cq *cq, int cqe)
{
	cq->vcq.cq.cqe = cqe;
	cq->strict.is_on = true;
	cq->strict.start_poll = cq->vcq.cq_ex.start_poll;
	cq->vcq.cq_ex.start_poll = start_poll;
}

/* Counts a request that has been posted, and that will complete on @ibcq. */
void rox_expect_completion(struct rox_strict_qp *strict, struct ibv_cq *ibcq,
			   uint64_t wr_id)
{
	struct rox_strict_cq *cq = &to_rox_cq(ibcq)->strict;

	if (++cq->expected <= ibcq->cqe || cq->is_reported)
		return;

	cq->is_reported = true;
	rox_report(strict, ROX_RULE_CQ_TOO_SMALL, wr_id,
		   "with it, %d requests can complete on a CQ of %d entries", cq->expected,
		   ibcq->cqe);
}

/* A strict peer refuses a READ that exceeds its depth, but never one that is alone. */
static void check_refusal(struct rox_strict_qp *strict, const struct rox_cqe *cqe)
{
	/* Each request before it has been polled, or has ended with no completion. */
	uint32_t index = strict->qp->sq.credits.polled + rox_ring_unreported(&strict->ring);

	if (cqe->status == IBV_WC_REM_INV_REQ_ERR && cqe->opcode == ROX_CQE_READ &&
	    rox_strict_note(strict, index)->follows_read && strict->max_rd_atomic > 1)
		rox_report(strict, ROX_RULE_READ_DEPTH, cqe->wr_id,
			   "the peer refused it: max_rd_atomic is %u, above the peer's max_dest_rd_atomic",
			   strict->max_rd_atomic);
}

/* Frees the entries of the send queue up to the first that is signalled. */
static void complete_send(struct rox_strict_qp *strict, struct rox_cq *cq)
{
	uint32_t index = strict->header.consumer;

	while (index != strict->examined && !rox_is_signalled(strict, index++))
		;
	strict->signalled--;
	cq->strict.expected--;
	rox_follow_kernel(strict);
	rox_store_release(&strict->header.consumer, index);
}

/* Under the ring lock, for the completion that a poll is about to take */
void rox_strict_complete(struct rox_cq *cq, const struct rox_cqe *cqe)
{
	uint32_t waiting = rox_ring_producer(&cq->ring) - rox_ring_consumer(&cq->ring);
	struct rox_cq_qp *entry = *rox_find_cq_qp(cq, cqe->qp_num);
	struct rox_strict_qp *strict;

	if (!entry)
		return;

	strict = container_of(entry->send, struct rox_qp, sq.credits)->strict;
	pthread_mutex_lock(&rox_strict_lock);
	/* The receives of an SRQ are not expected on any one CQ. */
	if (waiting > cq->vcq.cq.cqe && !cq->strict.is_reported) {
		cq->strict.is_reported = true;
		rox_report(strict, ROX_RULE_CQ_TOO_SMALL, cqe->wr_id,
			   "it is the first of %u completions on a CQ of %d entries", waiting,
			   cq->vcq.cq.cqe);
	}

	if (cqe->status != IBV_WC_SUCCESS && strict->qp->vqp.qp.qp_type == IBV_QPT_RC &&
	    !strict->is_destroyed)
		rox_stop_holding(strict);

	if (cqe->opcode >= ROX_CQE_RECV) {
		if (cqe->scatter_length && !rox_scatter(cq->vcq.cq.context, cqe))
			rox_report(strict, ROX_RULE_REGION_DEREGISTERED, cqe->wr_id,
				   "region %#x was deregistered before this receive was polled",
				   cqe->scatter_lkey);
		if (!strict->qp->vqp.qp.srq && !strict->is_destroyed) {
			strict->receives--;
			cq->strict.expected--;
		}
	} else if (cqe->status != IBV_WC_SUCCESS) {
		check_refusal(strict, cqe);
		rox_stop_following_polls(strict);
	} else if (strict->follows_polls) {
		complete_send(strict, cq);
	}
	pthread_mutex_unlock(&rox_strict_lock);
}
