/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The user ABI, which programs already built depend on. Only the size of a structure that
 * grows at its end may change. The Makefile compiles this for 32-bit processes too.
 */
#ifndef ROX_TEST_LAYOUT_H
#define ROX_TEST_LAYOUT_H

#include <stddef.h>

#include <rdma/rox-abi.h>

#define VALUE(name, value) extern char user_abi_has_changed[(name) == (value) ? 1 : -1]
#define SIZE(type, size) VALUE(sizeof(type), size)

/* The field is the variable argument, which checkpatch lets a macro use again. */
#define FIELD(type, offset, size, ...)			\
	VALUE(offsetof(type, __VA_ARGS__) == (offset) &&	\
	      sizeof(((type *)0)->__VA_ARGS__) == (size), 1)

VALUE(ROX_ABI_VERSION, 1);
VALUE(ROX_DRIVER_ID, 0x726f78);

SIZE(struct rox_mapping, 16);
FIELD(struct rox_mapping, 0, 8, offset);
FIELD(struct rox_mapping, 8, 8, length);

VALUE(ROX_QP_CAP_WRITE_IMM, 1);

SIZE(struct rox_alloc_ucontext_resp, 64);
FIELD(struct rox_alloc_ucontext_resp, 0, 8, comp_mask);
FIELD(struct rox_alloc_ucontext_resp, 8, 16, clock);
FIELD(struct rox_alloc_ucontext_resp, 24, 16, counters);
FIELD(struct rox_alloc_ucontext_resp, 40, 8, raw_offset_ns);
FIELD(struct rox_alloc_ucontext_resp, 48, 4, counter_count);
FIELD(struct rox_alloc_ucontext_resp, 52, 4, counter_desc_size);
FIELD(struct rox_alloc_ucontext_resp, 56, 4, qp_caps);

SIZE(struct rox_query_device_resp, 48);
FIELD(struct rox_query_device_resp, 0, 8, comp_mask);
FIELD(struct rox_query_device_resp, 8, 8, raw_offset_ns);
FIELD(struct rox_query_device_resp, 16, 32, ports);
VALUE(ROX_QUERY_DEVICE_RAW_OFFSET, 1);
VALUE(ROX_QUERY_DEVICE_UNREPORTED, 2);
VALUE(ROX_QUERY_DEVICE_PORTS, 8);
VALUE(ROX_QUERY_DEVICE_RING_ARM, 16);

SIZE(struct rox_port_desc, 4);
FIELD(struct rox_port_desc, 0, 2, counter_set);
FIELD(struct rox_port_desc, 2, 2, flags);
VALUE(ROX_PORT_OWNS_COUNTER_SET, 1);

SIZE(struct rox_create_qp, 24);
FIELD(struct rox_create_qp, 0, 8, fault_tag);
FIELD(struct rox_create_qp, 8, 8, seed);
FIELD(struct rox_create_qp, 16, 4, flags);
VALUE(ROX_CREATE_QP_STRICT, 1);

VALUE(ROX_CLOCK_GONE, 1);

SIZE(struct rox_clock_page, 80);
FIELD(struct rox_clock_page, 0, 56, info);
FIELD(struct rox_clock_page, 56, 8, base_ns);
FIELD(struct rox_clock_page, 64, 8, start);
FIELD(struct rox_clock_page, 72, 4, khz);
FIELD(struct rox_clock_page, 76, 4, flags);

VALUE(ROX_RING_NEED_DOORBELL, 1);
VALUE(ROX_RING_CLOSED, 2);
VALUE(ROX_RING_GONE, 4);
VALUE(ROX_RING_OVERRUN, 8);

SIZE(struct rox_ring_header, 192);
FIELD(struct rox_ring_header, 0, 4, producer);
FIELD(struct rox_ring_header, 64, 4, consumer);
FIELD(struct rox_ring_header, 68, 4, unreported);
FIELD(struct rox_ring_header, 72, 4, arm_any);
FIELD(struct rox_ring_header, 76, 4, arm_solicited);
FIELD(struct rox_ring_header, 128, 4, flags);

SIZE(struct rox_ring_desc, 24);
FIELD(struct rox_ring_desc, 0, 8, header_offset);
FIELD(struct rox_ring_desc, 8, 8, entries_offset);
FIELD(struct rox_ring_desc, 16, 4, entry_count);
FIELD(struct rox_ring_desc, 20, 4, entry_size);

SIZE(struct rox_modify_qp, 8);
FIELD(struct rox_modify_qp, 0, 4, ece);

SIZE(struct rox_create_qp_resp, 80);
FIELD(struct rox_create_qp_resp, 0, 8, comp_mask);
FIELD(struct rox_create_qp_resp, 8, 16, mapping);
FIELD(struct rox_create_qp_resp, 24, 24, sq);
FIELD(struct rox_create_qp_resp, 48, 24, rq);
FIELD(struct rox_create_qp_resp, 72, 4, caps);

SIZE(struct rox_sge, 16);
FIELD(struct rox_sge, 0, 8, addr);
FIELD(struct rox_sge, 8, 4, length);
FIELD(struct rox_sge, 12, 4, lkey);

VALUE(ROX_SEND_FENCE, 1);
VALUE(ROX_SEND_SIGNALED, 2);
VALUE(ROX_SEND_SOLICITED, 4);
VALUE(ROX_SEND_INLINE, 8);

SIZE(struct rox_av, 24);
FIELD(struct rox_av, 0, 16, dgid);
FIELD(struct rox_av, 16, 4, flow);
FIELD(struct rox_av, 20, 2, sgid_index);
FIELD(struct rox_av, 22, 1, port_num);
FIELD(struct rox_av, 23, 1, hop_limit);
VALUE(ROX_AV_CLASS_SHIFT, 20);
VALUE(ROX_AV_SL_SHIFT, 28);

SIZE(struct rox_datagram_args, 32);
FIELD(struct rox_datagram_args, 0, 24, av);
FIELD(struct rox_datagram_args, 24, 4, remote_qpn);
FIELD(struct rox_datagram_args, 28, 4, remote_qkey);

SIZE(struct rox_atomic_args, 32);
FIELD(struct rox_atomic_args, 0, 8, compare_add);
FIELD(struct rox_atomic_args, 8, 8, swap);

SIZE(struct rox_flush_args, 32);
FIELD(struct rox_flush_args, 0, 8, length);
FIELD(struct rox_flush_args, 8, 4, placement);
FIELD(struct rox_flush_args, 12, 4, selectivity);

SIZE(struct rox_bind_args, 32);
FIELD(struct rox_bind_args, 0, 8, length);
FIELD(struct rox_bind_args, 8, 4, lkey);
FIELD(struct rox_bind_args, 12, 4, access);

SIZE(union rox_send_args, 32);
FIELD(union rox_send_args, 0, 32, datagram);
FIELD(union rox_send_args, 0, 32, atomic);
FIELD(union rox_send_args, 0, 32, flush);
FIELD(union rox_send_args, 0, 32, bind);

SIZE(struct rox_send_wqe, 64);
FIELD(struct rox_send_wqe, 0, 8, wr_id);
FIELD(struct rox_send_wqe, 8, 1, opcode);
FIELD(struct rox_send_wqe, 9, 1, flags);
FIELD(struct rox_send_wqe, 10, 2, count);
FIELD(struct rox_send_wqe, 12, 4, imm_data);
FIELD(struct rox_send_wqe, 16, 8, remote_addr);
FIELD(struct rox_send_wqe, 24, 4, rkey);
FIELD(struct rox_send_wqe, 32, 32, args);

SIZE(struct rox_recv_wqe, 16);
FIELD(struct rox_recv_wqe, 0, 8, wr_id);
FIELD(struct rox_recv_wqe, 8, 4, num_sge);

SIZE(struct rox_create_ah_resp, 32);
FIELD(struct rox_create_ah_resp, 0, 4, comp_mask);
FIELD(struct rox_create_ah_resp, 8, 24, av);

SIZE(struct rox_create_srq_resp, 48);
FIELD(struct rox_create_srq_resp, 0, 8, comp_mask);
FIELD(struct rox_create_srq_resp, 8, 16, mapping);
FIELD(struct rox_create_srq_resp, 24, 24, ring);

SIZE(struct rox_create_cq_resp, 48);
FIELD(struct rox_create_cq_resp, 0, 8, comp_mask);
FIELD(struct rox_create_cq_resp, 8, 16, mapping);
FIELD(struct rox_create_cq_resp, 24, 24, ring);

VALUE(ROX_CQE_SEND, 1);
VALUE(ROX_CQE_SEND_IMM, 2);
VALUE(ROX_CQE_WRITE, 3);
VALUE(ROX_CQE_WRITE_IMM, 4);
VALUE(ROX_CQE_READ, 5);
VALUE(ROX_CQE_COMPARE_SWAP, 6);
VALUE(ROX_CQE_FETCH_ADD, 7);
VALUE(ROX_CQE_ATOMIC_WRITE, 8);
VALUE(ROX_CQE_FLUSH, 9);
VALUE(ROX_CQE_BIND_MW, 10);
VALUE(ROX_CQE_LOCAL_INV, 11);
VALUE(ROX_CQE_REG_MR, 12);
VALUE(ROX_CQE_RECV, 128);
VALUE(ROX_CQE_RECV_IMM, 129);
VALUE(ROX_CQE_RECV_INV, 130);
VALUE(ROX_CQE_RECV_WRITE_IMM, 131);

VALUE(ROX_CQE_WITH_GRH, 1);
VALUE(ROX_PACKET_NONE, 0);
VALUE(ROX_PACKET_IPV6, 1);
VALUE(ROX_PACKET_IPV4, 2);

SIZE(struct rox_cqe, 64);
FIELD(struct rox_cqe, 0, 8, wr_id);
FIELD(struct rox_cqe, 8, 8, timestamp);
FIELD(struct rox_cqe, 16, 4, byte_len);
FIELD(struct rox_cqe, 20, 4, ex);
FIELD(struct rox_cqe, 24, 4, qp_num);
FIELD(struct rox_cqe, 28, 4, src_qp);
FIELD(struct rox_cqe, 32, 1, opcode);
FIELD(struct rox_cqe, 33, 1, status);
FIELD(struct rox_cqe, 34, 1, port_num);
FIELD(struct rox_cqe, 35, 1, flags);
FIELD(struct rox_cqe, 36, 1, packet_type);
FIELD(struct rox_cqe, 37, 1, scatter_length);
FIELD(struct rox_cqe, 40, 8, scatter_addr);
FIELD(struct rox_cqe, 48, 4, scatter_lkey);
FIELD(struct rox_cqe, 52, 12, scatter_data);

VALUE(ROX_COMP_CNTR_REQUESTS, 0);
VALUE(ROX_COMP_CNTR_BYTES, 1);

SIZE(struct rox_create_comp_cntr, 16);
FIELD(struct rox_create_comp_cntr, 0, 8, comp_mask);
FIELD(struct rox_create_comp_cntr, 8, 4, unit);

SIZE(struct rox_create_comp_cntr_resp, 32);
FIELD(struct rox_create_comp_cntr_resp, 0, 8, comp_mask);
FIELD(struct rox_create_comp_cntr_resp, 8, 16, mapping);
FIELD(struct rox_create_comp_cntr_resp, 24, 8, values_offset);

VALUE(ROX_COMP_CNTR_GONE, 1);

SIZE(struct rox_comp_cntr_values, 64);
FIELD(struct rox_comp_cntr_values, 0, 8, completions);
FIELD(struct rox_comp_cntr_values, 8, 8, errors);
FIELD(struct rox_comp_cntr_values, 16, 4, flags);
VALUE(ROX_ITEM_SCOPE_SHIFT, 56);
VALUE(ROX_ITEM_OBJECT_SHIFT, 16);
VALUE(ROX_OBJECT_PORT_SHIFT, 24);

VALUE(ROX_SCOPE_PORT, 0);
VALUE(ROX_SCOPE_QP, 1);
VALUE(ROX_SCOPE_KEPT_QP, 2);

VALUE(ROX_UNIT_PACKETS, 0);
VALUE(ROX_UNIT_BYTES, 1);
VALUE(ROX_UNIT_MESSAGES, 2);
VALUE(ROX_UNIT_EVENTS, 3);
VALUE(ROX_UNIT_NANOSECONDS, 4);

VALUE(ROX_LATENCY_SENDS, 0xfa);
VALUE(ROX_LATENCY_WRITES, 0xfb);
VALUE(ROX_LATENCY_READS, 0xfc);
VALUE(ROX_LATENCY_ATOMICS, 0xfd);
VALUE(ROX_LATENCY_REQUESTS, 0xfe);
VALUE(ROX_LATENCY_SUM_NS, 0xff);
VALUE(ROX_LATENCY_FIRST_BUCKET, 0x100);
VALUE(ROX_LATENCY_BUCKETS, 96);

SIZE(struct rox_counter_desc, 64);
FIELD(struct rox_counter_desc, 0, 2, counter);
FIELD(struct rox_counter_desc, 2, 1, scope);
FIELD(struct rox_counter_desc, 3, 1, unit);
FIELD(struct rox_counter_desc, 8, 56, name);

#endif
