// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Posting, in the classic and the extended style.
 *
 * Both build a batch of entries beyond the producer index, where the kernel
 * does not look, and then publish it. Dropping a batch needs no undoing.
 */

#include <config.h>

#include <string.h>

#include <ccan/array_size.h>
#include <util/compiler.h>

#include "rox.h"

/* These go into the ring as they are. */
ROX_ASSERT_SAME(IBV_WR_RDMA_WRITE, IB_UVERBS_WR_RDMA_WRITE);
ROX_ASSERT_SAME(IBV_WR_RDMA_WRITE_WITH_IMM, IB_UVERBS_WR_RDMA_WRITE_WITH_IMM);
ROX_ASSERT_SAME(IBV_WR_SEND, IB_UVERBS_WR_SEND);
ROX_ASSERT_SAME(IBV_WR_SEND_WITH_IMM, IB_UVERBS_WR_SEND_WITH_IMM);
ROX_ASSERT_SAME(IBV_SEND_FENCE, ROX_SEND_FENCE);
ROX_ASSERT_SAME(IBV_SEND_SIGNALED, ROX_SEND_SIGNALED);
ROX_ASSERT_SAME(IBV_SEND_SOLICITED, ROX_SEND_SOLICITED);

#define SUPPORTED_SEND_FLAGS                                                   \
	(IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED |             \
	 IBV_SEND_INLINE)

/* Each opcode's bit in a QP's send_ops */
static const uint64_t send_op_of[] = {
	[IBV_WR_RDMA_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	[IBV_WR_SEND] = IBV_QP_EX_WITH_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_QP_EX_WITH_SEND_WITH_IMM,
};

uint64_t rox_send_ops(uint32_t qp_caps)
{
	uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
		       IBV_QP_EX_WITH_RDMA_WRITE;

	if (qp_caps & ROX_QP_CAP_WRITE_IMM)
		ops |= IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;

	return ops;
}

/* Batches */

/* Takes the lock, even if it returns a reason why nothing can be posted. */
static int begin_batch(struct rox_wq *wq)
{
	uint32_t flags;

	pthread_spin_lock(&wq->lock);
	wq->next = rox_ring_producer(&wq->ring);

	flags = rox_ring_flags(&wq->ring);
	if (unlikely(flags & ROX_RING_GONE))
		return EIO;

	return unlikely(flags & ROX_RING_CLOSED) ? EINVAL : 0;
}

/* The entry at wq->next, or NULL if the queue is full */
static void *free_entry(struct rox_wq *wq)
{
	if (unlikely(wq->next - rox_ring_consumer(&wq->ring) >= wq->max_wr))
		return NULL;

	return rox_ring_entry(&wq->ring, wq->next);
}

static void drop_batch(struct rox_wq *wq)
{
	pthread_spin_unlock(&wq->lock);
}

static int ring_doorbell(struct rox_qp *qp)
{
	struct ibv_send_wr *bad_wr;
	int err;

	/* Published entries cannot be taken back, so outlast a shortage. */
	do {
		err = ibv_cmd_post_send(&qp->vqp.qp, NULL, &bad_wr);
	} while (unlikely(err == ENOMEM));

	return err;
}

/* An error means that the kernel's QP is gone, and nothing more will run. */
static int publish_batch(struct rox_qp *qp, struct rox_wq *wq)
{
	bool empty = wq->next == rox_ring_producer(&wq->ring);

	if (!empty)
		rox_store_release(&wq->ring.header->producer, wq->next);

	/* The doorbell moves the data, which is too long to keep others spinning. */
	pthread_spin_unlock(&wq->lock);
	if (empty)
		return 0;

	/* Pairs with the kernel's, between setting the flag and rereading the index. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!(rox_ring_flags(&wq->ring) & ROX_RING_NEED_DOORBELL))
		return 0;

	return ring_doorbell(qp);
}

/* Entries */

/* Fills the next send entry, with no payload. The caller advances sq.next. */
static int begin_send(struct rox_qp *qp, uint32_t opcode, uint64_t wr_id,
		      unsigned int flags, struct rox_send_wqe **wqe)
{
	if (unlikely(opcode >= ARRAY_SIZE(send_op_of) ||
		     !(qp->send_ops & send_op_of[opcode])))
		return EOPNOTSUPP;

	if (unlikely(flags & ~SUPPORTED_SEND_FLAGS))
		return EINVAL;

	*wqe = free_entry(&qp->sq);
	if (unlikely(!*wqe))
		return ENOMEM;

	**wqe = (struct rox_send_wqe){
		.wr_id = wr_id,
		.opcode = opcode,
		.flags = flags & ~IBV_SEND_INLINE,
	};
	return 0;
}

static int copy_sges(const struct rox_wq *wq, void *to,
		     const struct ibv_sge *sges, size_t count)
{
	struct rox_sge *sge = to;
	size_t i;

	if (unlikely(count > wq->max_sge))
		return EINVAL;

	for (i = 0; i < count; i++) {
		sge[i].addr = sges[i].addr;
		sge[i].length = sges[i].length;
		sge[i].lkey = sges[i].lkey;
	}

	return 0;
}

static int set_sges(const struct rox_qp *qp, struct rox_send_wqe *wqe,
		    const struct ibv_sge *sges, size_t count)
{
	wqe->flags &= ~ROX_SEND_INLINE;
	wqe->count = count;
	return copy_sges(&qp->sq, wqe + 1, sges, count);
}

static void begin_inline(struct rox_send_wqe *wqe)
{
	wqe->flags |= ROX_SEND_INLINE;
	wqe->count = 0;
}

static int append_inline(const struct rox_qp *qp, struct rox_send_wqe *wqe,
			 const void *data, size_t length)
{
	if (unlikely(length > qp->max_inline - wqe->count))
		return EINVAL;

	/* An empty piece may have no address. */
	if (length)
		memcpy((uint8_t *)(wqe + 1) + wqe->count, data, length);
	wqe->count += length;
	return 0;
}

/* The classic style */

static int set_inline_sges(const struct rox_qp *qp, struct rox_send_wqe *wqe,
			   const struct ibv_sge *sges, size_t count)
{
	int err = 0;
	size_t i;

	if (unlikely(count > qp->sq.max_sge))
		return EINVAL;

	begin_inline(wqe);
	for (i = 0; i < count && !err; i++)
		err = append_inline(qp, wqe, (void *)(uintptr_t)sges[i].addr,
				    sges[i].length);

	return err;
}

static int add_send(struct rox_qp *qp, const struct ibv_send_wr *wr)
{
	struct rox_send_wqe *wqe;
	int err;

	err = begin_send(qp, wr->opcode, wr->wr_id, wr->send_flags, &wqe);
	if (err)
		return err;

	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		SWITCH_FALLTHROUGH;
	case IBV_WR_RDMA_WRITE:
		wqe->remote_addr = wr->wr.rdma.remote_addr;
		wqe->rkey = wr->wr.rdma.rkey;
		break;
	case IBV_WR_SEND_WITH_IMM:
		wqe->imm_data = wr->imm_data;
		break;
	default:
		break;
	}

	if (wr->send_flags & IBV_SEND_INLINE)
		err = set_inline_sges(qp, wqe, wr->sg_list, wr->num_sge);
	else
		err = set_sges(qp, wqe, wr->sg_list, wr->num_sge);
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

	err = begin_batch(&qp->sq);
	while (wr && !err) {
		err = add_send(qp, wr);
		if (!err)
			wr = wr->next;
	}

	/* The requests before a bad one stand. */
	fatal = publish_batch(qp, &qp->sq);
	if (unlikely(fatal || err))
		*bad_wr = fatal ? first : wr;

	return fatal ? fatal : err;
}

static int add_recv(struct rox_wq *rq, const struct ibv_recv_wr *wr)
{
	struct rox_recv_wqe *wqe = free_entry(rq);
	int err;

	if (unlikely(!wqe))
		return ENOMEM;

	err = copy_sges(rq, wqe + 1, wr->sg_list, wr->num_sge);
	if (err)
		return err;

	*wqe = (struct rox_recv_wqe){
		.wr_id = wr->wr_id,
		.num_sge = wr->num_sge,
	};
	rq->next++;
	return 0;
}

int rox_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
		  struct ibv_recv_wr **bad_wr)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	struct ibv_recv_wr *first = wr;
	int err, fatal;

	err = begin_batch(&qp->rq);
	while (wr && !err) {
		err = add_recv(&qp->rq, wr);
		if (!err)
			wr = wr->next;
	}

	fatal = publish_batch(qp, &qp->rq);
	if (unlikely(fatal || err))
		*bad_wr = fatal ? first : wr;

	return fatal ? fatal : err;
}

/* The extended style. After an error, calls do nothing until the batch ends. */

static struct rox_qp *qpx_to_rox_qp(struct ibv_qp_ex *qpx)
{
	return container_of(qpx, struct rox_qp, vqp.qp_ex);
}

static void wr_start(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	qp->batch_err = begin_batch(&qp->sq);
	qp->wqe = NULL;
}

static int wr_complete(struct ibv_qp_ex *qpx)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);
	int err = qp->batch_err;

	if (unlikely(err)) {
		drop_batch(&qp->sq);
		return err;
	}

	return publish_batch(qp, &qp->sq);
}

static void wr_abort(struct ibv_qp_ex *qpx)
{
	drop_batch(&qpx_to_rox_qp(qpx)->sq);
}

/* A builder's new entry, or NULL if the batch has failed */
static struct rox_send_wqe *wr_add(struct ibv_qp_ex *qpx, uint32_t opcode)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	if (likely(!qp->batch_err))
		qp->batch_err = begin_send(qp, opcode, qpx->wr_id,
					   qpx->wr_flags, &qp->wqe);
	if (unlikely(qp->batch_err))
		return NULL;

	qp->sq.next++;
	return qp->wqe;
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

static void wr_rdma_write(struct ibv_qp_ex *qpx, uint32_t rkey,
			  uint64_t remote_addr)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_RDMA_WRITE);

	if (wqe) {
		wqe->remote_addr = remote_addr;
		wqe->rkey = rkey;
	}
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qpx, uint32_t rkey,
			      uint64_t remote_addr, __be32 imm_data)
{
	struct rox_send_wqe *wqe = wr_add(qpx, IBV_WR_RDMA_WRITE_WITH_IMM);

	if (wqe) {
		wqe->remote_addr = remote_addr;
		wqe->rkey = rkey;
		wqe->imm_data = imm_data;
	}
}

/* Whether a setter may go on. One that follows no builder fails the batch. */
static bool wr_can_set(struct rox_qp *qp)
{
	if (unlikely(!qp->wqe && !qp->batch_err))
		qp->batch_err = EINVAL;

	return !qp->batch_err;
}

static void wr_set_sge_list(struct ibv_qp_ex *qpx, size_t num_sge,
			    const struct ibv_sge *sg_list)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);

	if (wr_can_set(qp))
		qp->batch_err = set_sges(qp, qp->wqe, sg_list, num_sge);
}

static void wr_set_sge(struct ibv_qp_ex *qpx, uint32_t lkey, uint64_t addr,
		       uint32_t length)
{
	struct ibv_sge sge = { .addr = addr, .length = length, .lkey = lkey };

	wr_set_sge_list(qpx, 1, &sge);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qpx, size_t num_buf,
				    const struct ibv_data_buf *buf_list)
{
	struct rox_qp *qp = qpx_to_rox_qp(qpx);
	size_t i;

	if (!wr_can_set(qp))
		return;

	begin_inline(qp->wqe);
	for (i = 0; i < num_buf && !qp->batch_err; i++)
		qp->batch_err = append_inline(qp, qp->wqe, buf_list[i].addr,
					      buf_list[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *qpx, void *addr, size_t length)
{
	struct ibv_data_buf buf = { .addr = addr, .length = length };

	wr_set_inline_data_list(qpx, 1, &buf);
}

void rox_set_wr_ops(struct ibv_qp_ex *qpx)
{
	qpx->wr_start = wr_start;
	qpx->wr_complete = wr_complete;
	qpx->wr_abort = wr_abort;
	qpx->wr_send = wr_send;
	qpx->wr_send_imm = wr_send_imm;
	qpx->wr_rdma_write = wr_rdma_write;
	qpx->wr_rdma_write_imm = wr_rdma_write_imm;
	qpx->wr_set_sge = wr_set_sge;
	qpx->wr_set_sge_list = wr_set_sge_list;
	qpx->wr_set_inline_data = wr_set_inline_data;
	qpx->wr_set_inline_data_list = wr_set_inline_data_list;
}
