/* SPDX-License-Identifier: GPL-2.0 */
/* Going round the provider, as any process can: its rings and its commands. */
#ifndef ROX_TEST_RING_H
#define ROX_TEST_RING_H

#include <infiniband/roxdv.h>

#include "verbs.h"

struct roxdv_qp_attr qp_rings(struct end *end);
struct roxdv_cq_attr cq_ring(struct end *end);
struct rox_ring_header *ring_header(struct roxdv_ring ring);
void *ring_entry(struct roxdv_ring ring, __u32 index);
__u32 ring_flags(struct roxdv_ring ring);
/* How many completions there have been, without polling any. */
__u32 cq_produced(struct end *end);

/* Issues a command through write(), and returns zero or an errno. */
int uverbs_write(struct ibv_context *ctx, __u32 command, const void *in, size_t in_len,
		 size_t out_len);
int ring_doorbell(struct end *end);

/* Each adds an entry, followed by @sge if there is one. A send rings the doorbell. */
void ring_post_send(struct end *end, const struct rox_send_wqe *wqe, const struct ibv_sge *sge);
void ring_post_recv(struct end *end, const struct rox_recv_wqe *wqe, const struct ibv_sge *sge);

#endif
