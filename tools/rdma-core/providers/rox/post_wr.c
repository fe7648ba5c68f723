// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Posting sends in the extended style. After an error, calls do nothing until
 * the batch ends.
 */

#include <config.h>

#include "wqe.h"

static struct rox_qp *qpx_to_rox_qp(struct ibv_qp_ex *qpx)
{
	return container_of(qpx, struct rox_qp, vqp.qp_ex);
}

/* Batches */

static void wr_start(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	/* A batch inside a batch fails both. */
	qp->batch_err = rox_in_batch(&qp->batch) ? EDEADLK :
						   rox_begin_batch(&qp->sq);
	rox_enter_batch(&qp->batch);
	qp->wqe = NULL;
}

static void wr_abort(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	if (rox_leave_batch(&qp->batch))
		rox_drop_batch(&qp->sq);
}

static int wr_complete(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);
	int err = qp->batch_err;

	if (unlikely(err)) {
		wr_abort(qpx);
		return err;
	}

	rox_leave_batch(&qp->batch);
	return rox_submit_batch(qp, &qp->sq);
}

static int wr_complete_ud(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);
	uint32_t i = rox_ring_producer(&qp->sq.ring);

	for (; i != qp->sq.next && !qp->batch_err; i++) {
		const struct rox_send_wqe *wqe = rox_ring_entry(&qp->sq.ring, i);

		/* Ports count from 1, so this request was given no address. */
		if (unlikely(!wqe->args.datagram.av.port_num))
			qp->batch_err = EINVAL;
	}

	return wr_complete(qpx);
}

/* Builders */

/* A builder's new entry, or NULL if the batch has failed */
static inline struct rox_send_wqe *wr_add(struct ibv_qp_ex *qpx,
					  uint32_t opcode)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	if (unlikely(qp->batch_err))
		return NULL;

	if (likely(rox_op(opcode) & qp->extended_ops))
		qp->batch_err = rox_begin_send(qp, opcode, qpx->wr_id,
					       qpx->wr_flags, &qp->wqe);
	else
		qp->batch_err = EOPNOTSUPP;
	if (unlikely(qp->batch_err))
		return NULL;

	qp->sq.next++;
	return qp->wqe;
}

/* The same, for an operation on remote memory */
static inline struct rox_send_wqe *wr_add_remote(struct ibv_qp_ex *qpx,
						 uint32_t opcode, uint32_t rkey,
						 uint64_t remote_addr)
{
	struct rox_send_wqe *wqe = wr_add(qpx, opcode);

	if (wqe) {
		wqe->remote_addr = remote_addr;
		wqe->rkey = rkey;
	}

	return wqe;
}

static void wr_send(struct ibv_qp_ex *qpx)
{
	wr_add(qpx, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qpx, __be32 imm_data)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_SEND_WITH_IMM);

	if (wqe)
		wqe->imm_data = imm_data;
}

static void wr_send_inv(struct ibv_qp_ex *qpx, uint32_t rkey)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_SEND_WITH_INV);

	if (wqe)
		wqe->rkey = rkey;
}

static void wr_rdma_write(struct ibv_qp_ex *qpx, uint32_t rkey,
			  uint64_t remote_addr)
{
	wr_add_remote(qpx, IBV_WR_RDMA_WRITE, rkey, remote_addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qpx, uint32_t rkey,
			      uint64_t remote_addr, __be32 imm_data)
{
	struct rox_send_wqe *wqe;

	wqe = wr_add_remote(qpx, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr);
	if (wqe)
		wqe->imm_data = imm_data;
}

static void wr_rdma_read(struct ibv_qp_ex *qpx, uint32_t rkey,
			 uint64_t remote_addr)
{
	wr_add_remote(qpx, IBV_WR_RDMA_READ, rkey, remote_addr);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qpx, uint32_t rkey,
			      uint64_t remote_addr, uint64_t compare,
			      uint64_t swap)
{
	struct rox_send_wqe *wqe;

	wqe = wr_add_remote(qpx, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, remote_addr);
	if (wqe) {
		wqe->args.atomic.compare_add = compare;
		wqe->args.atomic.swap = swap;
	}
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qpx, uint32_t rkey,
				uint64_t remote_addr, uint64_t add)
{
	struct rox_send_wqe *wqe;

	wqe = wr_add_remote(qpx, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, remote_addr);
	if (wqe)
		wqe->args.atomic.compare_add = add;
}

static void wr_atomic_write(struct ibv_qp_ex *qpx, uint32_t rkey,
			    uint64_t remote_addr, const void *data)
{
	struct rox_send_wqe *wqe;

	wqe = wr_add_remote(qpx, IBV_WR_ATOMIC_WRITE, rkey, remote_addr);
	if (wqe)
		memcpy(&wqe->args.atomic.swap, data,
		       sizeof(wqe->args.atomic.swap));
}

static void wr_flush(struct ibv_qp_ex *qpx, uint32_t rkey, uint64_t remote_addr,
		     size_t length, uint8_t placement, uint8_t selectivity)
{
	struct rox_send_wqe *wqe;

	wqe = wr_add_remote(qpx, IBV_WR_FLUSH, rkey, remote_addr);
	if (wqe) {
		wqe->args.flush.length = length;
		wqe->args.flush.placement = placement;
		wqe->args.flush.selectivity = selectivity;
	}
}

static void wr_local_inv(struct ibv_qp_ex *qpx, uint32_t rkey)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_LOCAL_INV);

	if (wqe)
		wqe->rkey = rkey;
}

static void wr_bind_mw(struct ibv_qp_ex *qpx, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_BIND_MW);

	if (wqe)
		qpx_to_rox_qp(qpx)->batch_err = rox_set_bind(wqe, mw, rkey, info);
}

/* Setters */

/* Whether a setter may go on. One that follows no builder fails the batch. */
static bool wr_can_set(struct rox_qp *qp)
{
	if (unlikely(!qp->wqe && !qp->batch_err))
		qp->batch_err = EINVAL;

	return !qp->batch_err;
}

static void wr_set_ud_addr(struct ibv_qp_ex *qpx, struct ibv_ah *ah,
			   uint32_t remote_qpn, uint32_t remote_qkey)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	if (!wr_can_set(qp))
		return;

	if (likely(qpx->qp_base.qp_type == IBV_QPT_UD))
		qp->batch_err = rox_set_destination(qp, qp->wqe, ah, remote_qpn,
						    remote_qkey);
	else
		qp->batch_err = EINVAL;
}

static inline void wr_set_sge_list(struct ibv_qp_ex *qpx, size_t num_sge,
				   const struct ibv_sge *sg_list)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	/* ibv_wr_post(3) allows this after a FLUSH, which has no use for it. */
	if (wr_can_set(qp) &&
	    likely(rox_op(qp->wqe->opcode) & (ROX_GATHER_OPS | ROX_SCATTER_OPS)))
		qp->batch_err = rox_set_sges(qp, qp->wqe, sg_list, num_sge);
}

static void wr_set_sge(struct ibv_qp_ex *qpx, uint32_t lkey, uint64_t addr,
		       uint32_t length)
{
	struct ibv_sge sge = { .addr = addr, .length = length, .lkey = lkey };

	wr_set_sge_list(qpx, 1, &sge);
}

/* As on rxe, inline data replaces the bytes of an atomic WRITE. */
static int set_atomic_write_data(struct rox_send_wqe *wqe, size_t num_buf,
				 const struct ibv_data_buf *buf_list)
{
	uint8_t *to = (uint8_t *)&wqe->args.atomic.swap;
	size_t i, left = sizeof(wqe->args.atomic.swap);

	if (wqe->opcode != IBV_WR_ATOMIC_WRITE)
		return EINVAL;

	for (i = 0; i < num_buf; i++) {
		size_t length = buf_list[i].length;

		if (length > left)
			return EINVAL;
		if (length)
			memcpy(to, buf_list[i].addr, length);
		to += length;
		left -= length;
	}

	return left ? EINVAL : 0;
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qpx, size_t num_buf,
				    const struct ibv_data_buf *buf_list)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);
	size_t i;

	if (!wr_can_set(qp))
		return;

	if (unlikely(!(rox_op(qp->wqe->opcode) & ROX_GATHER_OPS))) {
		qp->batch_err = set_atomic_write_data(qp->wqe, num_buf, buf_list);
		return;
	}

	rox_begin_inline(qp->wqe);
	for (i = 0; i < num_buf && !qp->batch_err; i++)
		qp->batch_err = rox_append_inline(qp, qp->wqe, buf_list[i].addr,
						  buf_list[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *qpx, void *addr, size_t length)
{
	struct ibv_data_buf buf = { .addr = addr, .length = length };

	wr_set_inline_data_list(qpx, 1, &buf);
}

void rox_set_wr_ops(struct ibv_qp_ex *qpx)
{
	bool ud = qpx->qp_base.qp_type == IBV_QPT_UD;

	qpx->wr_start = wr_start;
	qpx->wr_complete = ud ? wr_complete_ud : wr_complete;
	qpx->wr_abort = wr_abort;

	qpx->wr_send = wr_send;
	qpx->wr_send_imm = wr_send_imm;
	qpx->wr_send_inv = wr_send_inv;
	qpx->wr_rdma_write = wr_rdma_write;
	qpx->wr_rdma_write_imm = wr_rdma_write_imm;
	qpx->wr_rdma_read = wr_rdma_read;
	qpx->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qpx->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qpx->wr_atomic_write = wr_atomic_write;
	qpx->wr_flush = wr_flush;
	qpx->wr_local_inv = wr_local_inv;
	qpx->wr_bind_mw = wr_bind_mw;

	qpx->wr_set_ud_addr = wr_set_ud_addr;
	qpx->wr_set_sge = wr_set_sge;
	qpx->wr_set_sge_list = wr_set_sge_list;
	qpx->wr_set_inline_data = wr_set_inline_data;
	qpx->wr_set_inline_data_list = wr_set_inline_data_list;
}
