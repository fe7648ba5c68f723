// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Posting receives. */

#include <config.h>

#include "wq.h"

static inline int add_recv(struct rox_wq *rq, const struct ibv_recv_wr *wr)
{
	struct rox_recv_wqe *wqe = rox_next_entry(rq);
	int err;

	if (unlikely(!wqe))
		return ENOMEM;

	err = rox_copy_sges(rq, wqe + 1, wr->sg_list, wr->num_sge);
	if (err)
		return err;

	*wqe = (struct rox_recv_wqe){
		.wr_id = wr->wr_id,
		.num_sge = wr->num_sge,
	};
	rq->next++;
	return 0;
}

/* Begins a batch, and fills it with the requests before the first bad one. */
static inline int build_batch(struct rox_wq *rq, struct ibv_recv_wr *wr,
			      struct ibv_recv_wr **bad_wr)
{
	int err = rox_begin_batch(rq);

	while (wr && !err) {
		err = add_recv(rq, wr);
		if (!err)
			wr = wr->next;
	}

	if (likely(bad_wr))
		*bad_wr = wr;

	return err;
}

int rox_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
		  struct ibv_recv_wr **bad_wr)
{
	struct rox_qp *qp = to_rox_qp(ibqp);
	int err, fatal;

	if (unlikely(ibqp->srq)) {
		*bad_wr = wr;
		return EINVAL;
	}

	err = build_batch(&qp->rq, wr, bad_wr);
	fatal = rox_submit_batch(qp, &qp->rq);
	if (unlikely(fatal)) {
		*bad_wr = wr;
		return fatal;
	}

	return err;
}

int rox_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr)
{
	struct rox_wq *rq = &to_rox_srq(ibsrq)->rq;
	int err = build_batch(rq, wr, bad_wr);

	rox_publish_batch(rq);
	return err;
}
