// SPDX-License-Identifier: GPL-2.0
/* Completion counters. */
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <linux/seccomp.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "lib/harness.h"
#include "lib/operations.h"

/* The bits of enum ibv_qp_attach_comp_cntr_op. */
enum { SEND, RECV, READ, REMOTE_READ, WRITE, REMOTE_WRITE, OPS };

#define ALL_OPS ((1 << OPS) - 1)
#define WRS IBV_COMP_CNTR_TYPE_WRS
#define BYTES IBV_COMP_CNTR_TYPE_BYTES

static struct ibv_comp_cntr *try_create(struct port *port, __u32 comp_mask, int type, __u32 flags)
{
	struct ibv_comp_cntr_init_attr attr = { comp_mask, type, flags };

	return ibv_create_comp_cntr(port->ctx, &attr);
}

static struct ibv_comp_cntr *create(struct port *port, enum ibv_comp_cntr_type type)
{
	struct ibv_comp_cntr *cntr = try_create(port, 0, type, 0);

	REQUIRE(cntr);
	return cntr;
}

static int attach(struct end *end, struct ibv_comp_cntr *cntr, __u32 op_mask)
{
	struct ibv_qp_attach_comp_cntr_attr attr = { .op_mask = op_mask };

	return ibv_qp_attach_comp_cntr(end->qp, cntr, &attr);
}

static __u64 completions(struct ibv_comp_cntr *cntr)
{
	uint64_t value;

	REQUIRE(!ibv_read_comp_cntr(cntr, &value));
	return value;
}

static __u64 errors(struct ibv_comp_cntr *cntr)
{
	uint64_t value;

	REQUIRE(!ibv_read_err_comp_cntr(cntr, &value));
	return value;
}

/* A counter for each operation of one end, and what each should read. */
struct tally {
	struct ibv_comp_cntr *cntrs[OPS];
	__u64 completions[OPS], errors[OPS];
};

static bool adds_up(const struct tally *tally)
{
	for (int op = 0; op < OPS; op++) {
		struct ibv_comp_cntr *cntr = tally->cntrs[op];

		/* Nothing tells the target when a READ, or an unreliable WRITE, is over. */
		if (op == REMOTE_READ || op == REMOTE_WRITE)
			WAIT_FOR(completions(cntr) >= tally->completions[op] &&
				 errors(cntr) >= tally->errors[op]);
		if (!same_field(format("sum %d", op), tally->completions[op], completions(cntr)) ||
		    !same_field(format("errors %d", op), tally->errors[op], errors(cntr)))
			return false;
	}
	return true;
}

FIXTURE(traffic) {
	struct port *port_a, *port_b;
	struct end *a, *b;
	struct tally at_a, at_b;
};

FIXTURE_VARIANT(traffic) {
	enum path path;
};

FIXTURE_VARIANT_ADD(traffic, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(traffic, udp) { PATH_UDP };

FIXTURE_SETUP(traffic)
{
	path_open(variant->path, &self->port_a, &self->port_b);
}

FIXTURE_TEARDOWN(traffic)
{
	port_close(self->port_a);
	port_close(self->port_b);
}

static void watch(struct end *end, struct tally *tally, enum ibv_comp_cntr_type type)
{
	*tally = (struct tally){};
	for (int op = 0; op < OPS; op++) {
		tally->cntrs[op] = create(end->port, type);
		REQUIRE(!attach(end, tally->cntrs[op], 1 << op));
	}
	end_advance(end, IBV_QPS_RTS);
}

static void connect_counted(FIXTURE_DATA(traffic) * self, enum ibv_comp_cntr_type type,
			    const struct options *options)
{
	struct pair *pair = pair_create(self->port_a, self->port_b, options);

	self->a = &pair->a;
	self->b = &pair->b;
	watch(self->a, &self->at_a, type);
	watch(self->b, &self->at_b, type);
}

static void expect(FIXTURE_DATA(traffic) * self, const struct operation *op, bool bytes, __u32 len)
{
	__u64 *at_a = self->at_a.completions, *at_b = self->at_b.completions;
	__u64 amount = bytes ? len : 1;

	if (op_is_send(op->opcode)) {
		at_a[SEND] += amount;
		at_b[RECV] += amount + (bytes && op->type == IBV_QPT_UD ? GRH_SIZE : 0);
	} else if (op->opcode == IBV_WR_RDMA_READ) {
		at_a[READ] += amount;
		at_b[REMOTE_READ] += amount;
	} else if (op->opcode == IBV_WR_RDMA_WRITE || op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		at_a[WRITE] += amount;
		at_b[REMOTE_WRITE] += amount;
		at_b[RECV] += !bytes && op_takes_receive(op->opcode);
	}
}

TEST_F(traffic, each_operation_counts_where_it_should)
{
	static const enum ibv_comp_cntr_type types[] = { WRS, BYTES };
	static const __u32 lengths[] = { 0, 5 * MTU + 1 };

	for_each(type, types) {
		enum ibv_qp_type connected = 0;

		for_each(op, operations) {
			if (connected != op->type)
				connect_counted(self, *type,
						OPTIONS(.type = op->type, .every_operation = true,
							.size = 8 * MTU));
			connected = op->type;
			for_each(length, lengths) {
				__u32 len = op_length(op, *length);

				ASSERT_TRUE(transfers(self->a, op->opcode, 0, len));
				expect(self, op, *type == BYTES, len);
				ASSERT_TRUE(adds_up(&self->at_a) && adds_up(&self->at_b))
					TH_LOG("opcode %d of QP type %d", op->opcode, op->type);
			}
		}
	}
}

static int post_unsignalled(struct end *end, enum ibv_wr_opcode opcode, __u32 len)
{
	struct request req;

	request_init(&req, end, opcode, 0, 0, len);
	req.wr.send_flags = 0;
	return submit(end, &req);
}

/* Spins, to look at the data as soon after the count as it can. */
static bool reaches(struct ibv_comp_cntr *cntr, __u64 count)
{
	__u64 deadline = now_ns(CLOCK_MONOTONIC) + PATIENCE_NS;

	for (int spins = 1; completions(cntr) < count; spins++)
		if (spins % 4096 == 0 && now_ns(CLOCK_MONOTONIC) > deadline)
			break;
	return same_field("the count", count, completions(cntr));
}

/* Each message takes several runs, so the device is still at work when the post returns. */
TEST_F(traffic, counts_alone_say_that_data_is_in_place)
{
	const __u32 len = 2 * MIB;
	struct end *a, *b;

	connect_counted(self, WRS, OPTIONS(.size = len, .depth = 1, .mtu = IBV_MTU_4096));
	a = self->a;
	b = self->b;
	for (int round = 1; round <= 2; round++) {
		a->buf[len - 1] = round;
		ASSERT_EQ(0, post_unsignalled(a, IBV_WR_RDMA_WRITE, len));
		ASSERT_TRUE(reaches(self->at_b.cntrs[REMOTE_WRITE], round));
		ASSERT_EQ(round, b->buf[len - 1]);
		/* The queue holds one request, so the next post needs this one's place. */
		ASSERT_TRUE(reaches(self->at_a.cntrs[WRITE], round));

		b->buf[len - 1] = 10 + round;
		ASSERT_EQ(0, post_unsignalled(a, IBV_WR_RDMA_READ, len));
		ASSERT_TRUE(reaches(self->at_b.cntrs[REMOTE_READ], round));
		/* A response that is read later would bring this, as a lost one rightly does. */
		if (variant->path == PATH_SAME_DEVICE)
			b->buf[len - 1] = 0;
		ASSERT_TRUE(reaches(self->at_a.cntrs[READ], round));
		ASSERT_EQ(10 + round, a->buf[len - 1]);
	}
	EXPECT_TRUE(cq_is_empty(a) && cq_is_empty(b));
}

static int post_with_bad_key(struct end *end, enum ibv_wr_opcode opcode)
{
	struct request req;

	request_init(&req, end, opcode, 1, 0, 3 * MTU);
	req.wr.wr.rdma.rkey ^= 1;
	return submit(end, &req);
}

TEST_F(traffic, refusals_and_flushes_are_errors)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		int local, remote;
	} cases[] = {
		{ IBV_WR_RDMA_WRITE, WRITE, REMOTE_WRITE },
		{ IBV_WR_RDMA_READ, READ, REMOTE_READ },
	};

	for_each(it, cases) {
		connect_counted(self, BYTES, OPTIONS());
		ASSERT_EQ(0, post_recv(self->b, 3, 0, 8));
		ASSERT_EQ(0, post_with_bad_key(self->a, it->opcode));
		ASSERT_TRUE(completes(self->a, 1, IBV_WC_REM_ACCESS_ERR));
		ASSERT_EQ(0, post_unsignalled(self->a, IBV_WR_SEND, 8));
		ASSERT_TRUE(completes(self->a, 0, IBV_WC_WR_FLUSH_ERR));
		ASSERT_TRUE(completes(self->b, 3, IBV_WC_WR_FLUSH_ERR));

		self->at_a.errors[it->local] = 1;
		self->at_a.errors[SEND] = 1;
		self->at_b.errors[it->remote] = 1;
		self->at_b.errors[RECV] = 1;
		EXPECT_TRUE(adds_up(&self->at_a) && adds_up(&self->at_b));
	}
}

TEST_F(traffic, refused_unreliable_write_is_one_error)
{
	connect_counted(self, WRS, OPTIONS(.type = IBV_QPT_UC));
	ASSERT_EQ(0, post_with_bad_key(self->a, IBV_WR_RDMA_WRITE));
	ASSERT_TRUE(succeeds(self->a, 1));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));

	self->at_b.errors[REMOTE_WRITE] = 1;
	self->at_b.completions[RECV] = 1;
	EXPECT_TRUE(adds_up(&self->at_b));
}

TEST_F(traffic, one_counter_sums_qps_and_survives_their_reset)
{
	struct ibv_srq *srq = shared_queue(self->port_b, 4, 1);
	struct ibv_comp_cntr *cntr = create(self->port_b, WRS);

	for (int i = 0; i < 2; i++) {
		struct pair *pair = pair_create(self->port_a, self->port_b, OPTIONS(.srq = srq));

		ASSERT_EQ(0, attach(&pair->b, cntr, 1 << RECV | 1 << SEND));
		for (int connection = 0; connection < 2; connection++) {
			ends_reconnect(&pair->a, &pair->b);
			ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 8));
			ASSERT_TRUE(transfers(&pair->b, IBV_WR_SEND, 0, 8));
			ASSERT_TRUE(transfers(&pair->b, IBV_WR_RDMA_WRITE, 0, 8));
		}
	}
	EXPECT_EQ(8, completions(cntr));
}

FIXTURE(counter) {
	struct port *port;
	struct ibv_comp_cntr *cntr;
	struct end *end;
};

FIXTURE_SETUP(counter)
{
	self->port = port_open(DEVICE_A, host_a.addr);
	self->cntr = create(self->port, WRS);
	self->end = &pair_create(self->port, self->port, OPTIONS(.size = MTU))->a;
}

FIXTURE_TEARDOWN(counter)
{
	port_close(self->port);
}

TEST_F(counter, values_are_set_increased_and_wrap)
{
	struct ibv_comp_cntr *cntr = self->cntr;
	struct ibv_comp_cntr_caps caps;

	ASSERT_EQ(0, ibv_query_comp_cntr_caps(self->port->ctx, &caps));
	EXPECT_EQ(ALL_OPS, caps.supported_qp_attach_ops);
	EXPECT_EQ(UINT64_MAX, caps.max_value);
	EXPECT_EQ(0, completions(cntr) | errors(cntr));

	ASSERT_EQ(0, ibv_set_comp_cntr(cntr, caps.max_value));
	ASSERT_EQ(0, ibv_set_err_comp_cntr(cntr, 7));
	ASSERT_EQ(0, ibv_inc_err_comp_cntr(cntr, 1ULL << 40));
	EXPECT_EQ(caps.max_value, completions(cntr));
	ASSERT_EQ(0, ibv_inc_comp_cntr(cntr, 1));
	EXPECT_EQ(0, completions(cntr));
	EXPECT_EQ((1ULL << 40) + 7, errors(cntr));
}

TEST_F(counter, reading_makes_no_system_call)
{
	int status;

	ASSERT_EQ(0, ibv_set_comp_cntr(self->cntr, 40) || ibv_set_err_comp_cntr(self->cntr, 2));
	if (!fork()) {
		REQUIRE(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
		syscall(SYS_exit, completions(self->cntr) + errors(self->cntr));
	}
	ASSERT_LT(0, wait(&status));
	EXPECT_EQ(W_EXITCODE(42, 0), status);
}

#define INCREMENTS 2000

static void *increase(void *cntr)
{
	for (int i = 0; i < INCREMENTS; i++)
		REQUIRE(!ibv_inc_comp_cntr(cntr, 1));
	return NULL;
}

TEST_F(counter, threads_increase_it_at_once)
{
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, increase, self->cntr));
	increase(self->cntr);
	ASSERT_EQ(0, pthread_join(thread, NULL));
	EXPECT_EQ(2 * INCREMENTS, completions(self->cntr));
}

TEST_F(counter, bad_attributes)
{
	struct ibv_qp_attach_comp_cntr_attr masked = { .comp_mask = 1, .op_mask = 1 << SEND };
	struct ibv_comp_cntr *foreign = create(port_open(DEVICE_A, host_a.addr), WRS);

	EXPECT_EQ(EINVAL, ERRNO_OF(try_create(self->port, 1, WRS, 0)));
	EXPECT_EQ(EINVAL, ERRNO_OF(try_create(self->port, 0, WRS, 1)));
	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(try_create(self->port, 0, BYTES + 1, 0)));

	EXPECT_EQ(EINVAL, ibv_qp_attach_comp_cntr(self->end->qp, self->cntr, &masked));
	EXPECT_EQ(EINVAL, attach(self->end, self->cntr, 0));
	EXPECT_EQ(EINVAL, attach(self->end, foreign, 1 << SEND));
	EXPECT_EQ(EOPNOTSUPP, attach(self->end, self->cntr, 1 << OPS | 1 << SEND));
	EXPECT_EQ(0, ibv_destroy_comp_cntr(self->cntr));
}

TEST_F(counter, attaches_before_traffic_and_until_the_qp_goes)
{
	struct ibv_comp_cntr *other = create(self->port, WRS);
	struct end *end = self->end;

	EXPECT_EQ(0, attach(end, self->cntr, 1 << SEND));
	end_advance(end, IBV_QPS_INIT);
	EXPECT_EQ(0, attach(end, self->cntr, 1 << RECV));
	EXPECT_EQ(EBUSY, attach(end, other, 1 << RECV | 1 << READ));
	end_advance(end, IBV_QPS_RTR);
	EXPECT_EQ(EINVAL, attach(end, other, 1 << READ));
	ASSERT_EQ(0, set_state(end, IBV_QPS_ERR));
	EXPECT_EQ(EINVAL, attach(end, other, 1 << READ));

	EXPECT_EQ(0, ibv_destroy_comp_cntr(other));
	EXPECT_EQ(EBUSY, ibv_destroy_comp_cntr(self->cntr));
	end_destroy(end);
	EXPECT_EQ(0, ibv_destroy_comp_cntr(self->cntr));
}

#define ATTR(id, length, value) { id, length, UVERBS_ATTR_F_MANDATORY, .data = (uintptr_t)(value) }

static int command(struct port *port, int method, const struct ib_uverbs_attr *attrs, int count)
{
	struct ib_uverbs_ioctl_hdr *cmd = calloc(1, sizeof(*cmd) + count * sizeof(*attrs));
	int err;

	cmd->length = sizeof(*cmd) + count * sizeof(*attrs);
	cmd->object_id = UVERBS_OBJECT_COMP_CNTR;
	cmd->method_id = method;
	cmd->num_attrs = count;
	cmd->driver_id = ROX_DRIVER_ID;
	memcpy(cmd->attrs, attrs, count * sizeof(*attrs));
	err = ioctl(port->ctx->cmd_fd, RDMA_VERBS_IOCTL, cmd) ? errno : 0;
	free(cmd);
	return err;
}

static int raw_create(struct port *port, const void *input, __u16 length,
		      struct rox_create_comp_cntr_resp *resp)
{
	const struct ib_uverbs_attr attrs[] = {
		ATTR(UVERBS_ATTR_CREATE_COMP_CNTR_HANDLE, 0, 0),
		ATTR(UVERBS_ATTR_UHW_OUT, sizeof(*resp), resp),
		ATTR(UVERBS_ATTR_UHW_IN, length, input),
	};

	return command(port, UVERBS_METHOD_COMP_CNTR_CREATE, attrs, input ? 3 : resp ? 2 : 1);
}

static int raw_read(FIXTURE_DATA(counter) * self, int entry, __u64 *value)
{
	const struct ib_uverbs_attr attrs[] = {
		ATTR(UVERBS_ATTR_READ_COMP_CNTR_HANDLE, 0, self->cntr->handle),
		ATTR(UVERBS_ATTR_READ_COMP_CNTR_ENTRY, 8, entry),
		ATTR(UVERBS_ATTR_READ_COMP_CNTR_RESP_VALUE, 8, value),
	};

	return command(self->port, UVERBS_METHOD_COMP_CNTR_READ, attrs, ARRAY_SIZE(attrs));
}

static int raw_modify(FIXTURE_DATA(counter) * self, int entry, int how)
{
	const struct ib_uverbs_attr attrs[] = {
		ATTR(UVERBS_ATTR_MODIFY_COMP_CNTR_HANDLE, 0, self->cntr->handle),
		ATTR(UVERBS_ATTR_MODIFY_COMP_CNTR_ENTRY, 8, entry),
		ATTR(UVERBS_ATTR_MODIFY_COMP_CNTR_OP, 8, how),
		ATTR(UVERBS_ATTR_MODIFY_COMP_CNTR_VALUE, 8, 5),
	};

	return command(self->port, UVERBS_METHOD_COMP_CNTR_MODIFY, attrs, ARRAY_SIZE(attrs));
}

TEST_F(counter, commands_check_their_input)
{
	struct rox_create_comp_cntr_resp resp;
	__u32 input[6] = {};
	__u64 value;

	ASSERT_EQ(0, ibv_set_comp_cntr(self->cntr, 3));
	EXPECT_EQ(0, raw_modify(self, IB_UVERBS_COMP_CNTR_ENTRY_ERR, 0));
	EXPECT_EQ(EINVAL, raw_modify(self, 2, 0));
	EXPECT_EQ(EINVAL, raw_modify(self, 0, 2));
	EXPECT_EQ(EINVAL, raw_read(self, 2, &value));
	ASSERT_EQ(0, raw_read(self, IB_UVERBS_COMP_CNTR_ENTRY_COMP, &value));
	EXPECT_EQ(3, value);
	ASSERT_EQ(0, raw_read(self, IB_UVERBS_COMP_CNTR_ENTRY_ERR, &value));
	EXPECT_EQ(5, value);

	for_each(word, input) {
		*word = 2;
		EXPECT_EQ(EOPNOTSUPP, raw_create(self->port, input, sizeof(input), &resp));
		*word = 0;
	}
	ASSERT_EQ(0, raw_create(self->port, input, sizeof(input), &resp));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, resp.mapping.length, PROT_READ | PROT_WRITE, MAP_SHARED,
				   self->port->ctx->cmd_fd, resp.mapping.offset));
	EXPECT_EQ(EINVAL, errno);
}

/* Bare commands are quicker, because nothing is mapped. */
TEST_F(counter, one_too_many_is_refused)
{
	struct ibv_comp_cntr_caps caps;
	int count = 1, err = 0;

	ASSERT_EQ(0, ibv_query_comp_cntr_caps(self->port->ctx, &caps));
	while (count <= caps.max_counters && !err) {
		err = raw_create(self->port, NULL, 0, NULL);
		count += !err;
	}
	EXPECT_EQ(ENOMEM, err);
	ASSERT_EQ(caps.max_counters, count);
	ASSERT_EQ(0, ibv_destroy_comp_cntr(self->cntr));
	EXPECT_EQ(0, raw_create(self->port, NULL, 0, NULL));
}

TEST(removal_of_the_device)
{
	struct ibv_comp_cntr *cntr;
	struct port *port;
	uint64_t value;
	struct end end;

	run_ip("link add spare up type dummy\naddress add 198.51.100.1/24 dev spare");
	ASSERT_EQ(0, link_add(PREFIX "spare", "rox", "spare"));
	port = port_open(PREFIX "spare", "198.51.100.1");
	cntr = create(port, WRS);
	end_create(&end, port, OPTIONS(.size = MTU));
	ASSERT_EQ(0, attach(&end, cntr, ALL_OPS));

	ASSERT_EQ(0, link_delete(PREFIX "spare"));
	EXPECT_EQ(EIO, ibv_read_comp_cntr(cntr, &value));
	EXPECT_EQ(EIO, ibv_read_err_comp_cntr(cntr, &value));
	EXPECT_EQ(EIO, ibv_inc_comp_cntr(cntr, 1));
	EXPECT_EQ(0, ibv_destroy_comp_cntr(cntr));
}

TEST_MAIN(bed_create, "CONFIG_SECCOMP")
