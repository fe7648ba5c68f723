// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Posting sends in the classic style. */

#include <config.h>

#include "wqe.h"

/*
 * The kernel fails any other operation on UD from its opcode alone, so what the
 * request's union holds then is never followed.
 */
static int set_datagram_args(const struct rox_qp *qp, struct rox_send_wqe *wqe,
			     const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_SEND_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		SWITCH_FALLTHROUGH;
	case IBV_WR_SEND:
		return rox_set_destination(qp, wqe, wr->wr.ud.ah,
					   wr->wr.ud.remote_qpn,
					   wr->wr.ud.remote_qkey);
	default:
		return 0;
	}
}

static int set_connected_args(struct rox_send_wqe *wqe,
			      const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		SWITCH_FALLTHROUGH;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_READ:
		wqe->remote_addr = wr->wr.rdma.remote_addr;
		wqe->rkey = wr->wr.rdma.rkey;
		return 0;
	case IBV_WR_SEND_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		return 0;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		wqe->args.atomic.swap = wr->wr.atomic.swap;
		SWITCH_FALLTHROUGH;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wqe->args.atomic.compare_add = wr->wr.atomic.compare_add;
		wqe->remote_addr = wr->wr.atomic.remote_addr;
		wqe->rkey = wr->wr.atomic.rkey;
		return 0;
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_LOCAL_INV:
		wqe->rkey = wr->invalidate_rkey;
		return 0;
	case IBV_WR_BIND_MW:
		return rox_set_bind(wqe, wr->bind_mw.mw, wr->bind_mw.rkey,
				    &wr->bind_mw.bind_info);
	default:
		return 0;
	}
}

static int set_inline_sges(const struct rox_qp *qp, struct rox_send_wqe *wqe,
			   const struct ibv_sge *sges, size_t count)
{
	int err = 0;
	size_t i;

	if (unlikely(count > qp->sq.max_sge))
		return EINVAL;

	rox_begin_inline(wqe);
	for (i = 0; i < count && !err; i++)
		err = rox_append_inline(qp, wqe,
					(void *)(uintptr_t)sges[i].addr,
					sges[i].length);

	return err;
}

static int add_send(struct rox_qp *qp, const struct ibv_send_wr *wr)
{
	uint32_t op = rox_op(wr->opcode);
	struct rox_send_wqe *wqe;
	int err;

	if (unlikely(!(op & qp->classic_ops)))
		return EOPNOTSUPP;

	err = rox_begin_send(qp, wr->opcode, wr->wr_id, wr->send_flags, &wqe);
	if (err)
		return err;

	if (qp->vqp.qp.qp_type == IBV_QPT_UD)
		err = set_datagram_args(qp, wqe, wr);
	else
		err = set_connected_args(wqe, wr);
	if (err)
		return err;

	if (wr->send_flags & IBV_SEND_INLINE && op & ROX_GATHER_OPS)
		err = set_inline_sges(qp, wqe, wr->sg_list, wr->num_sge);
	else if (likely(op & (ROX_GATHER_OPS | ROX_SCATTER_OPS)))
		err = rox_set_sges(qp, wqe, wr->sg_list, wr->num_sge);
	if (err)
		return err;

	qp->sq.next++;
	return 0;
}

int rox_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr,
		  struct ibv_send_wr **bad_wr)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	struct ibv_send_wr *first = wr;
	int err, fatal;

	/* This thread holds the lock, from ibv_wr_start(). */
	if (unlikely(rox_in_batch(&qp->batch))) {
		*bad_wr = wr;
		return EDEADLK;
	}

	err = rox_begin_batch(&qp->sq);
	while (wr && !err) {
		err = add_send(qp, wr);
		if (!err)
			wr = wr->next;
	}

	/* The requests before a bad one stand. */
	fatal = rox_submit_batch(qp, &qp->sq);
	if (likely(bad_wr))
		*bad_wr = fatal ? first : wr;

	return fatal ? fatal : err;
}

int rox_bind_mw(struct ibv_qp *ibqp, struct ibv_mw *mw,
		struct ibv_mw_bind *bind)
{
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw.mw = mw,
		.bind_mw.rkey = ibv_inc_rkey(mw->rkey),
		.bind_mw.bind_info = bind->bind_info,
	};
	struct ibv_send_wr *bad_wr;
	int err;

	/* Only windows of type 2 can be zero-based. */
	if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return EINVAL;

	err = ibv_post_send(ibqp, &wr, &bad_wr);
	if (err)
		return err;

	/* If the bind completes in error, the caller restores the old key. */
	mw->rkey = wr.bind_mw.rkey;
	return 0;
}
