// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Address handles. */

#include <config.h>

#include <stdlib.h>

#include "rox.h"

DECLARE_DRV_CMD(rox_ah_cmd, IB_USER_VERBS_CMD_CREATE_AH, empty,
		rox_create_ah_resp);

struct ibv_ah *rox_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct rox_ah_cmd_resp resp = {};
	struct rox_ah *ah;
	int err;

	ah = calloc(1, sizeof(*ah));
	if (!ah)
		return NULL;

	err = ibv_cmd_create_ah(pd, &ah->ibah, attr, &resp.ibv_resp,
				sizeof(resp));
	if (err) {
		free(ah);
		errno = err;
		return NULL;
	}

	ah->pd_handle = pd->handle;
	ah->av = resp.av;
	return &ah->ibah;
}

int rox_destroy_ah(struct ibv_ah *ibah)
{
	int err = ibv_cmd_destroy_ah(ibah);

	if (rox_destroy_failed(err))
		return err;

	free(to_rox_ah(ibah));
	return 0;
}
