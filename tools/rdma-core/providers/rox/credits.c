// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Sharing a CQ's entries among its work queues. See credits.h. */

#include <config.h>

#include <stdlib.h>

#include <ccan/minmax.h>

#include "rox.h"

/* A CQ on which a queue's requests can complete. Only an SRQ has several. */
struct cq_link {
	struct list_node node;
	struct rox_cq *cq;
	/* How many QPs join the two */
	unsigned int qps;
};

/* The CQ's side */

void rox_init_room(struct rox_cq_room *room, uint32_t size)
{
	pthread_mutex_init(&room->lock, NULL);
	room->size = size;
}

void rox_resize_room(struct rox_cq_room *room, uint32_t size)
{
	pthread_mutex_lock(&room->lock);
	room->size = size;
	pthread_mutex_unlock(&room->lock);
}

bool rox_room_has_queues(struct rox_cq_room *room)
{
	bool any;

	pthread_mutex_lock(&room->lock);
	any = room->active || room->idle;
	pthread_mutex_unlock(&room->lock);
	return any;
}

static void promise(struct rox_cq_room *room, bool idle, int64_t depth,
		    int64_t lent)
{
	pthread_mutex_lock(&room->lock);
	if (idle)
		room->idle += depth;
	else
		room->active += depth;
	room->lent += lent;
	pthread_mutex_unlock(&room->lock);
}

static bool lend(struct rox_cq_room *room, uint32_t count)
{
	int64_t spare;
	bool enough;

	pthread_mutex_lock(&room->lock);
	spare = room->size - room->active;
	/* A CQ that idle queues could overrun was not sized for their use. */
	spare -= room->idle <= spare ? room->idle : spare / 2;
	enough = room->lent + count <= spare;
	if (enough)
		room->lent += count;
	pthread_mutex_unlock(&room->lock);
	return enough;
}

/* How many of the lent entries the active queues have a right to */
static int64_t shortfall(struct rox_cq_room *room)
{
	int64_t excess;

	pthread_mutex_lock(&room->lock);
	excess = min(room->lent, room->active + room->lent - room->size);
	pthread_mutex_unlock(&room->lock);
	return max_t(int64_t, excess, 0);
}

/*
 * Whether completions have left a CQ unseen: it has lost some, or the program
 * polls the ring itself. The caller holds the ring lock.
 */
static bool has_uncounted(const struct rox_cq *cq)
{
	return rox_ring_flags(&cq->ring) & (ROX_RING_OVERRUN | ROX_RING_GONE) ||
	       rox_ring_consumer(&cq->ring) != cq->consumed;
}

/* The work queue's side. The static functions need its credits' lock. */

static void repay(struct rox_credits *credits, uint32_t count)
{
	struct cq_link *link;

	credits->borrowed -= count;
	list_for_each(&credits->cqs, link, node)
		promise(&link->cq->room, false, 0, -(int64_t)count);
}

/* Borrows from every CQ, since any of them might get the completions. */
static bool borrow(struct rox_credits *credits, uint32_t count)
{
	struct cq_link *link, *lender;

	list_for_each(&credits->cqs, link, node) {
		if (!lend(&link->cq->room, count))
			goto undo;
	}
	credits->borrowed += count;
	return true;

undo:
	list_for_each(&credits->cqs, lender, node) {
		if (lender == link)
			break;
		promise(&lender->cq->room, false, 0, -(int64_t)count);
	}
	return false;
}

static void reserve(struct rox_credits *credits, uint32_t depth, bool idle)
{
	struct cq_link *link;

	list_for_each(&credits->cqs, link, node) {
		promise(&link->cq->room, idle, depth, 0);
		promise(&link->cq->room, credits->idle, -(int64_t)credits->depth, 0);
	}
	credits->depth = depth;
	credits->idle = idle;
}

static void review_withheld(struct rox_credits *credits)
{
	struct cq_link *link = list_top(&credits->cqs, struct cq_link, node);

	if (credits->withheld)
		credits->withheld = min_t(int64_t, credits->withheld,
					  shortfall(&link->cq->room));
}

static void look_for_uncounted(struct rox_credits *credits)
{
	struct cq_link *link;

	list_for_each(&credits->cqs, link, node) {
		/* Out of lock order. If it is busy, the next post looks again. */
		if (pthread_spin_trylock(&link->cq->ring_lock))
			continue;
		credits->unchecked |= has_uncounted(link->cq);
		pthread_spin_unlock(&link->cq->ring_lock);
	}
}

static struct cq_link *find_link(struct rox_credits *credits, struct rox_cq *cq)
{
	struct cq_link *link;

	list_for_each(&credits->cqs, link, node) {
		if (link->cq == cq)
			return link;
	}
	return NULL;
}

void rox_init_credits(struct rox_credits *credits, enum rox_queue_type type,
		      uint32_t depth, bool unchecked)
{
	pthread_mutex_init(&credits->lock, NULL);
	list_head_init(&credits->cqs);
	credits->shared = type == ROX_SRQ;
	credits->depth = depth;
	credits->withheld = type == ROX_SQ ? depth : 0;
	credits->idle = type != ROX_SQ;
	credits->unchecked = unchecked;
}

/* The caller holds the queue's lock. */
void rox_resize_credits(struct rox_credits *credits, uint32_t depth)
{
	pthread_mutex_lock(&credits->lock);
	reserve(credits, depth, credits->idle);
	credits->granted = 0;
	pthread_mutex_unlock(&credits->lock);
}

/* Records that one more QP lets the queue's requests complete on @cq. */
int rox_link_credits(struct rox_credits *credits, struct rox_cq *cq)
{
	struct cq_link *link;

	pthread_mutex_lock(&credits->lock);
	link = find_link(credits, cq) ?: calloc(1, sizeof(*link));
	if (link && !link->qps++) {
		link->cq = cq;
		list_add(&credits->cqs, &link->node);
		promise(&cq->room, credits->idle, credits->depth,
			credits->borrowed);
		review_withheld(credits);
	}
	pthread_mutex_unlock(&credits->lock);
	return link ? 0 : ENOMEM;
}

void rox_unlink_credits(struct rox_credits *credits, struct rox_cq *cq)
{
	struct cq_link *link;
	bool uncounted;

	pthread_spin_lock(&cq->ring_lock);
	uncounted = has_uncounted(cq);
	pthread_spin_unlock(&cq->ring_lock);

	pthread_mutex_lock(&credits->lock);
	/* An SRQ outlives the link, and would miss those credits for good. */
	credits->unchecked |= uncounted;
	link = find_link(credits, cq);
	if (!--link->qps) {
		promise(&cq->room, credits->idle, -(int64_t)credits->depth,
			-(int64_t)credits->borrowed);
		list_del(&link->node);
		free(link);
	}
	pthread_mutex_unlock(&credits->lock);
}

bool rox_credits_are_linked(struct rox_credits *credits)
{
	bool any;

	pthread_mutex_lock(&credits->lock);
	any = !list_empty(&credits->cqs);
	pthread_mutex_unlock(&credits->lock);
	return any;
}

/* The slow path of rox_has_credit(). The caller holds the queue's lock. */
bool rox_ask_for_credit(struct rox_credits *credits, uint32_t in_use)
{
	uint32_t held;
	bool enough;

	pthread_mutex_lock(&credits->lock);
	if (credits->idle)
		reserve(credits, credits->depth, false);
	review_withheld(credits);

	credits->granted = credits->depth - credits->withheld;
	held = credits->granted + credits->borrowed;
	enough = in_use < held || borrow(credits, in_use - held + 1);
	if (!enough)
		look_for_uncounted(credits);

	if (credits->unchecked) {
		repay(credits, credits->borrowed);
		credits->granted = UINT32_MAX;
		enough = true;
	}
	pthread_mutex_unlock(&credits->lock);
	return enough;
}

void rox_repay_credit(struct rox_credits *credits)
{
	pthread_mutex_lock(&credits->lock);
	if (credits->borrowed)
		repay(credits, 1);
	pthread_mutex_unlock(&credits->lock);
}
