// SPDX-License-Identifier: GPL-2.0
/* x86-64: the kernel's own page table entries. */
#include <linux/mm.h>
#include <linux/pgtable.h>

#include "shim.h"

u64 shim_kernel_protection(const void *address)
{
	unsigned int level;

	return pte_flags(ptep_get(lookup_address((unsigned long)address, &level)));
}

bool shim_is_xen_pv(void)
{
	return cpu_feature_enabled(X86_FEATURE_XENPV);
}
