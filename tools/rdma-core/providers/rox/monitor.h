/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* What the environment asks of a context's QPs, and whom it tells about them. */
#ifndef ROX_MONITOR_H
#define ROX_MONITOR_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/un.h>

#include <infiniband/verbs.h>

/* roxdv(7) describes the variables that these come from. */
struct rox_environment {
	bool strict;
	uint64_t seed;
	uint64_t fault_tag;
	/* Its path is empty if there is no monitor. */
	struct sockaddr_un monitor;
	uint64_t token;
};

/* Returns EINVAL, and has said why, if a variable is malformed. */
int rox_read_environment(struct rox_environment *environment);

void rox_announce_create(struct ibv_qp *qp);
void rox_announce_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr,
			 int attr_mask);
void rox_announce_destroy(struct ibv_qp *qp);

/* @kind is "finding", or "hint" for what a correct program may do too. */
void rox_announce_rule(struct ibv_qp *qp, const char *kind, const char *rule,
		       uint64_t wr_id, const char *detail);

#endif /* ROX_MONITOR_H */
