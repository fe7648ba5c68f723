/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Filling in send entries, for both styles of posting. */
#ifndef ROX_WQE_H
#define ROX_WQE_H

#include <string.h>

#include "ops.h"
#include "wq.h"

/* These go into the ring as they are. */
ROX_ASSERT_SAME(IBV_WR_RDMA_WRITE, IB_UVERBS_WR_RDMA_WRITE);
ROX_ASSERT_SAME(IBV_WR_RDMA_WRITE_WITH_IMM, IB_UVERBS_WR_RDMA_WRITE_WITH_IMM);
ROX_ASSERT_SAME(IBV_WR_SEND, IB_UVERBS_WR_SEND);
ROX_ASSERT_SAME(IBV_WR_SEND_WITH_IMM, IB_UVERBS_WR_SEND_WITH_IMM);
ROX_ASSERT_SAME(IBV_WR_RDMA_READ, IB_UVERBS_WR_RDMA_READ);
ROX_ASSERT_SAME(IBV_WR_ATOMIC_CMP_AND_SWP, IB_UVERBS_WR_ATOMIC_CMP_AND_SWP);
ROX_ASSERT_SAME(IBV_WR_ATOMIC_FETCH_AND_ADD, IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD);
ROX_ASSERT_SAME(IBV_WR_LOCAL_INV, IB_UVERBS_WR_LOCAL_INV);
ROX_ASSERT_SAME(IBV_WR_BIND_MW, IB_UVERBS_WR_BIND_MW);
ROX_ASSERT_SAME(IBV_WR_SEND_WITH_INV, IB_UVERBS_WR_SEND_WITH_INV);
ROX_ASSERT_SAME(IBV_WR_FLUSH, IB_UVERBS_WR_FLUSH);
ROX_ASSERT_SAME(IBV_WR_ATOMIC_WRITE, IB_UVERBS_WR_ATOMIC_WRITE);
ROX_ASSERT_SAME(IBV_SEND_FENCE, ROX_SEND_FENCE);
ROX_ASSERT_SAME(IBV_SEND_SIGNALED, ROX_SEND_SIGNALED);
ROX_ASSERT_SAME(IBV_SEND_SOLICITED, ROX_SEND_SOLICITED);

/* IBV_SEND_INLINE is the caller's business. Others are ignored, as by rxe. */
#define ROX_PLAIN_SEND_FLAGS                                                   \
	(IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

/* The bits of a key that a bind chooses. The others name the window. */
#define ROX_KEY_TAG_MASK 0xffU

/* Fills the next send entry, with no payload. The caller advances sq.next. */
static inline int rox_begin_send(struct rox_qp *qp, uint32_t opcode,
				 uint64_t wr_id, unsigned int flags,
				 struct rox_send_wqe **wqe)
{
	*wqe = rox_next_entry(&qp->sq);
	if (unlikely(!*wqe))
		return ENOMEM;

	**wqe = (struct rox_send_wqe){
		.wr_id = wr_id,
		.opcode = opcode,
		.flags = flags & ROX_PLAIN_SEND_FLAGS,
	};
	return 0;
}

static inline int rox_set_sges(const struct rox_qp *qp,
			       struct rox_send_wqe *wqe,
			       const struct ibv_sge *sges, size_t count)
{
	wqe->flags &= ~ROX_SEND_INLINE;
	wqe->count = count;
	return rox_copy_sges(&qp->sq, wqe + 1, sges, count);
}

static inline void rox_begin_inline(struct rox_send_wqe *wqe)
{
	wqe->flags |= ROX_SEND_INLINE;
	wqe->count = 0;
}

static inline int rox_append_inline(const struct rox_qp *qp,
				    struct rox_send_wqe *wqe, const void *data,
				    size_t length)
{
	if (unlikely(length > qp->max_inline - wqe->count))
		return EINVAL;

	/* An empty piece may have no address. */
	if (length)
		memcpy((uint8_t *)(wqe + 1) + wqe->count, data, length);
	wqe->count += length;
	return 0;
}

static inline int rox_set_destination(const struct rox_qp *qp,
				      struct rox_send_wqe *wqe,
				      struct ibv_ah *ah, uint32_t remote_qpn,
				      uint32_t remote_qkey)
{
	const struct ibv_pd *pd = qp->vqp.qp.pd;

	/* A parent domain has the handle of its protection domain. */
	if (unlikely(!ah || ah->context != pd->context ||
		     to_rox_ah(ah)->pd_handle != pd->handle))
		return EINVAL;

	wqe->args.datagram.av = to_rox_ah(ah)->av;
	wqe->args.datagram.remote_qpn = remote_qpn;
	wqe->args.datagram.remote_qkey = remote_qkey;
	return 0;
}

static inline int rox_set_bind(struct rox_send_wqe *wqe,
			       const struct ibv_mw *mw, uint32_t rkey,
			       const struct ibv_mw_bind_info *info)
{
	/* Unbinding needs no region. */
	if (!mw || (!info->mr && info->length))
		return EINVAL;

	wqe->remote_addr = info->addr;
	wqe->rkey = (mw->rkey & ~ROX_KEY_TAG_MASK) | (rkey & ROX_KEY_TAG_MASK);
	wqe->args.bind.length = info->length;
	wqe->args.bind.lkey = info->mr ? info->mr->lkey : 0;
	wqe->args.bind.access = info->mw_access_flags;
	return 0;
}

#endif /* ROX_WQE_H */
