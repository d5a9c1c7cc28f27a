// SPDX-License-Identifier: GPL-2.0
/*
 * The shim's functions whose C differs between kernels. `probes` sets the HAVE_
 * macros, and compat.rs makes the decisions.
 */
#include <linux/cma.h>
#include <linux/device.h>
#include <linux/dma-buf.h>
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/iommu.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sched/mm.h>

#include "shim.h"

struct class *shim_class_create(const char *name)
{
#ifdef class_create
	return class_create(THIS_MODULE, name);
#else
	return class_create(name);
#endif
}

bool shim_pci_bars_unmappable(const struct pci_dev *dev)
{
#ifdef HAVE_NON_MAPPABLE_BARS
	return dev->non_mappable_bars;
#else
	return false;
#endif
}

bool shim_pci_driver_manages_dma(const struct pci_dev *dev)
{
#ifdef HAVE_DRIVER_MANAGED_DMA
	return dev->driver->driver_managed_dma;
#else
	return strstr(dev->driver->name, "vfio");
#endif
}

#ifndef HAVE_FOLL_PCI_P2PDMA
#define FOLL_PCI_P2PDMA 0
#endif

/* The physical address of the page that is mapped there now, or all ones. */
u64 shim_lookup_page(u64 address, bool write, bool p2p)
{
	unsigned int flags = (write ? FOLL_WRITE : 0) | (p2p ? FOLL_PCI_P2PDMA : 0);
	struct page *page;
	u64 phys;

	if (get_user_pages_fast_only(address, 1, flags, &page) != 1)
		return U64_MAX;
	phys = page_to_phys(page);
	put_page(page);
	return phys;
}

/* Whether this task holds @lock for writing. */
bool shim_is_writer_of(struct rw_semaphore *lock)
{
#ifdef CONFIG_PREEMPT_RT
	/* Bit 0 marks waiters. A reader owns the mutex only within down_read(). */
	unsigned long owner = (unsigned long)READ_ONCE(lock->rwbase.rtmutex.owner);

	return (owner & ~1UL) == (unsigned long)current;
#else
	/* Bit 0 marks a reader, and bit 1 only turns spinning off. */
	return (atomic_long_read(&lock->owner) & ~2UL) == (unsigned long)current;
#endif
}

unsigned long shim_unmapped_area(struct file *file, unsigned long hint, unsigned long length,
				 unsigned long pgoff, unsigned long flags)
{
#if defined(HAVE_UNMAPPED_AREA_OF_ANY_MM)
	return mm_get_unmapped_area(current->mm, file, hint, length, pgoff, flags);
#elif defined(HAVE_MM_GET_UNMAPPED_AREA)
	return mm_get_unmapped_area(file, hint, length, pgoff, flags);
#else
	return current->mm->get_unmapped_area(file, hint, length, pgoff, flags);
#endif
}

#ifdef HAVE_FOLLOW_PFNMAP
bool shim_leaf_lock(struct vm_area_struct *vma, u64 address, struct shim_leaf *leaf)
{
	struct follow_pfnmap_args args = { .vma = vma, .address = address };

	if (follow_pfnmap_start(&args))
		return false;
	*leaf = (struct shim_leaf) {
		.entry = args.ptep,
		.lock = args.lock,
		.pfn = args.pfn,
		.protection = pgprot_val(args.pgprot),
#ifdef HAVE_PFNMAP_ADDR_MASK
		.huge_mask = args.addr_mask,
#else
		/* A larger entry is then read in several steps. */
		.huge_mask = PMD_MASK,
#endif
		.writable = args.writable,
	};
	return true;
}

void shim_leaf_unlock(const struct shim_leaf *leaf)
{
	struct follow_pfnmap_args args = { .lock = leaf->lock, .ptep = leaf->entry };

	follow_pfnmap_end(&args);
}
#else
bool shim_leaf_lock(struct vm_area_struct *vma, u64 address, struct shim_leaf *leaf)
{
	spinlock_t *lock; /* Of the page table that has the entry. */
	pte_t *entry;

#ifdef HAVE_FOLLOW_PTE_OF_MM
	if (follow_pte(vma->vm_mm, address, &entry, &lock))
#else
	if (follow_pte(vma, address, &entry, &lock))
#endif
		return false;
	*leaf = (struct shim_leaf) {
		.entry = entry,
		.lock = lock,
		.pfn = pte_pfn(ptep_get(entry)),
		.protection = pgprot_val(pte_pgprot(ptep_get(entry))),
		.writable = pte_write(ptep_get(entry)),
	};
	return true;
}

void shim_leaf_unlock(const struct shim_leaf *leaf)
{
	pte_unmap_unlock((pte_t *)leaf->entry, (spinlock_t *)leaf->lock);
}
#endif

#ifdef HAVE_INVALIDATE_MAPPINGS
#define INVALIDATE invalidate_mappings
#else
#define INVALIDATE move_notify
#endif

bool shim_can_invalidate(const struct dma_buf_attachment *attachment)
{
	return attachment->importer_ops && attachment->importer_ops->INVALIDATE;
}

void shim_invalidate_attachment(struct dma_buf_attachment *attachment)
{
	attachment->importer_ops->INVALIDATE(attachment);
}

void shim_set_kernel_address(void *map, void *address)
{
#ifdef IOSYS_MAP_INIT_VADDR
	iosys_map_set_vaddr(map, address);
#else
	dma_buf_map_set_vaddr(map, address);
#endif
}

long shim_wait_for_all_fences(struct dma_resv *resv, unsigned long timeout)
{
#ifdef HAVE_RESV_USAGE
	return dma_resv_wait_timeout(resv, DMA_RESV_USAGE_BOOKKEEP, false, timeout);
#else
	return dma_resv_wait_timeout(resv, true, false, timeout);
#endif
}

#ifdef HAVE_REQUIRE_COHERENT
/* The first two make the DMA API fail where it would otherwise bounce. */
#define ATTRS(dev, ram) \
	(!(ram) ? DMA_ATTR_MMIO : \
	 dev_is_dma_coherent(dev) ? DMA_ATTR_REQUIRE_COHERENT : \
	 DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN)

static_assert(sizeof(struct shim_iova) == sizeof(struct dma_iova_state));
static_assert(offsetof(struct shim_iova, address) == offsetof(struct dma_iova_state, addr));

u64 shim_dma_map(struct device *dev, u64 phys, u64 length, int direction, bool ram)
{
	return dma_map_phys(dev, phys, length, direction, ATTRS(dev, ram));
}

void shim_dma_unmap(struct device *dev, u64 address, u64 length, int direction, bool ram)
{
	dma_unmap_phys(dev, address, length, direction, ATTRS(dev, ram));
}

bool shim_iova_try_alloc(struct device *dev, struct shim_iova *iova, u64 length)
{
	return dma_iova_try_alloc(dev, (struct dma_iova_state *)iova, 0, length);
}

int shim_iova_link(struct device *dev, struct shim_iova *iova, u64 phys, u64 offset, u64 length,
		   int direction, bool ram)
{
	return dma_iova_link(dev, (struct dma_iova_state *)iova, phys, offset, length, direction,
			     ATTRS(dev, ram));
}

int shim_iova_sync(struct device *dev, struct shim_iova *iova, u64 offset, u64 length)
{
	return dma_iova_sync(dev, (struct dma_iova_state *)iova, offset, length);
}

void shim_iova_unlink(struct device *dev, struct shim_iova *iova, u64 offset, u64 length,
		      int direction, bool ram)
{
	dma_iova_unlink(dev, (struct dma_iova_state *)iova, offset, length, direction,
			ATTRS(dev, ram));
}

void shim_iova_free(struct device *dev, struct shim_iova *iova)
{
	dma_iova_free(dev, (struct dma_iova_state *)iova);
}
#else
u64 shim_dma_map(struct device *dev, u64 phys, u64 length, int direction, bool ram)
{
	if (!ram)
		return dma_map_resource(dev, phys, length, direction, 0);
	return dma_map_page_attrs(dev, pfn_to_page(PHYS_PFN(phys)), 0, length, direction,
				  DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN);
}

void shim_dma_unmap(struct device *dev, u64 address, u64 length, int direction, bool ram)
{
	if (ram)
		dma_unmap_page_attrs(dev, address, length, direction, DMA_ATTR_SKIP_CPU_SYNC);
	else
		dma_unmap_resource(dev, address, length, direction, 0);
}

bool shim_dma_need_sync(struct device *dev, u64 address)
{
	return dma_need_sync(dev, address);
}

void shim_flush_deferred_unmaps(struct device *dev)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(dev);

	if (domain && domain->type == IOMMU_DOMAIN_DMA_FQ)
		iommu_flush_iotlb_all(domain);
}

/* There is never a run of addresses to be had, so only the first is called. */
bool shim_iova_try_alloc(struct device *dev, struct shim_iova *iova, u64 length)
{
	return false;
}

int shim_iova_link(struct device *dev, struct shim_iova *iova, u64 phys, u64 offset, u64 length,
		   int direction, bool ram)
{
	return -EOPNOTSUPP;
}

int shim_iova_sync(struct device *dev, struct shim_iova *iova, u64 offset, u64 length)
{
	return -EOPNOTSUPP;
}

void shim_iova_unlink(struct device *dev, struct shim_iova *iova, u64 offset, u64 length,
		      int direction, bool ram)
{
}

void shim_iova_free(struct device *dev, struct shim_iova *iova)
{
}
#endif

#ifdef CONFIG_DMA_CMA
const u32 shim_cma_alignment = CONFIG_CMA_ALIGNMENT;
#else
const u32 shim_cma_alignment;
#endif

void shim_set_cma_area(struct device *dev, struct cma *area)
{
#ifdef CONFIG_DMA_CMA
	dev->cma_area = area;
#endif
}

struct cma *shim_default_cma(void)
{
#if defined(HAVE_CMA_ALLOC) && defined(HAVE_DEV_GET_CMA_AREA)
	return dev_get_cma_area(NULL);
#else
	return NULL;
#endif
}

struct page *shim_cma_alloc(struct cma *area, u64 pages, u32 order)
{
#ifdef HAVE_CMA_ALLOC
	return cma_alloc(area, pages, order, true);
#else
	return NULL;
#endif
}

void shim_cma_release(struct cma *area, struct page *first, u64 pages)
{
#ifdef HAVE_CMA_ALLOC
	cma_release(area, first, pages);
#endif
}

void shim_clear_pages(u64 phys, u32 pages)
{
#ifdef HAVE_CLEAR_PAGES
	clear_pages(phys_to_virt(phys), pages);
#else
	memset(phys_to_virt(phys), 0, (size_t)pages << PAGE_SHIFT);
#endif
}

struct cma *shim_cma_by_index(u32 index, const char **name)
{
#ifdef HAVE_CMA_AREA_BY_INDEX
	struct cma *area = dma_contiguous_get_area_by_idx(index);

	*name = area ? cma_get_name(area) : NULL;
	return area;
#else
	return NULL;
#endif
}
