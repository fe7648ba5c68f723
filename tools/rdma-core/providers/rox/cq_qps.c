// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The QPs of a CQ, and removing their completions. */

#include <config.h>

#include <stdlib.h>
#include <string.h>

#include "rox.h"

/* Under the ring lock. If there is no memory, the chains just get longer. */
static void grow_table(struct rox_cq *cq)
{
	uint32_t i, old_count = cq->bucket_mask + 1;
	struct rox_cq_qp **old = cq->buckets;
	struct rox_cq_qp **buckets = calloc(2 * old_count, sizeof(*buckets));

	if (!buckets)
		return;

	cq->buckets = buckets;
	cq->bucket_mask = 2 * old_count - 1;
	for (i = 0; i < old_count; i++) {
		while (old[i]) {
			struct rox_cq_qp *qp = old[i];

			old[i] = qp->next;
			qp->next = NULL;
			*rox_find_cq_qp(cq, qp->qp_num) = qp;
		}
	}
	if (old != &cq->only_bucket)
		free(old);
}

/*
 * Removes a QP's completions, under the ring lock. The kernel writes only beyond
 * the producer index, so the others close up towards that, and the consumer
 * index follows.
 */
static void purge(struct rox_cq *cq, const struct rox_cq_qp *qp)
{
	struct rox_ring *ring = &cq->ring;
	uint32_t oldest = rox_ring_consumer(ring);
	uint32_t from = rox_ring_producer(ring);
	uint32_t to = from, sends = 0, recvs = 0;

	/* The program has overwritten an index. */
	if (from - oldest > ring->entry_count)
		return;

	while (from != oldest) {
		const struct rox_cqe *cqe = rox_ring_entry(ring, --from);

		if (cqe->qp_num != qp->qp_num) {
			if (--to != from)
				memcpy(rox_ring_entry(ring, to), cqe,
				       ring->entry_size);
		} else if (cqe->opcode >= ROX_CQE_RECV) {
			recvs++;
		} else {
			sends++;
		}
	}

	if (to == oldest)
		return;

	/* The room must be free before a post can count on it. */
	rox_store_release(&ring->header->consumer, to);
	cq->consumed += to - oldest;
	while (sends--)
		rox_return_credit(qp->send);
	while (recvs--)
		rox_return_credit(qp->recv);
}

static void evict(struct rox_cq *cq, struct rox_cq_qp **place)
{
	purge(cq, *place);
	*place = (*place)->next;
	cq->qp_count--;
}

static void add(struct rox_cq *cq, struct rox_cq_qp *qp)
{
	struct rox_cq_qp **place;

	pthread_spin_lock(&cq->ring_lock);
	/* The kernel has reused the number of a QP that is still being destroyed. */
	place = rox_find_cq_qp(cq, qp->qp_num);
	if (*place)
		evict(cq, place);

	if (cq->qp_count++ > cq->bucket_mask)
		grow_table(cq);
	*rox_find_cq_qp(cq, qp->qp_num) = qp;
	pthread_spin_unlock(&cq->ring_lock);
}

static void drop(struct rox_cq *cq, struct rox_cq_qp *qp)
{
	struct rox_cq_qp **place;

	pthread_spin_lock(&cq->ring_lock);
	place = rox_find_cq_qp(cq, qp->qp_num);
	if (*place == qp)
		evict(cq, place);
	pthread_spin_unlock(&cq->ring_lock);
}

static struct rox_credits *recv_credits(struct rox_qp *qp)
{
	struct ibv_srq *srq = qp->vqp.qp.srq;

	return srq ? &to_rox_srq(srq)->rq.credits : &qp->rq.credits;
}

/* Makes a new QP known to its CQs. */
int rox_join_cqs(struct rox_qp *qp)
{
	struct rox_cq *send_cq = to_rox_cq(qp->vqp.qp.send_cq);
	struct rox_cq *recv_cq = to_rox_cq(qp->vqp.qp.recv_cq);
	int err;

	err = rox_link_credits(&qp->sq.credits, send_cq);
	if (err)
		return err;

	err = rox_link_credits(recv_credits(qp), recv_cq);
	if (err) {
		rox_unlink_credits(&qp->sq.credits, send_cq);
		return err;
	}

	qp->in_send_cq = (struct rox_cq_qp){
		.qp_num = qp->vqp.qp.qp_num,
		.send = &qp->sq.credits,
		.recv = recv_credits(qp),
	};
	qp->in_recv_cq = qp->in_send_cq;
	add(send_cq, &qp->in_send_cq);
	if (recv_cq != send_cq)
		add(recv_cq, &qp->in_recv_cq);
	return 0;
}

/* Undoes that for a QP that the kernel has destroyed, and purges its CQs. */
void rox_leave_cqs(struct rox_qp *qp)
{
	struct rox_cq *send_cq = to_rox_cq(qp->vqp.qp.send_cq);
	struct rox_cq *recv_cq = to_rox_cq(qp->vqp.qp.recv_cq);

	drop(send_cq, &qp->in_send_cq);
	if (recv_cq != send_cq)
		drop(recv_cq, &qp->in_recv_cq);
	rox_unlink_credits(&qp->sq.credits, send_cq);
	rox_unlink_credits(recv_credits(qp), recv_cq);
}

/* Removes the completions of a QP that has been reset. */
void rox_purge_cqs(struct rox_qp *qp)
{
	struct rox_cq *send_cq = to_rox_cq(qp->vqp.qp.send_cq);
	struct rox_cq *recv_cq = to_rox_cq(qp->vqp.qp.recv_cq);

	pthread_spin_lock(&send_cq->ring_lock);
	purge(send_cq, &qp->in_send_cq);
	pthread_spin_unlock(&send_cq->ring_lock);
	if (recv_cq == send_cq)
		return;

	pthread_spin_lock(&recv_cq->ring_lock);
	purge(recv_cq, &qp->in_recv_cq);
	pthread_spin_unlock(&recv_cq->ring_lock);
}
