// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Puts a file's bytes at the start of a mapping of another, through UCX. It
 * knows nothing of peermem. Usage: ucx_put SOURCE TARGET
 */
#include "map_file.h"
#include "ucx_loopback.h"

int main(int argc, char **argv)
{
	ucp_context_h context;
	void *source, *target;
	size_t length = 0;

	if (argc != 3)
		errx(2, "usage: ucx_put SOURCE TARGET");
	source = map_file(argv[1], &length, MAP_PRIVATE);
	target = map_file(argv[2], &length, MAP_SHARED);

	context = open_context();
	put(context, register_memory(context, target, length), target, source, length);
	return 0;
}
