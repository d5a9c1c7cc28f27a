// SPDX-License-Identifier: GPL-2.0
/* Kernel mappings of device memory. */
#include <linux/io.h>

#include "shim.h"

void *shim_ioremap(u64 phys, u64 length)
{
	return (__force void *)ioremap(phys, length);
}

void *shim_ioremap_wc(u64 phys, u64 length)
{
	return (__force void *)ioremap_wc(phys, length);
}

void *shim_ioremap_cache(u64 phys, u64 length)
{
	return (__force void *)ioremap_cache(phys, length);
}

void shim_flush_writes(void)
{
	/* Drains the write-combining buffers before a device reads. */
	wmb();
}

void shim_iounmap(void *address)
{
	iounmap((__force void __iomem *)address);
}

void shim_copy_from_io(void *to, const void *from, size_t length)
{
	memcpy_fromio(to, (__force const void __iomem *)from, length);
}

void shim_copy_to_io(void *to, const void *from, size_t length)
{
	memcpy_toio((__force void __iomem *)to, from, length);
}

void shim_word_from_io(void *to, const void *from)
{
	u32 word = __raw_readl((__force const void __iomem *)from);

	memcpy(to, &word, sizeof(word));
}

void shim_word_to_io(void *to, const void *from)
{
	u32 word;

	memcpy(&word, from, sizeof(word));
	__raw_writel(word, (__force void __iomem *)to);
}
