// SPDX-License-Identifier: GPL-2.0
/* Posting requests, and checking what comes of them. */
#include <stdlib.h>
#include <string.h>

#include "operations.h"

/* What request_init() has an atomic add, or compare with. A swap stores its complement. */
#define OPERAND(id) (0x8172635445362718ULL + (id))

struct ibv_sge sge_at(struct end *end, size_t offset, __u32 len)
{
	return (struct ibv_sge){
		.addr = (uintptr_t)end->buf + offset,
		.length = len,
		.lkey = end->mr->lkey,
	};
}

void request_init(struct request *req, struct end *end, enum ibv_wr_opcode opcode,
		  __u64 id, size_t offset, __u32 len)
{
	struct ibv_send_wr *wr = &req->wr;
	struct end *peer = end->peer;
	__u64 addr = 0;
	__u32 rkey = 0;

	req->sge = sge_at(end, offset, len);
	*wr = (struct ibv_send_wr){
		.wr_id = id,
		.sg_list = &req->sge,
		.num_sge = !!len,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = IMM(id),
	};
	if (peer && peer->mr) {
		addr = (uintptr_t)peer->buf + offset;
		rkey = peer->mr->rkey;
	}

	if (end->ah && op_is_send(opcode)) {
		wr->wr.ud.ah = end->ah;
		wr->wr.ud.remote_qpn = end->remote_qpn;
		wr->wr.ud.remote_qkey = END_QKEY;
	} else if (op_fetches(opcode)) {
		wr->wr.atomic.remote_addr = addr;
		wr->wr.atomic.rkey = rkey;
		wr->wr.atomic.compare_add = OPERAND(id);
		wr->wr.atomic.swap = ~OPERAND(id);
	} else {
		wr->wr.rdma.remote_addr = addr;
		wr->wr.rdma.rkey = rkey;
	}
}

void request_init_bind(struct request *req, struct end *end, __u64 id, struct ibv_mw *mw,
		       __u32 len)
{
	request_init(req, end, IBV_WR_BIND_MW, id, 0, 0);
	/* rxe refuses a bind that has one. */
	req->wr.imm_data = 0;
	req->wr.bind_mw.mw = mw;
	req->wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	req->wr.bind_mw.bind_info = (struct ibv_mw_bind_info){
		.mr = end->mr,
		.addr = (uintptr_t)end->buf,
		.length = len,
		.mw_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
	};
}

struct ibv_mw *end_open_window(struct end *end, __u32 len)
{
	struct ibv_mw *mw = ibv_alloc_mw(end->qp->pd, IBV_MW_TYPE_2);
	struct ibv_send_wr *bad;
	struct request req;

	REQUIRE(mw);
	request_init_bind(&req, end, 0, mw, len);
	REQUIRE(!ibv_post_send(end->qp, &req.wr, &bad) && succeeds(end, 0));
	mw->rkey = req.wr.bind_mw.rkey;
	return mw;
}

/* An atomic WRITE takes its data, and a FLUSH its length, from the first piece. */
static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	__u64 addr = wr->wr.rdma.remote_addr;
	__u32 rkey = wr->wr.rdma.rkey;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rkey, addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, addr, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rkey, addr);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				      wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					wr->wr.atomic.compare_add);
		break;
	case IBV_WR_ATOMIC_WRITE:
		ibv_wr_atomic_write(qp, rkey, addr, (void *)(uintptr_t)wr->sg_list->addr);
		return;
	default:
		REQUIRE(wr->opcode == IBV_WR_FLUSH);
		ibv_wr_flush(qp, rkey, addr, wr->sg_list->length, IBV_FLUSH_GLOBAL,
			     IBV_FLUSH_RANGE);
		return;
	}
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
}

static bool goes_extended(struct end *end, const struct ibv_send_wr *wr)
{
	if (end->options.post_extended)
		return true;
	if (!(end->options.send_ops & IBV_QP_EX_WITH_FLUSH))
		return false;
	while (wr && wr->opcode != IBV_WR_FLUSH && wr->opcode != IBV_WR_ATOMIC_WRITE)
		wr = wr->next;
	return wr;
}

int submit(struct end *end, struct request *req)
{
	struct ibv_send_wr *wr = &req->wr, *bad;
	struct ibv_qp_ex *qp;

	if (!goes_extended(end, wr))
		return ibv_post_send(end->qp, wr, &bad);

	qp = ibv_qp_to_qp_ex(end->qp);
	ibv_wr_start(qp);
	for (; wr; wr = wr->next)
		build(qp, wr);
	return ibv_wr_complete(qp);
}

int post(struct end *end, enum ibv_wr_opcode opcode, __u64 id, size_t offset, __u32 len)
{
	struct request req;

	request_init(&req, end, opcode, id, offset, len);
	return submit(end, &req);
}

int post_recv_list(struct end *end, __u64 id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count }, *bad;
	struct ibv_sge with_grh[1 + MAX_SGE];

	if (end->qp->qp_type == IBV_QPT_UD) {
		with_grh[0] = sge_at(end, end->options.size, GRH_SIZE);
		for (int i = 0; i < count; i++)
			with_grh[1 + i] = sges[i];
		wr.sg_list = with_grh;
		wr.num_sge++;
	}
	if (end->qp->srq)
		return ibv_post_srq_recv(end->qp->srq, &wr, &bad);
	return ibv_post_recv(end->qp, &wr, &bad);
}

int post_recv(struct end *end, __u64 id, size_t offset, __u32 len)
{
	struct ibv_sge sge = sge_at(end, offset, len);

	return post_recv_list(end, id, &sge, !!len);
}

bool completes(struct end *end, __u64 id, enum ibv_wc_status status)
{
	struct ibv_wc *wc = &end->wc;
	int count;

	WAIT_FOR(count = ibv_poll_cq(end->cq, 1, wc));
	if (count != 1) {
		note("request %llu did not complete: the poll gave %d", id, count);
		return false;
	}
	if (wc->wr_id == id && wc->status == status && wc->qp_num == end->qp->qp_num)
		return true;
	note("expected request %llu of QP %u: %s", id, end->qp->qp_num, ibv_wc_status_str(status));
	note("seen request %llu of QP %u: %s", (__u64)wc->wr_id, wc->qp_num,
	     ibv_wc_status_str(wc->status));
	return false;
}

bool succeeds(struct end *end, __u64 id)
{
	return completes(end, id, IBV_WC_SUCCESS);
}

bool receives(struct end *end, enum ibv_wr_opcode opcode, __u64 id, __u32 len)
{
	bool imm = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool datagram = end->qp->qp_type == IBV_QPT_UD;
	/* rxe sets IBV_WC_GRH on connections too. */
	int known = IBV_WC_WITH_IMM | IBV_WC_WITH_INV | (datagram ? IBV_WC_GRH : 0);
	int flags = (imm ? IBV_WC_WITH_IMM : 0) | (datagram ? IBV_WC_GRH : 0) |
		    (opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : 0);
	struct ibv_wc *wc = &end->wc;

	return succeeds(end, id) &&
	       same_field("opcode", op_is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
			  wc->opcode) &&
	       same_field("byte_len", len + (datagram ? GRH_SIZE : 0), wc->byte_len) &&
	       same_field("wc_flags", flags, wc->wc_flags & known) &&
	       (!imm || same_field("imm_data", IMM(id), wc->imm_data)) &&
	       (!datagram || !end->peer || same_field("src_qp", end->peer->qp->qp_num, wc->src_qp));
}

bool cq_is_empty(struct end *end)
{
	struct ibv_wc wc;
	int count = ibv_poll_cq(end->cq, 1, &wc);

	if (count > 0)
		note("request %llu completed: %s", (__u64)wc.wr_id, ibv_wc_status_str(wc.status));
	else if (count)
		note("the poll gave %d", count);
	return !count;
}

static bool fills_own_buffer(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ || op_fetches(opcode);
}

/* What the word holds before an atomic. A comparison finds it equal. */
static __u64 word_before(enum ibv_wr_opcode opcode, __u64 id)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? OPERAND(id) : 3 * OPERAND(id);
}

static bool start(struct end *from, enum ibv_wr_opcode opcode, __u64 id, size_t offset, __u32 len)
{
	static __thread __u64 seed;
	struct end *to = from->peer;
	__u8 *source = (fills_own_buffer(opcode) ? to : from)->buf + offset;
	__u8 *target = (fills_own_buffer(opcode) ? from : to)->buf + offset;
	int err = 0;

	fill_random(source, len, ++seed);
	memset(target, 0, len);
	if (op_fetches(opcode))
		*(__u64 *)source = word_before(opcode, id);
	if (op_takes_receive(opcode))
		err = post_recv(to, id, offset, op_is_send(opcode) ? len : 0);
	return same_field("the post's result", 0, err ?: post(from, opcode, id, offset, len));
}

static bool sender_is_done(struct end *from, enum ibv_wr_opcode opcode, __u64 id, __u32 len)
{
	static const enum ibv_wc_opcode reported[] = {
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
		[IBV_WR_FLUSH] = IBV_WC_FLUSH,
	};

	return succeeds(from, id) && same_field("opcode", reported[opcode], from->wc.opcode) &&
	       (!fills_own_buffer(opcode) || same_field("byte_len", len, from->wc.byte_len));
}

/* memcmp() can return zero for bytes that change under it. */
static void await_bytes(const __u8 *expected, const __u8 *seen, size_t len)
{
	struct waiter waiter = {};

	for (size_t i = 0; i < len; i++)
		while (__atomic_load_n(&seen[i], __ATOMIC_ACQUIRE) != expected[i])
			if (!keep_waiting(&waiter))
				return;
}

static bool had_effect(struct end *from, enum ibv_wr_opcode opcode, __u64 id, size_t offset,
		       __u32 len)
{
	void *local = from->buf + offset, *remote = from->peer->buf + offset;

	if (opcode == IBV_WR_FLUSH)
		return all_zero(remote, len);
	if (op_fetches(opcode)) {
		__u64 before = word_before(opcode, id);
		bool swaps = opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

		return same_field("the result", before, *(__u64 *)local) &&
		       same_field("the word", swaps ? ~OPERAND(id) : before + OPERAND(id),
				  *(__u64 *)remote);
	}
	/* Nobody is told when this one has arrived. */
	if (opcode == IBV_WR_RDMA_WRITE && from->qp->qp_type == IBV_QPT_UC)
		await_bytes(local, remote, len);
	return same_bytes(local, remote, len);
}

static bool finish(struct end *from, enum ibv_wr_opcode opcode, __u64 id, size_t offset, __u32 len)
{
	if (sender_is_done(from, opcode, id, len) &&
	    (!op_takes_receive(opcode) || receives(from->peer, opcode, id, len)) &&
	    had_effect(from, opcode, id, offset, len))
		return true;
	note("in message %llu, with opcode %d on QP type %d, of %u bytes at %zu", id, opcode,
	     from->qp->qp_type, len, offset);
	return false;
}

bool transfers(struct end *from, enum ibv_wr_opcode opcode, size_t offset, __u32 len)
{
	struct end *target = fills_own_buffer(opcode) ? from : from->peer;
	size_t guard = target->options.size - offset - len;
	__u8 *after = target->buf + offset + len;

	if (guard > 64)
		guard = 64;
	memset(after, 0, guard);
	return start(from, opcode, len, offset, len) && finish(from, opcode, len, offset, len) &&
	       all_zero(after, guard);
}

bool streams(struct end *from, enum ibv_wr_opcode opcode, unsigned int count, __u32 len)
{
	size_t window = from->options.size / len;
	size_t sent = 0;

	if (window > from->options.depth)
		window = from->options.depth;
	for (size_t done = 0; done < count; done++) {
		for (; sent < count && sent - done < window; sent++)
			if (!start(from, opcode, sent, sent % window * len, len))
				return false;
		if (!finish(from, opcode, done, done % window * len, len))
			return false;
	}
	return cq_is_empty(from) && cq_is_empty(from->peer);
}

bool takes_turns(struct end *from, enum ibv_wr_opcode opcode, unsigned int count, __u32 len)
{
	while (count--)
		if (!transfers(from, opcode, 0, len))
			return false;
	return cq_is_empty(from) && cq_is_empty(from->peer);
}

unsigned int mixes(struct end *from, const enum ibv_wr_opcode *choices, size_t choice_count,
		   unsigned int count, __u32 longest, unsigned int seed)
{
	const size_t window = from->options.depth, slot = from->options.size / window;
	struct {
		struct operation op;
		__u32 len;
	} flying[window], *it;
	unsigned int sent = 0, done;

	REQUIRE(longest <= slot && slot % sizeof(__u64) == 0);
	for (done = 0; done < count; done++) {
		for (; sent < count && sent - done < window; sent++) {
			it = &flying[sent % window];
			it->op.type = from->qp->qp_type;
			it->op.opcode = choices[rand_r(&seed) % choice_count];
			/* rxe fails a duplicate READ if that or the latest request is empty. */
			it->len = op_length(&it->op, 1 + rand_r(&seed) % longest);
			if (!start(from, it->op.opcode, sent, sent % window * slot, it->len))
				return done;
		}
		it = &flying[done % window];
		if (!finish(from, it->op.opcode, done, done % window * slot, it->len))
			break;
	}
	return done;
}
