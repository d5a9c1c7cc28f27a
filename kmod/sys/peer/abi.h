/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The client side of the peer-memory ABI. Mainline has no header for it, and
 * one peermem.ko must load with or without it, so the layout is repeated here.
 */
#ifndef PEERMEM_PEER_ABI_H
#define PEERMEM_PEER_ABI_H

#include <linux/types.h>

struct device;
struct sg_table;

struct peer_memory_client {
	char name[64];
	/* A non-zero last byte says that this is a peer_memory_client_ex. */
	char version[16];
	int (*acquire)(unsigned long addr, size_t size, void *private_data,
		       char *peer_name, void **context);
	int (*get_pages)(unsigned long addr, size_t size, int write, int force,
			 struct sg_table *table, void *context,
			 u64 core_context);
	int (*dma_map)(struct sg_table *table, void *context,
		       struct device *dev, int dmasync, int *nmap);
	int (*dma_unmap)(struct sg_table *table, void *context,
			 struct device *dev);
	void (*put_pages)(struct sg_table *table, void *context);
	unsigned long (*get_page_size)(void *context);
	void (*release)(void *context);
};

/* Only the core in patches/ knows this flag; OFED ignores it. */
#define PEER_MEM_KERNEL_ADDRESSES 0x80000000

struct peer_memory_client_ex {
	struct peer_memory_client client;
	size_t ex_size;
	u32 flags;
};

typedef int (*invalidate_peer_memory)(void *handle, u64 core_context);

void *ib_register_peer_memory_client(const struct peer_memory_client *client,
				     invalidate_peer_memory *invalidate);
void ib_unregister_peer_memory_client(void *handle);

#endif
