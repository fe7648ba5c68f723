// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The queries of the direct verbs. */

#include <config.h>

#include <string.h>
#include <strings.h>

#include <ccan/minmax.h>
#include <util/util.h>

#include "rox.h"

/* roxdv.h stands alone, so it repeats the kernel's values that pass through. */
ROX_ASSERT_SAME(ROXDV_QP_CAP_WRITE_IMM, ROX_QP_CAP_WRITE_IMM);
ROX_ASSERT_SAME(ROXDV_CLOCK_GONE, ROX_CLOCK_GONE);
ROX_ASSERT_SAME(ROXDV_PORT_OWNS_COUNTER_SET, ROX_PORT_OWNS_COUNTER_SET);
ROX_ASSERT_SAME(ROXDV_SCOPE_PORT, ROX_SCOPE_PORT);
ROX_ASSERT_SAME(ROXDV_UNIT_PACKETS, ROX_UNIT_PACKETS);
ROX_ASSERT_SAME(ROXDV_UNIT_BYTES, ROX_UNIT_BYTES);
ROX_ASSERT_SAME(ROXDV_UNIT_MESSAGES, ROX_UNIT_MESSAGES);
ROX_ASSERT_SAME(ROXDV_UNIT_EVENTS, ROX_UNIT_EVENTS);

/* @first_size is that of the structure's first version, and never changes. */
static int check_query(struct ibv_context *context, size_t size,
		       size_t first_size)
{
	if (!roxdv_is_supported(context->device))
		return EOPNOTSUPP;

	return size < first_size ? EINVAL : 0;
}

static void copy_out(void *to, size_t to_size, const void *from,
		     size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, min(to_size, from_size));
}

static struct roxdv_ring describe_ring(const struct rox_ring *ring)
{
	return (struct roxdv_ring){
		.header = ring->header,
		.entries = ring->entries,
		.entry_count = ring->entry_count,
		.entry_size = ring->entry_size,
	};
}

int roxdv_query_device(struct ibv_context *context,
		       struct roxdv_device_attr *attr, size_t size)
{
	struct rox_context *ctx = to_rox_context(context);
	struct roxdv_device_attr out = {};
	uint64_t offset_ns;
	int err;

	err = check_query(context, size,
			  offsetofend(typeof(out), num_counter_items));
	if (err)
		return err;

	err = rox_raw_offset(ctx, &offset_ns);
	if (err)
		return err;

	out.clock_page = ctx->clock.addr;
	out.clock_mmap_offset = ctx->clock.from.offset;
	out.clock_mmap_length = ctx->clock.from.length;
	out.raw_offset_ns = offset_ns;
	out.qp_caps = ctx->qp_caps;
	out.num_counter_items = rox_count_items(ctx);
	copy_out(attr, size, &out, sizeof(out));
	return 0;
}

int roxdv_query_port(struct ibv_context *context, uint32_t port_num,
		     struct roxdv_port_attr *attr, size_t size)
{
	struct rox_query_device_resp driver;
	struct roxdv_port_attr out = {};
	int err;

	err = check_query(context, size, offsetofend(typeof(out), flags));
	if (err)
		return err;

	if (!port_num || port_num > min_t(uint32_t, to_rox_context(context)->port_count,
					  ROX_MAX_PORTS))
		return EINVAL;

	err = rox_query_driver(context, &driver);
	if (err)
		return err;
	if (!(driver.comp_mask & ROX_QUERY_DEVICE_PORTS))
		return EOPNOTSUPP;

	out.counter_set = driver.ports[port_num - 1].counter_set;
	out.flags = driver.ports[port_num - 1].flags;
	copy_out(attr, size, &out, sizeof(out));
	return 0;
}

int roxdv_query_qp(struct ibv_qp *ibqp, struct roxdv_qp_attr *attr, size_t size)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	struct roxdv_qp_attr out = {};
	int err;

	err = check_query(ibqp->context, size,
			  offsetofend(typeof(out), reserved));
	if (err)
		return err;

	/* Strict mode must see every post. */
	if (!qp->strict) {
		out.sq = describe_ring(&qp->sq.ring);
		out.rq = describe_ring(&qp->rq.ring);
		out.mmap_offset = qp->map.from.offset;
		out.mmap_length = qp->map.from.length;
	}
	out.caps = qp->caps;
	copy_out(attr, size, &out, sizeof(out));
	return 0;
}

int roxdv_query_cq(struct ibv_cq *ibcq, struct roxdv_cq_attr *attr, size_t size)
{
	struct rox_cq *cq = to_rox_cq(ibcq);
	struct roxdv_cq_attr out = {};
	int err;

	err = check_query(ibcq->context, size,
			  offsetofend(typeof(out), mmap_length));
	if (err)
		return err;

	/* Strict mode must see every poll. */
	if (cq->strict.is_on)
		return EOPNOTSUPP;

	pthread_mutex_lock(&cq->room.lock);
	cq->room.exposed = true;
	pthread_mutex_unlock(&cq->room.lock);

	/* A resize could not map the new ring. */
	if (!cq->map.addr)
		return EIO;

	out.ring = describe_ring(&cq->ring);
	out.mmap_offset = cq->map.from.offset;
	out.mmap_length = cq->map.from.length;
	copy_out(attr, size, &out, sizeof(out));
	return 0;
}

int roxdv_query_counter_item(struct ibv_context *context, uint32_t index,
			     struct roxdv_counter_item *item, size_t size)
{
	struct roxdv_counter_item out;
	int err;

	err = check_query(context, size, offsetofend(typeof(out), name));
	if (err)
		return err;

	err = rox_find_item(to_rox_context(context), index, &out);
	if (err)
		return err;

	copy_out(item, size, &out, sizeof(out));
	return 0;
}

int roxdv_find_counter_item(struct ibv_context *context, uint32_t port_num,
			    const char *name, struct roxdv_counter_item *item,
			    size_t size)
{
	struct roxdv_counter_item out;
	uint32_t index = 0;
	int err;

	err = check_query(context, size, offsetofend(typeof(out), name));
	if (err)
		return err;

	do {
		err = rox_find_item(to_rox_context(context), index++, &out);
	} while (!err && (out.port_num != port_num || strcasecmp(out.name, name)));

	if (!err)
		copy_out(item, size, &out, sizeof(out));
	return err;
}

int roxdv_get_clock_info(struct ibv_context *context,
			 struct roxdv_clock_info *info, size_t size)
{
	struct roxdv_clock_info out;
	int err;

	err = check_query(context, size, offsetofend(typeof(out), flags));
	if (err)
		return err;

	rox_read_clock(to_rox_context(context), &out);
	copy_out(info, size, &out, sizeof(out));
	return 0;
}
