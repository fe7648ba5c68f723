// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Creating, changing and destroying queue pairs. */

#include <config.h>

#include <stdlib.h>
#include <sys/mman.h>

#include "rox.h"

DECLARE_DRV_CMD(rox_qp_cmd, IB_USER_VERBS_EX_CMD_CREATE_QP, empty,
		rox_create_qp_resp);

#define SUPPORTED_INIT_ATTRS                                                   \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |                 \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static int check_init_attr(const struct ibv_qp_init_attr_ex *attr)
{
	if (!check_comp_mask(attr->comp_mask, SUPPORTED_INIT_ATTRS))
		return EOPNOTSUPP;

	/* libibverbs would follow these pointers unchecked. */
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd ||
	    !attr->send_cq ||
	    (!attr->recv_cq && attr->qp_type != IBV_QPT_XRC_SEND))
		return EINVAL;

	return 0;
}

static void init_wq(struct rox_wq *wq, void *mapping,
		    const struct rox_ring_desc *desc, uint32_t max_wr,
		    uint32_t max_sge)
{
	rox_ring_init(&wq->ring, mapping, desc);
	pthread_spin_init(&wq->lock, PTHREAD_PROCESS_PRIVATE);
	wq->max_wr = max_wr;
	wq->max_sge = max_sge;
}

struct ibv_qp *rox_create_qp_ex(struct ibv_context *context,
				struct ibv_qp_init_attr_ex *attr)
{
	bool extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	const struct ibv_qp_cap asked = attr->cap;
	struct rox_qp_cmd_resp resp = {};
	struct rox_qp_cmd cmd = {};
	struct rox_qp *qp;
	int err;

	err = check_init_attr(attr);
	if (err) {
		errno = err;
		return NULL;
	}

	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return NULL;

	err = ibv_cmd_create_qp_ex2(context, &qp->vqp, attr, &cmd.ibv_cmd,
				    sizeof(cmd), &resp.ibv_resp, sizeof(resp),
				    NULL);
	if (err)
		goto err_free;

	qp->caps = resp.caps;
	qp->send_ops = rox_send_ops(resp.caps);
	if (extended && !check_comp_mask(attr->send_ops_flags, qp->send_ops)) {
		err = EOPNOTSUPP;
		goto err_destroy;
	}

	err = rox_map(context, &qp->map, &resp.mapping, PROT_READ | PROT_WRITE);
	if (err)
		goto err_destroy;

	init_wq(&qp->sq, qp->map.addr, &resp.sq, attr->cap.max_send_wr,
		attr->cap.max_send_sge);
	init_wq(&qp->rq, qp->map.addr, &resp.rq, attr->cap.max_recv_wr,
		attr->cap.max_recv_sge);
	qp->max_inline = attr->cap.max_inline_data;

	if (extended) {
		rox_set_wr_ops(&qp->vqp.qp_ex);
		qp->vqp.comp_mask |= VERBS_QP_EX;
	}

	return &qp->vqp.qp;

err_destroy:
	ibv_cmd_destroy_qp(&qp->vqp.qp);
	attr->cap = asked;
err_free:
	free(qp);
	errno = err;
	return NULL;
}

struct ibv_qp *rox_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex attr_ex = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = rox_create_qp_ex(pd->context, &attr_ex);

	if (qp)
		attr->cap = attr_ex.cap;

	return qp;
}

int rox_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	struct ibv_query_qp cmd = {};

	return ibv_cmd_query_qp(ibqp, attr, attr_mask, init_attr, &cmd,
				sizeof(cmd));
}

int rox_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask)
{
	bool reset = attr_mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET;
	struct rox_qp *qp = to_rox_qp(ibqp);
	struct ibv_modify_qp cmd = {};
	int err;

	/* A post that began before a reset must not land in the next connection. */
	if (reset) {
		pthread_spin_lock(&qp->sq.lock);
		pthread_spin_lock(&qp->rq.lock);
	}
	err = ibv_cmd_modify_qp(ibqp, attr, attr_mask, &cmd, sizeof(cmd));
	if (reset) {
		pthread_spin_unlock(&qp->rq.lock);
		pthread_spin_unlock(&qp->sq.lock);
	}
	return err;
}

int rox_destroy_qp(struct ibv_qp *ibqp)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	int err = ibv_cmd_destroy_qp(ibqp);

	if (rox_destroy_failed(err))
		return err;

	rox_unmap(&qp->map);
	pthread_spin_destroy(&qp->rq.lock);
	pthread_spin_destroy(&qp->sq.lock);
	if (err)
		rox_free_at_close(ibqp->context, &qp->orphan, qp);
	else
		free(qp);
	return 0;
}
