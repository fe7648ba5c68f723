// SPDX-License-Identifier: GPL-2.0
#include "trial.h"

/* Three packets on a connection. */
#define LEN (2 * MTU + 1)
#define SHORT_LEN 100

enum key_fault {
	UNKNOWN_KEY,
	STALE_KEY,
	OTHER_PD,
	BEFORE_START,
	PAST_END,
	ADDRESS_WRAPS,
	NO_RIGHT,
	KEY_FAULTS,
};

static struct ibv_mw *new_window(struct trial *trial, struct ibv_pd *pd, enum ibv_mw_type type)
{
	REQUIRE(!trial->mw || !ibv_dealloc_mw(trial->mw));
	trial->mw = ibv_alloc_mw(pd, type);
	REQUIRE(trial->mw);
	return trial->mw;
}

static struct ibv_pd *other_pd(struct trial *trial, struct end *end)
{
	trial->pd = ibv_alloc_pd(end->port->ctx);
	REQUIRE(trial->pd);
	return trial->pd;
}

static struct ibv_mr *new_region(struct trial *trial, struct ibv_pd *pd, void *addr, size_t len,
				 int access)
{
	REQUIRE(!trial->mr || !ibv_dereg_mr(trial->mr));
	trial->mr = ibv_reg_mr(pd, addr, len, access);
	REQUIRE(trial->mr && trial->mr->lkey == trial->mr->rkey);
	return trial->mr;
}

static void prepare(struct trial *trial, enum ibv_wr_opcode opcode)
{
	struct end *sender = trial->sender, *receiver = trial->receiver;
	enum ibv_qp_type type = sender->qp->qp_type;
	struct end *owner = NULL;

	request_init(&trial->req, sender, opcode, TRIAL_ID, 0, op_is_atomic(opcode) ? 8 : LEN);
	if (opcode == IBV_WR_BIND_MW)
		request_init_bind(&trial->req, sender, TRIAL_ID,
				  new_window(trial, sender->qp->pd, IBV_MW_TYPE_2), LEN);
	else if (opcode == IBV_WR_LOCAL_INV && type != IBV_QPT_UD)
		owner = sender;
	else if (opcode == IBV_WR_SEND_WITH_INV && type == IBV_QPT_RC)
		owner = receiver;

	if (owner) {
		trial->mw = end_open_window(owner, LEN);
		trial->req.wr.invalidate_rkey = trial->mw->rkey;
	}
}

void trial_begin(struct trial *trial, struct pair *pair, enum ibv_wr_opcode opcode)
{
	*trial = (struct trial){
		.sender = &pair->a,
		.receiver = &pair->b,
		.receive = sge_at(&pair->b, 0, LEN),
		.has_receive = true,
	};
	ends_reconnect(&pair->a, &pair->b);
	prepare(trial, opcode);
}

void trial_end(struct trial *trial)
{
	REQUIRE(!trial->mw || !ibv_dealloc_mw(trial->mw));
	REQUIRE(!trial->mr || !ibv_dereg_mr(trial->mr));
	REQUIRE(!trial->pd || !ibv_dealloc_pd(trial->pd));
}

static struct ibv_qp_attr attributes(struct end *end)
{
	return qp_attr(end, &end->peer->port->gid, end->peer->qp->qp_num);
}

/* Nothing has been sent yet, so the peer need not know. */
static void restart(struct trial *trial, struct end *end, struct ibv_qp_attr attr,
		    enum ibv_qp_state state)
{
	REQUIRE(!set_state(end, IBV_QPS_RESET));
	end_advance_with(end, attr, state);
	if (end == trial->sender && end->ah) {
		trial->req.wr.wr.ud.ah = end->ah;
		trial->req.wr.wr.ud.remote_qpn = end->remote_qpn;
	}
}

/* The right that a request needs at the responder. */
static int remote_right(enum ibv_wr_opcode opcode)
{
	if (op_fetches(opcode))
		return IBV_ACCESS_REMOTE_ATOMIC;
	if (opcode == IBV_WR_FLUSH)
		return IBV_ACCESS_FLUSH_GLOBAL;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

/* Returns a bad reference to the first @len bytes of the buffer. */
static struct ibv_sge bad_reference(struct trial *trial, struct end *end, enum key_fault fault,
				    __u32 len, int lesser_access)
{
	struct ibv_pd *pd = fault == OTHER_PD ? other_pd(trial, end) : end->qp->pd;
	int access = fault == NO_RIGHT ? lesser_access : EVERY_MR_ACCESS;
	struct ibv_sge sge = sge_at(end, 0, len);

	sge.lkey = new_region(trial, pd, end->buf + (fault == BEFORE_START),
			      len - (fault == PAST_END), access)->lkey;
	if (fault == UNKNOWN_KEY)
		sge.lkey ^= 0x55;
	if (fault == ADDRESS_WRAPS)
		sge.addr = -8;
	if (fault == STALE_KEY)
		new_region(trial, pd, end->buf, len, access);
	return sge;
}

static void aim(struct trial *trial, __u64 addr, __u32 rkey)
{
	struct ibv_send_wr *wr = &trial->req.wr;

	if (op_fetches(wr->opcode)) {
		wr->wr.atomic.remote_addr = addr;
		wr->wr.atomic.rkey = rkey;
	} else {
		wr->wr.rdma.remote_addr = addr;
		wr->wr.rdma.rkey = rkey;
	}
}

/* One packet and no other request, so that its drop counts exactly once. */
static void send_alone(struct trial *trial)
{
	trial->alone = true;
	if (trial->req.sge.length > SHORT_LEN)
		trial->req.sge.length = SHORT_LEN;
}

bool spoil_nothing(struct trial *trial, int way)
{
	return !way;
}

bool spoil_max_rd_atomic(struct trial *trial, int way)
{
	struct ibv_qp_attr attr = attributes(trial->sender);

	attr.max_rd_atomic = 0;
	restart(trial, trial->sender, attr, IBV_QPS_RTS);
	return !way;
}

bool spoil_message_length(struct trial *trial, int way)
{
	/* One byte too many, and a sum that is eight in 32 bits. */
	trial->pieces[0] = sge_at(trial->sender, 0, 0x7fffffff);
	trial->pieces[1] = sge_at(trial->sender, 0, way ? 0x7fffffff : 1);
	trial->pieces[2] = sge_at(trial->sender, 0, way ? 10 : 1);
	trial->req.wr.sg_list = trial->pieces;
	trial->req.wr.num_sge = 3;
	return way < 2;
}

bool spoil_datagram_length(struct trial *trial, int way)
{
	trial->req.sge.length = MAX_DATAGRAM + 1;
	return !way;
}

bool spoil_atomic_length(struct trial *trial, int way)
{
	static const __u32 lengths[] = { 0, 7 };

	if (way >= ARRAY_SIZE(lengths))
		return false;
	trial->req.sge.length = lengths[way];
	return true;
}

bool spoil_lkey(struct trial *trial, int way)
{
	enum ibv_wr_opcode opcode = trial->req.wr.opcode;
	bool is_filled = opcode == IBV_WR_RDMA_READ || op_fetches(opcode);

	/* Reading a buffer needs no right. */
	if (way >= (is_filled ? KEY_FAULTS : NO_RIGHT))
		return false;
	trial->req.sge = bad_reference(trial, trial->sender, way, trial->req.sge.length, 0);
	/* The key fails when the response comes. The peer has then executed all that it got. */
	trial->alone = is_filled;
	trial->may_place = op_fetches(opcode) ? sizeof(__u64) : 0;
	trial->may_fetch = opcode == IBV_WR_RDMA_READ && way == PAST_END ? LEN - 1 : 0;
	return true;
}

bool spoil_bind(struct trial *trial, int way)
{
	enum { NOT_BINDABLE, NOT_WRITABLE, TOO_LONG, FOREIGN_REGION, FOREIGN_WINDOW, BOUND };
	struct ibv_mw_bind_info *info = &trial->req.wr.bind_mw.bind_info;
	struct end *end = trial->sender;
	struct ibv_pd *pd = end->qp->pd;

	switch (way) {
	case NOT_BINDABLE:
		info->mr = new_region(trial, pd, end->buf, LEN, FULL_ACCESS);
		return true;
	case NOT_WRITABLE:
		info->mr = new_region(trial, pd, end->buf, LEN, IBV_ACCESS_MW_BIND);
		return true;
	case TOO_LONG:
		info->length = end->mr->length + 1;
		return true;
	case FOREIGN_REGION:
		info->mr = new_region(trial, other_pd(trial, end), end->buf, LEN, EVERY_MR_ACCESS);
		return true;
	case FOREIGN_WINDOW:
		new_window(trial, other_pd(trial, end), IBV_MW_TYPE_2);
		request_init_bind(&trial->req, end, TRIAL_ID, trial->mw, LEN);
		return true;
	case BOUND:
		REQUIRE(!ibv_dealloc_mw(trial->mw));
		trial->mw = end_open_window(end, LEN);
		request_init_bind(&trial->req, end, TRIAL_ID, trial->mw, LEN);
		return true;
	default:
		return false;
	}
}

bool spoil_invalidation(struct trial *trial, int way)
{
	enum { WRONG_TAG, NO_SUCH_KEY, PLAIN_REGION, TYPE_1_WINDOW, FOREIGN_WINDOW };
	bool local = trial->req.wr.opcode == IBV_WR_LOCAL_INV;
	struct end *owner = local ? trial->sender : trial->receiver;
	__u32 *key = &trial->req.wr.invalidate_rkey;

	/* The key comes with the last packet. */
	trial->may_place = local ? 0 : LEN;
	switch (way) {
	case WRONG_TAG:
		*key ^= 0x55;
		return true;
	case NO_SUCH_KEY:
		*key = 0;
		return true;
	case PLAIN_REGION:
		*key = owner->mr->rkey;
		return true;
	case TYPE_1_WINDOW:
		*key = new_window(trial, owner->qp->pd, IBV_MW_TYPE_1)->rkey;
		return true;
	case FOREIGN_WINDOW:
		*key = new_window(trial, other_pd(trial, owner), IBV_MW_TYPE_2)->rkey;
		return true;
	default:
		return false;
	}
}

bool spoil_rkey(struct trial *trial, int way)
{
	int lesser_access = EVERY_MR_ACCESS & ~remote_right(trial->req.wr.opcode);
	struct ibv_sge target;

	if (way >= KEY_FAULTS)
		return false;
	target = bad_reference(trial, trial->receiver, way, trial->req.sge.length, lesser_access);
	aim(trial, target.addr, target.lkey);
	return true;
}

bool spoil_both_keys(struct trial *trial, int way)
{
	trial->req.sge.lkey ^= 0x55;
	return spoil_rkey(trial, way);
}

bool spoil_rkey_of_one_packet(struct trial *trial, int way)
{
	trial->req.sge.length = SHORT_LEN;
	return spoil_rkey(trial, way);
}

bool spoil_qp_access(struct trial *trial, int way)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = EVERY_QP_ACCESS & ~remote_right(trial->req.wr.opcode),
	};

	REQUIRE(!ibv_modify_qp(trial->receiver->qp, &attr, IBV_QP_ACCESS_FLAGS));
	return !way;
}

bool spoil_alignment(struct trial *trial, int way)
{
	aim(trial, (uintptr_t)trial->receiver->buf + (way ? 4 : 1), trial->receiver->mr->rkey);
	return way < 2;
}

bool spoil_max_dest_rd_atomic(struct trial *trial, int way)
{
	struct ibv_qp_attr attr = attributes(trial->receiver);

	attr.max_dest_rd_atomic = 0;
	restart(trial, trial->receiver, attr, IBV_QPS_RTS);
	return !way;
}

bool spoil_path_mtu(struct trial *trial, int way)
{
	struct ibv_qp_attr attr = attributes(trial->receiver);

	attr.path_mtu += way ? 1 : -1;
	restart(trial, trial->receiver, attr, IBV_QPS_RTS);
	/* The ends of a READ would disagree on the next request's PSN too. */
	trial->alone = true;
	return way < 2;
}

bool spoil_qkey(struct trial *trial, int way)
{
	trial->req.wr.wr.ud.remote_qkey ^= 1;
	return !way;
}

bool spoil_receive_length(struct trial *trial, int way)
{
	static const __u32 rooms[] = { 0, 1, MTU, LEN - 1 };

	if (way >= ARRAY_SIZE(rooms))
		return false;
	trial->receive.length = rooms[way];
	trial->may_place = rooms[way];
	return true;
}

bool spoil_receive_key(struct trial *trial, int way)
{
	if (way >= KEY_FAULTS)
		return false;
	trial->receive = bad_reference(trial, trial->receiver, way, LEN, 0);
	/* Packets before the one that overruns may have been placed. */
	trial->may_place = way == PAST_END ? LEN - 1 : 0;
	return true;
}

bool spoil_receive_queue(struct trial *trial, int way)
{
	struct ibv_qp_attr attr = attributes(trial->sender);

	attr.rnr_retry = 0;
	restart(trial, trial->sender, attr, IBV_QPS_RTS);
	trial->has_receive = false;
	send_alone(trial);
	return !way;
}

static void send_into_silence(struct trial *trial, __u32 qpn)
{
	struct ibv_qp_attr attr = attributes(trial->sender);

	attr.dest_qp_num = qpn;
	attr.timeout = 8;
	attr.retry_cnt = 0;
	restart(trial, trial->sender, attr, IBV_QPS_RTS);
	trial->has_receive = false;
	send_alone(trial);
}

bool spoil_peer_state(struct trial *trial, int way)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR };
	struct end *peer = trial->receiver;

	if (way >= ARRAY_SIZE(states))
		return false;
	if (states[way] == IBV_QPS_ERR)
		REQUIRE(!set_state(peer, IBV_QPS_ERR));
	else
		restart(trial, peer, attributes(peer), states[way]);
	send_into_silence(trial, peer->qp->qp_num);
	return true;
}

bool spoil_peer_number(struct trial *trial, int way)
{
	send_into_silence(trial, trial->receiver->qp->qp_num ^ 0x800000);
	return !way;
}
