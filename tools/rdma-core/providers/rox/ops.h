/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* Sets of send operations, as enum ibv_qp_create_send_ops_flags. */
#ifndef ROX_OPS_H
#define ROX_OPS_H

#include <ccan/array_size.h>
#include <infiniband/verbs.h>

#define ROX_UD_OPS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)

/* The wire has no opcode for a SEND with invalidate on UC. */
#define ROX_UC_OPS                                                             \
	(ROX_UD_OPS | IBV_QP_EX_WITH_RDMA_WRITE |                              \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |       \
	 IBV_QP_EX_WITH_BIND_MW)

#define ROX_RC_OPS                                                             \
	(ROX_UC_OPS | IBV_QP_EX_WITH_SEND_WITH_INV |                           \
	 IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |        \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE |   \
	 IBV_QP_EX_WITH_FLUSH)

/* These send the caller's buffers, which can therefore be inline. */
#define ROX_GATHER_OPS                                                         \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |                  \
	 IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |            \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)

/* These fill the caller's buffers. Operations in neither set have none. */
#define ROX_SCATTER_OPS                                                        \
	(IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |        \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

/* An opcode's bit in those sets, or zero if rox does not have it */
static inline uint32_t rox_op(uint32_t opcode)
{
	static const uint32_t ops[] = {
		[IBV_WR_RDMA_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
		[IBV_WR_SEND] = IBV_QP_EX_WITH_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_QP_EX_WITH_SEND_WITH_IMM,
		[IBV_WR_RDMA_READ] = IBV_QP_EX_WITH_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
		[IBV_WR_LOCAL_INV] = IBV_QP_EX_WITH_LOCAL_INV,
		[IBV_WR_BIND_MW] = IBV_QP_EX_WITH_BIND_MW,
		[IBV_WR_SEND_WITH_INV] = IBV_QP_EX_WITH_SEND_WITH_INV,
		[IBV_WR_FLUSH] = IBV_QP_EX_WITH_FLUSH,
		[IBV_WR_ATOMIC_WRITE] = IBV_QP_EX_WITH_ATOMIC_WRITE,
	};

	return opcode < ARRAY_SIZE(ops) ? ops[opcode] : 0;
}

#endif /* ROX_OPS_H */
