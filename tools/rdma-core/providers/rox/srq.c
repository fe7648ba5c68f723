// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Creating, changing and destroying shared receive queues. */

#include <config.h>

#include <stdlib.h>

#include <infiniband/cmd_ioctl.h>
#include <rdma/ib_user_ioctl_cmds.h>

#include "rox.h"

DECLARE_DRV_CMD(rox_srq_cmd, IB_USER_VERBS_CMD_CREATE_SRQ, empty,
		rox_create_srq_resp);

/* A basic SRQ has no use for the last two, and ignores them. */
#define SUPPORTED_INIT_ATTRS                                                   \
	(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |                       \
	 IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)

struct ibv_srq *rox_create_srq(struct ibv_pd *pd,
			       struct ibv_srq_init_attr *attr)
{
	const struct ibv_srq_attr asked = attr->attr;
	struct rox_srq_cmd_resp resp = {};
	struct rox_srq_cmd cmd = {};
	struct rox_srq *srq;
	int err;

	srq = calloc(1, sizeof(*srq));
	if (!srq)
		return NULL;

	err = ibv_cmd_create_srq(pd, &srq->ibsrq, attr, &cmd.ibv_cmd,
				 sizeof(cmd), &resp.ibv_resp, sizeof(resp));
	if (err)
		goto err_free;

	err = rox_map_ring(pd->context, &srq->map, &srq->rq.ring, &resp.mapping,
			   &resp.ring);
	if (err)
		goto err_destroy;

	if (rox_is_strict(pd->context))
		attr->attr.max_wr = asked.max_wr;
	rox_wq_init(pd->context, &srq->rq, true, attr->attr.max_wr,
		    attr->attr.max_sge);
	return &srq->ibsrq;

err_destroy:
	ibv_cmd_destroy_srq(&srq->ibsrq);
	attr->attr = asked;
err_free:
	free(srq);
	errno = err;
	return NULL;
}

struct ibv_srq *rox_create_srq_ex(struct ibv_context *context,
				  struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq_init_attr basic = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
	};
	struct ibv_srq *srq;

	if (!check_comp_mask(attr->comp_mask, SUPPORTED_INIT_ATTRS) ||
	    (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE &&
	     attr->srq_type != IBV_SRQT_BASIC)) {
		errno = EOPNOTSUPP;
		return NULL;
	}

	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd) {
		errno = EINVAL;
		return NULL;
	}

	/* Only this entry point fills in the fields that libibverbs owns. */
	srq = ibv_create_srq(attr->pd, &basic);
	if (srq)
		attr->attr = basic.attr;

	return srq;
}

/* As ibv_cmd_modify_srq(), which cannot return a response. */
static int modify_with_response(struct ibv_srq *ibsrq,
				const struct ibv_srq_attr *attr, int attr_mask,
				struct rox_create_srq_resp *resp)
{
	DECLARE_COMMAND_BUFFER(cmd, UVERBS_OBJECT_DEVICE,
			       UVERBS_METHOD_INVOKE_WRITE, 3);
	struct ib_uverbs_modify_srq req = {
		.srq_handle = ibsrq->handle,
		.attr_mask = attr_mask,
		.max_wr = attr->max_wr,
		.srq_limit = attr->srq_limit,
	};

	fill_attr_const_in(cmd, UVERBS_ATTR_WRITE_CMD,
			   IB_USER_VERBS_CMD_MODIFY_SRQ);
	fill_attr_in_ptr(cmd, UVERBS_ATTR_CORE_IN, &req);
	fill_attr_out_ptr(cmd, UVERBS_ATTR_UHW_OUT, resp);
	return execute_ioctl(ibsrq->context, cmd);
}

/* The caller holds the lock, which keeps posts off the ring while it moves. */
static int resize(struct rox_srq *srq, struct ibv_srq_attr *attr, int attr_mask)
{
	struct rox_create_srq_resp resp = {};
	int err;

	if (!rox_can_map_ring(&srq->rq.ring, attr->max_wr))
		return ENOMEM;

	err = modify_with_response(&srq->ibsrq, attr, attr_mask, &resp);
	if (err)
		return err;

	err = rox_map_ring(srq->ibsrq.context, &srq->map, &srq->rq.ring,
			   &resp.mapping, &resp.ring);
	if (err)
		return err;

	if (!rox_is_strict(srq->ibsrq.context))
		attr->max_wr = resp.ring.entry_count;
	srq->rq.max_wr = attr->max_wr;
	rox_resize_credits(&srq->rq.credits, attr->max_wr);
	return 0;
}

int rox_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr,
		   int attr_mask)
{
	struct rox_srq *srq = to_rox_srq(ibsrq);
	struct ibv_modify_srq cmd = {};
	int err;

	if (!(attr_mask & IBV_SRQ_MAX_WR))
		return ibv_cmd_modify_srq(ibsrq, attr, attr_mask, &cmd,
					  sizeof(cmd));

	pthread_spin_lock(&srq->rq.lock);
	err = resize(srq, attr, attr_mask);
	pthread_spin_unlock(&srq->rq.lock);
	return err;
}

int rox_query_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr)
{
	struct ibv_query_srq cmd = {};
	int err = ibv_cmd_query_srq(ibsrq, attr, &cmd, sizeof(cmd));

	if (!err && rox_is_strict(ibsrq->context))
		attr->max_wr = to_rox_srq(ibsrq)->rq.max_wr;
	return err;
}

int rox_destroy_srq(struct ibv_srq *ibsrq)
{
	struct rox_srq *srq = to_rox_srq(ibsrq);
	int err = ibv_cmd_destroy_srq(ibsrq);

	if (rox_destroy_failed(err))
		return err;

	rox_unmap(&srq->map);
	/* The end of a QP's destruction may be still to come. */
	if (err || rox_credits_are_linked(&srq->rq.credits)) {
		rox_free_at_close(ibsrq->context, &srq->orphan, srq);
		return 0;
	}

	rox_wq_destroy(&srq->rq);
	free(srq);
	return 0;
}
