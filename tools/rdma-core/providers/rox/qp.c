// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Creating, changing and destroying queue pairs. */

#include <config.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <ccan/minmax.h>
#include <util/compiler.h>

#include "ops.h"
#include "strict.h"

DECLARE_DRV_CMD(rox_modify_qp_cmd, IB_USER_VERBS_EX_CMD_MODIFY_QP, rox_modify_qp,
		empty);
DECLARE_DRV_CMD(rox_qp_cmd, IB_USER_VERBS_EX_CMD_CREATE_QP, rox_create_qp,
		rox_create_qp_resp);

#define PSN_MASK 0xffffff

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

static uint32_t transport_ops(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return ROX_RC_OPS;
	case IBV_QPT_UC:
		return ROX_UC_OPS;
	case IBV_QPT_UD:
		return ROX_UD_OPS;
	default:
		return 0;
	}
}

static void init_ops(struct rox_qp *qp)
{
	/* struct ibv_send_wr has no fields for their arguments. */
	const uint32_t extended_only = IBV_QP_EX_WITH_ATOMIC_WRITE |
				       IBV_QP_EX_WITH_FLUSH;
	uint32_t ops = transport_ops(qp->vqp.qp.qp_type);
	uint32_t lacking = ROX_RC_OPS & ~ops;

	if (!(qp->caps & ROX_QP_CAP_WRITE_IMM))
		ops &= ~IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;

	/* What the transport lacks is posted, and completes in error. */
	qp->classic_ops = (ops & ~extended_only) | lacking;
	/* rxe and mlx5 let a UC QP ask for this one, so programs do. */
	if (qp->vqp.qp.qp_type == IBV_QPT_UC)
		ops |= IBV_QP_EX_WITH_SEND_WITH_INV;
	qp->extended_ops = ops;
}

static struct rox_create_qp creation_options(struct rox_context *ctx)
{
	const struct rox_environment *environment = &ctx->environment;
	struct rox_create_qp options = { .fault_tag = environment->fault_tag };

	/* QP numbers differ from run to run, and the order of creation does not. */
	if (environment->strict) {
		options.flags = ROX_CREATE_QP_STRICT;
		options.seed = environment->seed + ((uint64_t)ctx->strict_qps++ << 32);
	}
	return options;
}

struct ibv_qp *rox_create_qp_ex(struct ibv_context *context,
				struct ibv_qp_init_attr_ex *attr)
{
	bool extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	bool strict = rox_is_strict(context);
	const struct ibv_qp_cap asked = attr->cap;
	struct rox_qp_cmd_resp resp = {};
	struct rox_qp_cmd cmd = {};
	struct ibv_qp_cap granted;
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

	cmd.drv_payload = creation_options(to_rox_context(context));
	err = ibv_cmd_create_qp_ex2(context, &qp->vqp, attr, &cmd.ibv_cmd,
				    sizeof(cmd), &resp.ibv_resp, sizeof(resp),
				    NULL);
	if (err)
		goto err_free;

	qp->caps = resp.caps;
	init_ops(qp);
	if (extended &&
	    !check_comp_mask(attr->send_ops_flags, qp->extended_ops)) {
		err = EOPNOTSUPP;
		goto err_destroy;
	}

	err = rox_map(context, &qp->map, &resp.mapping, PROT_READ | PROT_WRITE);
	if (err)
		goto err_destroy;

	rox_ring_init(&qp->sq.ring, qp->map.addr, &resp.sq);
	if (!attr->srq)
		rox_ring_init(&qp->rq.ring, qp->map.addr, &resp.rq);

	/* A strict QP takes a request that is too large, so that it can report it. */
	granted = attr->cap;
	if (strict) {
		attr->cap = asked;
		attr->cap.max_recv_wr = min(asked.max_recv_wr, granted.max_recv_wr);
		attr->cap.max_recv_sge = min(asked.max_recv_sge, granted.max_recv_sge);
	}
	rox_wq_init(context, &qp->sq, false, attr->cap.max_send_wr,
		    granted.max_send_sge);
	rox_wq_init(context, &qp->rq, false, attr->cap.max_recv_wr,
		    granted.max_recv_sge);
	qp->max_inline = granted.max_inline_data;

	err = strict ? rox_strict_create_qp(qp, attr, cmd.seed) : 0;
	if (!err)
		err = rox_join_cqs(qp);
	if (err)
		goto err_unmap;

	if (extended) {
		rox_set_wr_ops(&qp->vqp.qp_ex);
		if (strict)
			rox_strict_set_wr_ops(qp->strict);
		qp->vqp.comp_mask |= VERBS_QP_EX;
	}

	if (to_rox_pd(attr->pd)->inner) {
		qp->parent = to_rox_pd(attr->pd);
		qp->parent->users++;
	}

	rox_announce_create(&qp->vqp.qp);
	return &qp->vqp.qp;

err_unmap:
	free(qp->strict);
	rox_wq_destroy(&qp->rq);
	rox_wq_destroy(&qp->sq);
	rox_unmap(&qp->map);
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
	struct rox_strict_qp *strict = to_rox_qp(ibqp)->strict;
	struct ibv_query_qp cmd = {};
	int err;

	err = ibv_cmd_query_qp(ibqp, attr, attr_mask, init_attr, &cmd,
			       sizeof(cmd));
	if (!err && strict) {
		attr->cap = strict->asked;
		init_attr->cap = strict->asked;
	}
	return err;
}

static int reset_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	bool in_batch = rox_in_batch(&qp->batch);
	struct ibv_modify_qp cmd = {};
	int err;

	/* A post that began before a reset must not land in the next connection. */
	if (!in_batch)
		pthread_spin_lock(&qp->sq.lock);
	pthread_spin_lock(&qp->rq.lock);
	if (qp->strict)
		rox_strict_begin_reset(qp->strict);
	err = ibv_cmd_modify_qp(ibqp, attr, attr_mask, &cmd, sizeof(cmd));
	if (!err) {
		qp->batch_err = EINVAL;
		qp->has_peer_ece = false;
		/* Nor must a completion. */
		rox_purge_cqs(qp);
	}
	if (qp->strict)
		rox_strict_end_reset(qp->strict, !err);
	pthread_spin_unlock(&qp->rq.lock);
	if (!in_batch)
		pthread_spin_unlock(&qp->sq.lock);
	return err;
}

static int modify_with_ece(struct rox_qp *qp, struct ibv_qp_attr *attr,
			   int attr_mask)
{
	struct rox_modify_qp_cmd cmd = { .ece = qp->ece };
	struct rox_modify_qp_cmd_resp resp = {};

	return ibv_cmd_modify_qp_ex(&qp->vqp.qp, attr, attr_mask, &cmd.ibv_cmd,
				    sizeof(cmd), &resp.ibv_resp, sizeof(resp));
}

int rox_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	struct ibv_qp_attr masked = {};
	struct ibv_modify_qp cmd = {};
	int err;

	if (attr_mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET)
		return reset_qp(ibqp, attr, attr_mask);

	/* An old program's structure ends here, and so does this command. */
	memcpy(&masked, attr, offsetof(struct ibv_qp_attr, rate_limit));
	/* The RDMA core would mask these too, but may log a line each time. */
	masked.rq_psn &= PSN_MASK;
	masked.sq_psn &= PSN_MASK;
	if (qp->has_peer_ece && !(attr_mask & IBV_QP_RATE_LIMIT))
		err = modify_with_ece(qp, &masked, attr_mask);
	else
		err = ibv_cmd_modify_qp(ibqp, &masked, attr_mask, &cmd, sizeof(cmd));
	if (err)
		return err;

	if (qp->strict)
		rox_strict_modify_qp(qp->strict, &masked, attr_mask);
	rox_announce_modify(ibqp, &masked, attr_mask);
	return 0;
}

int rox_ring_doorbell(struct rox_qp *qp)
{
	struct ibv_send_wr *bad_wr;
	int err;

	/* Published entries cannot be taken back, so outlast a shortage. */
	do {
		err = ibv_cmd_post_send(&qp->vqp.qp, NULL, &bad_wr);
	} while (unlikely(err == ENOMEM));

	return err;
}

int rox_detach_mcast(struct ibv_qp *ibqp, const union ibv_gid *gid,
		     uint16_t lid)
{
	int err = ibv_cmd_detach_mcast(ibqp, gid, lid);

	return rox_destroy_failed(err) ? err : 0;
}

int rox_destroy_qp(struct ibv_qp *ibqp)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	int err = ibv_cmd_destroy_qp(ibqp);

	if (rox_destroy_failed(err))
		return err;

	if (qp->strict)
		rox_strict_destroy_qp(qp->strict);
	rox_announce_destroy(ibqp);
	if (qp->parent)
		qp->parent->users--;
	rox_leave_cqs(qp);
	free(qp->strict);
	rox_wq_destroy(&qp->rq);
	rox_wq_destroy(&qp->sq);
	rox_unmap(&qp->map);
	if (err)
		rox_free_at_close(ibqp->context, &qp->orphan, qp);
	else
		free(qp);
	return 0;
}
