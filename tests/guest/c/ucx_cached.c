// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * As the example ucx_put, but the target has been registered once before EVENT,
 * which is "mprotect" or a shell command. Usage: ucx_cached SOURCE TARGET EVENT
 */
#include <stdlib.h>
#include <string.h>

#include "map_file.h"
#include "ucx_loopback.h"

int main(int argc, char **argv)
{
	ucp_context_h context;
	void *source, *target;
	size_t length = 0;

	if (argc != 4)
		errx(2, "usage: ucx_cached SOURCE TARGET EVENT");
	source = map_file(argv[1], &length, MAP_PRIVATE);
	target = map_file(argv[2], &length, MAP_SHARED);

	context = open_context();
	check("ucp_mem_unmap", ucp_mem_unmap(context, register_memory(context, target, length)));
	if (strcmp(argv[3], "mprotect")) {
		if (system(argv[3]))
			errx(2, "the command failed");
	} else if (mprotect(target, length, PROT_READ) ||
		   mprotect(target, length, PROT_READ | PROT_WRITE)) {
		err(2, "mprotect");
	}
	put(context, register_memory(context, target, length), target, source, length);
	return 0;
}
