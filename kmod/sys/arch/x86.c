// SPDX-License-Identifier: GPL-2.0
/* Page table flags and barriers of the architecture. */
#include <linux/mm.h>
#include <linux/pgtable.h>

#include "shim.h"

u64 shim_pgprot_decrypted(u64 protection)
{
	return pgprot_val(pgprot_decrypted(__pgprot(protection)));
}

u64 shim_direct_map_protection(void)
{
	return pgprot_val(PAGE_KERNEL);
}

u64 shim_kernel_protection(const void *address)
{
	unsigned int level;

	return pte_flags(ptep_get(lookup_address((unsigned long)address, &level)));
}

void shim_flush_writes(void)
{
	/* Drains the write-combining buffers before a device reads. */
	wmb();
}
