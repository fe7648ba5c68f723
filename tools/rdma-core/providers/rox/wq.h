/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Posting to a work queue.
 *
 * A post builds a batch of entries beyond the producer index, where the kernel
 * does not look, and then publishes it. Dropping a batch needs no undoing.
 */
#ifndef ROX_WQ_H
#define ROX_WQ_H

#include <util/compiler.h>

#include "rox.h"

/* Takes the lock, even if it returns a reason why nothing can be posted. */
static inline int rox_begin_batch(struct rox_wq *wq)
{
	uint32_t flags;

	pthread_spin_lock(&wq->lock);
	wq->next = rox_ring_producer(&wq->ring);

	flags = rox_ring_flags(&wq->ring);
	if (unlikely(flags & ROX_RING_GONE))
		return EIO;

	return unlikely(flags & ROX_RING_CLOSED) ? EINVAL : 0;
}

/* The entry at wq->next, or NULL if the queue or its share of a CQ is full */
static inline void *rox_next_entry(struct rox_wq *wq)
{
	if (unlikely(wq->next - rox_ring_consumer(&wq->ring) >= wq->max_wr))
		return NULL;

	if (unlikely(!rox_has_credit(&wq->credits, &wq->ring, wq->next)))
		return NULL;

	return rox_ring_entry(&wq->ring, wq->next);
}

static inline int rox_copy_sges(const struct rox_wq *wq, void *to,
				const struct ibv_sge *sges, size_t count)
{
	struct rox_sge *sge = to;
	size_t i;

	if (unlikely(count > wq->max_sge))
		return EINVAL;

	for (i = 0; i < count; i++) {
		sge[i].addr = sges[i].addr;
		sge[i].length = sges[i].length;
		sge[i].lkey = sges[i].lkey;
	}

	return 0;
}

static inline void rox_drop_batch(struct rox_wq *wq)
{
	rox_set_posted(&wq->credits, rox_ring_producer(&wq->ring));
	pthread_spin_unlock(&wq->lock);
}

/* Releases the lock, and returns whether the batch had any entries. */
static inline bool rox_publish_batch(struct rox_wq *wq)
{
	bool any = wq->next != rox_ring_producer(&wq->ring);

	if (any)
		rox_store_release(&wq->ring.header->producer, wq->next);

	rox_set_posted(&wq->credits, wq->next);
	pthread_spin_unlock(&wq->lock);
	return any;
}

/*
 * Publishes a QP's batch, and makes sure that the kernel sees it. An error
 * means that the kernel's QP is gone, and nothing more will run.
 */
static inline int rox_submit_batch(struct rox_qp *qp, struct rox_wq *wq)
{
	/* Unlock first: the doorbell moves the data, and others would spin. */
	if (!rox_publish_batch(wq))
		return 0;

	/* Pairs with the kernel's, between setting the flag and rereading the index. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!(rox_ring_flags(&wq->ring) & ROX_RING_NEED_DOORBELL))
		return 0;

	return rox_ring_doorbell(qp);
}

#endif /* ROX_WQ_H */
