// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Protection, parent and thread domains.
 *
 * The kernel allocates every ring, so a parent domain's allocator is never
 * called. A thread domain is a promise that rox takes no advantage of.
 */

#include <config.h>

#include <stdlib.h>

#include "rox.h"

#define SUPPORTED_PARENT_ATTRS                                                 \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |                              \
	 IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)

struct rox_td {
	struct ibv_td ibtd;
	/* Its parent domains */
	atomic_uint users;
};

struct ibv_pd *rox_alloc_pd(struct ibv_context *context)
{
	struct ib_uverbs_alloc_pd_resp resp = {};
	struct ibv_alloc_pd cmd = {};
	struct rox_pd *pd;
	int err;

	pd = calloc(1, sizeof(*pd));
	if (!pd)
		return NULL;

	err = ibv_cmd_alloc_pd(context, &pd->ibpd, &cmd, sizeof(cmd), &resp,
			       sizeof(resp));
	if (err) {
		free(pd);
		errno = err;
		return NULL;
	}

	return &pd->ibpd;
}

struct ibv_pd *rox_alloc_parent_domain(struct ibv_context *context,
				       struct ibv_parent_domain_init_attr *attr)
{
	struct rox_pd *parent;

	if (ibv_check_alloc_parent_domain(attr))
		return NULL;

	if (!check_comp_mask(attr->comp_mask, SUPPORTED_PARENT_ATTRS)) {
		errno = EOPNOTSUPP;
		return NULL;
	}

	if (attr->pd->context != context || (attr->td && attr->td->context != context)) {
		errno = EINVAL;
		return NULL;
	}

	parent = calloc(1, sizeof(*parent));
	if (!parent)
		return NULL;

	ibv_initialize_parent_domain(&parent->ibpd, attr->pd);
	parent->inner = to_rox_pd(attr->pd);
	parent->inner->users++;
	if (attr->td) {
		parent->td = container_of(attr->td, struct rox_td, ibtd);
		parent->td->users++;
	}
	return &parent->ibpd;
}

int rox_dealloc_pd(struct ibv_pd *ibpd)
{
	struct rox_pd *pd = to_rox_pd(ibpd);
	int err;

	if (pd->users)
		return EBUSY;

	if (pd->inner) {
		pd->inner->users--;
		if (pd->td)
			pd->td->users--;
	} else {
		err = ibv_cmd_dealloc_pd(ibpd);
		if (rox_destroy_failed(err))
			return err;
	}

	free(pd);
	return 0;
}

struct ibv_td *rox_alloc_td(struct ibv_context *context,
			    struct ibv_td_init_attr *attr)
{
	struct rox_td *td;

	if (attr->comp_mask) {
		errno = EOPNOTSUPP;
		return NULL;
	}

	td = calloc(1, sizeof(*td));
	if (!td)
		return NULL;

	td->ibtd.context = context;
	return &td->ibtd;
}

int rox_dealloc_td(struct ibv_td *ibtd)
{
	struct rox_td *td = container_of(ibtd, struct rox_td, ibtd);

	if (td->users)
		return EBUSY;

	free(td);
	return 0;
}
