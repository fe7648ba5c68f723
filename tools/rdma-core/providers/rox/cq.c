// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Creating, changing and destroying completion queues. */

#include <config.h>

#include <stdlib.h>
#include <string.h>

#include "rox.h"

DECLARE_DRV_CMD(rox_cq_cmd, IB_USER_VERBS_EX_CMD_CREATE_CQ, empty,
		rox_create_cq_resp);
DECLARE_DRV_CMD(rox_resize_cq_cmd, IB_USER_VERBS_CMD_RESIZE_CQ, empty,
		rox_create_cq_resp);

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

	if (!check_comp_mask(attr->comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS) ||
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

	pthread_spin_init(&cq->lock, PTHREAD_PROCESS_PRIVATE);
	cq->single_threaded = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cq->wants_wallclock = attr->wc_flags &
			      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	rox_set_poll_ops(&cq->vcq.cq_ex);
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

int rox_resize_cq(struct ibv_cq *ibcq, int cqe)
{
	struct rox_resize_cq_cmd_resp resp = {};
	struct rox_resize_cq_cmd cmd = {};
	struct rox_cq *cq = to_rox_cq(ibcq);
	int err;

	/* Keep polls off the ring while it moves. */
	pthread_spin_lock(&cq->lock);
	err = ibv_cmd_resize_cq(ibcq, cqe, &cmd.ibv_cmd, sizeof(cmd),
				&resp.ibv_resp, sizeof(resp));
	if (!err)
		err = rox_map_ring(ibcq->context, &cq->map, &cq->ring,
				   &resp.mapping, &resp.ring);
	pthread_spin_unlock(&cq->lock);
	return err;
}

/*
 * Removes a QP's completions. The kernel writes only beyond the producer index,
 * so the others close up towards that, and the consumer index follows.
 */
void rox_purge_cq(struct ibv_cq *ibcq, uint32_t qp_num)
{
	struct rox_cq *cq = to_rox_cq(ibcq);
	struct rox_ring *ring = &cq->ring;
	uint32_t oldest, from, to;

	pthread_spin_lock(&cq->lock);
	oldest = rox_ring_consumer(ring);
	from = rox_ring_producer(ring);
	to = from;

	while (from != oldest) {
		const struct rox_cqe *cqe = rox_ring_entry(ring, --from);

		if (cqe->qp_num != qp_num && --to != from)
			memcpy(rox_ring_entry(ring, to), cqe, ring->entry_size);
	}

	if (to != oldest)
		rox_store_release(&ring->header->consumer, to);
	pthread_spin_unlock(&cq->lock);
}

int rox_destroy_cq(struct ibv_cq *ibcq)
{
	struct rox_cq *cq = to_rox_cq(ibcq);
	int err = ibv_cmd_destroy_cq(ibcq);

	if (rox_destroy_failed(err))
		return err;

	rox_unmap(&cq->map);
	pthread_spin_destroy(&cq->lock);
	if (err)
		rox_free_at_close(ibcq->context, &cq->orphan, cq);
	else
		free(cq);
	return 0;
}
