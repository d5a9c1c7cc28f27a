// SPDX-License-Identifier: GPL-2.0
/* The kernel crate can fire only the tracepoints that are in its own bindings. */
#include "shim.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

void shim_trace_register(u64 id, bool dmabuf, u64 offset, u64 length)
{
	trace_peermem_register(id, dmabuf, offset, length);
}

void shim_trace_revoke(u64 id, u32 reason)
{
	trace_peermem_revoke(id, reason);
}

void shim_trace_release(u64 id)
{
	trace_peermem_release(id);
}
