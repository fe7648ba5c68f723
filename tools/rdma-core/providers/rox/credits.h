/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Credits, which keep posting from overrunning a CQ.
 *
 * A request takes a credit of its work queue when it is posted. That returns
 * when its completion is polled, or when the kernel says that it will have
 * none. A queue always has as many credits as entries, and a CQ with room to
 * spare lends it more.
 *
 * A loan is whatever a queue has in use beyond its depth, so nothing has to
 * repay it. Loans never cost another queue its room, because the CQ's ring is
 * enlarged to hold both.
 */
#ifndef ROX_CREDITS_H
#define ROX_CREDITS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <ccan/list.h>
#include <util/compiler.h>

#include "ring.h"

struct rox_cq;

/* The work queues of a CQ */
struct rox_cq_room {
	/* Also keeps the ring in place. Taken before the ring lock. */
	pthread_mutex_t lock;
	struct list_head queues;
	int64_t depths;
	/* At least what is lent. Polls leave it alone, so it may need a recount. */
	int64_t lent;
	/* The program has the ring's address, so only it may move the ring. */
	bool exposed;
};

struct rox_credits {
	/* Under the queue's lock */
	uint32_t depth;
	/* Counts modulo 2^32. A request that is asking for a loan is posted. */
	atomic_uint posted;
	atomic_uint polled;
	/* In the ring's header. An SRQ's ring can move, so that has a copy. */
	const __u32 *unreported;
	__u32 srq_unreported;
	/* An SRQ's completions can be polled from several CQs at once. */
	bool shared;
	/* The count cannot be trusted, so only a full ring refuses a post. */
	atomic_bool unchecked;

	/* Covers the list, and changes of the depth. Taken before a room's lock. */
	pthread_mutex_t lock;
	struct list_head cqs;
};

void rox_init_room(struct rox_cq_room *room);
bool rox_room_has_queues(struct rox_cq_room *room);
int rox_resize_room(struct rox_cq *cq, int cqe);

void rox_init_credits(struct rox_credits *credits, const struct rox_ring *ring,
		      uint32_t depth, bool shared, bool unchecked);
void rox_resize_credits(struct rox_credits *credits, uint32_t depth);
int rox_link_credits(struct rox_credits *credits, struct rox_cq *cq);
void rox_unlink_credits(struct rox_credits *credits, struct rox_cq *cq);
bool rox_credits_are_linked(struct rox_credits *credits);
bool rox_borrow_credit(struct rox_credits *credits, uint32_t index);

/* Whether request @index can be posted. The caller holds the queue's lock. */
static inline bool rox_has_credit(struct rox_credits *credits,
				  const struct rox_ring *ring, uint32_t index)
{
	uint32_t unreported = rox_ring_unreported(ring);
	uint32_t polled = atomic_load_explicit(&credits->polled,
					       memory_order_acquire);

	if (credits->shared)
		rox_store_release(&credits->srq_unreported, unreported);

	return likely(index - unreported - polled < credits->depth) ||
	       rox_borrow_credit(credits, index);
}

/* The caller holds the queue's lock. */
static inline void rox_set_posted(struct rox_credits *credits, uint32_t count)
{
	atomic_store_explicit(&credits->posted, count, memory_order_relaxed);
}

/* The caller has the ring of the CQ that the completion has left. */
static inline void rox_return_credit(struct rox_credits *credits)
{
	uint32_t polled;

	if (credits->shared) {
		atomic_fetch_add_explicit(&credits->polled, 1,
					  memory_order_release);
		return;
	}

	polled = atomic_load_explicit(&credits->polled, memory_order_relaxed);
	atomic_store_explicit(&credits->polled, polled + 1, memory_order_release);
}

#endif /* ROX_CREDITS_H */
