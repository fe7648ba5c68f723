// SPDX-License-Identifier: GPL-2.0
/*
 * RDMA WRITEs with immediate from one device to another, with completion
 * timestamps, the core clock and chosen counters.
 *
 *	cc -o rox-demo rox-demo.c -libverbs -lrox
 *	./rox-demo SENDING_DEVICE RECEIVING_DEVICE
 *
 * One process drives both ends. Two would exchange the GID, the QP number and
 * the buffer's address and key over a socket.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <infiniband/roxdv.h>
#include <infiniband/verbs.h>

#define PORT 1
#define MESSAGES 4
#define MAX_LENGTH 65536
#define NSEC_PER_SEC 1000000000

struct end {
	struct ibv_context *context;
	struct ibv_gid_entry gid;
	struct ibv_mr *mr;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_counters *counters;
	char buffer[MAX_LENGTH];
};

/* A verb returns either an errno, or an object that is NULL on failure. */
static void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error));
}

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static void open_device(struct end *end, const char *name)
{
	struct ibv_device **list = need(ibv_get_device_list(NULL), "list devices");
	struct ibv_port_attr port;

	for (int i = 0; list[i] && !end->context; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			end->context = need(ibv_open_device(list[i]), name);
	ibv_free_device_list(list);
	if (!end->context)
		errx(1, "there is no device called %s", name);

	/* The port has a GID for each address of its interface. */
	check(ibv_query_port(end->context, PORT, &port), "query the port");
	for (int i = 0; i < port.gid_tbl_len; i++)
		if (!ibv_query_gid_ex(end->context, PORT, i, &end->gid, 0) &&
		    IN6_IS_ADDR_V4MAPPED((struct in6_addr *)end->gid.gid.raw))
			return;
	errx(1, "%s has no IPv4 address", name);
}

static void create_objects(struct end *end)
{
	struct ibv_pd *pd = need(ibv_alloc_pd(end->context), "allocate a PD");
	struct ibv_counters_init_attr counters = {};
	struct ibv_cq_init_attr_ex cq = {
		.cqe = 1,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_qp_init_attr qp = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_send_sge = 1, .max_recv_wr = 1 },
	};

	end->mr = need(ibv_reg_mr(pd, end->buffer, sizeof(end->buffer),
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
		       "register memory");
	end->cq = need(ibv_create_cq_ex(end->context, &cq), "create a CQ");
	qp.send_cq = ibv_cq_ex_to_cq(end->cq);
	qp.recv_cq = qp.send_cq;
	end->qp = need(ibv_create_qp(pd, &qp), "create a QP");
	/* This object counts from now on. */
	end->counters = need(ibv_create_counters(end->context, &counters), "create counters");
}

static void connect_qp(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.ah_attr = {
			.port_num = PORT,
			.is_global = 1,
			.grh.dgid = peer->gid.gid,
			.grh.sgid_index = end->gid.gid_index,
			.grh.hop_limit = 64,
		},
		.min_rnr_timer = 12,
		.timeout = 18, /* About a second */
		.retry_cnt = 6,
		.rnr_retry = 6,
	};

	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS), "move the QP to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			    IBV_QP_MIN_RNR_TIMER), "move the QP to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
			    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	      "move the QP to RTS");
}

/* This reads the clock page, and makes no call to the driver. */
static uint64_t read_clock(struct end *end)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	check(ibv_query_rt_values_ex(end->context, &values), "read the clock");
	return values.raw_clock.tv_nsec;
}

/* Prints a time of day, and checks that it is recent. */
static void print_time(uint64_t ns)
{
	time_t seconds = ns / NSEC_PER_SEC, now = time(NULL);
	char text[16];

	strftime(text, sizeof(text), "%T", gmtime(&seconds));
	printf("  %s.%09d\n", text, (int)(ns % NSEC_PER_SEC));
	if (seconds < now - 60 || seconds > now + 1)
		errx(1, "that is not the present time");
}

/* Waits for a completion, which can then be read until ibv_end_poll(). */
static void wait_for(struct end *end, enum ibv_wc_opcode opcode)
{
	struct ibv_poll_cq_attr attr = {};
	time_t deadline = time(NULL) + 20;
	int error;

	do {
		error = ibv_start_poll(end->cq, &attr);
	} while (error == ENOENT && time(NULL) < deadline);
	check(error == ENOENT ? ETIMEDOUT : error, "wait for a completion");

	if (end->cq->status != IBV_WC_SUCCESS)
		errx(1, "the request failed: %s", ibv_wc_status_str(end->cq->status));
	if (ibv_wc_read_opcode(end->cq) != opcode)
		errx(1, "the completion has the wrong opcode");
}

static void write_with_imm(struct end *from, struct end *to, uint32_t imm, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)from->buffer, length, from->mr->lkey };
	struct ibv_send_wr *bad_send, send = {
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.imm_data = htonl(imm),
		.wr.rdma = { .remote_addr = (uintptr_t)to->buffer, .rkey = to->mr->rkey },
	};
	/* The immediate uses up a receive, which needs no buffer. */
	struct ibv_recv_wr *bad_recv, recv = {};
	unsigned long long before, stamp, after;

	for (uint32_t i = 0; i < length; i++)
		from->buffer[i] = imm + i % 251;
	check(ibv_post_recv(to->qp, &recv, &bad_recv), "post a receive");

	before = read_clock(to);
	check(ibv_post_send(from->qp, &send, &bad_send), "post a WRITE");
	wait_for(from, IBV_WC_RDMA_WRITE);
	ibv_end_poll(from->cq);

	wait_for(to, IBV_WC_RECV_RDMA_WITH_IMM);
	stamp = ibv_wc_read_completion_ts(to->cq);
	after = read_clock(to);
	printf("%9u %6u %13llu %13llu %13llu",
	       ntohl(ibv_wc_read_imm_data(to->cq)), ibv_wc_read_byte_len(to->cq),
	       before, stamp, after);
	print_time(ibv_wc_read_completion_wallclock_ns(to->cq));

	if (!(ibv_wc_read_wc_flags(to->cq) & IBV_WC_WITH_IMM) ||
	    ibv_wc_read_imm_data(to->cq) != htonl(imm) ||
	    ibv_wc_read_byte_len(to->cq) != length || memcmp(from->buffer, to->buffer, length))
		errx(1, "what arrived is not what was written");
	/* Differences stay in order even if the clock wraps. */
	if (stamp - before > after - before)
		errx(1, "the timestamp is not between the clock readings");
	ibv_end_poll(to->cq);
}

static void show_counters(struct end *end, uint64_t bytes)
{
	static const char * const names[] = { "rx_write_imm_requests", "rx_bytes", "rx_pkts" };
	const uint64_t items[] = {
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_WRITE_IMM_REQUESTS),
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_BYTES),
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_PKTS),
	};
	uint64_t values[3], times[3];

	check(ibv_read_counters_ex(end->counters, items, values, times, 3, 0), "read counters");
	printf("%4s  %-22s %8s  %s\n", "item", "name", "value", "sampled at (UTC)");
	for (int i = 0; i < 3; i++) {
		printf("%4ju  %-22s %8ju", (uintmax_t)items[i], names[i], (uintmax_t)values[i]);
		print_time(times[i]);
	}

	/* A retransmission may add to the bytes and the packets. */
	if (values[0] != MESSAGES || values[1] < bytes || values[2] < bytes / 1024)
		errx(1, "the counters do not match the traffic");
}

int main(int argc, char **argv)
{
	static const uint32_t lengths[MESSAGES] = { 64, 1000, 4096, MAX_LENGTH };
	static struct end sender, receiver;
	uint64_t bytes = 0;

	if (argc != 3)
		errx(2, "name the sending device and the receiving device");

	open_device(&sender, argv[1]);
	open_device(&receiver, argv[2]);
	create_objects(&sender);
	create_objects(&receiver);
	connect_qp(&sender, &receiver);
	connect_qp(&receiver, &sender);

	printf("Completions on %s, each stamped between two readings of its clock page:\n\n",
	       argv[2]);
	printf("%9s %6s %13s %13s %13s  %s\n", "immediate", "bytes", "clock before",
	       "timestamp", "clock after", "wall clock (UTC)");
	for (int i = 0; i < MESSAGES; i++) {
		write_with_imm(&sender, &receiver, 101 + i, lengths[i]);
		bytes += lengths[i];
	}

	printf("\nThree chosen counters of %s, read in one call:\n\n", argv[2]);
	show_counters(&receiver, bytes);

	/* Exiting releases every object. */
	return 0;
}
