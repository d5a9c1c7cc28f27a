// SPDX-License-Identifier: GPL-2.0
/* The DMA API. */
#include <linux/dma-mapping.h>
#include <linux/iommu-dma.h>
#include <linux/scatterlist.h>

#include "shim.h"

bool shim_behind_iommu(struct device *dev)
{
	return use_dma_iommu(dev);
}

u64 shim_dma_map(struct device *dev, u64 phys, u64 length, int direction, unsigned long attrs)
{
	return dma_map_phys(dev, phys, length, direction, attrs);
}

void shim_dma_unmap(struct device *dev, u64 address, u64 length, int direction,
		    unsigned long attrs)
{
	dma_unmap_phys(dev, address, length, direction, attrs);
}

bool shim_dma_mapping_error(struct device *dev, u64 address)
{
	return dma_mapping_error(dev, address);
}

bool shim_iova_try_alloc(struct device *dev, struct dma_iova_state *state, u64 length)
{
	return dma_iova_try_alloc(dev, state, 0, length);
}

int shim_iova_link(struct device *dev, struct dma_iova_state *state, u64 phys, u64 offset,
		   u64 length, int direction, unsigned long attrs)
{
	return dma_iova_link(dev, state, phys, offset, length, direction, attrs);
}

int shim_iova_sync(struct device *dev, struct dma_iova_state *state, u64 offset, u64 length)
{
	return dma_iova_sync(dev, state, offset, length);
}

void shim_iova_unlink(struct device *dev, struct dma_iova_state *state, u64 offset, u64 length,
		      int direction, unsigned long attrs)
{
	dma_iova_unlink(dev, state, offset, length, direction, attrs);
}

void shim_iova_free(struct device *dev, struct dma_iova_state *state)
{
	dma_iova_free(dev, state);
}

struct scatterlist *shim_sg_fill(struct scatterlist *entry, u64 address, u32 length)
{
	entry->length = length;
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = length;
	return sg_next(entry);
}
