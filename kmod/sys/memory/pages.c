// SPDX-License-Identifier: GPL-2.0
/* Pages of RAM. */
#include <linux/cpuset.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/vmalloc.h>

#include "shim.h"

const u32 shim_gfp_noretry = (__force u32)__GFP_NORETRY;
const u32 shim_gfp_retry_mayfail = (__force u32)__GFP_RETRY_MAYFAIL;
const u32 shim_gfp_hardwall = (__force u32)__GFP_HARDWALL;
const u32 shim_gfp_compound = (__force u32)__GFP_COMP;
const u32 shim_gfp_dma = (__force u32)GFP_DMA;
const u32 shim_gfp_dma32 = (__force u32)GFP_DMA32;

u64 shim_free_pages(void)
{
	return global_zone_page_state(NR_FREE_PAGES);
}

u64 shim_free_cma_pages(void)
{
	return global_zone_page_state(NR_FREE_CMA_PAGES);
}

u64 shim_cma_pages_on(u32 node)
{
	u64 pages = 0;
	int zone;

	for (zone = 0; zone < MAX_NR_ZONES; zone++)
		pages += zone_cma_pages(&NODE_DATA(node)->node_zones[zone]);
	return pages;
}

u64 shim_managed_pages_on(u32 node)
{
	u64 pages = 0;
	int zone;

	for (zone = 0; zone < MAX_NR_ZONES; zone++)
		pages += zone_managed_pages(&NODE_DATA(node)->node_zones[zone]);
	return pages;
}

u32 shim_node_count(void)
{
	return nr_node_ids;
}

bool shim_node_is_allowed(u32 node)
{
	return node_isset(node, cpuset_current_mems_allowed);
}

struct page *shim_alloc_pages(u32 flags, u32 order)
{
	return alloc_pages((__force gfp_t)flags, order);
}

struct page *shim_alloc_pages_on(u32 node, u32 flags, u32 order)
{
	return alloc_pages_node(node, (__force gfp_t)flags | __GFP_THISNODE, order);
}

bool shim_node_has_memory(u32 node)
{
	return node < MAX_NUMNODES && node_state(node, N_MEMORY);
}

u32 shim_phys_to_node(u64 phys)
{
	return page_to_nid(pfn_to_page(PHYS_PFN(phys)));
}

int shim_page_references(struct page *first, u64 index)
{
	return page_ref_count(pfn_to_page(page_to_pfn(first) + index));
}

int shim_block_references(u64 phys)
{
	return page_count(pfn_to_page(PHYS_PFN(phys)));
}

u64 shim_page_to_phys(struct page *page)
{
	return page_to_phys(page);
}

void *shim_phys_to_virt(u64 phys)
{
	return phys_to_virt(phys);
}

bool shim_phys_has_page(u64 phys)
{
	return pfn_valid(PHYS_PFN(phys));
}

struct page *shim_phys_to_page(u64 phys)
{
	return pfn_to_page(PHYS_PFN(phys));
}

void *shim_vmap(struct page **pages, u32 count, bool cached)
{
	return vmap(pages, count, VM_MAP, cached ? PAGE_KERNEL : pgprot_writecombine(PAGE_KERNEL));
}
