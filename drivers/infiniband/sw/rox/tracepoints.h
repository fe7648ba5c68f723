/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rox

#if !defined(_ROX_TRACEPOINTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _ROX_TRACEPOINTS_H

#include <linux/tracepoint.h>

DECLARE_EVENT_CLASS(rox_request,
		    TP_PROTO(u32 dev, u32 qpn, u64 wr_id, const char *op, u32 bytes, u8 status),
		    TP_ARGS(dev, qpn, wr_id, op, bytes, status),
		    TP_STRUCT__entry(__field(u32, dev)
				     __field(u32, qpn)
				     __field(u64, wr_id)
				     __field(u32, bytes)
				     __field(u8, status)
				     __string(op, op)),
		    TP_fast_assign(__entry->dev = dev;
				   __entry->qpn = qpn;
				   __entry->wr_id = wr_id;
				   __entry->bytes = bytes;
				   __entry->status = status;
				   __assign_str(op);),
		    TP_printk("dev=%u qpn=%u wr_id=%#llx op=%s bytes=%u status=%u",
			      __entry->dev, __entry->qpn, __entry->wr_id, __get_str(op),
			      __entry->bytes, __entry->status));

DEFINE_EVENT_PRINT(rox_request, rox_post,
		   TP_PROTO(u32 dev, u32 qpn, u64 wr_id, const char *op, u32 bytes, u8 status),
		   TP_ARGS(dev, qpn, wr_id, op, bytes, status),
		   TP_printk("dev=%u qpn=%u wr_id=%#llx op=%s bytes=%u",
			     __entry->dev, __entry->qpn, __entry->wr_id, __get_str(op),
			     __entry->bytes));

DEFINE_EVENT(rox_request, rox_complete,
	     TP_PROTO(u32 dev, u32 qpn, u64 wr_id, const char *op, u32 bytes, u8 status),
	     TP_ARGS(dev, qpn, wr_id, op, bytes, status));

DECLARE_EVENT_CLASS(rox_packets,
		    TP_PROTO(u32 dev, u32 qpn, const char *op, u32 psn, u32 packets, u32 bytes),
		    TP_ARGS(dev, qpn, op, psn, packets, bytes),
		    TP_STRUCT__entry(__field(u32, dev)
				     __field(u32, qpn)
				     __field(u32, psn)
				     __field(u32, packets)
				     __field(u32, bytes)
				     __string(op, op)),
		    TP_fast_assign(__entry->dev = dev;
				   __entry->qpn = qpn;
				   __entry->psn = psn;
				   __entry->packets = packets;
				   __entry->bytes = bytes;
				   __assign_str(op);),
		    TP_printk("dev=%u qpn=%u op=%s psn=%u packets=%u bytes=%u",
			      __entry->dev, __entry->qpn, __get_str(op), __entry->psn,
			      __entry->packets, __entry->bytes));

DEFINE_EVENT(rox_packets, rox_transmit,
	     TP_PROTO(u32 dev, u32 qpn, const char *op, u32 psn, u32 packets, u32 bytes),
	     TP_ARGS(dev, qpn, op, psn, packets, bytes));

DEFINE_EVENT(rox_packets, rox_retransmit,
	     TP_PROTO(u32 dev, u32 qpn, const char *op, u32 psn, u32 packets, u32 bytes),
	     TP_ARGS(dev, qpn, op, psn, packets, bytes));

DEFINE_EVENT(rox_packets, rox_receive,
	     TP_PROTO(u32 dev, u32 qpn, const char *op, u32 psn, u32 packets, u32 bytes),
	     TP_ARGS(dev, qpn, op, psn, packets, bytes));

TRACE_EVENT(rox_drop,
	    TP_PROTO(u32 dev, u8 port, u32 qpn, const char *reason, u32 packets),
	    TP_ARGS(dev, port, qpn, reason, packets),
	    TP_STRUCT__entry(__field(u32, dev)
			     __field(u32, qpn)
			     __field(u32, packets)
			     __field(u8, port)
			     __string(reason, reason)),
	    TP_fast_assign(__entry->dev = dev;
			   __entry->qpn = qpn;
			   __entry->packets = packets;
			   __entry->port = port;
			   __assign_str(reason);),
	    TP_printk("dev=%u port=%u qpn=%u reason=%s packets=%u",
		      __entry->dev, __entry->port, __entry->qpn, __get_str(reason),
		      __entry->packets));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE tracepoints
#include <trace/define_trace.h>
