/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM peermem

#if !defined(PEERMEM_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define PEERMEM_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(peermem_register,
	    TP_PROTO(u64 id, bool dmabuf, u64 offset, u64 length),
	    TP_ARGS(id, dmabuf, offset, length),
	    TP_STRUCT__entry(__field(u64, id)
			     __field(u64, offset)
			     __field(u64, length)
			     __field(bool, dmabuf)),
	    TP_fast_assign(__entry->id = id;
			   __entry->offset = offset;
			   __entry->length = length;
			   __entry->dmabuf = dmabuf;),
	    TP_printk("id=%llu route=%s offset=%llu length=%llu", __entry->id,
		      __entry->dmabuf ? "dmabuf" : "peer", __entry->offset,
		      __entry->length));

TRACE_EVENT(peermem_revoke,
	    TP_PROTO(u64 id, u32 reason),
	    TP_ARGS(id, reason),
	    TP_STRUCT__entry(__field(u64, id)
			     __field(u32, reason)),
	    TP_fast_assign(__entry->id = id;
			   __entry->reason = reason;),
	    TP_printk("id=%llu reason=%u", __entry->id, __entry->reason));

TRACE_EVENT(peermem_release,
	    TP_PROTO(u64 id),
	    TP_ARGS(id),
	    TP_STRUCT__entry(__field(u64, id)),
	    TP_fast_assign(__entry->id = id;),
	    TP_printk("id=%llu", __entry->id));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
