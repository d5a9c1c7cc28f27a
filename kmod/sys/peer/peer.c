// SPDX-License-Identifier: GPL-2.0
/* The peer-memory core. */
#include <linux/module.h>

#include "shim.h"

#pragma weak ib_register_peer_memory_client
#pragma weak ib_unregister_peer_memory_client

/* A weak symbol binds only if its module is loaded first. Any of these may have it. */
MODULE_SOFTDEP("pre: ib_core ib_uverbs ib_peer_mem");

/*
 * In code, the address of a weak symbol needs a GOT on arm64, and the module
 * loader refuses that. So they are data, which must not be const: the compiler
 * would move them back.
 */
static const void *entry_points[] __used = {
	ib_register_peer_memory_client,
	ib_unregister_peer_memory_client,
};

bool shim_peer_abi_present(void)
{
	return READ_ONCE(entry_points[0]) && READ_ONCE(entry_points[1]);
}

void *shim_peer_register(const struct peer_memory_client *client,
			 invalidate_peer_memory *invalidate)
{
	return ib_register_peer_memory_client(client, invalidate);
}

void shim_peer_unregister(void *handle)
{
	ib_unregister_peer_memory_client(handle);
}
