// SPDX-License-Identifier: GPL-2.0
/* arm64: the layout of a page table entry, which depends on the kernel's configuration. */
#include <linux/cc_platform.h>
#include <linux/mm.h>
#include <linux/pgtable.h>

#include "shim.h"

const u64 shim_pte_valid = PTE_VALID;
const u64 shim_pte_usage = PTE_AF | PTE_DIRTY | PTE_RDONLY;
const u64 shim_pte_memory_type = PTE_ATTRINDX_MASK;
const u64 shim_pte_normal = PTE_ATTRINDX(MT_NORMAL);
const u64 shim_pte_normal_tagged = PTE_ATTRINDX(MT_NORMAL_TAGGED);
const u64 shim_pte_normal_uncached = PTE_ATTRINDX(MT_NORMAL_NC);

u64 shim_pte_of_next_page(u64 entry)
{
	return pte_val(pfn_pte(pte_pfn(__pte(entry)) + 1, pte_pgprot(__pte(entry))));
}

bool shim_memory_is_encrypted(void)
{
	return cc_platform_has(CC_ATTR_MEM_ENCRYPT);
}
