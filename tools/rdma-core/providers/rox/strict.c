// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Strict contexts and QPs, and reporting what they find. See strict.h. */

#include <config.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "strict.h"

pthread_mutex_t rox_strict_lock = PTHREAD_MUTEX_INITIALIZER;

void rox_report(struct rox_strict_qp *strict, enum rox_rule rule, uint64_t wr_id,
		const char *format, ...)
{
	static const char *const names[] = {
		[ROX_RULE_BUFFER_CHANGED] = "buffer-changed",
		[ROX_RULE_REGION_DEREGISTERED] = "region-deregistered",
		[ROX_RULE_FENCE_MISSING] = "fence-missing",
		[ROX_RULE_NEVER_SIGNALLED] = "never-signalled",
		[ROX_RULE_CQ_TOO_SMALL] = "cq-too-small",
		[ROX_RULE_INLINE_SIZE] = "inline-size",
		[ROX_RULE_SGE_COUNT] = "sge-count",
		[ROX_RULE_READ_DEPTH] = "read-depth",
		[ROX_RULE_QUEUE_DEPTH] = "queue-depth",
		[ROX_RULE_ABANDONED] = "abandoned",
	};
	char detail[256];
	va_list args;

	if (strict->reported & 1 << rule)
		return;

	strict->reported |= 1 << rule;
	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	rox_announce_rule(&strict->qp->vqp.qp, rule < ROX_RULE_QUEUE_DEPTH ? "finding" : "hint",
			  names[rule], wr_id, detail);
}

void rox_strict_init_context(struct rox_context *ctx)
{
	static const struct verbs_context_ops ops = {
		.poll_cq = rox_strict_poll_cq,
		.post_recv = rox_strict_post_recv,
		.post_send = rox_strict_post_send,
	};
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, rox_follow_process);
	verbs_set_ops(&ctx->vctx, &ops);
}

void rox_strict_free_context(struct rox_context *ctx)
{
	pthread_mutex_lock(&rox_strict_lock);
	rox_abandon_context(&ctx->vctx.context, "the device was closed");
	rox_forget_regions(ctx);
	pthread_mutex_unlock(&rox_strict_lock);
}

/* @attr has the sizes that the program asked for. */
int rox_strict_create_qp(struct rox_qp *qp, const struct ibv_qp_init_attr_ex *attr,
			 uint64_t seed)
{
	struct rox_strict_qp *strict;

	strict = calloc(1, sizeof(*strict) + qp->sq.ring.entry_count * sizeof(*strict->notes));
	if (!strict)
		return ENOMEM;

	strict->qp = qp;
	strict->asked = attr->cap;
	strict->signals_all = attr->sq_sig_all;
	strict->hold.random = seed ^ seed >> 32;
	strict->follows_polls = true;
	strict->ring = qp->sq.ring;
	strict->header = *qp->sq.ring.header;
	qp->sq.ring.header = &strict->header;
	qp->strict = strict;
	return 0;
}

void rox_stop_following_polls(struct rox_strict_qp *strict)
{
	to_rox_cq(strict->qp->vqp.qp.send_cq)->strict.expected -= strict->signalled;
	strict->signalled = 0;
	strict->follows_polls = false;
}

/* The QP's completions have been removed from its CQs, or are about to be. */
static void forget_completions(struct rox_strict_qp *strict)
{
	rox_stop_following_polls(strict);
	to_rox_cq(strict->qp->vqp.qp.recv_cq)->strict.expected -= strict->receives;
	strict->receives = 0;
}

/* The reset must discard the held requests too, so it gets them with no doorbell. */
void rox_strict_begin_reset(struct rox_strict_qp *strict)
{
	pthread_mutex_lock(&rox_strict_lock);
	rox_examine_posts(strict);
	rox_abandon(strict, "the QP was reset");
	rox_store_release(&strict->ring.header->producer, strict->examined);
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_strict_end_reset(struct rox_strict_qp *strict, bool succeeded)
{
	if (!succeeded) {
		rox_ring_doorbell(strict->qp);
		return;
	}

	pthread_mutex_lock(&rox_strict_lock);
	forget_completions(strict);
	rox_follow_kernel(strict);
	strict->follows_polls = !strict->has_comp_cntr;
	strict->has_failed = false;
	strict->has_read = false;
	strict->max_rd_atomic = 0;
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_strict_modify_qp(struct rox_strict_qp *strict, const struct ibv_qp_attr *attr,
			  int attr_mask)
{
	pthread_mutex_lock(&rox_strict_lock);
	if (attr_mask & IBV_QP_MAX_QP_RD_ATOMIC)
		strict->max_rd_atomic = attr->max_rd_atomic;
	if (attr_mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR) {
		rox_abandon(strict, "the QP was moved to ERR");
		rox_pass_on(strict);
	}
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_strict_attach_comp_cntr(struct rox_strict_qp *strict)
{
	pthread_mutex_lock(&rox_strict_lock);
	strict->has_comp_cntr = true;
	rox_stop_following_polls(strict);
	pthread_mutex_unlock(&rox_strict_lock);
}

/* The state must stay until the QP has left its CQs. */
void rox_strict_destroy_qp(struct rox_strict_qp *strict)
{
	pthread_mutex_lock(&rox_strict_lock);
	rox_abandon(strict, "the QP was destroyed");
	forget_completions(strict);
	strict->is_destroyed = true;
	pthread_mutex_unlock(&rox_strict_lock);
}
