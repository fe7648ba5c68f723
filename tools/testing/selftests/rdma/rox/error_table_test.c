// SPDX-License-Identifier: GPL-2.0
/*
 * The table in Documentation/infiniband/rox/errors.rst, row by row. Each row is
 * tried with each of its operations and transports, in every way that its
 * cause can be brought about.
 */
#include <linux/const.h>

#include "lib/harness.h"
#include "lib/trial.h"

#define RC _BITUL(IBV_QPT_RC)
#define UC _BITUL(IBV_QPT_UC)
#define UD _BITUL(IBV_QPT_UD)

#define OP(name) (1 << IBV_WR_##name)
#define SENDS (OP(SEND) | OP(SEND_WITH_IMM) | OP(SEND_WITH_INV))
#define WRITE_IMM OP(RDMA_WRITE_WITH_IMM)
#define WRITES (OP(RDMA_WRITE) | WRITE_IMM)
#define READ OP(RDMA_READ)
#define FETCHES (OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD))
#define ATOMICS (FETCHES | OP(ATOMIC_WRITE))
#define ANSWERED (READ | ATOMICS | OP(FLUSH))
#define REMOTE (WRITES | ANSWERED)
#define LOCAL (OP(BIND_MW) | OP(LOCAL_INV))
#define ANY (SENDS | REMOTE | LOCAL)

static const unsigned int transport_has[] = {
	[IBV_QPT_RC] = ANY,
	[IBV_QPT_UC] = OP(SEND) | OP(SEND_WITH_IMM) | WRITES | LOCAL,
	[IBV_QPT_UD] = OP(SEND) | OP(SEND_WITH_IMM),
};

/*
 * Zero is none for the last three. A sender that gets an error moves to ERR on
 * RC, and otherwise to SQE. A receiver moves to ERR if it has a status or an
 * event. Every other QP keeps its state.
 */
struct row {
	const char *cause;
	bool (*spoil)(struct trial *trial, int way);
	unsigned int transports;
	/* Those of them that the transport has, or with none, all that it lacks. */
	unsigned int operations;
	enum ibv_wc_status sender;
	enum ibv_wc_status receive;
	enum ibv_event_type event;
	/* What rises by one at the receiver's port. */
	enum rox_counter counter;
};

static const struct row rows[] = {
	{ "The transport lacks the operation", spoil_nothing, UC | UD, 0,
	  IBV_WC_LOC_QP_OP_ERR },
	{ "max_rd_atomic is 0", spoil_max_rd_atomic, RC, READ | ATOMICS,
	  IBV_WC_LOC_QP_OP_ERR },
	{ "Over 2^31 bytes", spoil_message_length, RC | UC, SENDS | WRITES | READ,
	  IBV_WC_LOC_LEN_ERR },
	{ "Over the port's active MTU", spoil_datagram_length, UD, SENDS,
	  IBV_WC_LOC_LEN_ERR },
	{ "A buffer of less than 8 bytes", spoil_atomic_length, RC, FETCHES,
	  IBV_WC_LOC_LEN_ERR },
	{ "A bad local key", spoil_lkey, RC | UC | UD, SENDS | WRITES | READ | FETCHES,
	  IBV_WC_LOC_PROT_ERR },
	{ "A bad bind", spoil_bind, RC | UC, OP(BIND_MW),
	  IBV_WC_MW_BIND_ERR },
	{ "A key that cannot be invalidated", spoil_invalidation, RC | UC, OP(LOCAL_INV),
	  IBV_WC_MW_BIND_ERR },

	{ "A bad remote key", spoil_rkey, RC, REMOTE,
	  IBV_WC_REM_ACCESS_ERR, .event = IBV_EVENT_QP_ACCESS_ERR,
	  ROX_COUNTER_RESP_REMOTE_ACCESS_ERRORS },
	{ "A bad remote key and a bad local key", spoil_both_keys, RC, READ | FETCHES,
	  IBV_WC_REM_ACCESS_ERR, .event = IBV_EVENT_QP_ACCESS_ERR,
	  ROX_COUNTER_RESP_REMOTE_ACCESS_ERRORS },
	{ "A bad remote key, in one packet", spoil_rkey_of_one_packet, RC, WRITE_IMM,
	  IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR,
	  .counter = ROX_COUNTER_RESP_REMOTE_ACCESS_ERRORS },
	{ "A key that cannot be invalidated", spoil_invalidation, RC, OP(SEND_WITH_INV),
	  IBV_WC_REM_ACCESS_ERR, IBV_WC_MW_BIND_ERR,
	  .counter = ROX_COUNTER_RESP_REMOTE_ACCESS_ERRORS },
	{ "The peer's QP lacks the access flag", spoil_qp_access, RC, REMOTE,
	  IBV_WC_REM_INV_REQ_ERR, .event = IBV_EVENT_QP_REQ_ERR },
	{ "A misaligned address", spoil_alignment, RC, ATOMICS,
	  IBV_WC_REM_INV_REQ_ERR, .event = IBV_EVENT_QP_ACCESS_ERR },
	{ "The peer's max_dest_rd_atomic is 0", spoil_max_dest_rd_atomic, RC, ANSWERED,
	  IBV_WC_REM_INV_REQ_ERR, .event = IBV_EVENT_QP_ACCESS_ERR },
	{ "Packets that do not fit the peer's path MTU", spoil_path_mtu, RC, SENDS | WRITES,
	  IBV_WC_REM_INV_REQ_ERR, .event = IBV_EVENT_QP_ACCESS_ERR },
	{ "Responses that do not fit the path MTU", spoil_path_mtu, RC, READ,
	  IBV_WC_LOC_LEN_ERR },
	{ "A short receive", spoil_receive_length, RC, SENDS,
	  IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR,
	  .counter = ROX_COUNTER_RESP_LOCAL_LENGTH_ERROR },
	{ "A bad key in the receive", spoil_receive_key, RC, SENDS,
	  IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR },
	{ "No receive", spoil_receive_queue, RC, SENDS | WRITE_IMM,
	  IBV_WC_RNR_RETRY_EXC_ERR, .counter = ROX_COUNTER_OUT_OF_BUFFER },
	{ "The peer is in RESET, INIT or ERR", spoil_peer_state, RC, SENDS | REMOTE,
	  IBV_WC_RETRY_EXC_ERR, .counter = ROX_COUNTER_RX_DROP_QP_STATE },
	{ "No such QP", spoil_peer_number, RC, SENDS | REMOTE,
	  IBV_WC_RETRY_EXC_ERR, .counter = ROX_COUNTER_RX_DROP_UNKNOWN_QP },

	{ "A bad remote key", spoil_rkey, UC, WRITES,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_INVALID_REQUEST },
	{ "A bad remote key, in one packet", spoil_rkey_of_one_packet, UC, WRITE_IMM,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_INVALID_REQUEST },
	{ "The peer's QP lacks the access flag", spoil_qp_access, UC, WRITES,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_INVALID_REQUEST },
	{ "Packets that do not fit the peer's path MTU", spoil_path_mtu, UC, SENDS | WRITES,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_INVALID_REQUEST },
	{ "A wrong Q_Key", spoil_qkey, UD, SENDS,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_QKEY },
	{ "A short receive", spoil_receive_length, UC | UD, SENDS,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_INVALID_REQUEST },
	{ "A bad key in the receive", spoil_receive_key, UC | UD, SENDS,
	  IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR },
	{ "No receive", spoil_receive_queue, UC | UD, SENDS | WRITE_IMM,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_OUT_OF_BUFFER },
	{ "The peer is in RESET, INIT or ERR", spoil_peer_state, UC | UD, SENDS | WRITES,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_QP_STATE },
	{ "No such QP", spoil_peer_number, UC | UD, SENDS | WRITES,
	  IBV_WC_SUCCESS, .counter = ROX_COUNTER_RX_DROP_UNKNOWN_QP },
};

#define SIZE (8 * KIB)

/* The requests around the trial's. Both are empty SENDs. */
enum { BEFORE = TRIAL_ID - 1, AFTER = TRIAL_ID + 1 };

/* What the buffers hold until something is placed. */
static __u8 sender_bytes[SIZE], receiver_bytes[SIZE];

static void post_all(const struct row *row, struct trial *trial, bool signalled)
{
	struct end *sender = trial->sender, *receiver = trial->receiver;
	struct request before, after;

	request_init(&before, sender, IBV_WR_SEND, BEFORE, 0, 0);
	request_init(&after, sender, IBV_WR_SEND, AFTER, 0, 0);
	before.wr.next = &trial->req.wr;
	trial->req.wr.next = row->sender && !trial->alone ? &after.wr : NULL;
	trial->req.wr.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
	after.wr.send_flags = trial->req.wr.send_flags;

	REQUIRE(trial->alone || !post_recv(receiver, BEFORE, 0, 0));
	REQUIRE(!trial->has_receive || (!post_recv_list(receiver, TRIAL_ID, &trial->receive, 1) &&
					!post_recv(receiver, AFTER, 0, 0)));
	REQUIRE(!submit(sender, trial->alone ? &trial->req : &before));
}

static bool sender_agrees(const struct row *row, struct trial *trial, bool signalled)
{
	struct end *sender = trial->sender;
	enum ibv_qp_state failed = sender->qp->qp_type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE;

	if (!trial->alone && !succeeds(sender, BEFORE))
		return false;
	/* An error completes whether or not it was signalled. */
	if ((row->sender || signalled) && !completes(sender, TRIAL_ID, row->sender))
		return false;
	if (!same_field("the sender's state", row->sender ? failed : IBV_QPS_RTS, state_of(sender)))
		return false;
	return !trial->req.wr.next || completes(sender, AFTER, IBV_WC_WR_FLUSH_ERR);
}

static bool receiver_agrees(const struct row *row, struct trial *trial, enum ibv_qp_state state)
{
	struct end *receiver = trial->receiver;

	if (!trial->alone && !receives(receiver, IBV_WR_SEND, BEFORE, 0))
		return false;
	if (row->event && !raises(receiver->port, row->event, receiver->qp))
		return false;
	if (row->receive || row->event) {
		state = IBV_QPS_ERR;
		if (!completes(receiver, TRIAL_ID, row->receive ?: IBV_WC_WR_FLUSH_ERR) ||
		    !completes(receiver, AFTER, IBV_WC_WR_FLUSH_ERR))
			return false;
	}
	return same_field("the receiver's state", state, state_of(receiver));
}

static bool nothing_else_happened(struct trial *trial)
{
	struct end *sender = trial->sender, *receiver = trial->receiver;
	size_t placed = trial->may_place, fetched = trial->may_fetch;

	return cq_is_empty(sender) && cq_is_empty(receiver) && raised_nothing(sender->port) &&
	       raised_nothing(receiver->port) &&
	       same_bytes(sender_bytes + fetched, sender->buf + fetched, SIZE - fetched) &&
	       same_bytes(receiver_bytes + placed, receiver->buf + placed, SIZE - placed);
}

/* An unreliable QP goes on, and the next message finds the receive that was not used. */
static bool goes_on(const struct row *row, struct trial *trial)
{
	struct end *sender = trial->sender;
	__u32 len = trial->receive.length < SIZE / 64 ? trial->receive.length : SIZE / 64;

	if (sender->qp->qp_type == IBV_QPT_RC || row->receive || !trial->has_receive)
		return true;
	REQUIRE(!row->sender || !set_state(sender, IBV_QPS_RTS));
	REQUIRE(!post(sender, IBV_WR_SEND, AFTER, 0, len));
	return succeeds(sender, AFTER) &&
	       receives(trial->receiver, IBV_WR_SEND, TRIAL_ID, len) &&
	       same_bytes(sender_bytes, trial->receiver->buf, len);
}

/* The counter of the sender's port for that status. */
static enum rox_counter sender_counter(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return ROX_COUNTER_REQ_REMOTE_ACCESS_ERRORS;
	case IBV_WC_REM_INV_REQ_ERR:
		return ROX_COUNTER_REQ_REMOTE_INVALID_REQUEST;
	case IBV_WC_RETRY_EXC_ERR:
		return ROX_COUNTER_REQ_TRANSPORT_RETRIES_EXCEEDED;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return ROX_COUNTER_REQ_RNR_RETRIES_EXCEEDED;
	default:
		return ROX_COUNTER_REQ_CQE_ERROR;
	}
}

static bool holds(const struct row *row, struct trial *trial, bool signalled)
{
	struct port *from = trial->sender->port, *to = trial->receiver->port;
	enum rox_counter counter = sender_counter(row->sender);
	enum ibv_qp_state state = state_of(trial->receiver);
	__u64 errors = counted(from, counter) + !!row->sender;
	__u64 drops = counted(to, row->counter) + 1;

	memcpy(trial->sender->buf, sender_bytes, SIZE);
	memcpy(trial->receiver->buf, receiver_bytes, SIZE);
	post_all(row, trial, signalled);
	errors += counter == ROX_COUNTER_REQ_CQE_ERROR && trial->req.wr.next;

	return sender_agrees(row, trial, signalled) && counts(from, counter, errors) &&
	       (!row->counter || counts(to, row->counter, drops)) &&
	       receiver_agrees(row, trial, state) && nothing_else_happened(trial) &&
	       goes_on(row, trial);
}

static bool holds_every_way(const struct row *row, struct pair *pair, enum ibv_wr_opcode opcode,
			    bool signalled)
{
	struct trial trial;

	for (int way = 0;; way++) {
		bool spoilt, held;

		trial_begin(&trial, pair, opcode);
		spoilt = row->spoil(&trial, way);
		held = spoilt && holds(row, &trial, signalled);
		trial_end(&trial);
		if (!spoilt)
			return way > 0;
		if (!held) {
			note("in \"%s\", way %d, with opcode %d", row->cause, way, opcode);
			return false;
		}
	}
}

FIXTURE(table) {
	struct port *a, *b;
};

FIXTURE_VARIANT(table) {
	enum path path;
	bool signalled;
};

FIXTURE_VARIANT_ADD(table, same_device_signalled) { PATH_SAME_DEVICE, true };
FIXTURE_VARIANT_ADD(table, same_device_unsignalled) { PATH_SAME_DEVICE, false };
FIXTURE_VARIANT_ADD(table, udp_signalled) { PATH_UDP, true };
FIXTURE_VARIANT_ADD(table, udp_unsignalled) { PATH_UDP, false };

FIXTURE_SETUP(table)
{
	fill_random(sender_bytes, SIZE, 1);
	fill_random(receiver_bytes, SIZE, 2);
	path_open(variant->path, &self->a, &self->b);
}

FIXTURE_TEARDOWN(table)
{
	port_close(self->a);
	port_close(self->b);
}

static bool table_holds(FIXTURE_DATA(table) * self, enum ibv_qp_type type, bool signalled)
{
	/* No time-out may add a packet, however slow the machine. */
	const struct options *options = OPTIONS(.type = type, .every_operation = true,
						.size = SIZE, .depth = 4, .timeout = 24);
	struct pair *pair = pair_create(self->a, self->b, options);
	bool held = true;

	for_each(row, rows) {
		unsigned int has = transport_has[type];
		unsigned int ops = row->operations ? row->operations & has : ANY & ~has;

		if (!(row->transports & _BITUL(type)))
			continue;
		REQUIRE(ops);
		for (int opcode = 0; ops >> opcode; opcode++)
			if (ops >> opcode & 1)
				held &= holds_every_way(row, pair, opcode, signalled);
	}
	pair_destroy(pair);
	return held;
}

TEST_F(table, rc)
{
	EXPECT_TRUE(table_holds(self, IBV_QPT_RC, variant->signalled));
}

TEST_F(table, uc)
{
	EXPECT_TRUE(table_holds(self, IBV_QPT_UC, variant->signalled));
}

TEST_F(table, ud)
{
	EXPECT_TRUE(table_holds(self, IBV_QPT_UD, variant->signalled));
}

TEST_MAIN(bed_create)
