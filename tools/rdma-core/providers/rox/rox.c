// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Devices and contexts. */

#include <config.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <util/util.h>

#include "strict.h"

DECLARE_DRV_CMD(rox_context_cmd, IB_USER_VERBS_CMD_GET_CONTEXT, empty,
		rox_alloc_ucontext_resp);
DECLARE_DRV_CMD(rox_query_cmd, IB_USER_VERBS_EX_CMD_QUERY_DEVICE, empty,
		rox_query_device_resp);

int rox_map(struct ibv_context *context, struct rox_map *map,
	    const struct rox_mapping *from, int prot)
{
	void *addr;

	addr = mmap(NULL, from->length, prot, MAP_SHARED, context->cmd_fd,
		    from->offset);
	if (addr == MAP_FAILED)
		return errno;

	map->addr = addr;
	map->from = *from;
	return 0;
}

void rox_unmap(struct rox_map *map)
{
	if (map->addr)
		munmap(map->addr, map->from.length);
	map->addr = NULL;
}

/* Leaves a ring that reports EIO. */
void rox_unmap_ring(struct rox_map *map, struct rox_ring *ring)
{
	static struct rox_ring_header unmapped = { .flags = ROX_RING_GONE };

	rox_unmap(map);
	*ring = (struct rox_ring){ .header = &unmapped };
}

/*
 * Whether the limits on address space and locked memory leave room for a ring
 * to grow to so many entries. Ask before a resize, which cannot be undone.
 */
bool rox_can_map_ring(const struct rox_ring *ring, uint32_t entries)
{
	uint64_t length;
	void *addr;

	if (entries <= ring->entry_count)
		return true;

	length = (roundup_pow_of_two(entries) - ring->entry_count) * ring->entry_size;
	/* There is no ring, or the kernel will refuse that size. */
	if (!length || length > INT32_MAX)
		return true;

	addr = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return addr != MAP_FAILED && !munmap(addr, length);
}

/*
 * Maps a ring that has a mapping to itself, in place of any earlier one. The
 * kernel cannot undo a resize, so a failure leaves a ring that reports EIO.
 */
int rox_map_ring(struct ibv_context *context, struct rox_map *map,
		 struct rox_ring *ring, const struct rox_mapping *from,
		 const struct rox_ring_desc *desc)
{
	int err;

	rox_unmap_ring(map, ring);
	err = rox_map(context, map, from, PROT_READ | PROT_WRITE);
	if (err)
		return err;

	rox_ring_init(ring, map->addr, desc);
	return 0;
}

/*
 * Destruction normally waits until an object's events are acknowledged, but a
 * removed device cannot say how many there were. Another thread may still hold
 * one, so such an object is freed only when its context is closed.
 */
void rox_free_at_close(struct ibv_context *context, struct rox_orphan *orphan,
		       void *object)
{
	struct rox_context *ctx = to_rox_context(context);

	orphan->object = object;
	pthread_mutex_lock(&context->mutex);
	orphan->next = ctx->orphans;
	ctx->orphans = orphan;
	pthread_mutex_unlock(&context->mutex);
}

static int rox_query_device_ex(struct ibv_context *context,
			       const struct ibv_query_device_ex_input *input,
			       struct ibv_device_attr_ex *attr,
			       size_t attr_size)
{
	struct ib_uverbs_ex_query_device_resp resp = {};
	size_t resp_size = sizeof(resp);
	uint64_t version;
	int err;

	err = ibv_cmd_query_device_any(context, input, attr, attr_size, &resp,
				       &resp_size);
	if (err)
		return err;

	version = resp.base.fw_ver;
	snprintf(attr->orig_attr.fw_ver, sizeof(attr->orig_attr.fw_ver),
		 "%u.%u.%u", (uint16_t)(version >> 32),
		 (uint16_t)(version >> 16), (uint16_t)version);
	return 0;
}

/* Gets the driver's part of the device's attributes. */
int rox_query_driver(struct ibv_context *context,
		     struct rox_query_device_resp *out)
{
	struct rox_query_cmd_resp resp = {};
	size_t resp_size = sizeof(resp);
	struct ibv_device_attr_ex attr;
	int err;

	err = ibv_cmd_query_device_any(context, NULL, &attr, sizeof(attr),
				       &resp.ibv_resp, &resp_size);
	*out = resp.drv_payload;
	return err;
}

static int rox_query_port(struct ibv_context *context, uint8_t port_num,
			  struct ibv_port_attr *attr)
{
	struct ibv_query_port cmd;

	return ibv_cmd_query_port(context, port_num, attr, &cmd, sizeof(cmd));
}

static void rox_free_context(struct ibv_context *context)
{
	struct rox_context *ctx = to_rox_context(context);

	if (ctx->environment.strict)
		rox_strict_free_context(ctx);

	while (ctx->orphans) {
		struct rox_orphan *orphan = ctx->orphans;

		ctx->orphans = orphan->next;
		free(orphan->object);
	}

	rox_unmap(&ctx->counters);
	rox_unmap(&ctx->clock);
	verbs_uninit_context(&ctx->vctx);
	free(ctx);
}

static const struct verbs_context_ops rox_context_ops = {
	.advise_mr = ibv_cmd_advise_mr,
	.alloc_mw = rox_alloc_mw,
	.alloc_parent_domain = rox_alloc_parent_domain,
	.alloc_pd = rox_alloc_pd,
	.alloc_td = rox_alloc_td,
	.attach_mcast = ibv_cmd_attach_mcast,
	.bind_mw = rox_bind_mw,
	.create_ah = rox_create_ah,
	.create_comp_cntr = rox_create_comp_cntr,
	.create_counters = rox_create_counters,
	.create_cq = rox_create_cq,
	.create_cq_ex = rox_create_cq_ex,
	.create_qp = rox_create_qp,
	.create_qp_ex = rox_create_qp_ex,
	.create_srq = rox_create_srq,
	.create_srq_ex = rox_create_srq_ex,
	.dealloc_mw = rox_dealloc_mw,
	.dealloc_pd = rox_dealloc_pd,
	.dealloc_td = rox_dealloc_td,
	.dereg_mr = rox_dereg_mr,
	.destroy_ah = rox_destroy_ah,
	.destroy_comp_cntr = rox_destroy_comp_cntr,
	.destroy_counters = rox_destroy_counters,
	.destroy_cq = rox_destroy_cq,
	.destroy_qp = rox_destroy_qp,
	.destroy_srq = rox_destroy_srq,
	.detach_mcast = rox_detach_mcast,
	.free_context = rox_free_context,
	.inc_comp_cntr = rox_inc_comp_cntr,
	.inc_err_comp_cntr = rox_inc_err_comp_cntr,
	.modify_cq = rox_modify_cq,
	.modify_qp = rox_modify_qp,
	.modify_srq = rox_modify_srq,
	.poll_cq = rox_poll_cq,
	.post_recv = rox_post_recv,
	.post_send = rox_post_send,
	.post_srq_recv = rox_post_srq_recv,
	.qp_attach_comp_cntr = rox_qp_attach_comp_cntr,
	.query_comp_cntr_caps = ibv_cmd_query_comp_cntr_caps,
	.query_device_ex = rox_query_device_ex,
	.query_port = rox_query_port,
	.query_port_speed = ibv_cmd_query_port_speed,
	.query_ece = rox_query_ece,
	.query_qp = rox_query_qp,
	.query_rt_values = rox_query_rt_values,
	.query_srq = rox_query_srq,
	.read_comp_cntr = rox_read_comp_cntr,
	.read_counters = rox_read_counters,
	.read_counters_ex = rox_read_counters_ex,
	.read_err_comp_cntr = rox_read_err_comp_cntr,
	.reg_dmabuf_mr = rox_reg_dmabuf_mr,
	.reg_mr = rox_reg_mr,
	.req_notify_cq = rox_req_notify_cq,
	.rereg_mr = rox_rereg_mr,
	.resize_cq = rox_resize_cq,
	.set_comp_cntr = rox_set_comp_cntr,
	.set_ece = rox_set_ece,
	.set_err_comp_cntr = rox_set_err_comp_cntr,
};

static int rox_init_context(struct rox_context *ctx)
{
	struct ibv_context *context = &ctx->vctx.context;
	struct rox_context_cmd_resp resp = {};
	struct rox_context_cmd cmd = {};
	struct rox_query_device_resp driver;
	struct ibv_device_attr_ex attr;
	int err;

	err = rox_read_environment(&ctx->environment);
	if (err)
		return err;

	err = ibv_cmd_get_context(&ctx->vctx, &cmd.ibv_cmd, sizeof(cmd), NULL,
				  &resp.ibv_resp, sizeof(resp));
	if (err)
		return err;

	err = rox_query_device_ex(context, NULL, &attr, sizeof(attr));
	if (err)
		return err;

	err = rox_query_driver(context, &driver);
	if (err)
		return err;

	ctx->features = driver.comp_mask;
	ctx->port_count = attr.orig_attr.phys_port_cnt;
	ctx->raw_offset_ns = resp.raw_offset_ns;
	ctx->raw_offset_mark = rox_time_namespace_mark();
	ctx->counter_count = resp.counter_count;
	ctx->counter_desc_size = resp.counter_desc_size;
	ctx->qp_caps = resp.qp_caps;

	err = rox_map(context, &ctx->clock, &resp.clock, PROT_READ);
	if (err)
		return err;

	return rox_map(context, &ctx->counters, &resp.counters, PROT_READ);
}

static struct verbs_context *rox_alloc_context(struct ibv_device *device,
					       int cmd_fd, void *private_data)
{
	struct rox_context *ctx;
	int err;

	ctx = verbs_init_and_alloc_context(device, cmd_fd, ctx, vctx,
					   ROX_DRIVER_ID);
	if (!ctx)
		return NULL;

	err = rox_init_context(ctx);
	if (err) {
		rox_free_context(&ctx->vctx.context);
		errno = err;
		return NULL;
	}

	verbs_set_ops(&ctx->vctx, &rox_context_ops);
	if (ctx->environment.strict)
		rox_strict_init_context(ctx);
	return &ctx->vctx;
}

static struct verbs_device *rox_alloc_device(struct verbs_sysfs_dev *sysfs_dev)
{
	return calloc(1, sizeof(struct verbs_device));
}

static void rox_uninit_device(struct verbs_device *device)
{
	free(device);
}

static const struct verbs_match_ent rox_match_table[] = {
	VERBS_DRIVER_ID(ROX_DRIVER_ID),
	{},
};

static const struct verbs_device_ops rox_device_ops = {
	.name = "rox",
	.match_min_abi_version = ROX_ABI_VERSION,
	.match_max_abi_version = ROX_ABI_VERSION,
	.match_table = rox_match_table,
	.alloc_context = rox_alloc_context,
	.alloc_device = rox_alloc_device,
	.uninit_device = rox_uninit_device,
};

PROVIDER_DRIVER(rox, rox_device_ops);

bool roxdv_is_supported(struct ibv_device *device)
{
	return verbs_get_device(device)->ops == &rox_device_ops;
}
