/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
#ifndef ROX_H
#define ROX_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>

#include <ccan/container_of.h>
#include <infiniband/driver.h>
#include <infiniband/kern-abi.h>
#include <kernel-abi/rox-abi.h>
#include <rdma/rox-abi.h>

#include "credits.h"
#include "monitor.h"
#include "ring.h"
#include "roxdv.h"

#define ROX_ASSERT_SAME(a, b) static_assert((int)(a) == (int)(b), "Values differ")

/* Memory mapped from the uverbs file. addr is NULL while there is none. */
struct rox_map {
	void *addr;
	struct rox_mapping from;
};

/* Links an object that was given to rox_free_at_close(). */
struct rox_orphan {
	struct rox_orphan *next;
	void *object;
};

struct rox_context {
	struct verbs_context vctx;
	struct rox_map clock;
	struct rox_map counters;
	/* See rox_raw_offset(). */
	atomic_ullong raw_offset_ns;
	atomic_ullong raw_offset_mark;
	/* When the clock page was last compared with the system's clock */
	atomic_ullong checked_ticks;
	/* enum rox_query_device_mask */
	uint64_t features;
	uint32_t counter_count;
	uint32_t counter_desc_size;
	uint32_t qp_caps;
	uint32_t port_count;
	/* Under vctx.context.mutex */
	struct rox_orphan *orphans;
	struct rox_environment environment;
	/* See strict.h. The regions are a tree for tsearch(). */
	void *strict_mrs;
	atomic_uint strict_qps;
};

/* A batch of polls or posts, inside which its thread may call other verbs */
struct rox_batch {
	/* That thread, or zero */
	atomic_uintptr_t owner;
	/* How many more times it has begun than ended */
	unsigned int depth;
};

/* A QP's entry in the hash table of one of its CQs */
struct rox_cq_qp {
	struct rox_cq_qp *next;
	uint32_t qp_num;
	struct rox_credits *send;
	struct rox_credits *recv;
};

/* See strict.h. */
struct rox_strict_cq {
	bool is_on;
	bool is_reported;
	/* The requests that have been posted, and whose completions are still to be polled */
	int expected;
	int (*start_poll)(struct ibv_cq_ex *cqx, struct ibv_poll_cq_attr *attr);
};

struct rox_cq {
	struct verbs_cq vcq;

	/*
	 * Covers the ring and its QPs. Never held when a verb returns. Even a
	 * single-threaded CQ needs it, as other threads can destroy its QPs.
	 */
	pthread_spinlock_t ring_lock;
	struct rox_ring ring;
	/* What the consumer index is, unless the program has moved it itself */
	uint32_t consumed;
	/* Allocated once there is more than one */
	struct rox_cq_qp **buckets;
	struct rox_cq_qp *only_bucket;
	uint32_t bucket_mask;
	uint32_t qp_count;

	/* An extended poll's, which begins under the ring lock */
	struct rox_batch batch;
	/* The completion at which an extended poll stands */
	struct ibv_wc wc;
	uint64_t ticks;
	uint64_t wallclock_ns;

	bool wants_wallclock;
	struct rox_strict_cq strict;
	struct rox_cq_room room;
	struct rox_map map;
	struct rox_orphan orphan;
};

/* A send or receive queue */
struct rox_wq {
	struct rox_ring ring;
	uint32_t max_wr;
	uint32_t max_sge;
	/* Covers the producer index, the entries from there to next, and a resize. */
	pthread_spinlock_t lock;
	/* The index after the entries that are built but not yet published */
	uint32_t next;
	struct rox_credits credits;
};

struct rox_qp {
	struct verbs_qp vqp;
	struct rox_wq sq;
	/* Has no ring if the QP has an SRQ. */
	struct rox_wq rq;
	/* Under sq.lock: the ibv_wr_*() batch, its latest entry and first error */
	struct rox_batch batch;
	struct rox_send_wqe *wqe;
	int batch_err;

	/* Its parent domain, if it has one, which cannot go before it */
	struct rox_pd *parent;
	uint32_t max_inline;
	uint32_t caps;
	/* The enum ibv_qp_create_send_ops_flags that each style of post takes */
	uint32_t classic_ops;
	uint32_t extended_ops;
	/* The enum rox_ece_options that both ends have, once the peer's are known */
	bool has_peer_ece;
	uint32_t ece;
	/* NULL unless the context is strict */
	struct rox_strict_qp *strict;
	struct rox_cq_qp in_send_cq;
	struct rox_cq_qp in_recv_cq;
	struct rox_map map;
	struct rox_orphan orphan;
};

struct rox_srq {
	struct ibv_srq ibsrq;
	struct rox_wq rq;
	struct rox_map map;
	struct rox_orphan orphan;
};

/* A protection domain, or a parent domain that has one's handle */
struct rox_pd {
	struct ibv_pd ibpd;
	/* The parent domains of this one, and a parent domain's QPs */
	atomic_uint users;
	/* Only a parent domain has these. */
	struct rox_pd *inner;
	struct rox_td *td;
};

struct rox_ah {
	struct ibv_ah ibah;
	uint32_t pd_handle;
	struct rox_av av;
};

static inline struct rox_context *to_rox_context(struct ibv_context *context)
{
	return container_of(context, struct rox_context, vctx.context);
}

static inline bool rox_is_strict(struct ibv_context *context)
{
	return to_rox_context(context)->environment.strict;
}

static inline struct rox_pd *to_rox_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct rox_pd, ibpd);
}

static inline struct rox_cq *to_rox_cq(struct ibv_cq *cq)
{
	return container_of(cq, struct rox_cq, vcq.cq);
}

static inline struct rox_qp *to_rox_qp(struct ibv_qp *qp)
{
	return container_of(qp, struct rox_qp, vqp.qp);
}

static inline struct rox_srq *to_rox_srq(struct ibv_srq *srq)
{
	return container_of(srq, struct rox_srq, ibsrq);
}

static inline struct rox_ah *to_rox_ah(struct ibv_ah *ah)
{
	return container_of(ah, struct rox_ah, ibah);
}

static inline void rox_wq_init(struct ibv_context *context, struct rox_wq *wq,
			       bool shared, uint32_t max_wr, uint32_t max_sge)
{
	uint64_t features = to_rox_context(context)->features;

	pthread_spin_init(&wq->lock, PTHREAD_PROCESS_PRIVATE);
	wq->max_wr = max_wr;
	wq->max_sge = max_sge;
	rox_init_credits(&wq->credits, &wq->ring, max_wr, shared,
			 !(features & ROX_QUERY_DEVICE_UNREPORTED));
}

static inline void rox_wq_destroy(struct rox_wq *wq)
{
	pthread_mutex_destroy(&wq->credits.lock);
	pthread_spin_destroy(&wq->lock);
}

static inline bool rox_in_batch(struct rox_batch *batch)
{
	uintptr_t owner = atomic_load_explicit(&batch->owner, memory_order_relaxed);

	return unlikely(owner) && owner == (uintptr_t)pthread_self();
}

/* The caller has the batch's lock. */
static inline void rox_enter_batch(struct rox_batch *batch)
{
	batch->depth++;
	atomic_store_explicit(&batch->owner, (uintptr_t)pthread_self(),
			      memory_order_relaxed);
}

/* Returns whether that ended the outermost batch, whose lock is then to go. */
static inline bool rox_leave_batch(struct rox_batch *batch)
{
	if (unlikely(batch->depth > 1)) {
		batch->depth--;
		return false;
	}

	batch->depth = 0;
	atomic_store_explicit(&batch->owner, 0, memory_order_release);
	return true;
}

/* The link that leads to a QP's entry, or the NULL one where it would go */
static inline struct rox_cq_qp **rox_find_cq_qp(struct rox_cq *cq,
						uint32_t qp_num)
{
	struct rox_cq_qp **place = &cq->buckets[qp_num & cq->bucket_mask];

	while (*place && (*place)->qp_num != qp_num)
		place = &(*place)->next;
	return place;
}

/* Under the ring lock: the credits that a completion returns to, if known */
static inline struct rox_credits *rox_credits_of(struct rox_cq *cq,
						 const struct rox_cqe *cqe)
{
	struct rox_cq_qp *qp = *rox_find_cq_qp(cq, cqe->qp_num);

	if (unlikely(!qp))
		return NULL;

	return cqe->opcode >= ROX_CQE_RECV ? qp->recv : qp->send;
}

/*
 * Removing a device destroys its objects in the kernel, and every command then
 * fails with EIO. Only the provider's part is left, so destruction goes on.
 */
static inline bool rox_destroy_failed(int err)
{
	return err && err != EIO;
}

/* rox.c */
int rox_map(struct ibv_context *context, struct rox_map *map,
	    const struct rox_mapping *from, int prot);
void rox_unmap(struct rox_map *map);
void rox_unmap_ring(struct rox_map *map, struct rox_ring *ring);
bool rox_can_map_ring(const struct rox_ring *ring, uint32_t entries);
int rox_map_ring(struct ibv_context *context, struct rox_map *map,
		 struct rox_ring *ring, const struct rox_mapping *from,
		 const struct rox_ring_desc *desc);
void rox_free_at_close(struct ibv_context *context, struct rox_orphan *orphan,
		       void *object);
int rox_query_driver(struct ibv_context *context,
		     struct rox_query_device_resp *out);

/* ah.c */
struct ibv_ah *rox_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int rox_destroy_ah(struct ibv_ah *ibah);

/* clock.c */
#define NSEC_PER_MSEC 1000000
#define NSEC_PER_SEC 1000000000

uint64_t rox_read_ns(clockid_t clock);
uint64_t rox_time_namespace_mark(void);
int rox_raw_offset(struct rox_context *ctx, uint64_t *offset_ns);
void rox_read_clock(struct rox_context *ctx, struct roxdv_clock_info *info);
uint64_t rox_wallclock_ns(struct rox_context *ctx, uint64_t ticks,
			  uint64_t previous_ns);
int rox_query_rt_values(struct ibv_context *context,
			struct ibv_values_ex *values);

/* comp_cntr.c */
struct ibv_comp_cntr *rox_create_comp_cntr(struct ibv_context *context,
					   struct ibv_comp_cntr_init_attr *attr);
int rox_destroy_comp_cntr(struct ibv_comp_cntr *ibcntr);
int rox_qp_attach_comp_cntr(struct ibv_qp *ibqp, struct ibv_comp_cntr *ibcntr,
			    struct ibv_qp_attach_comp_cntr_attr *attr);
int rox_set_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t value);
int rox_set_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t value);
int rox_inc_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t amount);
int rox_inc_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t amount);
int rox_read_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t *value);
int rox_read_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t *value);

/* counters.c */
struct ibv_counters *rox_create_counters(struct ibv_context *context,
					 struct ibv_counters_init_attr *attr);
int rox_destroy_counters(struct ibv_counters *counters);
int rox_read_counters(struct ibv_counters *counters, uint64_t *values,
		      uint32_t ncounters, uint32_t flags);
int rox_read_counters_ex(struct ibv_counters *counters, const uint64_t *items,
			 uint64_t *values, uint64_t *timestamps,
			 uint32_t ncounters, uint32_t flags);
uint32_t rox_count_items(const struct rox_context *ctx);
int rox_find_item(const struct rox_context *ctx, uint32_t index,
		  struct roxdv_counter_item *item);

/* cq.c */
struct ibv_cq *rox_create_cq(struct ibv_context *context, int cqe,
			     struct ibv_comp_channel *channel, int comp_vector);
struct ibv_cq_ex *rox_create_cq_ex(struct ibv_context *context,
				   struct ibv_cq_init_attr_ex *attr);
int rox_move_ring(struct rox_cq *cq, int64_t entries);
int rox_modify_cq(struct ibv_cq *ibcq, struct ibv_modify_cq_attr *attr);
int rox_req_notify_cq(struct ibv_cq *ibcq, int solicited_only);
int rox_resize_cq(struct ibv_cq *ibcq, int cqe);
int rox_destroy_cq(struct ibv_cq *ibcq);

/* cq_qps.c */
int rox_join_cqs(struct rox_qp *qp);
void rox_leave_cqs(struct rox_qp *qp);
void rox_purge_cqs(struct rox_qp *qp);

/* domain.c */
struct ibv_pd *rox_alloc_pd(struct ibv_context *context);
struct ibv_pd *rox_alloc_parent_domain(struct ibv_context *context,
				       struct ibv_parent_domain_init_attr *attr);
int rox_dealloc_pd(struct ibv_pd *ibpd);
struct ibv_td *rox_alloc_td(struct ibv_context *context,
			    struct ibv_td_init_attr *attr);
int rox_dealloc_td(struct ibv_td *ibtd);

/* memory.c */
struct ibv_mr *rox_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				 size_t length, uint64_t iova, int fd,
				 int access);
struct ibv_mr *rox_reg_mr(struct ibv_pd *pd, void *addr, size_t length,
			  uint64_t iova, int access);
int rox_rereg_mr(struct verbs_mr *vmr, int flags, struct ibv_pd *pd, void *addr,
		 size_t length, int access);
int rox_dereg_mr(struct verbs_mr *vmr);
struct ibv_mw *rox_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int rox_dealloc_mw(struct ibv_mw *mw);

/* poll.c */
int rox_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc);
void rox_set_poll_ops(struct ibv_cq_ex *cqx);

/* post_recv.c */
int rox_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
		  struct ibv_recv_wr **bad_wr);
int rox_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr);

/* post_send.c */
int rox_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr,
		  struct ibv_send_wr **bad_wr);
int rox_bind_mw(struct ibv_qp *ibqp, struct ibv_mw *mw,
		struct ibv_mw_bind *bind);

/* post_wr.c */
void rox_set_wr_ops(struct ibv_qp_ex *qpx);

/* qp.c */
struct ibv_qp *rox_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
struct ibv_qp *rox_create_qp_ex(struct ibv_context *context,
				struct ibv_qp_init_attr_ex *attr);
int rox_query_ece(struct ibv_qp *ibqp, struct ibv_ece *ece);
int rox_set_ece(struct ibv_qp *ibqp, struct ibv_ece *ece);
int rox_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr);
int rox_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask);
int rox_ring_doorbell(struct rox_qp *qp);
int rox_detach_mcast(struct ibv_qp *ibqp, const union ibv_gid *gid,
		     uint16_t lid);
int rox_destroy_qp(struct ibv_qp *ibqp);

/* srq.c */
struct ibv_srq *rox_create_srq(struct ibv_pd *pd,
			       struct ibv_srq_init_attr *attr);
struct ibv_srq *rox_create_srq_ex(struct ibv_context *context,
				  struct ibv_srq_init_attr_ex *attr);
int rox_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr,
		   int attr_mask);
int rox_query_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr);
int rox_destroy_srq(struct ibv_srq *ibsrq);

#endif /* ROX_H */
