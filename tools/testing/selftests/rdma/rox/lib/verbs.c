// SPDX-License-Identifier: GPL-2.0
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "verbs.h"

struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *ctx = NULL;

	REQUIRE(list);
	for (int i = 0; list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			ctx = ibv_open_device(list[i]);
	REQUIRE(ctx);
	ibv_free_device_list(list);
	return ctx;
}

void parse_gid(const char *addr, union ibv_gid *gid)
{
	if (!strchr(addr, ':'))
		addr = format("::ffff:%s", addr);
	REQUIRE(inet_pton(AF_INET6, addr, gid->raw) == 1);
}

static bool find_gid(struct port *port)
{
	struct ibv_gid_entry entries[64];
	ssize_t count = ibv_query_gid_table(port->ctx, entries, 64, 0);

	for (int i = 0; i < count; i++) {
		if (entries[i].gid_type != IBV_GID_TYPE_ROCE_V2 ||
		    (port->num && entries[i].port_num != port->num) ||
		    memcmp(&entries[i].gid, &port->gid, sizeof(port->gid)))
			continue;
		port->gid_index = entries[i].gid_index;
		port->num = entries[i].port_num;
		return true;
	}
	return false;
}

struct port *port_open_nth(const char *device, int num, const char *addr)
{
	struct ibv_counters_init_attr attr = {};
	struct port *port = calloc(1, sizeof(*port));

	REQUIRE(port);
	port->num = num;
	port->ctx = open_device(device);
	port->pd = ibv_alloc_pd(port->ctx);
	REQUIRE(port->pd);
	port->counters = ibv_create_counters(port->ctx, &attr);
	parse_gid(addr, &port->gid);
	REQUIRE(WAIT_FOR(find_gid(port)));
	return port;
}

struct port *port_open(const char *device, const char *addr)
{
	return port_open_nth(device, 0, addr);
}

void port_close(struct port *port)
{
	REQUIRE(!ibv_close_device(port->ctx));
	free(port);
}

struct ibv_qp_init_attr_ex qp_init_attr(struct end *end)
{
	const struct options *options = &end->options;

	return (struct ibv_qp_init_attr_ex){
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = {
			.max_send_wr = options->depth,
			.max_recv_wr = options->depth,
			.max_send_sge = options->sges,
			.max_recv_sge = options->sges,
			.max_inline_data = MAX_INLINE,
		},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = end->port->pd,
		.send_ops_flags = options->send_ops,
	};
}

static void create_cq(struct end *end)
{
	struct ibv_context *ctx = end->port->ctx;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = end->options.cqe ?: 4 * end->options.depth,
		.cq_context = end,
		.wc_flags = end->options.wc_flags,
	};

	if (end->options.channel) {
		end->channel = ibv_create_comp_channel(ctx);
		REQUIRE(end->channel);
		attr.channel = end->channel;
	}
	if (attr.wc_flags) {
		end->cq_ex = ibv_create_cq_ex(ctx, &attr);
		end->cq = ibv_cq_ex_to_cq(end->cq_ex);
	} else {
		end->cq = ibv_create_cq(ctx, attr.cqe, end, end->channel, 0);
	}
	REQUIRE(end->cq);
}

void end_create(struct end *end, struct port *port, const struct options *options)
{
	struct ibv_qp_init_attr_ex attr;

	*end = (struct end){ .port = port, .options = *options };
	end->buf = alloc_pages(options->size);
	end->mr = ibv_reg_mr(port->pd, end->buf, options->size, FULL_ACCESS);
	REQUIRE(end->mr);
	create_cq(end);
	attr = qp_init_attr(end);
	end->qp = ibv_create_qp_ex(port->ctx, &attr);
	REQUIRE(end->qp);
	end->cap = attr.cap;
}

void end_destroy(struct end *end)
{
	REQUIRE(!end->qp || !ibv_destroy_qp(end->qp));
	REQUIRE(!ibv_destroy_cq(end->cq));
	REQUIRE(!end->channel || !ibv_destroy_comp_channel(end->channel));
	REQUIRE(!end->mr || !ibv_dereg_mr(end->mr));
	munmap(end->buf, end->options.size);
}

struct ibv_qp_attr qp_attr(struct end *end, const union ibv_gid *gid, __u32 qpn)
{
	const struct options *options = &end->options;

	return (struct ibv_qp_attr){
		.port_num = end->port->num,
		.qp_access_flags = options->qp_access,
		.path_mtu = options->mtu,
		.dest_qp_num = qpn,
		.rq_psn = options->psn,
		.sq_psn = options->psn,
		.min_rnr_timer = options->min_rnr_timer,
		.timeout = options->timeout,
		.retry_cnt = options->retry_cnt,
		.rnr_retry = options->rnr_retry,
		.ah_attr = {
			.is_global = 1,
			.port_num = end->port->num,
			.grh.dgid = *gid,
			.grh.sgid_index = end->port->gid_index,
			.grh.hop_limit = 64,
		},
	};
}

void end_advance_with(struct end *end, struct ibv_qp_attr attr, enum ibv_qp_state state)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = INIT_MASK,
		[IBV_QPS_RTR] = RTR_MASK,
		[IBV_QPS_RTS] = RTS_MASK,
	};

	for (attr.qp_state = end->qp->state + 1; attr.qp_state <= state; attr.qp_state++)
		REQUIRE(!ibv_modify_qp(end->qp, &attr, masks[attr.qp_state]));
}

void end_advance(struct end *end, enum ibv_qp_state state)
{
	end_advance_with(end, qp_attr(end, &end->peer->port->gid, end->peer->qp->qp_num), state);
}

int set_state(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	return ibv_modify_qp(end->qp, &attr, IBV_QP_STATE);
}

enum ibv_qp_state state_of(struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	REQUIRE(!ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

struct pair *pair_create(struct port *a, struct port *b, const struct options *options)
{
	struct pair *pair = malloc(sizeof(*pair));

	REQUIRE(pair);
	end_create(&pair->a, a, options);
	end_create(&pair->b, b, options);
	pair->a.peer = &pair->b;
	pair->b.peer = &pair->a;
	fill_random(pair->a.buf, options->size, pair->a.qp->qp_num);
	return pair;
}

struct pair *pair_connect(struct port *a, struct port *b, const struct options *options)
{
	struct pair *pair = pair_create(a, b, options);

	end_advance(&pair->a, IBV_QPS_RTS);
	end_advance(&pair->b, IBV_QPS_RTS);
	return pair;
}

void pair_destroy(struct pair *pair)
{
	end_destroy(&pair->a);
	end_destroy(&pair->b);
	free(pair);
}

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
	req->sge = sge_at(end, offset, len);
	req->wr = (struct ibv_send_wr){
		.wr_id = id,
		.sg_list = &req->sge,
		.num_sge = !!len,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = IMM(id),
	};
	if (end->peer && end->peer->mr) {
		req->wr.wr.rdma.remote_addr = (uintptr_t)end->peer->buf + offset;
		req->wr.wr.rdma.rkey = end->peer->mr->rkey;
	}
}

int submit(struct end *end, struct request *req)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(end->qp, &req->wr, &bad);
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

static bool same_field(const char *name, __u64 expected, __u64 seen)
{
	if (expected != seen)
		note("%s is %#llx, not %#llx", name, seen, expected);
	return expected == seen;
}

static bool is_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool receives(struct end *end, enum ibv_wr_opcode opcode, __u64 id, __u32 len)
{
	bool imm = opcode != IBV_WR_SEND;
	struct ibv_wc *wc = &end->wc;

	return succeeds(end, id) &&
	       same_field("opcode", is_write(opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
			  wc->opcode) &&
	       same_field("byte_len", len, wc->byte_len) &&
	       same_field("wc_flags", imm ? IBV_WC_WITH_IMM : 0,
			  wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) &&
	       (!imm || same_field("imm_data", IMM(id), wc->imm_data));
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

static bool start(struct end *from, enum ibv_wr_opcode opcode, __u64 id, size_t offset, __u32 len)
{
	static __thread __u64 seed;
	struct end *to = from->peer;
	int err = 0;

	fill_random(from->buf + offset, len, ++seed);
	memset(to->buf + offset, 0, len);
	if (opcode != IBV_WR_RDMA_WRITE)
		err = post_recv(to, id, offset, is_write(opcode) ? 0 : len);
	return same_field("the post's result", 0, err ?: post(from, opcode, id, offset, len));
}

static bool finish(struct end *from, enum ibv_wr_opcode opcode, __u64 id, size_t offset, __u32 len)
{
	struct end *to = from->peer;

	if (succeeds(from, id) &&
	    same_field("opcode", is_write(opcode) ? IBV_WC_RDMA_WRITE : IBV_WC_SEND,
		       from->wc.opcode) &&
	    (opcode == IBV_WR_RDMA_WRITE || receives(to, opcode, id, len)) &&
	    same_bytes(from->buf + offset, to->buf + offset, len))
		return true;
	note("in message %llu, with opcode %d, of %u bytes at %zu", id, opcode, len, offset);
	return false;
}

bool transfers(struct end *from, enum ibv_wr_opcode opcode, size_t offset, __u32 len)
{
	__u8 *after = from->peer->buf + offset + len;
	size_t guard = from->peer->options.size - offset - len;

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

bool readable(int fd)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, 0) > 0;
}

bool raises(struct port *port, enum ibv_event_type type, void *object)
{
	struct ibv_async_event event;

	do {
		if (!WAIT_FOR(readable(port->ctx->async_fd)) ||
		    ibv_get_async_event(port->ctx, &event)) {
			note("expected an event: %s", ibv_event_type_str(type));
			return false;
		}
		ibv_ack_async_event(&event);
		/* These follow the interface's addresses and carrier, at their own pace. */
	} while (event.event_type != type && (event.event_type == IBV_EVENT_GID_CHANGE ||
					      event.event_type == IBV_EVENT_PORT_ACTIVE ||
					      event.event_type == IBV_EVENT_PORT_ERR));

	if (event.event_type != type) {
		note("expected event: %s; seen: %s", ibv_event_type_str(type),
		     ibv_event_type_str(event.event_type));
		return false;
	}
	return !object || same_field("the event's object", (uintptr_t)object,
				     (uintptr_t)event.element.qp);
}

__u64 port_item(int port_num, enum rox_counter counter)
{
	return (__u64)ROX_SCOPE_PORT << ROX_ITEM_SCOPE_SHIFT |
	       (__u64)(port_num - 1) << ROX_ITEM_OBJECT_SHIFT | counter;
}

__u64 counted(struct port *port, enum rox_counter counter)
{
	uint64_t item = port_item(port->num, counter), value;

	REQUIRE(port->counters);
	REQUIRE(!ibv_read_counters_ex(port->counters, &item, &value, NULL, 1, 0));
	return value;
}

bool counts(struct port *port, enum rox_counter counter, __u64 value)
{
	WAIT_FOR(counted(port, counter) >= value);
	return same_field(format("counter %d", counter), value, counted(port, counter));
}
