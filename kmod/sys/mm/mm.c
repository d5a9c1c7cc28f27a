// SPDX-License-Identifier: GPL-2.0
/* User mappings. */
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/mmu_notifier.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>

#include "shim.h"

#ifndef CONFIG_MMU_NOTIFIER
#error "peermem needs CONFIG_MMU_NOTIFIER"
#endif

struct vm_area_struct *shim_find_vma(struct mm_struct *mm, u64 address)
{
	return find_vma(mm, address);
}

int shim_mmap_read_lock_killable(struct mm_struct *mm)
{
	return mmap_read_lock_killable(mm);
}

void shim_mmap_read_unlock(struct mm_struct *mm)
{
	mmap_read_unlock(mm);
}

u64 shim_vma_page_index(struct vm_area_struct *vma, u64 address)
{
	return linear_page_index(vma, address);
}

void shim_vma_skip_pages(struct vm_area_struct *vma, u64 pages)
{
	vma->vm_pgoff += pages;
}

void shim_vma_set_uncached(struct vm_area_struct *vma)
{
	vma->vm_page_prot = pgprot_decrypted(pgprot_noncached(vma->vm_page_prot));
}

void shim_vma_set_write_combined(struct vm_area_struct *vma)
{
	vma->vm_page_prot = pgprot_decrypted(pgprot_writecombine(vma->vm_page_prot));
}

struct vm_area_struct *shim_fault_vma(const struct vm_fault *fault)
{
	return fault->vma;
}

u64 shim_fault_address(const struct vm_fault *fault)
{
	return fault->address;
}

u64 shim_pgprot_decrypted(u64 protection)
{
	return pgprot_val(pgprot_decrypted(__pgprot(protection)));
}

u64 shim_direct_map_protection(void)
{
	return pgprot_val(PAGE_KERNEL);
}

u64 shim_vma_protection(const struct vm_area_struct *vma)
{
	return pgprot_val(vma->vm_page_prot);
}

bool shim_pte_is_empty(void *entry)
{
	return pte_none(ptep_get(entry));
}

void shim_set_frame(struct vm_area_struct *vma, u64 address, void *entry, u64 phys)
{
	pte_t value = pte_mkspecial(pfn_pte(PHYS_PFN(phys), vma->vm_page_prot));

	set_pte_at(vma->vm_mm, address, entry, value);
	update_mmu_cache(vma, address, entry);
}

bool shim_map_is_fixed(unsigned long flags)
{
	return flags & MAP_FIXED;
}

struct rw_semaphore *shim_mmap_lock(struct mm_struct *mm)
{
	return &mm->mmap_lock;
}

struct rw_semaphore *shim_mappings_lock(struct file *file)
{
	return &file->f_mapping->i_mmap_rwsem;
}

bool shim_range_blockable(const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

void shim_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

bool shim_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return mmu_interval_read_retry(notifier, seq);
}
