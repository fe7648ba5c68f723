// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Holding requests back from the kernel. See strict.h.
 *
 * A program cannot know that a held request has completed, so whatever it does
 * to that request's memory meanwhile is wrong for certain.
 */

#include <config.h>

#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include <ccan/minmax.h>

#include "strict.h"

/*
 * How long requests are held if the program does not poll. The first holds of a
 * process, and those of each QP, outlast a short sleep. Later ones get shorter,
 * so that a long run still ends.
 */
#define FIRST_HOLD_OF_PROCESS_NS (100 * NSEC_PER_MSEC)
#define FIRST_HOLD_OF_QP_NS (8 * NSEC_PER_MSEC)
#define SHORTEST_HOLD_NS (NSEC_PER_MSEC / 2)

/* Polls cannot end the first part of a hold, since another thread may be polling. */
#define FIRM_PART 32
#define MOST_POLLS 4

static LIST_HEAD(holding);
/* Whether that list has any QP, for polls to read without the lock */
static atomic_bool any_held;
static unsigned int process_holds;

static bool has_timekeeper;
static pthread_cond_t timekeeper_wake;
/* When it will look at the list unasked */
static uint64_t timekeeper_due_ns;

static uint32_t first_held(const struct rox_strict_qp *strict)
{
	return rox_ring_producer(&strict->ring);
}

static void end_hold(struct rox_strict_qp *strict)
{
	if (strict->hold.is_listed)
		list_del(&strict->hold.node);
	strict->hold.is_listed = false;
	any_held = !list_empty(&holding);
}

/* Gives the kernel all requests that have been examined. */
void rox_pass_on(struct rox_strict_qp *strict)
{
	if (first_held(strict) == strict->examined)
		return;

	rox_store_release(&strict->ring.header->producer, strict->examined);
	/* As in rox_submit_batch() */
	atomic_thread_fence(memory_order_seq_cst);
	if (rox_ring_flags(&strict->ring) & ROX_RING_NEED_DOORBELL)
		rox_ring_doorbell(strict->qp);
}

static void release(struct rox_strict_qp *strict)
{
	struct ibv_context *context = strict->qp->vqp.qp.context;
	uint32_t i;

	for (i = first_held(strict); i != strict->examined; i++) {
		const struct rox_send_wqe *wqe = rox_strict_wqe(strict, i);
		uint64_t posted = rox_strict_note(strict, i)->hash;
		uint64_t now = posted ? rox_hash_buffer(context, wqe) : 0;

		if (now && now != posted)
			rox_report(strict, ROX_RULE_BUFFER_CHANGED, wqe->wr_id,
				   "its buffer changed before it completed");
	}

	end_hold(strict);
	rox_pass_on(strict);
}

void rox_note_poll(void)
{
	struct rox_strict_qp *strict, *next;
	uint64_t now;

	if (!any_held)
		return;

	pthread_mutex_lock(&rox_strict_lock);
	now = rox_read_ns(CLOCK_MONOTONIC);
	list_for_each_safe(&holding, strict, next, hold.node) {
		struct rox_hold *hold = &strict->hold;

		hold->polls -= !!hold->polls;
		if (!hold->polls && now >= hold->earliest_ns)
			release(strict);
	}
	pthread_mutex_unlock(&rox_strict_lock);
}

/* Releases the requests of a program that waits in some other way than by polling. */
static void *keep_time(void *unused)
{
	pthread_mutex_lock(&rox_strict_lock);
	for (;;) {
		struct rox_strict_qp *strict, *next;
		uint64_t now = rox_read_ns(CLOCK_MONOTONIC), due = UINT64_MAX;
		struct timespec until;

		list_for_each_safe(&holding, strict, next, hold.node) {
			if (now >= strict->hold.due_ns)
				release(strict);
			else
				due = min(due, strict->hold.due_ns);
		}

		timekeeper_due_ns = due;
		until.tv_sec = due / NSEC_PER_SEC;
		until.tv_nsec = due % NSEC_PER_SEC;
		if (due == UINT64_MAX)
			pthread_cond_wait(&timekeeper_wake, &rox_strict_lock);
		else
			pthread_cond_timedwait(&timekeeper_wake, &rox_strict_lock, &until);
	}
	return NULL;
}

static bool start_timekeeper(void)
{
	pthread_condattr_t attr;
	sigset_t all, saved;
	pthread_t thread;

	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(&timekeeper_wake, &attr);
	pthread_condattr_destroy(&attr);

	/* The program's signals are for its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	has_timekeeper = !pthread_create(&thread, NULL, keep_time, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (has_timekeeper)
		pthread_detach(thread);
	return has_timekeeper;
}

static uint64_t halved(uint64_t ns, unsigned int times)
{
	return times < 64 ? ns >> times : 0;
}

/* Holds the requests that have just been examined, as long as any before them. */
void rox_hold(struct rox_strict_qp *strict)
{
	struct rox_hold *hold = &strict->hold;
	uint64_t length, now;

	if (hold->is_listed)
		return;

	if (strict->has_failed || strict->qp->vqp.qp.state == IBV_QPS_ERR ||
	    (!has_timekeeper && !start_timekeeper())) {
		rox_pass_on(strict);
		return;
	}

	length = max_t(uint64_t, halved(FIRST_HOLD_OF_PROCESS_NS, process_holds++ / 4),
		       halved(FIRST_HOLD_OF_QP_NS, hold->count++));
	length = max_t(uint64_t, length, SHORTEST_HOLD_NS);
	now = rox_read_ns(CLOCK_MONOTONIC);
	hold->polls = 1 + rand_r(&hold->random) % MOST_POLLS;
	hold->earliest_ns = now + length / FIRM_PART;
	hold->due_ns = now + length;
	hold->is_listed = true;
	list_add_tail(&holding, &hold->node);
	any_held = true;
	if (hold->due_ns < timekeeper_due_ns)
		pthread_cond_signal(&timekeeper_wake);
}

/* The program knows that its requests can only be flushed, and so may clean up. */
void rox_stop_holding(struct rox_strict_qp *strict)
{
	strict->has_failed = true;
	end_hold(strict);
	rox_pass_on(strict);
}

/* The held requests will never be sent, because of @cause. */
void rox_abandon(struct rox_strict_qp *strict, const char *cause)
{
	if (strict->hold.is_listed)
		rox_report(strict, ROX_RULE_ABANDONED,
			   rox_strict_wqe(strict, first_held(strict))->wr_id,
			   "%s before it completed, so it was never sent", cause);
	end_hold(strict);
}

/* The same for each QP of @context, or with NULL of the process */
void rox_abandon_context(struct ibv_context *context, const char *cause)
{
	struct rox_strict_qp *strict, *next;

	list_for_each_safe(&holding, strict, next, hold.node) {
		if (!context || strict->qp->vqp.qp.context == context)
			rox_abandon(strict, cause);
	}
}

/* Reports the held requests that need a region which is going. */
void rox_check_held_keys(struct ibv_context *context, uint32_t lkey)
{
	struct rox_strict_qp *strict;
	const struct rox_sge *sges;
	uint32_t i, count;

	list_for_each(&holding, strict, hold.node) {
		if (strict->qp->vqp.qp.context != context)
			continue;

		for (i = first_held(strict); i != strict->examined; i++) {
			const struct rox_send_wqe *wqe = rox_strict_wqe(strict, i);

			for (count = rox_wqe_sges(wqe, &sges); count--; sges++) {
				if (sges->length && sges->lkey == lkey)
					rox_report(strict, ROX_RULE_REGION_DEREGISTERED, wqe->wr_id,
						   "region %#x was deregistered before it completed",
						   lkey);
			}
		}
	}
}

static void before_fork(void)
{
	pthread_mutex_lock(&rox_strict_lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&rox_strict_lock);
}

/* The held requests are the parent's to release, and so is the thread. */
static void in_child(void)
{
	while (!list_empty(&holding))
		end_hold(list_top(&holding, struct rox_strict_qp, hold.node));
	has_timekeeper = false;
	timekeeper_due_ns = 0;
	pthread_mutex_unlock(&rox_strict_lock);
}

static void at_exit(void)
{
	/* A signal's handler may have called exit() under the lock. */
	if (pthread_mutex_trylock(&rox_strict_lock))
		return;

	rox_abandon_context(NULL, "the process exited");
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_follow_process(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
	atexit(at_exit);
}
