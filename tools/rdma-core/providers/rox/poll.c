// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Polling, in the classic and the extended style. */

#include <config.h>

#include <sched.h>

#include <util/compiler.h>

#include "strict.h"

static struct rox_cq *cqx_to_rox_cq(struct ibv_cq_ex *cqx)
{
	return container_of(cqx, struct rox_cq, vcq.cq_ex);
}

static int decode_cqe(const struct rox_cqe *cqe, struct ibv_wc *wc)
{
	enum ibv_wc_opcode opcode;
	unsigned int flags = 0;

	switch (cqe->opcode) {
	case ROX_CQE_SEND:
	case ROX_CQE_SEND_IMM:
		opcode = IBV_WC_SEND;
		break;
	case ROX_CQE_WRITE:
	case ROX_CQE_WRITE_IMM:
		opcode = IBV_WC_RDMA_WRITE;
		break;
	case ROX_CQE_READ:
		opcode = IBV_WC_RDMA_READ;
		break;
	case ROX_CQE_COMPARE_SWAP:
		opcode = IBV_WC_COMP_SWAP;
		break;
	case ROX_CQE_FETCH_ADD:
		opcode = IBV_WC_FETCH_ADD;
		break;
	case ROX_CQE_ATOMIC_WRITE:
		opcode = IBV_WC_ATOMIC_WRITE;
		break;
	case ROX_CQE_FLUSH:
		opcode = IBV_WC_FLUSH;
		break;
	case ROX_CQE_BIND_MW:
		opcode = IBV_WC_BIND_MW;
		break;
	case ROX_CQE_LOCAL_INV:
		opcode = IBV_WC_LOCAL_INV;
		break;
	case ROX_CQE_RECV:
		opcode = IBV_WC_RECV;
		break;
	case ROX_CQE_RECV_IMM:
		opcode = IBV_WC_RECV;
		flags = IBV_WC_WITH_IMM;
		break;
	case ROX_CQE_RECV_INV:
		opcode = IBV_WC_RECV;
		flags = IBV_WC_WITH_INV;
		break;
	case ROX_CQE_RECV_WRITE_IMM:
		opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		flags = IBV_WC_WITH_IMM;
		break;
	default:
		return EINVAL;
	}

	*wc = (struct ibv_wc){
		.wr_id = cqe->wr_id,
		.status = cqe->status,
		.opcode = opcode,
		.byte_len = cqe->byte_len,
		/* This is imm_data too. Neither changes its byte order here. */
		.invalidated_rkey = flags ? cqe->ex : 0,
		.qp_num = cqe->qp_num,
		.src_qp = cqe->src_qp,
		.wc_flags = flags,
		/* As mlx5 does. UCX finds a datagram's IP header by it. */
		.sl = cqe->packet_type,
	};
	if (cqe->flags & ROX_CQE_WITH_GRH)
		wc->wc_flags |= IBV_WC_GRH;

	return 0;
}

/*
 * Needs the ring lock. Returns ENOENT if the CQ is empty. A failure consumes and
 * changes nothing.
 */
static int poll_one(struct rox_cq *cq, struct ibv_wc *wc, uint64_t *ticks)
{
	struct rox_ring *ring = &cq->ring;
	/* Read first, so that a dead CQ's last completions are not missed. */
	uint32_t flags = rox_ring_flags(ring);
	uint32_t index = rox_ring_consumer(ring);
	struct rox_credits *credits;
	const struct rox_cqe *cqe;
	int err;

	if (index == rox_ring_producer(ring)) {
		if (unlikely(flags & ROX_RING_GONE))
			return EIO;
		return unlikely(flags & ROX_RING_OVERRUN) ? EOVERFLOW : ENOENT;
	}

	cqe = rox_ring_entry(ring, index);
	err = decode_cqe(cqe, wc);
	if (unlikely(err))
		return err;

	if (unlikely(cq->strict.is_on))
		rox_strict_complete(cq, cqe);

	*ticks = cqe->timestamp;
	credits = rox_credits_of(cq, cqe);

	/*
	 * Release each entry at once. The caller may post more work in the
	 * middle of a batch, and counts on the room for its completions.
	 */
	rox_store_release(&ring->header->consumer, index + 1);
	cq->consumed++;
	if (likely(credits))
		rox_return_credit(credits);
	return 0;
}

int rox_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc)
{
	struct rox_cq *cq = to_rox_cq(ibcq);
	int count, err = 0;
	uint64_t ticks;

	if (unlikely(num_entries < 0))
		return -EINVAL;

	pthread_spin_lock(&cq->ring_lock);
	for (count = 0; count < num_entries; count++) {
		err = poll_one(cq, &wc[count], &ticks);
		if (err)
			break;
	}
	pthread_spin_unlock(&cq->ring_lock);

	/* An error after good entries is met again by the next call. */
	return count || err == ENOENT ? count : -err;
}

/* Needs the ring lock. Moves an extended poll on to the next completion. */
static int advance(struct rox_cq *cq)
{
	struct ibv_cq_ex *cqx = &cq->vcq.cq_ex;
	uint64_t previous = cq->ticks;
	int err;

	err = poll_one(cq, &cq->wc, &cq->ticks);
	if (err)
		return err;

	cqx->wr_id = cq->wc.wr_id;
	cqx->status = cq->wc.status;
	/* The requests that one ACK completes share their stamp. */
	if (cq->wants_wallclock && (cq->ticks != previous || !cq->wallclock_ns))
		cq->wallclock_ns = rox_wallclock_ns(to_rox_context(cqx->context),
						    cq->ticks, cq->wallclock_ns);
	return 0;
}

static int next_poll(struct ibv_cq_ex *cqx)
{
	struct rox_cq *cq = cqx_to_rox_cq(cqx);
	int err;

	/* For one entry only, so that any verb can be called inside a batch. */
	pthread_spin_lock(&cq->ring_lock);
	err = advance(cq);
	pthread_spin_unlock(&cq->ring_lock);
	return err;
}

static bool batch_is_anothers(struct rox_cq *cq)
{
	uintptr_t owner = atomic_load_explicit(&cq->batch.owner,
					       memory_order_acquire);

	return unlikely(owner) && owner != (uintptr_t)pthread_self();
}

/* Takes the ring lock once no other thread has a batch open. */
static void lock_for_batch(struct rox_cq *cq)
{
	pthread_spin_lock(&cq->ring_lock);
	while (batch_is_anothers(cq)) {
		pthread_spin_unlock(&cq->ring_lock);
		while (batch_is_anothers(cq))
			sched_yield();
		pthread_spin_lock(&cq->ring_lock);
	}
}

static int start_poll(struct ibv_cq_ex *cqx, struct ibv_poll_cq_attr *attr)
{
	struct rox_cq *cq = cqx_to_rox_cq(cqx);
	int err;

	if (unlikely(attr && attr->comp_mask))
		return EINVAL;

	lock_for_batch(cq);
	err = advance(cq);
	if (!err)
		rox_enter_batch(&cq->batch);
	pthread_spin_unlock(&cq->ring_lock);
	return err;
}

static void end_poll(struct ibv_cq_ex *cqx)
{
	rox_leave_batch(&cqx_to_rox_cq(cqx)->batch);
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.opcode;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.vendor_err;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.byte_len;
}

static __be32 read_imm_data(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.imm_data;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.qp_num;
}

static uint32_t read_src_qp(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.src_qp;
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.wc_flags;
}

static uint32_t read_slid(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.slid;
}

static uint8_t read_sl(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.sl;
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wc.dlid_path_bits;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->ticks;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *cqx)
{
	return cqx_to_rox_cq(cqx)->wallclock_ns;
}

void rox_set_poll_ops(struct ibv_cq_ex *cqx)
{
	cqx->start_poll = start_poll;
	cqx->next_poll = next_poll;
	cqx->end_poll = end_poll;
	cqx->read_opcode = read_opcode;
	cqx->read_vendor_err = read_vendor_err;
	cqx->read_byte_len = read_byte_len;
	cqx->read_imm_data = read_imm_data;
	cqx->read_qp_num = read_qp_num;
	cqx->read_src_qp = read_src_qp;
	cqx->read_wc_flags = read_wc_flags;
	cqx->read_slid = read_slid;
	cqx->read_sl = read_sl;
	cqx->read_dlid_path_bits = read_dlid_path_bits;
	cqx->read_completion_ts = read_completion_ts;
	cqx->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
