/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * The ring lock of a CQ.
 *
 * The thread that has a batch open, or that polls a single-threaded CQ, is its
 * only poller. But other threads may still create, reset and destroy its QPs,
 * or move its ring. That is rare, so they bear the cost: the poller only raises
 * a flag, and they make up for its missing fence with membarrier(2).
 */
#ifndef ROX_CQ_LOCK_H
#define ROX_CQ_LOCK_H

#include "rox.h"

void rox_init_ring_lock(struct rox_cq *cq, bool extended);
void rox_stop_poller(struct rox_cq *cq);

static inline bool rox_batch_is_anothers(struct rox_cq *cq)
{
	uintptr_t owner = atomic_load_explicit(&cq->batch.owner,
					       memory_order_acquire);

	return unlikely(owner) && owner != (uintptr_t)pthread_self();
}

static inline void rox_lock_ring(struct rox_cq *cq)
{
	pthread_spin_lock(&cq->ring_lock);
	if (unlikely(cq->single_threaded || rox_batch_is_anothers(cq)))
		rox_stop_poller(cq);
}

static inline void rox_unlock_ring(struct rox_cq *cq)
{
	atomic_store_explicit(&cq->poller_must_lock, !cq->has_membarrier,
			      memory_order_release);
	pthread_spin_unlock(&cq->ring_lock);
}

/* As rox_lock_ring(), for the only poller. Returns whether it took the lock. */
static inline bool rox_enter_ring(struct rox_cq *cq)
{
	atomic_store_explicit(&cq->polling, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(!atomic_load_explicit(&cq->poller_must_lock,
					 memory_order_acquire)))
		return false;

	atomic_store_explicit(&cq->polling, false, memory_order_release);
	pthread_spin_lock(&cq->ring_lock);
	return true;
}

static inline void rox_leave_ring(struct rox_cq *cq, bool locked)
{
	if (locked)
		rox_unlock_ring(cq);
	else
		atomic_store_explicit(&cq->polling, false, memory_order_release);
}

#endif /* ROX_CQ_LOCK_H */
