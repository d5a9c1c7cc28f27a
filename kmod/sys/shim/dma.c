// SPDX-License-Identifier: GPL-2.0
/* The DMA API. */
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/scatterlist.h>

#include "shim.h"

struct scatterlist *shim_sg_fill(struct scatterlist *entry, u64 address, u32 length)
{
	entry->length = length;
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = length;
	return sg_next(entry);
}

bool shim_behind_iommu(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	return domain && iommu_is_dma_domain(domain);
}

bool shim_dma_mapping_error(struct device *dev, u64 address)
{
	return dma_mapping_error(dev, address);
}
