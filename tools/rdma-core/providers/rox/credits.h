/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Credits, which keep posting from overrunning a CQ.
 *
 * A request takes a credit of its work queue when it is posted. That returns
 * when its completion is polled, or when the kernel says that it will have
 * none. A queue has as many credits as entries, so a CQ as large as its queues
 * together never overruns. A larger CQ lends them further credits.
 */
#ifndef ROX_CREDITS_H
#define ROX_CREDITS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <ccan/list.h>
#include <util/compiler.h>

struct rox_cq;

/* To whom a CQ's entries are promised */
struct rox_cq_room {
	pthread_mutex_t lock;
	int64_t size;
	/* The depths of the receive queues that have never been posted to */
	int64_t idle;
	/* The depths of all other queues */
	int64_t active;
	int64_t lent;
};

struct rox_credits {
	/* Under the queue's lock: how many can be in use without asking a CQ */
	uint32_t granted;
	/* Completions ever polled or purged, modulo 2^32 */
	atomic_uint polled;
	/* An SRQ's completions can be polled from several CQs at once. */
	bool shared;

	/* Covers what follows. Taken after a CQ's ring lock, before its room's. */
	pthread_mutex_t lock;
	/* From each of the CQs. Also read without the lock. */
	atomic_uint borrowed;
	struct list_head cqs;
	uint32_t depth;
	/* Of a new send queue's depth, what its CQ had already lent to others */
	uint32_t withheld;
	bool idle;
	/* The count cannot be trusted, so only a full ring refuses a post. */
	bool unchecked;
};

enum rox_queue_type {
	ROX_SQ,
	ROX_RQ,
	ROX_SRQ,
};

void rox_init_room(struct rox_cq_room *room, uint32_t size);
void rox_resize_room(struct rox_cq_room *room, uint32_t size);
bool rox_room_has_queues(struct rox_cq_room *room);

void rox_init_credits(struct rox_credits *credits, enum rox_queue_type type,
		      uint32_t depth, bool unchecked);
void rox_resize_credits(struct rox_credits *credits, uint32_t depth);
int rox_link_credits(struct rox_credits *credits, struct rox_cq *cq);
void rox_unlink_credits(struct rox_credits *credits, struct rox_cq *cq);
bool rox_credits_are_linked(struct rox_credits *credits);
bool rox_ask_for_credit(struct rox_credits *credits, uint32_t in_use);
void rox_repay_credit(struct rox_credits *credits);

/*
 * Whether one more request can be posted. @reportable counts all that were ever
 * posted, less those that will have no completion.
 */
static inline bool rox_has_credit(struct rox_credits *credits,
				  uint32_t reportable)
{
	uint32_t in_use = reportable - atomic_load_explicit(&credits->polled,
							    memory_order_acquire);

	return likely(in_use < credits->granted) ||
	       rox_ask_for_credit(credits, in_use);
}

/* The caller holds the ring lock of the CQ that the completion has left. */
static inline void rox_return_credit(struct rox_credits *credits)
{
	uint32_t polled;

	/* First, or a post could use the credit while the CQ lends it anew. */
	if (unlikely(atomic_load_explicit(&credits->borrowed,
					  memory_order_relaxed)))
		rox_repay_credit(credits);

	if (credits->shared) {
		atomic_fetch_add_explicit(&credits->polled, 1,
					  memory_order_release);
		return;
	}

	polled = atomic_load_explicit(&credits->polled, memory_order_relaxed);
	atomic_store_explicit(&credits->polled, polled + 1, memory_order_release);
}

#endif /* ROX_CREDITS_H */
