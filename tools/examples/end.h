/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One end of an RC connection, with a buffer and a CQ that has timestamps.
 *
 * One process drives both ends. Two would exchange the GID, the QP number and
 * the buffer's address and key over a socket.
 */
#ifndef END_H
#define END_H

#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <time.h>

#include <infiniband/verbs.h>

#define PORT 1
#define MAX_LENGTH 65536

struct end {
	struct ibv_context *context;
	struct ibv_gid_entry gid;
	struct ibv_mr *mr;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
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
		.timeout = 17, /* About half a second */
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

static void connect_ends(struct end *a, const char *a_device, struct end *b, const char *b_device)
{
	open_device(a, a_device);
	open_device(b, b_device);
	create_objects(a);
	create_objects(b);
	connect_qp(a, b);
	connect_qp(b, a);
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

#endif
