/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/*
 * Direct verbs for rox, the software RoCEv2 device. Link with -lrox, and see
 * roxdv(7).
 *
 * Structures grow at their end. A function that fills one takes its size as
 * the caller knows it, writes exactly that many bytes, and zeroes what the
 * library does not know. comp_mask is output, and names the later fields that
 * are valid; no bit is defined yet.
 *
 * Functions that return int return 0 or a positive errno: EOPNOTSUPP for an
 * object of another driver, EINVAL for a size below the structure's first.
 */
#ifndef __ROXDV_H__
#define __ROXDV_H__

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

bool roxdv_is_supported(struct ibv_device *device);

/* Devices */

enum roxdv_qp_caps {
	ROXDV_QP_CAP_WRITE_IMM = 1 << 0,
};

struct roxdv_device_attr {
	uint64_t comp_mask;
	/* Where the provider mapped struct rox_clock_page of <rdma/rox-abi.h> */
	const void *clock_page;
	/* For mapping that page again, from the context's cmd_fd */
	uint64_t clock_mmap_offset;
	uint64_t clock_mmap_length;
	/* What the opener's time namespace adds to CLOCK_MONOTONIC_RAW */
	int64_t raw_offset_ns;
	/* The enum roxdv_qp_caps that QPs of this device can have */
	uint32_t qp_caps;
	/* How many items roxdv_query_counter_item() lists */
	uint32_t num_counter_items;
};

int roxdv_query_device(struct ibv_context *context,
		       struct roxdv_device_attr *attr, size_t size);

/* Ports */

enum roxdv_port_flags {
	/* The port allocated its counter set, and does not just share another's. */
	ROXDV_PORT_OWNS_COUNTER_SET = 1 << 0,
};

struct roxdv_port_attr {
	uint64_t comp_mask;
	/* Ports with the same set have the same totals. Set 0 is the shared default. */
	uint32_t counter_set;
	/* enum roxdv_port_flags */
	uint32_t flags;
};

int roxdv_query_port(struct ibv_context *context, uint32_t port_num,
		     struct roxdv_port_attr *attr, size_t size);

/* Rings. <rdma/rox-abi.h> has their contents and their protocol. */

/* This one is embedded in others, and so never grows. */
struct roxdv_ring {
	/* A struct rox_ring_header */
	void *header;
	void *entries;
	/* A power of two */
	uint32_t entry_count;
	uint32_t entry_size;
};

struct roxdv_qp_attr {
	uint64_t comp_mask;
	struct roxdv_ring sq;
	/* All zero if the QP has an SRQ */
	struct roxdv_ring rq;
	/* The one mapping of the context's cmd_fd that holds both rings */
	uint64_t mmap_offset;
	uint64_t mmap_length;
	/* enum roxdv_qp_caps */
	uint32_t caps;
	uint32_t reserved;
};

int roxdv_query_qp(struct ibv_qp *qp, struct roxdv_qp_attr *attr, size_t size);

struct roxdv_cq_attr {
	uint64_t comp_mask;
	struct roxdv_ring ring;
	uint64_t mmap_offset;
	uint64_t mmap_length;
};

/* Resizing the CQ moves its ring. */
int roxdv_query_cq(struct ibv_cq *cq, struct roxdv_cq_attr *attr, size_t size);

/* Items for ibv_read_counters_ex() */

/* A newer kernel may have more, which roxdv_query_counter_item() lists. */
enum roxdv_counter {
	ROXDV_COUNTER_TX_PKTS = 0,
	ROXDV_COUNTER_RX_PKTS = 1,
	ROXDV_COUNTER_TX_BYTES = 2,
	ROXDV_COUNTER_RX_BYTES = 3,
	ROXDV_COUNTER_RX_WRITE_IMM_REQUESTS = 4,
	ROXDV_COUNTER_RX_WRITE_REQUESTS = 5,
	ROXDV_COUNTER_RX_SEND_REQUESTS = 6,
	ROXDV_COUNTER_TX_SAME_DEVICE_PKTS = 7,
	ROXDV_COUNTER_TX_RETRANSMITTED_PKTS = 8,
	ROXDV_COUNTER_DUPLICATE_REQUEST = 9,
	ROXDV_COUNTER_OUT_OF_SEQUENCE = 10,
	ROXDV_COUNTER_OUT_OF_BUFFER = 11,
	ROXDV_COUNTER_PACKET_SEQ_ERR = 12,
	ROXDV_COUNTER_RNR_NAK_RETRY_ERR = 13,
	ROXDV_COUNTER_LOCAL_ACK_TIMEOUT_ERR = 14,
	ROXDV_COUNTER_REQ_CQE_ERROR = 15,
	ROXDV_COUNTER_REQ_CQE_FLUSH_ERROR = 16,
	ROXDV_COUNTER_REQ_REMOTE_ACCESS_ERRORS = 17,
	ROXDV_COUNTER_REQ_REMOTE_INVALID_REQUEST = 18,
	ROXDV_COUNTER_REQ_TRANSPORT_RETRIES_EXCEEDED = 19,
	ROXDV_COUNTER_REQ_RNR_RETRIES_EXCEEDED = 20,
	ROXDV_COUNTER_RESP_CQE_ERROR = 21,
	ROXDV_COUNTER_RESP_CQE_FLUSH_ERROR = 22,
	ROXDV_COUNTER_RESP_REMOTE_ACCESS_ERRORS = 23,
	ROXDV_COUNTER_RESP_LOCAL_LENGTH_ERROR = 24,
	ROXDV_COUNTER_RX_ICRC_ENCAPSULATED = 25,
	ROXDV_COUNTER_RX_DROP_MALFORMED = 26,
	ROXDV_COUNTER_RX_DROP_UNKNOWN_QP = 27,
	ROXDV_COUNTER_RX_DROP_QP_STATE = 28,
	ROXDV_COUNTER_RX_DROP_ADDRESS = 29,
	ROXDV_COUNTER_RX_DROP_PKEY = 30,
	ROXDV_COUNTER_RX_DROP_OPCODE = 31,
	ROXDV_COUNTER_RX_DROP_UNEXPECTED_ACK = 32,
	ROXDV_COUNTER_RX_DROP_BACKLOG = 33,
	ROXDV_COUNTER_TX_DROP_NO_ROUTE = 34,
	ROXDV_COUNTER_TX_DROP_NO_MEMORY = 35,
	ROXDV_COUNTER_TX_DROP_STACK = 36,
	ROXDV_COUNTER_CQ_DROP_OVERRUN = 37,
	ROXDV_COUNTER_RX_READ_REQUESTS = 38,
	ROXDV_COUNTER_RX_ATOMIC_REQUESTS = 39,
	ROXDV_COUNTER_RX_FLUSH_REQUESTS = 40,
	ROXDV_COUNTER_IMPLIED_NAK_SEQ_ERR = 41,
	ROXDV_COUNTER_TX_MULTICAST_PKTS = 42,
	ROXDV_COUNTER_RX_MULTICAST_PKTS = 43,
	ROXDV_COUNTER_RX_DROP_QKEY = 44,
	ROXDV_COUNTER_RX_DROP_INVALID_REQUEST = 45,
	ROXDV_COUNTER_PAGE_FAULTS = 46,
	ROXDV_COUNTER_ROCE_ADP_RETRANS = 47,
	ROXDV_COUNTER_TX_NAK_SEQUENCE = 48,
	ROXDV_COUNTER_TX_NAK_RNR = 49,
	ROXDV_COUNTER_TX_NAK_INVALID_REQUEST = 50,
	ROXDV_COUNTER_TX_NAK_REMOTE_ACCESS = 51,
	ROXDV_COUNTER_TX_NAK_REMOTE_OPERATION = 52,
	ROXDV_COUNTER_RX_NAK_SEQUENCE = 53,
	ROXDV_COUNTER_RX_NAK_RNR = 54,
	ROXDV_COUNTER_RX_NAK_INVALID_REQUEST = 55,
	ROXDV_COUNTER_RX_NAK_REMOTE_ACCESS = 56,
	ROXDV_COUNTER_RX_NAK_REMOTE_OPERATION = 57,
	ROXDV_COUNTER_TX_DROP_FAULT = 58,
	ROXDV_COUNTER_RX_DROP_FAULT = 59,
	ROXDV_COUNTER_FAULT_DUPLICATED_PKTS = 60,
	ROXDV_COUNTER_FAULT_DELAYED_PKTS = 61,
	ROXDV_COUNTER_FAULT_CORRUPTED_PKTS = 62,
	ROXDV_COUNTER_FAULT_EVENTS = 63,
	ROXDV_COUNTER_DELIVERED_BYTES = 64,
	ROXDV_COUNTER_NP_ECN_MARKED_ROCE_PACKETS = 65,
	ROXDV_COUNTER_NP_CNP_SENT = 66,
	ROXDV_COUNTER_RP_CNP_HANDLED = 67,
	ROXDV_COUNTER_RP_CNP_IGNORED = 68,
	ROXDV_COUNTER_TX_DROP_TOO_BIG = 69,
};

/* Skip an item whose scope you do not know. */
enum roxdv_counter_scope {
	ROXDV_SCOPE_PORT = 0,
	ROXDV_SCOPE_QP = 1,
	ROXDV_SCOPE_KEPT_QP = 2,
};

enum roxdv_counter_unit {
	ROXDV_UNIT_PACKETS = 0,
	ROXDV_UNIT_BYTES = 1,
	ROXDV_UNIT_MESSAGES = 2,
	ROXDV_UNIT_EVENTS = 3,
	ROXDV_UNIT_NANOSECONDS = 4,
};

#define ROXDV_COUNTER_NAME_MAX 64

struct roxdv_counter_item {
	uint64_t comp_mask;
	uint64_t item;
	/* From 1, or 0 if the scope is not a port */
	uint32_t port_num;
	/* The argument of roxdv_port_item(), or of roxdv_qp_item() */
	uint16_t counter;
	/* enum roxdv_counter_scope */
	uint8_t scope;
	/* enum roxdv_counter_unit */
	uint8_t unit;
	/* As in ports/N/hw_counters, with a NUL after it */
	char name[ROXDV_COUNTER_NAME_MAX];
};

/* Count index up from 0, until ENOENT. Port 1's items come first. */
int roxdv_query_counter_item(struct ibv_context *context, uint32_t index,
			     struct roxdv_counter_item *item, size_t size);

/*
 * Finds the item with this name, in either case, of a port. With port 0, it finds
 * the one that every QP has. Returns ENOENT if there is none.
 */
int roxdv_find_counter_item(struct ibv_context *context, uint32_t port_num,
			    const char *name, struct roxdv_counter_item *item,
			    size_t size);

/* The item for one counter of one port. Ports are numbered from 1. */
static inline uint64_t roxdv_port_item(uint32_t port_num, uint16_t counter)
{
	return (uint64_t)(port_num - 1) << 16 | counter;
}

/* The item for one counter of one QP. */
static inline uint64_t roxdv_qp_item(uint32_t qp_num, uint16_t counter)
{
	return (uint64_t)ROXDV_SCOPE_QP << 56 | (uint64_t)qp_num << 16 | counter;
}

/* The same, but a counters object keeps the first QP that it so reads, even once gone. */
static inline uint64_t roxdv_kept_qp_item(uint32_t qp_num, uint16_t counter)
{
	return (uint64_t)ROXDV_SCOPE_KEPT_QP << 56 | (uint64_t)qp_num << 16 | counter;
}

/* The item for one counter of a port's QP 1. */
static inline uint64_t roxdv_gsi_item(uint32_t port_num, uint16_t counter)
{
	return roxdv_qp_item((port_num - 1) << 24 | 1, counter);
}

/* A QP's values that fall as well as rise. All numbers in this range are such. */
enum roxdv_gauge {
	ROXDV_GAUGE_FIRST = 0xe0,
	ROXDV_GAUGE_WINDOW_BYTES = 0xe0,
	ROXDV_GAUGE_ROUND_TRIP_NS = 0xe1,
	ROXDV_GAUGE_LAST = 0xef,
};

/* The counters of a QP's histogram. Reading one of them starts it. */
enum roxdv_latency_counter {
	ROXDV_LATENCY_SENDS = 0xfa,
	ROXDV_LATENCY_WRITES = 0xfb,
	ROXDV_LATENCY_READS = 0xfc,
	ROXDV_LATENCY_ATOMICS = 0xfd,
	ROXDV_LATENCY_REQUESTS = 0xfe,
	ROXDV_LATENCY_SUM_NS = 0xff,
	ROXDV_LATENCY_FIRST_BUCKET = 0x100,
};

#define ROXDV_LATENCY_BUCKETS 96

/* A bucket's latencies are below this, and not below that of the one before. */
static inline uint64_t roxdv_latency_limit_ns(uint32_t bucket)
{
	if (bucket >= ROXDV_LATENCY_BUCKETS - 1)
		return UINT64_MAX;
	return (uint64_t)(4 + bucket % 4) << (6 + bucket / 4);
}

/* The core clock */

enum roxdv_clock_flags {
	/* The device has been removed, and these values are its last. */
	ROXDV_CLOCK_GONE = 1 << 0,
};

struct roxdv_clock_info {
	uint64_t comp_mask;
	/* At tick cycles, CLOCK_REALTIME was nsec + frac / 2^shift. */
	uint64_t cycles;
	uint64_t nsec;
	uint64_t frac;
	/* A tick lasts mult / 2^shift nanoseconds. */
	uint32_t mult;
	uint32_t shift;
	/* The clock's width */
	uint64_t mask;
	/* At tick start, CLOCK_MONOTONIC_RAW less raw_offset_ns was base_ns. */
	uint64_t start;
	uint64_t base_ns;
	uint32_t khz;
	/* enum roxdv_clock_flags */
	uint32_t flags;
};

/* Takes a consistent snapshot of the clock page, with no call to the driver. */
int roxdv_get_clock_info(struct ibv_context *context,
			 struct roxdv_clock_info *info, size_t size);

/*
 * Converts ticks to nanoseconds since the epoch. They must lie within half
 * the clock's period of info->cycles, on either side.
 */
uint64_t roxdv_ticks_to_ns(const struct roxdv_clock_info *info, uint64_t ticks);

#ifdef __cplusplus
}
#endif

#endif /* __ROXDV_H__ */
