// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The regions of a strict context, and the buffers in them. See strict.h. */

#define _GNU_SOURCE
#include <config.h>

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <ccan/minmax.h>

#include "strict.h"

/* Of a longer SGE, so many bytes at each end are watched for changes. */
#define WATCHED_BYTES (128 << 10)

struct region {
	uint32_t lkey;
	/* The process has the first byte at addr, and requests name it by iova. */
	uintptr_t addr;
	uint64_t iova;
	bool is_zero_based;
	/* Of a dma-buf, which the process need not have mapped itself */
	void *mapping;
	size_t mapping_length;
};

static int compare_keys(const void *a, const void *b)
{
	const struct region *first = a, *second = b;

	return (first->lkey > second->lkey) - (first->lkey < second->lkey);
}

static struct region *find_region(struct ibv_context *context, uint32_t lkey)
{
	const struct region key = { .lkey = lkey };
	struct region **found;

	found = tfind(&key, &to_rox_context(context)->strict_mrs, compare_keys);
	return found ? *found : NULL;
}

static void free_region(void *node)
{
	struct region *region = node;

	if (region->mapping)
		munmap(region->mapping, region->mapping_length);
	free(region);
}

static int add_region(struct ibv_context *context, struct region value)
{
	struct region *region = malloc(sizeof(*region));
	void *added;

	if (!region)
		return ENOMEM;

	*region = value;
	pthread_mutex_lock(&rox_strict_lock);
	added = tsearch(region, &to_rox_context(context)->strict_mrs, compare_keys);
	pthread_mutex_unlock(&rox_strict_lock);
	if (!added)
		free(region);
	return added ? 0 : ENOMEM;
}

int rox_strict_add_mr(struct ibv_mr *mr, void *addr, uint64_t iova, int access)
{
	struct region region = {
		.lkey = mr->lkey,
		.addr = (uintptr_t)addr,
		.iova = iova,
		.is_zero_based = access & IBV_ACCESS_ZERO_BASED,
	};

	return add_region(mr->context, region);
}

int rox_strict_add_dmabuf_mr(struct ibv_mr *mr, int fd, uint64_t offset, size_t length,
			     uint64_t iova, int access)
{
	int prot = access & IBV_ACCESS_LOCAL_WRITE ? PROT_READ | PROT_WRITE : PROT_READ;
	struct region region = {
		.lkey = mr->lkey,
		.iova = iova,
		.mapping = mmap(NULL, offset + length, prot, MAP_SHARED, fd, 0),
		.mapping_length = offset + length,
	};
	int err;

	if (region.mapping == MAP_FAILED)
		return errno;

	region.addr = (uintptr_t)region.mapping + offset;
	err = add_region(mr->context, region);
	if (err)
		munmap(region.mapping, region.mapping_length);
	return err;
}

void rox_strict_change_mr(struct ibv_mr *mr, int flags, void *addr, int access)
{
	struct region *region;

	pthread_mutex_lock(&rox_strict_lock);
	region = find_region(mr->context, mr->lkey);
	if (region && flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		region->addr = (uintptr_t)addr;
		region->iova = region->addr;
	}
	if (region && flags & IBV_REREG_MR_CHANGE_ACCESS)
		region->is_zero_based = access & IBV_ACCESS_ZERO_BASED;
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_strict_remove_mr(struct ibv_mr *mr)
{
	struct region *region;

	pthread_mutex_lock(&rox_strict_lock);
	rox_check_held_keys(mr->context, mr->lkey);
	region = find_region(mr->context, mr->lkey);
	if (region) {
		tdelete(region, &to_rox_context(mr->context)->strict_mrs, compare_keys);
		free_region(region);
	}
	pthread_mutex_unlock(&rox_strict_lock);
}

void rox_forget_regions(struct rox_context *ctx)
{
	tdestroy(ctx->strict_mrs, free_region);
}

static uint8_t *address_in(const struct region *region, uint64_t iova)
{
	uint64_t offset = iova - (region->is_zero_based ? 0 : region->iova);

	return (uint8_t *)(uintptr_t)(region->addr + offset);
}

/*
 * Places the first bytes of a message, which the kernel has left to us as some
 * cards do. Returns false if their region has gone.
 */
bool rox_scatter(struct ibv_context *context, const struct rox_cqe *cqe)
{
	size_t size = min_t(size_t, cqe->scatter_length, sizeof(cqe->scatter_data));
	const struct region *region = find_region(context, cqe->scatter_lkey);
	struct iovec from = { (void *)cqe->scatter_data, size }, to;

	if (!region)
		return false;

	/* The program may have unmapped the bytes, which a card would not mind. */
	to = (struct iovec){ address_in(region, cqe->scatter_addr), size };
	if (region->mapping ||
	    (process_vm_writev(getpid(), &from, 1, &to, 1, 0) < 0 && errno != EFAULT))
		memcpy(to.iov_base, from.iov_base, size);
	return true;
}

/* Returns false if the process does not have the bytes. */
static bool hash_bytes(uint64_t *hash, const struct region *region, uint64_t iova, size_t length)
{
	/* Under the lock. The caller's stack may be small. */
	static uint64_t words[2048];
	uint8_t *bytes = address_in(region, iova);

	while (length) {
		size_t i, size = min(length, sizeof(words));
		struct iovec from = { bytes, size }, to = { words, size };

		words[(size - 1) / sizeof(*words)] = 0;
		if (region->mapping && region->mapping_length >= size &&
		    (uintptr_t)bytes - (uintptr_t)region->mapping <= region->mapping_length - size)
			memcpy(words, bytes, size);
		else if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != size)
			return false;

		/* Each step is one to one, so a change to any one word shows. */
		for (i = 0; i * sizeof(*words) < size; i++) {
			*hash = (*hash ^ words[i]) * 0x9e3779b97f4a7c15ULL;
			*hash ^= *hash >> 32;
		}
		bytes += size;
		length -= size;
	}
	return true;
}

/* Returns zero if the request has no buffer that can be read. */
uint64_t rox_hash_buffer(struct ibv_context *context, const struct rox_send_wqe *wqe)
{
	const struct rox_sge *sges;
	uint32_t count = rox_wqe_sges(wqe, &sges);
	uint64_t hash = count;

	for (; count--; sges++) {
		const struct region *region = find_region(context, sges->lkey);
		size_t head = min_t(size_t, sges->length, WATCHED_BYTES);
		size_t tail = min_t(size_t, sges->length - head, WATCHED_BYTES);

		if (sges->length &&
		    (!region || !hash_bytes(&hash, region, sges->addr, head) ||
		     !hash_bytes(&hash, region, sges->addr + sges->length - tail, tail)))
			return 0;
	}
	return hash;
}
