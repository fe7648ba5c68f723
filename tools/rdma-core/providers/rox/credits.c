// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Sharing a CQ's entries among its work queues. See credits.h. */

#include <config.h>

#include <stdlib.h>

#include <ccan/ilog.h>
#include <ccan/minmax.h>

#include "rox.h"

/* Joins a queue to a CQ on which it can complete. Only an SRQ has several. */
struct link {
	struct rox_credits *credits;
	struct rox_cq *cq;
	/* Under the credits' lock, with how many QPs join the two */
	struct list_node in_credits;
	unsigned int qps;
	/* Under the room's lock */
	struct list_node in_room;
	uint32_t depth;
};

/* The CQ's side. The static functions need its room's lock. */

static int64_t in_use(const struct link *link)
{
	struct rox_credits *credits = link->credits;
	/* Read first. Any later post is within the depth, or has yet to ask. */
	uint32_t posted = atomic_load(&credits->posted);
	int32_t count = posted - rox_load_acquire(credits->unreported) -
			atomic_load(&credits->polled);

	return credits->unchecked ? link->depth : max(count, 0);
}

static int64_t borrowed(const struct link *link)
{
	return max_t(int64_t, in_use(link) - link->depth, 0);
}

/* Makes room->lent exact, and returns how many credits are in use. */
static int64_t recount(struct rox_cq_room *room)
{
	struct link *link;
	int64_t total = 0;

	room->lent = 0;
	list_for_each(&room->queues, link, in_room) {
		int64_t count = in_use(link);

		total += count;
		room->lent += max_t(int64_t, count - link->depth, 0);
	}
	return total;
}

/* What the ring of a CQ of @cqe entries must hold, for loans to harm no queue */
static int64_t ring_needed(const struct rox_cq_room *room, int64_t cqe)
{
	return min(room->depths, cqe) + room->lent;
}

static bool ring_suffices(const struct rox_cq *cq)
{
	return ring_needed(&cq->room, cq->vcq.cq.cqe) <= cq->ring.entry_count;
}

static bool grow_ring(struct rox_cq *cq)
{
	int err;

	if (cq->room.exposed || !cq->map.addr)
		return false;

	pthread_spin_lock(&cq->ring_lock);
	err = rox_move_ring(cq, ring_needed(&cq->room, cq->vcq.cq.cqe));
	pthread_spin_unlock(&cq->ring_lock);
	return !err;
}

/*
 * Whether the loans fit beside a queue's depth and what the @others need within
 * theirs. Those keep at most three quarters, since most of them may be idle.
 */
static bool loans_fit(const struct link *link, int64_t others)
{
	int64_t cqe = link->cq->vcq.cq.cqe;

	return link->cq->room.lent + link->depth + min(others, cqe - cqe / 4) <= cqe;
}

static bool lend(struct link *link)
{
	struct rox_cq *cq = link->cq;
	struct rox_cq_room *room = &cq->room;
	int64_t total;

	/* A recount visits every queue, so first try with the worst case. */
	room->lent++;
	if (loans_fit(link, room->depths - link->depth) && ring_suffices(cq))
		return true;

	total = recount(room);
	/* A poll has made room meanwhile. */
	if (!borrowed(link))
		return true;

	/* A CQ that was sized for its queues keeps their unused depths too. */
	if (room->depths <= cq->vcq.cq.cqe)
		total = room->depths + room->lent;

	return loans_fit(link, total - room->lent - link->depth) &&
	       (ring_suffices(cq) || grow_ring(cq) || total <= cq->ring.entry_count);
}

/* Gives a new or resized queue its depth, whatever has been lent. */
static void set_depth(struct link *link, uint32_t depth)
{
	struct rox_cq_room *room = &link->cq->room;

	room->depths += (int64_t)depth - link->depth;
	link->depth = depth;
	room->lent += borrowed(link);
	if (ring_suffices(link->cq))
		return;

	recount(room);
	/* If this fails, the CQ is merely too small until it has been polled. */
	if (!ring_suffices(link->cq))
		grow_ring(link->cq);
}

/* Whether completions have left a CQ unseen: lost, or polled by the program */
static bool has_uncounted(struct rox_cq *cq)
{
	bool moved;

	if (rox_ring_flags(&cq->ring) & (ROX_RING_OVERRUN | ROX_RING_GONE))
		return true;
	if (!cq->room.exposed)
		return false;

	pthread_spin_lock(&cq->ring_lock);
	moved = rox_ring_consumer(&cq->ring) != cq->consumed;
	pthread_spin_unlock(&cq->ring_lock);
	return moved;
}

void rox_init_room(struct rox_cq_room *room)
{
	pthread_mutex_init(&room->lock, NULL);
	list_head_init(&room->queues);
}

bool rox_room_has_queues(struct rox_cq_room *room)
{
	bool any;

	pthread_mutex_lock(&room->lock);
	any = !list_empty(&room->queues);
	pthread_mutex_unlock(&room->lock);
	return any;
}

/* Resizes a CQ, and keeps room in its ring for what has been lent. */
int rox_resize_room(struct rox_cq *cq, int cqe)
{
	struct rox_ring *ring = &cq->ring;
	int64_t rounded, needed;
	int err = EINVAL;

	if (cqe < 1)
		return EINVAL;

	/* As the kernel does */
	rounded = 1LL << ilog32(cqe - 1);
	pthread_mutex_lock(&cq->room.lock);
	recount(&cq->room);
	needed = ring_needed(&cq->room, rounded);

	pthread_spin_lock(&cq->ring_lock);
	if (needed <= rounded)
		err = rox_move_ring(cq, cqe);
	else if (rox_ring_producer(ring) - rox_ring_consumer(ring) <= cqe)
		err = rox_move_ring(cq, needed);
	pthread_spin_unlock(&cq->ring_lock);

	if (!err)
		cq->vcq.cq.cqe = cq->strict.is_on ? cqe : rounded;
	pthread_mutex_unlock(&cq->room.lock);
	return err;
}

/* The work queue's side */

static struct link *find_link(struct rox_credits *credits, struct rox_cq *cq)
{
	struct link *link;

	list_for_each(&credits->cqs, link, in_credits) {
		if (link->cq == cq)
			return link;
	}
	return NULL;
}

void rox_init_credits(struct rox_credits *credits, const struct rox_ring *ring,
		      uint32_t depth, bool shared, bool unchecked)
{
	pthread_mutex_init(&credits->lock, NULL);
	list_head_init(&credits->cqs);
	credits->depth = depth;
	credits->shared = shared;
	credits->unchecked = unchecked;
	/* The receive queue of a QP with an SRQ has no ring, and joins no CQ. */
	credits->unreported = shared || !ring->header ? &credits->srq_unreported :
							&ring->header->unreported;
}

/* The caller holds the queue's lock. */
void rox_resize_credits(struct rox_credits *credits, uint32_t depth)
{
	struct link *link;

	pthread_mutex_lock(&credits->lock);
	credits->depth = depth;
	list_for_each(&credits->cqs, link, in_credits) {
		pthread_mutex_lock(&link->cq->room.lock);
		set_depth(link, depth);
		pthread_mutex_unlock(&link->cq->room.lock);
	}
	pthread_mutex_unlock(&credits->lock);
}

/* Records that one more QP lets the queue's requests complete on @cq. */
int rox_link_credits(struct rox_credits *credits, struct rox_cq *cq)
{
	struct link *link;

	pthread_mutex_lock(&credits->lock);
	link = find_link(credits, cq) ?: calloc(1, sizeof(*link));
	if (link && !link->qps++) {
		link->credits = credits;
		link->cq = cq;
		list_add(&credits->cqs, &link->in_credits);

		pthread_mutex_lock(&cq->room.lock);
		list_add(&cq->room.queues, &link->in_room);
		set_depth(link, credits->depth);
		pthread_mutex_unlock(&cq->room.lock);
	}
	pthread_mutex_unlock(&credits->lock);
	return link ? 0 : ENOMEM;
}

void rox_unlink_credits(struct rox_credits *credits, struct rox_cq *cq)
{
	struct link *link;

	pthread_mutex_lock(&credits->lock);
	pthread_mutex_lock(&cq->room.lock);
	/* An SRQ outlives the link, and would miss those credits for good. */
	if (credits->shared && has_uncounted(cq))
		credits->unchecked = true;

	link = find_link(credits, cq);
	if (!--link->qps) {
		cq->room.depths -= link->depth;
		list_del(&link->in_room);
		list_del(&link->in_credits);
		free(link);
	}
	pthread_mutex_unlock(&cq->room.lock);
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

/* The slow path of rox_has_credit(). Any of the CQs might get the completion. */
bool rox_borrow_credit(struct rox_credits *credits, uint32_t index)
{
	struct link *link;
	bool lent = true;

	if (credits->unchecked)
		return true;

	/* First, so that two queues cannot both take a CQ's last entry. */
	rox_set_posted(credits, index + 1);

	pthread_mutex_lock(&credits->lock);
	list_for_each(&credits->cqs, link, in_credits) {
		pthread_mutex_lock(&link->cq->room.lock);
		if (!lend(link)) {
			lent = false;
			if (has_uncounted(link->cq))
				credits->unchecked = true;
		}
		pthread_mutex_unlock(&link->cq->room.lock);
	}
	pthread_mutex_unlock(&credits->lock);
	return lent || credits->unchecked;
}
