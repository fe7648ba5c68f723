// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Creating, changing and destroying completion queues. */

#include <config.h>

#include <limits.h>
#include <stdlib.h>

#include "strict.h"

DECLARE_DRV_CMD(rox_cq_cmd, IB_USER_VERBS_EX_CMD_CREATE_CQ, empty,
		rox_create_cq_resp);
DECLARE_DRV_CMD(rox_resize_cq_cmd, IB_USER_VERBS_CMD_RESIZE_CQ, empty,
		rox_create_cq_resp);

/* A parent domain has nothing to add to a CQ. */
#define SUPPORTED_INIT_ATTRS                                                   \
	(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)

#define SUPPORTED_WC_FLAGS                                                     \
	(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |         \
	 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

/* The kernel judges IGNORE_OVERRUN. */
#define SUPPORTED_CQ_FLAGS                                                     \
	(IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

struct ibv_cq_ex *rox_create_cq_ex(struct ibv_context *context,
				   struct ibv_cq_init_attr_ex *attr)
{
	bool has_flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS;
	uint32_t flags = has_flags ? attr->flags : 0;
	struct rox_cq_cmd_resp resp = {};
	struct rox_cq_cmd cmd = {};
	struct rox_cq *cq;
	int err;

	if (!check_comp_mask(attr->comp_mask, SUPPORTED_INIT_ATTRS) ||
	    !check_comp_mask(attr->wc_flags, SUPPORTED_WC_FLAGS) ||
	    !check_comp_mask(flags, SUPPORTED_CQ_FLAGS)) {
		errno = EOPNOTSUPP;
		return NULL;
	}

	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return NULL;

	err = ibv_cmd_create_cq_ex(context, attr, NULL, &cq->vcq, &cmd.ibv_cmd,
				   sizeof(cmd), &resp.ibv_resp, sizeof(resp),
				   0);
	if (err)
		goto err_free;

	err = rox_map_ring(context, &cq->map, &cq->ring, &resp.mapping,
			   &resp.ring);
	if (err)
		goto err_destroy;

	pthread_spin_init(&cq->ring_lock, PTHREAD_PROCESS_PRIVATE);
	cq->buckets = &cq->only_bucket;
	rox_init_room(&cq->room);
	cq->wants_wallclock = attr->wc_flags &
			      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	rox_set_poll_ops(&cq->vcq.cq_ex);
	if (rox_is_strict(context))
		rox_strict_create_cq(cq, attr->cqe);
	return &cq->vcq.cq_ex;

err_destroy:
	ibv_cmd_destroy_cq(&cq->vcq.cq);
err_free:
	free(cq);
	errno = err;
	return NULL;
}

struct ibv_cq *rox_create_cq(struct ibv_context *context, int cqe,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe,
		.channel = channel,
		.comp_vector = comp_vector,
	};
	struct ibv_cq_ex *cqx = rox_create_cq_ex(context, &attr);

	return cqx ? ibv_cq_ex_to_cq(cqx) : NULL;
}

/* Needs the room's lock and the ring's. The CQ keeps the size that it reports. */
int rox_move_ring(struct rox_cq *cq, int64_t entries)
{
	struct ibv_cq copy = {
		.context = cq->vcq.cq.context,
		.handle = cq->vcq.cq.handle,
	};
	struct rox_resize_cq_cmd_resp resp = {};
	struct rox_resize_cq_cmd cmd = {};
	int err;

	if (entries > INT_MAX)
		return EINVAL;
	if (!rox_can_map_ring(&cq->ring, entries))
		return ENOMEM;

	err = ibv_cmd_resize_cq(&copy, entries, &cmd.ibv_cmd, sizeof(cmd),
				&resp.ibv_resp, sizeof(resp));
	if (err)
		return err;

	return rox_map_ring(copy.context, &cq->map, &cq->ring, &resp.mapping,
			    &resp.ring);
}

int rox_req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	uint64_t features = to_rox_context(ibcq->context)->features;
	struct rox_cq *cq = to_rox_cq(ibcq);
	struct rox_ring_header *header;
	bool is_gone;

	/* The command need not wait for a resize, or for a thread that polls. */
	if (!(features & ROX_QUERY_DEVICE_RING_ARM) ||
	    pthread_spin_trylock(&cq->ring_lock))
		return ibv_cmd_req_notify_cq(ibcq, solicited_only);

	header = cq->ring.header;
	is_gone = rox_ring_flags(&cq->ring) & ROX_RING_GONE;
	if (likely(!is_gone))
		rox_store_release(solicited_only ? &header->arm_solicited :
						   &header->arm_any, 1);
	pthread_spin_unlock(&cq->ring_lock);
	if (unlikely(is_gone))
		return ibv_cmd_req_notify_cq(ibcq, solicited_only);

	/* Either the kernel sees the request, or the next poll sees the CQE. */
	atomic_thread_fence(memory_order_seq_cst);
	return 0;
}

int rox_modify_cq(struct ibv_cq *ibcq, struct ibv_modify_cq_attr *attr)
{
	struct ibv_modify_cq cmd = {};

	return ibv_cmd_modify_cq(ibcq, attr, &cmd, sizeof(cmd));
}

int rox_resize_cq(struct ibv_cq *ibcq, int cqe)
{
	return rox_resize_room(to_rox_cq(ibcq), cqe);
}

int rox_destroy_cq(struct ibv_cq *ibcq)
{
	struct rox_cq *cq = to_rox_cq(ibcq);
	int err = ibv_cmd_destroy_cq(ibcq);

	if (rox_destroy_failed(err))
		return err;

	pthread_mutex_lock(&cq->room.lock);
	pthread_spin_lock(&cq->ring_lock);
	rox_unmap_ring(&cq->map, &cq->ring);
	if (cq->bucket_mask)
		free(cq->buckets);
	cq->only_bucket = NULL;
	cq->buckets = &cq->only_bucket;
	cq->bucket_mask = 0;
	pthread_spin_unlock(&cq->ring_lock);
	pthread_mutex_unlock(&cq->room.lock);

	/* ibv_end_poll(), or the end of a QP's destruction, may be still to come. */
	if (err || cq->batch.depth || rox_room_has_queues(&cq->room)) {
		rox_free_at_close(ibcq->context, &cq->orphan, cq);
		return 0;
	}

	pthread_mutex_destroy(&cq->room.lock);
	pthread_spin_destroy(&cq->ring_lock);
	free(cq);
	return 0;
}
