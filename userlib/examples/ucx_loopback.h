/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A put between two UCX workers of one process. */
#ifndef UCX_LOOPBACK_H
#define UCX_LOOPBACK_H

#include <err.h>
#include <ucp/api/ucp.h>

static void check(const char *what, ucs_status_t status)
{
	if (status != UCS_OK)
		errx(1, "%s: %s", what, ucs_status_string(status));
}

static ucp_context_h open_context(void)
{
	const ucp_params_t wanted = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_RMA,
	};
	ucp_context_h context;

	check("ucp_init", ucp_init(&wanted, NULL, &context));
	return context;
}

static ucp_mem_h register_memory(ucp_context_h context, void *start, size_t length)
{
	const ucp_mem_map_params_t range = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = start,
		.length = length,
	};
	ucp_mem_h memory;

	check("ucp_mem_map", ucp_mem_map(context, &range, &memory));
	return memory;
}

static void finish(ucp_worker_h workers[2], const char *what, ucs_status_ptr_t request)
{
	if (!UCS_PTR_IS_PTR(request))
		return check(what, UCS_PTR_STATUS(request));
	while (ucp_request_check_status(request) == UCS_INPROGRESS) {
		ucp_worker_progress(workers[0]);
		ucp_worker_progress(workers[1]);
	}
	check(what, ucp_request_check_status(request));
	ucp_request_free(request);
}

/* Writes to target, which lies in memory, and returns when the bytes have arrived. */
static void put(ucp_context_h context, ucp_mem_h memory, void *target, const void *source,
		size_t length)
{
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	const ucp_worker_params_t plain_worker = { 0 };
	const ucp_request_param_t plain = { 0 };
	ucp_address_t *address;
	ucp_worker_h workers[2];
	ucp_ep_h endpoint;
	ucp_rkey_h key;
	void *packed;
	size_t size;

	check("ucp_rkey_pack", ucp_rkey_pack(context, memory, &packed, &size));
	for (int i = 0; i < 2; i++)
		check("ucp_worker_create", ucp_worker_create(context, &plain_worker, &workers[i]));
	check("ucp_worker_get_address", ucp_worker_get_address(workers[1], &address, &size));
	peer.address = address;
	check("ucp_ep_create", ucp_ep_create(workers[0], &peer, &endpoint));
	check("ucp_ep_rkey_unpack", ucp_ep_rkey_unpack(endpoint, packed, &key));

	finish(workers, "ucp_put_nbx",
	       ucp_put_nbx(endpoint, source, length, (uintptr_t)target, key, &plain));
	finish(workers, "ucp_ep_flush_nbx", ucp_ep_flush_nbx(endpoint, &plain));
}

#endif
