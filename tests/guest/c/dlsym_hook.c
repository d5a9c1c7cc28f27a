// SPDX-License-Identifier: MIT OR Apache-2.0
/* A dlsym of the kind that GPU limiters and checkpointers preload. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

void *dlsym(void *handle, const char *name)
{
	void *(*next)(void *handle, const char *name) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");

	if (!strcmp(name, "ibv_reg_mr_iova2"))
		fputs("the hook saw a verb\n", stderr);
	return next(handle, name);
}
