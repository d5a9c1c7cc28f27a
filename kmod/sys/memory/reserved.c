// SPDX-License-Identifier: GPL-2.0
/* The device tree's reserved memory. Without a tree these are all stubs. */
#include <linux/of.h>
#include <linux/of_reserved_mem.h>

#include "shim.h"

struct device_node *shim_find_node(const char *path)
{
	return of_find_node_by_path(path);
}

struct device_node *shim_next_child(struct device_node *parent, struct device_node *previous)
{
	return of_get_next_available_child(parent, previous);
}

void shim_put_node(struct device_node *node)
{
	of_node_put(node);
}

bool shim_node_has(struct device_node *node, const char *property)
{
	return of_find_property(node, property, NULL);
}

bool shim_node_is_compatible(struct device_node *node, const char *with)
{
	return of_device_is_compatible(node, with);
}

struct reserved_mem *shim_reserved_mem_of(struct device_node *node)
{
	return of_reserved_mem_lookup(node);
}
