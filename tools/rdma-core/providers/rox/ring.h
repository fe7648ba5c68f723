/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Rings shared with the kernel. The provider reads the indices anew each time,
 * so a QP reset, which the kernel carries out on the ring, needs nothing here.
 */
#ifndef ROX_RING_H
#define ROX_RING_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include <rdma/rox-abi.h>

struct rox_ring {
	struct rox_ring_header *header;
	void *entries;
	uint32_t entry_count;
	uint32_t entry_size;
};

static inline uint32_t rox_load_acquire(const __u32 *word)
{
	return atomic_load_explicit((atomic_uint *)word, memory_order_acquire);
}

static inline void rox_store_release(__u32 *word, uint32_t value)
{
	atomic_store_explicit((atomic_uint *)word, value, memory_order_release);
}

static inline void rox_ring_init(struct rox_ring *ring, void *mapping,
				 const struct rox_ring_desc *desc)
{
	ring->header = mapping + desc->header_offset;
	ring->entries = mapping + desc->entries_offset;
	ring->entry_count = desc->entry_count;
	ring->entry_size = desc->entry_size;
}

static inline void *rox_ring_entry(const struct rox_ring *ring, uint32_t index)
{
	size_t slot = index & (ring->entry_count - 1);

	return ring->entries + slot * ring->entry_size;
}

static inline uint32_t rox_ring_producer(const struct rox_ring *ring)
{
	return rox_load_acquire(&ring->header->producer);
}

static inline uint32_t rox_ring_consumer(const struct rox_ring *ring)
{
	return rox_load_acquire(&ring->header->consumer);
}

static inline uint32_t rox_ring_unreported(const struct rox_ring *ring)
{
	return rox_load_acquire(&ring->header->unreported);
}

static inline uint32_t rox_ring_flags(const struct rox_ring *ring)
{
	return rox_load_acquire(&ring->header->flags);
}

#endif /* ROX_RING_H */
