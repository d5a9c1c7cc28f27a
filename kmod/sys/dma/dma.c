// SPDX-License-Identifier: GPL-2.0
/* The DMA API. */
#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/scatterlist.h>
#include <linux/swiotlb.h>

#include "shim.h"

struct scatterlist *shim_sg_fill(struct scatterlist *entry, u64 address, u32 length)
{
	entry->length = length;
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = length;
	return sg_next(entry);
}

struct scatterlist *shim_sg_set_pages(struct scatterlist *entry, u64 phys, u32 length)
{
	sg_set_page(entry, pfn_to_page(PHYS_PFN(phys)), length, 0);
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

bool shim_dma_is_coherent(struct device *dev)
{
	return dev_is_dma_coherent(dev);
}

bool shim_dma_always_bounces(struct device *dev)
{
	return is_swiotlb_force_bounce(dev);
}

u64 shim_phys_to_dma(struct device *dev, u64 phys)
{
	return phys_to_dma_unencrypted(dev, phys);
}

void shim_dma_sync_for_cpu(struct device *dev, u64 address, u64 length)
{
	dma_sync_single_for_cpu(dev, address, length, DMA_FROM_DEVICE);
}

void shim_dma_sync_for_device(struct device *dev, u64 address, u64 length)
{
	dma_sync_single_for_device(dev, address, length, DMA_TO_DEVICE);
}

const char *shim_dev_name(const struct device *dev)
{
	return dev_name(dev);
}

void shim_set_dev_node(struct device *dev, u32 node)
{
	set_dev_node(dev, node);
}
