// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Puts a file's bytes at the start of a mapping of another, through UCX. It
 * knows nothing of peermem. Usage: ucx_put SOURCE TARGET
 */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static void check(const char *what, ucs_status_t status)
{
	if (status != UCS_OK)
		errx(1, "%s: %s", what, ucs_status_string(status));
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

static void *map(const char *path, size_t *length, int flags)
{
	int fd = open(path, O_RDWR);
	void *start;

	if (!*length)
		*length = lseek(fd, 0, SEEK_END);
	start = mmap(NULL, *length, PROT_READ | PROT_WRITE, flags, fd, 0);
	if (start == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
	return start;
}

int main(int argc, char **argv)
{
	ucp_params_t wanted = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_RMA,
	};
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_mem_map_params_t target = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
	};
	const ucp_worker_params_t plain_worker = { 0 };
	const ucp_request_param_t plain = { 0 };
	ucp_address_t *address;
	ucp_worker_h workers[2];
	ucp_context_h context;
	void *source, *packed;
	ucp_ep_h endpoint;
	ucp_mem_h memory;
	ucp_rkey_h key;
	size_t size;

	if (argc != 3)
		errx(2, "usage: ucx_put SOURCE TARGET");
	source = map(argv[1], &target.length, MAP_PRIVATE);
	target.address = map(argv[2], &target.length, MAP_SHARED);

	check("ucp_init", ucp_init(&wanted, NULL, &context));
	check("ucp_mem_map", ucp_mem_map(context, &target, &memory));
	check("ucp_rkey_pack", ucp_rkey_pack(context, memory, &packed, &size));
	for (int i = 0; i < 2; i++)
		check("ucp_worker_create", ucp_worker_create(context, &plain_worker, &workers[i]));
	check("ucp_worker_get_address", ucp_worker_get_address(workers[1], &address, &size));
	peer.address = address;
	check("ucp_ep_create", ucp_ep_create(workers[0], &peer, &endpoint));
	check("ucp_ep_rkey_unpack", ucp_ep_rkey_unpack(endpoint, packed, &key));

	finish(workers, "ucp_put_nbx",
	       ucp_put_nbx(endpoint, source, target.length, (uintptr_t)target.address, key,
			   &plain));
	finish(workers, "ucp_ep_flush_nbx", ucp_ep_flush_nbx(endpoint, &plain));
	return 0;
}
