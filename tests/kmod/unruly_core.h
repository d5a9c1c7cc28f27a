/* SPDX-License-Identifier: GPL-2.0 */
/* The peer-memory ABI, as a core exports it. */
#ifndef UNRULY_CORE_H
#define UNRULY_CORE_H

#include <linux/device.h>
#include <linux/scatterlist.h>

struct peer_memory_client {
	char name[64];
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

typedef int (*invalidate_fn)(void *handle, u64 core_context);

void *XX_register_peer_memory_client(const struct peer_memory_client *new,
				     invalidate_fn *out);
void XX_unregister_peer_memory_client(void *handle);

#endif
