// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Completion counters, which are read with no call to the driver. */

#include <config.h>

#include <stdlib.h>
#include <sys/mman.h>

#include <rdma/ib_user_ioctl_cmds.h>

#include "strict.h"

#define ATTACH_OPS                                                             \
	(IBV_QP_ATTACH_COMP_CNTR_OP_SEND | IBV_QP_ATTACH_COMP_CNTR_OP_RECV |   \
	 IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ |                                \
	 IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ |                         \
	 IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE |                               \
	 IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE)

ROX_ASSERT_SAME(ROX_COMP_CNTR_REQUESTS, IBV_COMP_CNTR_TYPE_WRS);
ROX_ASSERT_SAME(ROX_COMP_CNTR_BYTES, IBV_COMP_CNTR_TYPE_BYTES);

struct rox_comp_cntr {
	struct ibv_comp_cntr ibcntr;
	const struct rox_comp_cntr_values *values;
	/* The core fails a command with EBUSY if it overlaps with a change. */
	pthread_mutex_t command_lock;
	struct rox_map map;
};

static struct rox_comp_cntr *to_rox_comp_cntr(struct ibv_comp_cntr *ibcntr)
{
	return container_of(ibcntr, struct rox_comp_cntr, ibcntr);
}

static int create_and_map(struct ibv_context *context,
			  struct rox_comp_cntr *cntr, uint32_t unit)
{
	DECLARE_COMMAND_BUFFER(cmdb, UVERBS_OBJECT_COMP_CNTR,
			       UVERBS_METHOD_COMP_CNTR_CREATE, 2);
	struct rox_create_comp_cntr cmd = { .unit = unit };
	struct rox_create_comp_cntr_resp resp = {};
	int err;

	fill_attr_in_ptr(cmdb, UVERBS_ATTR_UHW_IN, &cmd);
	fill_attr_out_ptr(cmdb, UVERBS_ATTR_UHW_OUT, &resp);
	err = ibv_cmd_create_comp_cntr(context, &cntr->ibcntr, cmdb);
	if (err)
		return err == EPROTONOSUPPORT ? EOPNOTSUPP : err;

	err = rox_map(context, &cntr->map, &resp.mapping, PROT_READ);
	if (err) {
		ibv_cmd_destroy_comp_cntr(&cntr->ibcntr);
		return err;
	}

	cntr->values = cntr->map.addr + resp.values_offset;
	return 0;
}

struct ibv_comp_cntr *rox_create_comp_cntr(struct ibv_context *context,
					   struct ibv_comp_cntr_init_attr *attr)
{
	struct rox_comp_cntr *cntr;
	int err;

	if (attr->comp_mask || attr->flags) {
		errno = EINVAL;
		return NULL;
	}

	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return NULL;

	err = create_and_map(context, cntr, attr->type);
	if (err) {
		free(cntr);
		errno = err;
		return NULL;
	}

	pthread_mutex_init(&cntr->command_lock, NULL);
	return &cntr->ibcntr;
}

int rox_destroy_comp_cntr(struct ibv_comp_cntr *ibcntr)
{
	struct rox_comp_cntr *cntr = to_rox_comp_cntr(ibcntr);
	int err = ibv_cmd_destroy_comp_cntr(ibcntr);

	if (rox_destroy_failed(err))
		return err;

	rox_unmap(&cntr->map);
	pthread_mutex_destroy(&cntr->command_lock);
	free(cntr);
	return 0;
}

int rox_qp_attach_comp_cntr(struct ibv_qp *ibqp, struct ibv_comp_cntr *ibcntr,
			    struct ibv_qp_attach_comp_cntr_attr *attr)
{
	struct rox_comp_cntr *cntr = to_rox_comp_cntr(ibcntr);
	int err;

	/* In another context, the handle would name another object. */
	if (attr->comp_mask || ibcntr->context != ibqp->context)
		return EINVAL;

	/* The command would leave out the bits that it does not know. */
	if (attr->op_mask & ~ATTACH_OPS)
		return EOPNOTSUPP;

	pthread_mutex_lock(&cntr->command_lock);
	err = ibv_cmd_qp_attach_comp_cntr(ibqp, ibcntr, attr);
	pthread_mutex_unlock(&cntr->command_lock);
	if (!err && to_rox_qp(ibqp)->strict)
		rox_strict_attach_comp_cntr(to_rox_qp(ibqp)->strict);
	return err;
}

static int change(struct ibv_comp_cntr *ibcntr, uint64_t value,
		  int (*command)(struct ibv_comp_cntr *, uint64_t))
{
	struct rox_comp_cntr *cntr = to_rox_comp_cntr(ibcntr);
	int err;

	pthread_mutex_lock(&cntr->command_lock);
	err = command(ibcntr, value);
	pthread_mutex_unlock(&cntr->command_lock);
	return err;
}

int rox_set_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t value)
{
	return change(ibcntr, value, ibv_cmd_set_comp_cntr);
}

int rox_set_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t value)
{
	return change(ibcntr, value, ibv_cmd_set_err_comp_cntr);
}

int rox_inc_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t amount)
{
	return change(ibcntr, amount, ibv_cmd_inc_comp_cntr);
}

int rox_inc_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t amount)
{
	return change(ibcntr, amount, ibv_cmd_inc_err_comp_cntr);
}

#if ATOMIC_LLONG_LOCK_FREE == 2
static int read_value(struct rox_comp_cntr *cntr, bool errors, uint64_t *value)
{
	const struct rox_comp_cntr_values *values = cntr->values;
	const __u64 *word = errors ? &values->errors : &values->completions;

	if (rox_load_acquire(&values->flags) & ROX_COMP_CNTR_GONE)
		return EIO;

	*value = atomic_load_explicit((atomic_ullong *)word, memory_order_acquire);
	return 0;
}
#else
/* This target cannot load 64 bits at once. */
static int read_value(struct rox_comp_cntr *cntr, bool errors, uint64_t *value)
{
	int err;

	pthread_mutex_lock(&cntr->command_lock);
	err = errors ? ibv_cmd_read_err_comp_cntr(&cntr->ibcntr, value) :
		       ibv_cmd_read_comp_cntr(&cntr->ibcntr, value);
	pthread_mutex_unlock(&cntr->command_lock);
	return err;
}
#endif

int rox_read_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t *value)
{
	return read_value(to_rox_comp_cntr(ibcntr), false, value);
}

int rox_read_err_comp_cntr(struct ibv_comp_cntr *ibcntr, uint64_t *value)
{
	return read_value(to_rox_comp_cntr(ibcntr), true, value);
}
