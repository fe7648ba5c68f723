/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB) */
/*
 * The user ABI of rox, the software RoCEv2 device.
 *
 * Responses grow at their end, and what a kernel does not know reads as zero.
 * Reserved input must be zero. Ignore reserved output and unknown flags.
 */
#ifndef ROX_ABI_USER_H
#define ROX_ABI_USER_H

#include <linux/types.h>
#include <rdma/ib_user_verbs.h>

#define ROX_ABI_VERSION 1

/* Provisional, until enum rdma_driver_id has an entry for rox. */
#define ROX_DRIVER_ID 0x726f78

/**
 * struct rox_mapping - Memory to map from the uverbs file, with MAP_SHARED
 * @offset: The offset for mmap()
 * @length: The only length that mmap() accepts
 */
struct rox_mapping {
	__aligned_u64 offset;
	__aligned_u64 length;
};

/* Contexts */

enum rox_qp_caps {
	ROX_QP_CAP_WRITE_IMM = 1 << 0,
};

/**
 * struct rox_alloc_ucontext_resp - Response to opening the device
 * @comp_mask: No bit is defined
 * @clock: A read-only page that holds a struct rox_clock_page
 * @counters: A read-only table of struct rox_counter_desc
 * @raw_offset_ns: What the caller's time namespace adds to CLOCK_MONOTONIC_RAW,
 *                 modulo 2^64
 * @counter_count: Entries in @counters
 * @counter_desc_size: Bytes from one of those entries to the next
 * @qp_caps: The enum rox_qp_caps that QPs of this device can have
 * @reserved: Zero
 */
struct rox_alloc_ucontext_resp {
	__aligned_u64 comp_mask;
	struct rox_mapping clock;
	struct rox_mapping counters;
	__aligned_u64 raw_offset_ns;
	__u32 counter_count;
	__u32 counter_desc_size;
	__u32 qp_caps;
	__u32 reserved;
};

enum rox_query_device_mask {
	ROX_QUERY_DEVICE_RAW_OFFSET = 1 << 0,
	/* The kernel keeps rox_ring_header.unreported. */
	ROX_QUERY_DEVICE_UNREPORTED = 1 << 1,
	/* The kernel takes struct rox_modify_qp, and does all of enum rox_ece_options. */
	ROX_QUERY_DEVICE_ECE = 1 << 2,
	ROX_QUERY_DEVICE_PORTS = 1 << 3,
	/* The kernel reads rox_ring_header.arm_any and arm_solicited. */
	ROX_QUERY_DEVICE_RING_ARM = 1 << 4,
};

#define ROX_MAX_PORTS 8

enum rox_port_flags {
	/* The port allocated its counter set, and does not just share another's. */
	ROX_PORT_OWNS_COUNTER_SET = 1 << 0,
};

/**
 * struct rox_port_desc - What the core's attributes of a port lack
 * @counter_set: The set in which the port counts. Set 0 is the shared default.
 * @flags: enum rox_port_flags
 */
struct rox_port_desc {
	__u16 counter_set;
	__u16 flags;
};

/**
 * struct rox_query_device_resp - Response to the extended query of the device
 * @comp_mask: enum rox_query_device_mask
 * @raw_offset_ns: As when opening the device, for the namespace that the caller
 *                 is in now
 * @ports: From port 1 on, and zero beyond the last
 */
struct rox_query_device_resp {
	__aligned_u64 comp_mask;
	__aligned_u64 raw_offset_ns;
	struct rox_port_desc ports[ROX_MAX_PORTS];
};

/* The core clock */

enum rox_clock_flags {
	/* The device has been removed, and the page is no longer updated. */
	ROX_CLOCK_GONE = 1 << 0,
};

/**
 * struct rox_clock_page - What a process needs to compute the device's time
 * @info: Converts ticks to CLOCK_REALTIME. Its sequence counter, @info.sign,
 *        covers the whole page, and @info.mask is the clock's width.
 * @base_ns: CLOCK_MONOTONIC_RAW, outside any time namespace, at tick @start
 * @start: The clock's first value
 * @khz: The clock's rate
 * @flags: enum rox_clock_flags
 *
 * With raw as CLOCK_MONOTONIC_RAW less the process's raw_offset_ns, the clock
 * reads (start + floor((raw - base_ns) * khz / 1000000)) & info.mask.
 */
struct rox_clock_page {
	struct ib_uverbs_clock_info info;
	__aligned_u64 base_ns;
	__aligned_u64 start;
	__u32 khz;
	__u32 flags;
};

/* Rings */

enum rox_ring_flags {
	/*
	 * The kernel will not look at this ring unasked. Publish the producer
	 * index, issue a full fence, and if this is set, ring the doorbell: a
	 * POST_SEND command with no work requests, for either ring of the QP.
	 */
	ROX_RING_NEED_DOORBELL = 1 << 0,
	/* The QP's state does not allow posting to this ring. */
	ROX_RING_CLOSED = 1 << 1,
	/* The device has been removed. No further completion will come. */
	ROX_RING_GONE = 1 << 2,
	/* This CQ overflowed and lost completions. No further one will come. */
	ROX_RING_OVERRUN = 1 << 3,
};

/**
 * struct rox_ring_header - The shared state of a ring, a cache line a field
 * @producer: Entries ever added, modulo 2^32. Written with release ordering.
 * @reserved0: Zero
 * @consumer: Entries ever released, likewise. The kernel releases a work
 *            request before it publishes the completion, and releases all of
 *            them when the QP is reset.
 * @unreported: How many of a work queue's finished requests will never have a
 *              completion, modulo 2^32: unsignalled ones that succeeded, and
 *              those that went when a QP was reset or destroyed
 * @arm_any: Set it to 1 and issue a full fence to arm a CQ. The kernel clears it
 *           and arms the CQ as it adds the next completion.
 * @arm_solicited: The same, for solicited completions only
 * @reserved1: Zero
 * @flags: enum rox_ring_flags, written by the kernel alone
 * @reserved2: Zero
 */
struct rox_ring_header {
	__u32 producer;
	__u32 reserved0[15];
	__u32 consumer;
	__u32 unreported;
	__u32 arm_any;
	__u32 arm_solicited;
	__u32 reserved1[12];
	__u32 flags;
	__u32 reserved2[15];
};

/**
 * struct rox_ring_desc - Where a ring lies in its mapping
 * @header_offset: Of the struct rox_ring_header
 * @entries_offset: Of the first entry
 * @entry_count: A power of two. Index i is in entry i & (entry_count - 1), and
 *               all entries can be in use at once.
 * @entry_size: Bytes from one entry to the next
 */
struct rox_ring_desc {
	__aligned_u64 header_offset;
	__aligned_u64 entries_offset;
	__u32 entry_count;
	__u32 entry_size;
};

/* Queue pairs */

enum rox_create_qp_flags {
	/* Place and answer in the least forgiving order that the verbs allow. */
	ROX_CREATE_QP_STRICT = 1 << 0,
};

/**
 * struct rox_create_qp - Optional input to creating a QP
 * @fault_tag: Fault rules with this tag cover the QP. Zero is none.
 * @seed: With ROX_CREATE_QP_STRICT, this decides which messages are held up.
 * @flags: enum rox_create_qp_flags
 * @reserved: Zero
 */
struct rox_create_qp {
	__aligned_u64 fault_tag;
	__aligned_u64 seed;
	__u32 flags;
	__u32 reserved;
};

/**
 * struct rox_create_qp_resp - Response to creating a QP
 * @comp_mask: No bit is defined
 * @mapping: Holds both rings
 * @sq: The ring of struct rox_send_wqe
 * @rq: The ring of struct rox_recv_wqe, or all zero if the QP has an SRQ
 * @caps: enum rox_qp_caps
 * @reserved: Zero
 */
struct rox_create_qp_resp {
	__aligned_u64 comp_mask;
	struct rox_mapping mapping;
	struct rox_ring_desc sq;
	struct rox_ring_desc rq;
	__u32 caps;
	__u32 reserved;
};

/* The options for enhanced connection establishment, under the device's vendor id */
enum rox_ece_options {
	/* The QP keeps the requests that arrive after a gap. */
	ROX_ECE_KEEPS_EARLY = 1 << 0,
	/* It answers a congestion mark with a CNP. */
	ROX_ECE_ANSWERS_MARKS = 1 << 1,
};

/**
 * struct rox_modify_qp - Optional input to modifying a QP
 * @ece: The enum rox_ece_options that its peer has. They count on entering RTS.
 * @reserved: Zero
 */
struct rox_modify_qp {
	__u32 ece;
	__u32 reserved;
};

struct rox_sge {
	__aligned_u64 addr;
	__u32 length;
	__u32 lkey;
};

enum rox_send_flags {
	ROX_SEND_FENCE = 1 << 0,
	ROX_SEND_SIGNALED = 1 << 1,
	ROX_SEND_SOLICITED = 1 << 2,
	ROX_SEND_INLINE = 1 << 3,
};

/**
 * struct rox_av - Where datagrams go. Creating an address handle returns one.
 * @dgid: The destination
 * @flow: The service level in bits 28 to 31, the traffic class in bits 20 to 27,
 *        and the flow label below it
 * @sgid_index: The source's entry in the port's GID table
 * @port_num: The port
 * @hop_limit: The IP time to live
 */
struct rox_av {
	__u8 dgid[16];
	__u32 flow;
	__u16 sgid_index;
	__u8 port_num;
	__u8 hop_limit;
};

#define ROX_AV_CLASS_SHIFT 20
#define ROX_AV_SL_SHIFT 28

/**
 * struct rox_datagram_args - Of a SEND, with or without an immediate, on UD
 * @av: From the address handle
 * @remote_qpn: The destination QP
 * @remote_qkey: Its Q_Key. With the top bit set, the sending QP's is used.
 */
struct rox_datagram_args {
	struct rox_av av;
	__u32 remote_qpn;
	__u32 remote_qkey;
};

/**
 * struct rox_atomic_args - Of the two atomics and the atomic WRITE
 * @compare_add: What to compare with, or to add
 * @swap: What to store. For an atomic WRITE, the bytes as they will be stored.
 * @reserved: Zero
 */
struct rox_atomic_args {
	__aligned_u64 compare_add;
	__aligned_u64 swap;
	__aligned_u64 reserved[2];
};

/**
 * struct rox_flush_args - Of a FLUSH
 * @length: Of the range
 * @placement: As enum ibv_placement_type
 * @selectivity: As enum ibv_selectivity_level
 * @reserved: Zero
 */
struct rox_flush_args {
	__aligned_u64 length;
	__u32 placement;
	__u32 selectivity;
	__aligned_u64 reserved[2];
};

/**
 * struct rox_bind_args - Of binding a memory window
 * @length: Of the window. Zero unbinds one of type 1.
 * @lkey: Of the region
 * @access: enum ib_uverbs_access_flags
 * @reserved: Zero
 */
struct rox_bind_args {
	__aligned_u64 length;
	__u32 lkey;
	__u32 access;
	__aligned_u64 reserved[2];
};

/* The further arguments of a send request. Those with none leave it zero. */
union rox_send_args {
	struct rox_datagram_args datagram;
	struct rox_atomic_args atomic;
	struct rox_flush_args flush;
	struct rox_bind_args bind;
};

/**
 * struct rox_send_wqe - The start of a send ring's entry
 * @wr_id: Returned in the completion
 * @opcode: enum ib_uverbs_wr_opcode
 * @flags: enum rox_send_flags
 * @count: How many struct rox_sge follow, or with ROX_SEND_INLINE, bytes
 * @imm_data: For the opcodes with an immediate
 * @remote_addr: Where a WRITE, READ, atomic or FLUSH acts, or a window begins
 * @rkey: The key for those four, the key to invalidate, or a window's new key.
 *        The upper 24 bits of that name the window, and never change.
 * @reserved: Zero
 * @args: What else the request needs
 */
struct rox_send_wqe {
	__aligned_u64 wr_id;
	__u8 opcode;
	__u8 flags;
	__u16 count;
	__be32 imm_data;
	__aligned_u64 remote_addr;
	__u32 rkey;
	__u32 reserved;
	union rox_send_args args;
};

/**
 * struct rox_recv_wqe - The start of a receive ring's entry
 * @wr_id: Returned in the completion
 * @num_sge: How many struct rox_sge follow
 * @reserved: Zero
 */
struct rox_recv_wqe {
	__aligned_u64 wr_id;
	__u32 num_sge;
	__u32 reserved;
};

/**
 * struct rox_create_ah_resp - Response to creating an address handle
 * @comp_mask: No bit is defined
 * @reserved: Zero
 * @av: To copy into requests
 *
 * This follows a core response of 4 bytes, so no field may need more alignment.
 */
struct rox_create_ah_resp {
	__u32 comp_mask;
	__u32 reserved;
	struct rox_av av;
};

/* Shared receive queues */

/**
 * struct rox_create_srq_resp - Response to creating or resizing an SRQ
 * @comp_mask: No bit is defined
 * @mapping: Holds the ring
 * @ring: The ring of struct rox_recv_wqe. It never needs a doorbell.
 *
 * A resize moves the entries and the header's counts, unchanged, to the new
 * ring. Keep off the old one from the command on, unless that fails.
 *
 * MODIFY_SRQ has no core response, so write() has nowhere to return this. To
 * resize, use UVERBS_METHOD_INVOKE_WRITE with UVERBS_ATTR_UHW_OUT.
 */
struct rox_create_srq_resp {
	__aligned_u64 comp_mask;
	struct rox_mapping mapping;
	struct rox_ring_desc ring;
};

/* Completion queues */

/**
 * struct rox_create_cq_resp - Response to creating or resizing a CQ
 * @comp_mask: No bit is defined
 * @mapping: Holds the ring
 * @ring: The ring of struct rox_cqe
 *
 * A resize works as an SRQ's does.
 */
struct rox_create_cq_resp {
	__aligned_u64 comp_mask;
	struct rox_mapping mapping;
	struct rox_ring_desc ring;
};

/* What completed. Error completions have a valid opcode too; zero is none. */
enum rox_cqe_opcode {
	ROX_CQE_SEND = 1,
	ROX_CQE_SEND_IMM = 2,
	ROX_CQE_WRITE = 3,
	ROX_CQE_WRITE_IMM = 4,
	ROX_CQE_READ = 5,
	ROX_CQE_COMPARE_SWAP = 6,
	ROX_CQE_FETCH_ADD = 7,
	ROX_CQE_ATOMIC_WRITE = 8,
	ROX_CQE_FLUSH = 9,
	ROX_CQE_BIND_MW = 10,
	ROX_CQE_LOCAL_INV = 11,
	/* Only kernel users can post this. */
	ROX_CQE_REG_MR = 12,
	ROX_CQE_RECV = 128,
	ROX_CQE_RECV_IMM = 129,
	ROX_CQE_RECV_INV = 130,
	ROX_CQE_RECV_WRITE_IMM = 131,
};

enum rox_cqe_flags {
	/* The receive begins with 40 bytes of network header. */
	ROX_CQE_WITH_GRH = 1 << 0,
};

/* How a message arrived. The values are those of mlx5's completions. */
enum rox_packet_type {
	ROX_PACKET_NONE = 0,
	ROX_PACKET_IPV6 = 1,
	ROX_PACKET_IPV4 = 2,
};

/**
 * struct rox_cqe - A completion
 * @wr_id: From the work request
 * @timestamp: The core clock when this was created, if the CQ asked, else zero
 * @byte_len: The message's length
 * @ex: The immediate as posted, or the key that ROX_CQE_RECV_INV invalidated
 * @qp_num: The local QP
 * @src_qp: The remote QP
 * @opcode: enum rox_cqe_opcode
 * @status: As enum ibv_wc_status
 * @port_num: The local port
 * @flags: enum rox_cqe_flags
 * @packet_type: For a receive that succeeded, enum rox_packet_type
 * @scatter_length: How many bytes of a strict QP's message are in @scatter_data
 *                  and not yet in the buffer. Whoever polls must copy them.
 * @reserved: Zero
 * @scatter_addr: Where those bytes go
 * @scatter_lkey: The region that has that address
 * @scatter_data: The bytes
 */
struct rox_cqe {
	__aligned_u64 wr_id;
	__aligned_u64 timestamp;
	__u32 byte_len;
	__u32 ex;
	__u32 qp_num;
	__u32 src_qp;
	__u8 opcode;
	__u8 status;
	__u8 port_num;
	__u8 flags;
	__u8 packet_type;
	__u8 scatter_length;
	__u8 reserved[2];
	__aligned_u64 scatter_addr;
	__u32 scatter_lkey;
	__u8 scatter_data[12];
};

/* Completion counters */

/* What a successful operation adds. A failed one always adds one error. */
enum rox_comp_cntr_unit {
	ROX_COMP_CNTR_REQUESTS = 0,
	ROX_COMP_CNTR_BYTES = 1,
};

/**
 * struct rox_create_comp_cntr - UVERBS_ATTR_UHW_IN of creating a counter
 * @comp_mask: No bit is defined
 * @unit: enum rox_comp_cntr_unit
 * @reserved: Zero
 *
 * What is left out counts as zero.
 */
struct rox_create_comp_cntr {
	__aligned_u64 comp_mask;
	__u32 unit;
	__u32 reserved;
};

/**
 * struct rox_create_comp_cntr_resp - Its UVERBS_ATTR_UHW_OUT
 * @comp_mask: No bit is defined
 * @mapping: Read-only memory that holds the values
 * @values_offset: Of the struct rox_comp_cntr_values
 */
struct rox_create_comp_cntr_resp {
	__aligned_u64 comp_mask;
	struct rox_mapping mapping;
	__aligned_u64 values_offset;
};

enum rox_comp_cntr_flags {
	/* The counter or its device has gone, and nothing more is counted. */
	ROX_COMP_CNTR_GONE = 1 << 0,
};

/**
 * struct rox_comp_cntr_values - A counter. Load each field with acquire ordering.
 * @completions: What has succeeded, modulo 2^64
 * @errors: What has failed, likewise
 * @flags: enum rox_comp_cntr_flags
 * @reserved: Zero
 */
struct rox_comp_cntr_values {
	__aligned_u64 completions;
	__aligned_u64 errors;
	__u32 flags;
	__u32 reserved[11];
};

/* Counters */

/*
 * An item for ibv_read_counters_ex() is a scope in bits 56 to 63, an object
 * in bits 16 to 47 and a counter in bits 0 to 15. The other bits are zero.
 */
#define ROX_ITEM_SCOPE_SHIFT 56
#define ROX_ITEM_OBJECT_SHIFT 16
#define ROX_OBJECT_PORT_SHIFT 24

enum rox_counter_scope {
	/* The object is the port's number less one. */
	ROX_SCOPE_PORT = 0,
	/*
	 * The object is the QP's number. Each port has a QP 1, and for that the
	 * port's number less one is above it.
	 */
	ROX_SCOPE_QP = 1,
	/*
	 * The same, but the counters object keeps the first QP that it reads in
	 * this scope. It can read that one, and no other, even once it is gone.
	 */
	ROX_SCOPE_KEPT_QP = 2,
};

enum rox_counter_unit {
	ROX_UNIT_PACKETS = 0,
	ROX_UNIT_BYTES = 1,
	ROX_UNIT_MESSAGES = 2,
	ROX_UNIT_EVENTS = 3,
	ROX_UNIT_NANOSECONDS = 4,
};

/* Each one's name is its identifier in lower case, without the prefix. */
enum rox_counter {
	ROX_COUNTER_TX_PKTS = 0,
	ROX_COUNTER_RX_PKTS = 1,
	ROX_COUNTER_TX_BYTES = 2,
	ROX_COUNTER_RX_BYTES = 3,
	ROX_COUNTER_RX_WRITE_IMM_REQUESTS = 4,
	ROX_COUNTER_RX_WRITE_REQUESTS = 5,
	ROX_COUNTER_RX_SEND_REQUESTS = 6,
	ROX_COUNTER_TX_SAME_DEVICE_PKTS = 7,
	ROX_COUNTER_TX_RETRANSMITTED_PKTS = 8,
	ROX_COUNTER_DUPLICATE_REQUEST = 9,
	ROX_COUNTER_OUT_OF_SEQUENCE = 10,
	ROX_COUNTER_OUT_OF_BUFFER = 11,
	ROX_COUNTER_PACKET_SEQ_ERR = 12,
	ROX_COUNTER_RNR_NAK_RETRY_ERR = 13,
	ROX_COUNTER_LOCAL_ACK_TIMEOUT_ERR = 14,
	ROX_COUNTER_REQ_CQE_ERROR = 15,
	ROX_COUNTER_REQ_CQE_FLUSH_ERROR = 16,
	ROX_COUNTER_REQ_REMOTE_ACCESS_ERRORS = 17,
	ROX_COUNTER_REQ_REMOTE_INVALID_REQUEST = 18,
	ROX_COUNTER_REQ_TRANSPORT_RETRIES_EXCEEDED = 19,
	ROX_COUNTER_REQ_RNR_RETRIES_EXCEEDED = 20,
	ROX_COUNTER_RESP_CQE_ERROR = 21,
	ROX_COUNTER_RESP_CQE_FLUSH_ERROR = 22,
	ROX_COUNTER_RESP_REMOTE_ACCESS_ERRORS = 23,
	ROX_COUNTER_RESP_LOCAL_LENGTH_ERROR = 24,
	ROX_COUNTER_RX_ICRC_ENCAPSULATED = 25,
	ROX_COUNTER_RX_DROP_MALFORMED = 26,
	ROX_COUNTER_RX_DROP_UNKNOWN_QP = 27,
	ROX_COUNTER_RX_DROP_QP_STATE = 28,
	ROX_COUNTER_RX_DROP_ADDRESS = 29,
	ROX_COUNTER_RX_DROP_PKEY = 30,
	ROX_COUNTER_RX_DROP_OPCODE = 31,
	ROX_COUNTER_RX_DROP_UNEXPECTED_ACK = 32,
	ROX_COUNTER_RX_DROP_BACKLOG = 33,
	ROX_COUNTER_TX_DROP_NO_ROUTE = 34,
	ROX_COUNTER_TX_DROP_NO_MEMORY = 35,
	ROX_COUNTER_TX_DROP_STACK = 36,
	ROX_COUNTER_CQ_DROP_OVERRUN = 37,
	ROX_COUNTER_RX_READ_REQUESTS = 38,
	ROX_COUNTER_RX_ATOMIC_REQUESTS = 39,
	ROX_COUNTER_RX_FLUSH_REQUESTS = 40,
	ROX_COUNTER_IMPLIED_NAK_SEQ_ERR = 41,
	ROX_COUNTER_TX_MULTICAST_PKTS = 42,
	ROX_COUNTER_RX_MULTICAST_PKTS = 43,
	ROX_COUNTER_RX_DROP_QKEY = 44,
	ROX_COUNTER_RX_DROP_INVALID_REQUEST = 45,
	ROX_COUNTER_PAGE_FAULTS = 46,
	ROX_COUNTER_ROCE_ADP_RETRANS = 47,
	ROX_COUNTER_TX_NAK_SEQUENCE = 48,
	ROX_COUNTER_TX_NAK_RNR = 49,
	ROX_COUNTER_TX_NAK_INVALID_REQUEST = 50,
	ROX_COUNTER_TX_NAK_REMOTE_ACCESS = 51,
	ROX_COUNTER_TX_NAK_REMOTE_OPERATION = 52,
	ROX_COUNTER_RX_NAK_SEQUENCE = 53,
	ROX_COUNTER_RX_NAK_RNR = 54,
	ROX_COUNTER_RX_NAK_INVALID_REQUEST = 55,
	ROX_COUNTER_RX_NAK_REMOTE_ACCESS = 56,
	ROX_COUNTER_RX_NAK_REMOTE_OPERATION = 57,
	ROX_COUNTER_TX_DROP_FAULT = 58,
	ROX_COUNTER_RX_DROP_FAULT = 59,
	ROX_COUNTER_FAULT_DUPLICATED_PKTS = 60,
	ROX_COUNTER_FAULT_DELAYED_PKTS = 61,
	ROX_COUNTER_FAULT_CORRUPTED_PKTS = 62,
	ROX_COUNTER_FAULT_EVENTS = 63,
	ROX_COUNTER_DELIVERED_BYTES = 64,
	ROX_COUNTER_NP_ECN_MARKED_ROCE_PACKETS = 65,
	ROX_COUNTER_NP_CNP_SENT = 66,
	ROX_COUNTER_RP_CNP_HANDLED = 67,
	ROX_COUNTER_RP_CNP_IGNORED = 68,
	ROX_COUNTER_TX_DROP_TOO_BIG = 69,
};

/* A QP's values that fall as well as rise. Numbers in this range are all gauges. */
enum rox_gauge {
	ROX_GAUGE_FIRST = 0xe0,
	ROX_GAUGE_WINDOW_BYTES = 0xe0,
	ROX_GAUGE_ROUND_TRIP_NS = 0xe1,
	ROX_GAUGE_LAST = 0xef,
};

/*
 * The counters of a QP's histogram of latencies. Bucket i has the requests that
 * took less than (4 + i % 4) << (6 + i / 4) nanoseconds and are in no earlier
 * one. The last has all the rest.
 */
enum rox_latency_counter {
	/* The requests of these four kinds. Atomics include the atomic WRITE. */
	ROX_LATENCY_SENDS = 0xfa,
	ROX_LATENCY_WRITES = 0xfb,
	ROX_LATENCY_READS = 0xfc,
	ROX_LATENCY_ATOMICS = 0xfd,
	ROX_LATENCY_REQUESTS = 0xfe,
	ROX_LATENCY_SUM_NS = 0xff,
	ROX_LATENCY_FIRST_BUCKET = 0x100,
};

#define ROX_LATENCY_BUCKETS 96

/**
 * struct rox_counter_desc - An entry of a context's table of counters
 * @counter: The low 16 bits of its items
 * @scope: enum rox_counter_scope
 * @unit: enum rox_counter_unit
 * @reserved: Zero
 * @name: For a port as in sysfs, with a NUL after it
 */
struct rox_counter_desc {
	__u16 counter;
	__u8 scope;
	__u8 unit;
	__u32 reserved;
	__u8 name[56];
};

#endif /* ROX_ABI_USER_H */
