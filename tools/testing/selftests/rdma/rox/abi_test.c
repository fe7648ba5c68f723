// SPDX-License-Identifier: GPL-2.0
/* What programs already built depend on. These numbers can be added to, but never changed. */
#include <dlfcn.h>
#include <fcntl.h>

#include <infiniband/roxdv.h>

#include "lib/harness.h"
#include "lib/ring.h"

#define AT(type, field, offset, size) do {			\
	struct type whole;					\
	__auto_type part = &whole.field;			\
								\
	EXPECT_EQ(offset, (char *)part - (char *)&whole);	\
	EXPECT_EQ(size, sizeof(*part));				\
} while (0)

TEST(context_layout)
{
	AT(rox_mapping, offset, 0, 8);
	AT(rox_mapping, length, 8, 8);

	AT(rox_alloc_ucontext_resp, comp_mask, 0, 8);
	AT(rox_alloc_ucontext_resp, clock, 8, 16);
	AT(rox_alloc_ucontext_resp, counters, 24, 16);
	AT(rox_alloc_ucontext_resp, raw_offset_ns, 40, 8);
	AT(rox_alloc_ucontext_resp, counter_count, 48, 4);
	AT(rox_alloc_ucontext_resp, counter_desc_size, 52, 4);
	AT(rox_alloc_ucontext_resp, qp_caps, 56, 4);

	AT(rox_clock_page, info, 0, 56);
	AT(rox_clock_page, base_ns, 56, 8);
	AT(rox_clock_page, start, 64, 8);
	AT(rox_clock_page, khz, 72, 4);
	AT(rox_clock_page, flags, 76, 4);

	AT(rox_counter_desc, counter, 0, 2);
	AT(rox_counter_desc, scope, 2, 1);
	AT(rox_counter_desc, unit, 3, 1);
	AT(rox_counter_desc, name, 8, 56);
}

TEST(ring_layout)
{
	AT(rox_ring_header, producer, 0, 4);
	AT(rox_ring_header, consumer, 64, 4);
	AT(rox_ring_header, flags, 128, 4);

	AT(rox_ring_desc, header_offset, 0, 8);
	AT(rox_ring_desc, entries_offset, 8, 8);
	AT(rox_ring_desc, entry_count, 16, 4);
	AT(rox_ring_desc, entry_size, 20, 4);

	AT(rox_create_qp_resp, mapping, 8, 16);
	AT(rox_create_qp_resp, sq, 24, 24);
	AT(rox_create_qp_resp, rq, 48, 24);
	AT(rox_create_qp_resp, caps, 72, 4);

	AT(rox_create_cq_resp, mapping, 8, 16);
	AT(rox_create_cq_resp, ring, 24, 24);
}

TEST(entry_layout)
{
	EXPECT_EQ(16, sizeof(struct rox_sge));
	AT(rox_sge, addr, 0, 8);
	AT(rox_sge, length, 8, 4);
	AT(rox_sge, lkey, 12, 4);

	EXPECT_EQ(64, sizeof(struct rox_send_wqe));
	AT(rox_send_wqe, wr_id, 0, 8);
	AT(rox_send_wqe, opcode, 8, 1);
	AT(rox_send_wqe, flags, 9, 1);
	AT(rox_send_wqe, count, 10, 2);
	AT(rox_send_wqe, imm_data, 12, 4);
	AT(rox_send_wqe, remote_addr, 16, 8);
	AT(rox_send_wqe, rkey, 24, 4);

	EXPECT_EQ(16, sizeof(struct rox_recv_wqe));
	AT(rox_recv_wqe, wr_id, 0, 8);
	AT(rox_recv_wqe, num_sge, 8, 4);

	EXPECT_EQ(64, sizeof(struct rox_cqe));
	AT(rox_cqe, wr_id, 0, 8);
	AT(rox_cqe, timestamp, 8, 8);
	AT(rox_cqe, byte_len, 16, 4);
	AT(rox_cqe, ex, 20, 4);
	AT(rox_cqe, qp_num, 24, 4);
	AT(rox_cqe, src_qp, 28, 4);
	AT(rox_cqe, opcode, 32, 1);
	AT(rox_cqe, status, 33, 1);
	AT(rox_cqe, port_num, 34, 1);
}

TEST(comp_cntr_layout)
{
	AT(rox_create_comp_cntr, comp_mask, 0, 8);
	AT(rox_create_comp_cntr, unit, 8, 4);

	AT(rox_create_comp_cntr_resp, mapping, 8, 16);
	AT(rox_create_comp_cntr_resp, values_offset, 24, 8);

	AT(rox_comp_cntr_values, completions, 0, 8);
	AT(rox_comp_cntr_values, errors, 8, 8);
	AT(rox_comp_cntr_values, flags, 16, 4);

	EXPECT_EQ(0, ROX_COMP_CNTR_REQUESTS);
	EXPECT_EQ(1, ROX_COMP_CNTR_BYTES);
	EXPECT_EQ(1, ROX_COMP_CNTR_GONE);
}

TEST(constants)
{
	EXPECT_EQ(1, ROX_ABI_VERSION);
	EXPECT_EQ(1, ROX_QP_CAP_WRITE_IMM);
	EXPECT_EQ(1, ROX_CLOCK_GONE);

	EXPECT_EQ(1, ROX_RING_NEED_DOORBELL);
	EXPECT_EQ(2, ROX_RING_CLOSED);
	EXPECT_EQ(4, ROX_RING_GONE);
	EXPECT_EQ(8, ROX_RING_OVERRUN);

	EXPECT_EQ(1, ROX_SEND_FENCE);
	EXPECT_EQ(2, ROX_SEND_SIGNALED);
	EXPECT_EQ(4, ROX_SEND_SOLICITED);
	EXPECT_EQ(8, ROX_SEND_INLINE);

	EXPECT_EQ(1, ROX_CQE_SEND);
	EXPECT_EQ(2, ROX_CQE_SEND_IMM);
	EXPECT_EQ(3, ROX_CQE_WRITE);
	EXPECT_EQ(4, ROX_CQE_WRITE_IMM);
	EXPECT_EQ(128, ROX_CQE_RECV);
	EXPECT_EQ(129, ROX_CQE_RECV_IMM);
	EXPECT_EQ(130, ROX_CQE_RECV_INV);
	EXPECT_EQ(131, ROX_CQE_RECV_WRITE_IMM);

	EXPECT_EQ(56, ROX_ITEM_SCOPE_SHIFT);
	EXPECT_EQ(16, ROX_ITEM_OBJECT_SHIFT);
	EXPECT_EQ(0, ROX_SCOPE_PORT);
	EXPECT_EQ(1, ROX_SCOPE_QP);

	EXPECT_EQ(0, ROX_UNIT_PACKETS);
	EXPECT_EQ(1, ROX_UNIT_BYTES);
	EXPECT_EQ(2, ROX_UNIT_MESSAGES);
	EXPECT_EQ(3, ROX_UNIT_EVENTS);
}

TEST(symbol_version)
{
	EXPECT_NE(NULL, dlvsym(RTLD_DEFAULT, "ibv_read_counters_ex", "IBVERBS_1.19"));
}

#define COUNTER(name) { ROX_COUNTER_##name, #name }

/* Each one's place here is its number. */
static const struct {
	enum rox_counter number;
	const char *identifier;
} counters[] = {
	COUNTER(TX_PKTS),
	COUNTER(RX_PKTS),
	COUNTER(TX_BYTES),
	COUNTER(RX_BYTES),
	COUNTER(RX_WRITE_IMM_REQUESTS),
	COUNTER(RX_WRITE_REQUESTS),
	COUNTER(RX_SEND_REQUESTS),
	COUNTER(TX_SAME_DEVICE_PKTS),
	COUNTER(TX_RETRANSMITTED_PKTS),
	COUNTER(DUPLICATE_REQUEST),
	COUNTER(OUT_OF_SEQUENCE),
	COUNTER(OUT_OF_BUFFER),
	COUNTER(PACKET_SEQ_ERR),
	COUNTER(RNR_NAK_RETRY_ERR),
	COUNTER(LOCAL_ACK_TIMEOUT_ERR),
	COUNTER(REQ_CQE_ERROR),
	COUNTER(REQ_CQE_FLUSH_ERROR),
	COUNTER(REQ_REMOTE_ACCESS_ERRORS),
	COUNTER(REQ_REMOTE_INVALID_REQUEST),
	COUNTER(REQ_TRANSPORT_RETRIES_EXCEEDED),
	COUNTER(REQ_RNR_RETRIES_EXCEEDED),
	COUNTER(RESP_CQE_ERROR),
	COUNTER(RESP_CQE_FLUSH_ERROR),
	COUNTER(RESP_REMOTE_ACCESS_ERRORS),
	COUNTER(RESP_LOCAL_LENGTH_ERROR),
	COUNTER(RX_ICRC_ENCAPSULATED),
	COUNTER(RX_DROP_MALFORMED),
	COUNTER(RX_DROP_UNKNOWN_QP),
	COUNTER(RX_DROP_QP_STATE),
	COUNTER(RX_DROP_ADDRESS),
	COUNTER(RX_DROP_PKEY),
	COUNTER(RX_DROP_OPCODE),
	COUNTER(RX_DROP_UNEXPECTED_ACK),
	COUNTER(RX_DROP_BACKLOG),
	COUNTER(TX_DROP_NO_ROUTE),
	COUNTER(TX_DROP_NO_MEMORY),
	COUNTER(TX_DROP_STACK),
	COUNTER(CQ_DROP_OVERRUN),
	COUNTER(RX_READ_REQUESTS),
	COUNTER(RX_ATOMIC_REQUESTS),
	COUNTER(RX_FLUSH_REQUESTS),
	COUNTER(IMPLIED_NAK_SEQ_ERR),
	COUNTER(TX_MULTICAST_PKTS),
	COUNTER(RX_MULTICAST_PKTS),
	COUNTER(RX_DROP_QKEY),
	COUNTER(RX_DROP_INVALID_REQUEST),
	COUNTER(PAGE_FAULTS),
	COUNTER(ROCE_ADP_RETRANS),
	COUNTER(TX_NAK_SEQUENCE),
	COUNTER(TX_NAK_RNR),
	COUNTER(TX_NAK_INVALID_REQUEST),
	COUNTER(TX_NAK_REMOTE_ACCESS),
	COUNTER(TX_NAK_REMOTE_OPERATION),
	COUNTER(RX_NAK_SEQUENCE),
	COUNTER(RX_NAK_RNR),
	COUNTER(RX_NAK_INVALID_REQUEST),
	COUNTER(RX_NAK_REMOTE_ACCESS),
	COUNTER(RX_NAK_REMOTE_OPERATION),
	COUNTER(TX_DROP_FAULT),
	COUNTER(RX_DROP_FAULT),
	COUNTER(FAULT_DUPLICATED_PKTS),
	COUNTER(FAULT_DELAYED_PKTS),
	COUNTER(FAULT_CORRUPTED_PKTS),
	COUNTER(FAULT_EVENTS),
};

FIXTURE(device) {
	struct ibv_context *ctx;
};

FIXTURE_SETUP(device)
{
	self->ctx = open_device(DEVICE_A);
}

FIXTURE_TEARDOWN(device)
{
	EXPECT_EQ(0, ibv_close_device(self->ctx));
}

static const char *counter_name(int number)
{
	char *name = (char *)format("%s", counters[number].identifier);

	for (char *letter = name; *letter; letter++)
		*letter = tolower(*letter);
	return name;
}

static bool lists_qp_item(struct ibv_context *ctx, __u32 index, __u16 counter, const char *name)
{
	struct roxdv_counter_item item = {};

	roxdv_query_counter_item(ctx, index, &item, sizeof(item));
	if (item.item == (1ULL << 56 | counter) && item.counter == counter && !item.port_num &&
	    item.scope == ROXDV_SCOPE_QP && !strcmp(name, item.name))
		return true;
	note("entry %u is %s, with counter %u, and not %s", index, item.name, item.counter, name);
	return false;
}

TEST(items_of_qps_have_fixed_numbers)
{
	EXPECT_EQ(0x0100001234560003ULL, roxdv_qp_item(0x123456, 3));
	EXPECT_EQ(0x0100020000010003ULL, roxdv_gsi_item(3, 3));
	EXPECT_EQ(256, roxdv_latency_limit_ns(0));
	EXPECT_EQ(640, roxdv_latency_limit_ns(5));
	EXPECT_EQ(3221225472ULL, roxdv_latency_limit_ns(94));
	EXPECT_EQ(UINT64_MAX, roxdv_latency_limit_ns(95));
}

TEST_F(device, lists_every_item)
{
	static const __u8 first_units[] = {
		ROX_UNIT_PACKETS, ROX_UNIT_PACKETS, ROX_UNIT_BYTES, ROX_UNIT_BYTES,
		ROX_UNIT_MESSAGES,
	};
	struct roxdv_counter_item item;
	struct roxdv_device_attr attr;
	__u32 index = 0;

	for (int port = 1; port <= 2; port++) {
		for (int number = 0; number < ARRAY_SIZE(counters); number++) {
			const char *name = counter_name(number);

			EXPECT_EQ(number, counters[number].number);

			ASSERT_EQ(0, roxdv_query_counter_item(self->ctx, index++, &item,
							      sizeof(item)));
			EXPECT_EQ((port - 1) << 16 | number, item.item);
			EXPECT_EQ(item.item, roxdv_port_item(item.port_num, item.counter));
			EXPECT_EQ(ROXDV_SCOPE_PORT, item.scope);
			EXPECT_STREQ(name, item.name);
			EXPECT_EQ(0, hw_counter(DEVICE_A, port, name));
			if (number < ARRAY_SIZE(first_units))
				EXPECT_EQ(first_units[number], item.unit);
			EXPECT_LE(item.unit, ROX_UNIT_EVENTS);
		}
	}

	for (int number = 0; number < ARRAY_SIZE(counters); number++)
		if (number != ROX_COUNTER_RX_ICRC_ENCAPSULATED &&
		    number != ROX_COUNTER_RX_DROP_UNKNOWN_QP)
			EXPECT_TRUE(lists_qp_item(self->ctx, index++, number,
						  counter_name(number)));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xfe, "latency_requests"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xff, "latency_sum_ns"));
	for (int bucket = 0; bucket < 95; bucket++)
		EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0x100 + bucket,
					  format("latency_below_%lluns",
						 (__u64)roxdv_latency_limit_ns(bucket))));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0x15f, "latency_longer"));

	EXPECT_EQ(ENOENT, roxdv_query_counter_item(self->ctx, index, &item, sizeof(item)));
	ASSERT_EQ(0, roxdv_query_device(self->ctx, &attr, sizeof(attr)));
	EXPECT_EQ(index, attr.num_counter_items);
}

TEST_F(device, direct_verbs_respect_the_size)
{
	struct {
		struct roxdv_device_attr attr;
		__u64 newer, beyond;
	} out;

	memset(&out, 0xff, sizeof(out));
	ASSERT_EQ(0, roxdv_query_device(self->ctx, &out.attr, sizeof(out) - sizeof(out.beyond)));
	EXPECT_EQ(0, out.newer);
	EXPECT_EQ(~0ULL, out.beyond);
	EXPECT_EQ(EINVAL, roxdv_query_device(self->ctx, &out.attr, 8));
}

/* A newer library offers more room than this kernel has an answer for. */
TEST_F(device, context_response_is_padded_with_zeros)
{
	const char *node = format("/dev/infiniband/%s", self->ctx->device->dev_name);
	struct ibv_context raw = { .cmd_fd = open(node, O_RDWR) };
	struct {
		__u32 core[sizeof(struct ib_uverbs_get_context_resp) / 4];
		struct rox_alloc_ucontext_resp rox;
		__u8 newer[256];
	} resp;
	struct ib_uverbs_get_context cmd = { .response = (uintptr_t)&resp };
	const struct rox_mapping *table = &resp.rox.counters;
	struct rox_counter_desc *desc;

	memset(&resp, 0xff, sizeof(resp));
	ASSERT_EQ(0, uverbs_write(&raw, IB_USER_VERBS_CMD_GET_CONTEXT, &cmd, sizeof(cmd),
				  sizeof(resp)));
	EXPECT_EQ(0, resp.rox.comp_mask);
	EXPECT_EQ(0, resp.rox.reserved);
	EXPECT_TRUE(all_zero(resp.newer, sizeof(resp.newer)));
	/* QPs lack two of the counters, and have two for latency besides the buckets. */
	EXPECT_EQ(2 * ARRAY_SIZE(counters) + ROX_LATENCY_BUCKETS, resp.rox.counter_count);

	/* Every process sees this table, so none may change it. */
	desc = mmap(NULL, table->length, PROT_READ, MAP_SHARED, raw.cmd_fd, table->offset);
	ASSERT_NE(MAP_FAILED, desc);
	EXPECT_STREQ("tx_pkts", (char *)desc->name);
	EXPECT_EQ(EACCES, ERRNO_OF(!mprotect(desc, table->length, PROT_WRITE)));
	EXPECT_EQ(MAP_FAILED,
		  mmap(NULL, table->length, PROT_WRITE, MAP_SHARED, raw.cmd_fd, table->offset));
}

static void setup(void)
{
	bed_init();
	ns_create();
	run_ip("link add one type dummy\nlink add two type dummy");
	device_create(DEVICE_A, "one two", "");
}

TEST_MAIN(setup)
