/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Strict mode, in which rox is the least forgiving card that the verbs allow.
 *
 * A strict QP posts as any other does, but its send ring has a header that the
 * kernel does not see. So requests can be examined, and are held back for a
 * while before the real producer index passes them on. That header also frees
 * an entry only once the program has polled a completion that covers it.
 *
 * One mutex covers all of a process's strict state. It is taken under the
 * locks of work queues and CQs, and none of those is taken under it.
 */
#ifndef ROX_STRICT_H
#define ROX_STRICT_H

#include <ccan/compiler.h>

#include "rox.h"

/* Each is reported once for a QP. strict.c has their names. */
enum rox_rule {
	ROX_RULE_BUFFER_CHANGED,
	ROX_RULE_REGION_DEREGISTERED,
	ROX_RULE_FENCE_MISSING,
	ROX_RULE_NEVER_SIGNALLED,
	ROX_RULE_CQ_TOO_SMALL,
	ROX_RULE_INLINE_SIZE,
	ROX_RULE_SGE_COUNT,
	ROX_RULE_READ_DEPTH,
	/* A correct program can do what these describe, so they are only hints. */
	ROX_RULE_QUEUE_DEPTH,
	ROX_RULE_ABANDONED,
};

/* The requests of a QP that the kernel has yet to be given */
struct rox_hold {
	/* In the list of QPs that have some, if is_listed */
	struct list_node node;
	bool is_listed;
	/* They go after so many polls, but not before earliest_ns, or else at due_ns. */
	unsigned int polls;
	uint64_t earliest_ns;
	uint64_t due_ns;
	/* How many holds the QP has had */
	unsigned int count;
	unsigned int random;
};

/* What is noted of a send request when it is posted */
struct rox_note {
	/* Of its buffer, or zero for none */
	uint64_t hash;
	/* An earlier READ or atomic may not have ended. */
	bool follows_read;
};

struct rox_strict_qp {
	struct rox_qp *qp;
	struct ibv_qp_cap asked;
	bool signals_all;
	bool has_comp_cntr;
	bool is_destroyed;
	/* The program has polled an error that ends an RC QP. */
	bool has_failed;
	uint8_t max_rd_atomic;
	/* The enum rox_rule that have been reported, as bits */
	uint32_t reported;

	/* The send ring as the kernel has it, and the header that posts use */
	struct rox_ring ring;
	struct rox_ring_header header;
	/* The requests from the kernel's producer index up to here are held. */
	uint32_t examined;
	struct rox_hold hold;

	/*
	 * Completions show which requests the program knows to have ended. They do
	 * not after an error, or if it has a completion counter.
	 */
	bool follows_polls;
	/* The completions that are still to be polled, as counted in their CQs */
	int signalled;
	int receives;
	/* The index of the latest READ or atomic, if has_read */
	bool has_read;
	uint32_t latest_read;

	/* Under the send queue's lock: header.consumer when the extended batch began */
	uint32_t oldest_at_start;
	/* The extended style's own functions */
	void (*wr_start)(struct ibv_qp_ex *qpx);
	int (*wr_complete)(struct ibv_qp_ex *qpx);

	/* One for each entry of the send ring */
	struct rox_note notes[];
};

static inline struct rox_send_wqe *rox_strict_wqe(const struct rox_strict_qp *strict,
						  uint32_t index)
{
	return rox_ring_entry(&strict->ring, index);
}

static inline struct rox_note *rox_strict_note(struct rox_strict_qp *strict, uint32_t index)
{
	return &strict->notes[index & (strict->ring.entry_count - 1)];
}

static inline bool rox_is_signalled(const struct rox_strict_qp *strict, uint32_t index)
{
	return strict->signals_all || rox_strict_wqe(strict, index)->flags & ROX_SEND_SIGNALED;
}

/* A request's SGEs, and how many it has */
static inline uint32_t rox_wqe_sges(const struct rox_send_wqe *wqe,
				    const struct rox_sge **sges)
{
	*sges = (const void *)(wqe + 1);
	return wqe->flags & ROX_SEND_INLINE ? 0 : wqe->count;
}

extern pthread_mutex_t rox_strict_lock;

/* These take the lock. */

/* strict.c */
void rox_strict_init_context(struct rox_context *ctx);
void rox_strict_free_context(struct rox_context *ctx);
int rox_strict_create_qp(struct rox_qp *qp, const struct ibv_qp_init_attr_ex *attr,
			 uint64_t seed);
void rox_strict_begin_reset(struct rox_strict_qp *strict);
void rox_strict_end_reset(struct rox_strict_qp *strict, bool succeeded);
void rox_strict_modify_qp(struct rox_strict_qp *strict, const struct ibv_qp_attr *attr,
			  int attr_mask);
void rox_strict_attach_comp_cntr(struct rox_strict_qp *strict);
void rox_strict_destroy_qp(struct rox_strict_qp *strict);

/* strict_memory.c */
int rox_strict_add_mr(struct ibv_mr *mr, void *addr, uint64_t iova, int access);
int rox_strict_add_dmabuf_mr(struct ibv_mr *mr, int fd, uint64_t offset, size_t length,
			     uint64_t iova, int access);
void rox_strict_change_mr(struct ibv_mr *mr, int flags, void *addr, int access);
void rox_strict_remove_mr(struct ibv_mr *mr);

/* strict_poll.c */
int rox_strict_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc);
void rox_strict_create_cq(struct rox_cq *cq, int cqe);
void rox_strict_complete(struct rox_cq *cq, const struct rox_cqe *cqe);

/* strict_post.c */
int rox_strict_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr,
			 struct ibv_send_wr **bad_wr);
int rox_strict_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr);
void rox_strict_set_wr_ops(struct rox_strict_qp *strict);

/* strict_hold.c */
void rox_note_poll(void);
void rox_follow_process(void);

/* These need the lock. */

/* strict.c */
PRINTF_FMT(4, 5)
void rox_report(struct rox_strict_qp *strict, enum rox_rule rule, uint64_t wr_id,
		const char *format, ...);
void rox_stop_following_polls(struct rox_strict_qp *strict);

/* strict_hold.c */
void rox_hold(struct rox_strict_qp *strict);
void rox_pass_on(struct rox_strict_qp *strict);
void rox_stop_holding(struct rox_strict_qp *strict);
void rox_abandon(struct rox_strict_qp *strict, const char *cause);
void rox_abandon_context(struct ibv_context *context, const char *cause);
void rox_check_held_keys(struct ibv_context *context, uint32_t lkey);

/* strict_memory.c */
void rox_forget_regions(struct rox_context *ctx);
bool rox_scatter(struct ibv_context *context, const struct rox_cqe *cqe);
uint64_t rox_hash_buffer(struct ibv_context *context, const struct rox_send_wqe *wqe);

/* strict_poll.c */
void rox_expect_completion(struct rox_strict_qp *strict, struct ibv_cq *ibcq,
			   uint64_t wr_id);

/* strict_post.c */
void rox_follow_kernel(struct rox_strict_qp *strict);
void rox_examine_posts(struct rox_strict_qp *strict);

#endif /* ROX_STRICT_H */
