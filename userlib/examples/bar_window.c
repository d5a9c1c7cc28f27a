// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Takes an RDMA write into the first page of a BAR, checks the bytes, and
 * revokes the page. It overwrites what is there, so name a BAR of memory.
 *
 *	cc bar_window.c -o bar_window $(pkg-config --cflags --libs peermem libibverbs)
 *	./bar_window 3b:00.0:2
 */
#include <peermem.h>
#include <stdio.h>
#include <unistd.h>

#include "loopback.h"

#define TRY(succeeded) ((succeeded) ? (void)0 : errx(1, "%s", peermem_error_string()))

static const char message[] = "straight into the BAR";

int main(int argc, char **argv)
{
	struct peermem_range page = { .offset = 0, .length = getpagesize() };
	struct peermem_control *control;
	struct peermem_mapping *mapping;
	struct peermem_handle *region;
	char found[sizeof(message)];
	enum ibv_wc_status status;
	struct peermem_bar bar;
	struct peermem_mr *mr;
	struct loopback link;
	uint32_t rkey;
	void *start;

	if (argc != 2)
		errx(2, "usage: bar_window PCI-ADDRESS:BAR");
	loopback_open(&link);

	TRY(!peermem_parse_bar(argv[1], &bar));
	TRY(control = peermem_control_open());
	TRY(region = peermem_bar_region(control, &bar, &page, 1, 0, PEERMEM_CACHE_DEFAULT));
	TRY(mapping = peermem_map(region, 0, PEERMEM_TO_END));
	TRY(mr = peermem_register(mapping, link.pd, 0, PEERMEM_TO_END,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, 0));
	rkey = peermem_mr_verbs(mr)->rkey;
	printf("registered by the %s route\n",
	       peermem_mr_route(mr) == PEERMEM_ROUTE_PEER ? "peer" : "dma-buf");

	start = peermem_mapping_address(mapping);
	peermem_fill_device(start, 0, sizeof(message));
	peermem_flush(start);
	status = loopback_write(&link, message, peermem_mr_address(mr), rkey);
	if (status != IBV_WC_SUCCESS)
		errx(1, "the write failed: %s", ibv_wc_status_str(status));
	peermem_copy_from_device(found, start, sizeof(found));
	if (memcmp(found, message, sizeof(message)))
		errx(1, "the BAR holds other bytes than were written");
	printf("the BAR holds \"%s\"\n", found);

	TRY(!peermem_revoke_handle(region));
	status = loopback_write(&link, "too late", peermem_mr_address(mr), rkey);
	if (status != IBV_WC_REM_ACCESS_ERR)
		errx(1, "a write after the revoke gave: %s", ibv_wc_status_str(status));
	printf("revoked; the next write was refused\n");

	TRY(!peermem_deregister(mr));
	peermem_unmap(mapping);
	peermem_close(region);
	peermem_control_close(control);
	return 0;
}
