// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* Counters objects, and the list of items that they can read. */

#include <config.h>

#include <stdlib.h>
#include <string.h>

#include "rox.h"

static struct verbs_counters *to_vcounters(struct ibv_counters *counters)
{
	return container_of(counters, struct verbs_counters, counters);
}

struct ibv_counters *rox_create_counters(struct ibv_context *context,
					 struct ibv_counters_init_attr *attr)
{
	struct verbs_counters *vcounters;
	int err;

	vcounters = calloc(1, sizeof(*vcounters));
	if (!vcounters)
		return NULL;

	err = ibv_cmd_create_counters(context, attr, vcounters, NULL);
	if (err) {
		free(vcounters);
		/* The kernel does not have the method at all. */
		errno = err == EPROTONOSUPPORT ? EOPNOTSUPP : err;
		return NULL;
	}

	return &vcounters->counters;
}

int rox_destroy_counters(struct ibv_counters *counters)
{
	struct verbs_counters *vcounters = to_vcounters(counters);
	int err = ibv_cmd_destroy_counters(vcounters);

	if (rox_destroy_failed(err))
		return err;

	free(vcounters);
	return 0;
}

int rox_read_counters_ex(struct ibv_counters *counters, const uint64_t *items,
			 uint64_t *values, uint64_t *timestamps,
			 uint32_t ncounters, uint32_t flags)
{
	if (!ncounters)
		return EINVAL;

	return ibv_cmd_read_counters_ex(to_vcounters(counters), items, values,
					timestamps, ncounters, flags, NULL);
}

int rox_read_counters(struct ibv_counters *counters, uint64_t *values,
		      uint32_t ncounters, uint32_t flags)
{
	return rox_read_counters_ex(counters, NULL, values, NULL, ncounters,
				    flags);
}

static const struct rox_counter_desc *desc_at(const struct rox_context *ctx,
					      uint32_t index)
{
	return ctx->counters.addr + (size_t)index * ctx->counter_desc_size;
}

static bool is_of_port(const struct rox_counter_desc *desc)
{
	return desc->scope == ROX_SCOPE_PORT;
}

uint32_t rox_count_items(const struct rox_context *ctx)
{
	uint32_t i, count = 0;

	for (i = 0; i < ctx->counter_count; i++)
		count += is_of_port(desc_at(ctx, i)) ? ctx->port_count : 1;

	return count;
}

static void describe_item(const struct rox_counter_desc *desc,
			  uint32_t port_num, struct roxdv_counter_item *item)
{
	uint64_t object = port_num ? port_num - 1 : 0;

	*item = (struct roxdv_counter_item){
		.item = (uint64_t)desc->scope << ROX_ITEM_SCOPE_SHIFT |
			object << ROX_ITEM_OBJECT_SHIFT | desc->counter,
		.port_num = port_num,
		.counter = desc->counter,
		.scope = desc->scope,
		.unit = desc->unit,
	};

	static_assert(sizeof(desc->name) < sizeof(item->name), "Name too long");
	memcpy(item->name, desc->name, sizeof(desc->name));
}

/* Each port's counters come in turn, and then once those of other scopes. */
int rox_find_item(const struct rox_context *ctx, uint32_t index,
		  struct roxdv_counter_item *item)
{
	uint32_t pass, i;

	for (pass = 1; pass <= ctx->port_count + 1; pass++) {
		bool of_port = pass <= ctx->port_count;

		for (i = 0; i < ctx->counter_count; i++) {
			const struct rox_counter_desc *desc = desc_at(ctx, i);

			if (is_of_port(desc) == of_port && !index--) {
				describe_item(desc, of_port ? pass : 0, item);
				return 0;
			}
		}
	}

	return ENOENT;
}
