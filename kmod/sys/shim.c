// SPDX-License-Identifier: GPL-2.0
/*
 * Inlines, macros, weak symbols and writable module parameters, none of which
 * Rust can use directly. No decision is made here.
 */
#include <linux/anon_inodes.h>
#include <linux/cma.h>
#include <linux/dma-buf.h>
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/io.h>
#include <linux/iommu-dma.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/mmu_notifier.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/pagemap.h>
#include <linux/pci-p2pdma.h>
#include <linux/pci.h>
#include <linux/pid_namespace.h>
#include <linux/platform_device.h>
#include <linux/pm_runtime.h>
#include <linux/poll.h>
#include <linux/pseudo_fs.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/security.h>

#include "shim.h"

#ifndef CONFIG_X86_64
#error "peermem supports x86-64 only"
#endif
#ifndef CONFIG_MMU_NOTIFIER
#error "peermem needs CONFIG_MMU_NOTIFIER"
#endif

#pragma weak ib_register_peer_memory_client
#pragma weak ib_unregister_peer_memory_client

/* A weak symbol binds only if its module is loaded first. OFED has it in either. */
MODULE_SOFTDEP("pre: ib_core ib_uverbs");

#define HOST_GFP (GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN)

static bool adopt_bars = true;
module_param(adopt_bars, bool, 0644);
MODULE_PARM_DESC(adopt_bars, "Adopt BAR mappings during ibv_reg_mr (default: on)");

static bool adopt_ram;
module_param(adopt_ram, bool, 0644);
MODULE_PARM_DESC(adopt_ram, "Adopt other driver mappings during ibv_reg_mr (default: off)");

static bool claimed_bars;
module_param(claimed_bars, bool, 0644);
MODULE_PARM_DESC(claimed_bars, "Allow regions in a BAR that a driver has claimed (default: off)");

static unsigned int cma_quota_mib = 1024;
module_param(cma_quota_mib, uint, 0644);
MODULE_PARM_DESC(cma_quota_mib, "MiB of CMA for each user (default: 1024)");

static unsigned int host_quota_mib = 4096;
module_param(host_quota_mib, uint, 0644);
MODULE_PARM_DESC(host_quota_mib, "MiB of host regions for each user (default: 4096)");

static unsigned int max_regions = 65536;
module_param(max_regions, uint, 0644);
MODULE_PARM_DESC(max_regions, "Regions and adopted ranges for each user (default: 65536)");

bool shim_adopt_bars(void)
{
	return READ_ONCE(adopt_bars);
}

bool shim_adopt_ram(void)
{
	return READ_ONCE(adopt_ram);
}

bool shim_claimed_bars(void)
{
	return READ_ONCE(claimed_bars);
}

u32 shim_cma_quota_mib(void)
{
	return READ_ONCE(cma_quota_mib);
}

u32 shim_host_quota_mib(void)
{
	return READ_ONCE(host_quota_mib);
}

u32 shim_max_regions(void)
{
	return READ_ONCE(max_regions);
}

bool shim_peer_abi_present(void)
{
	return ib_register_peer_memory_client && ib_unregister_peer_memory_client;
}

void *shim_peer_register(const struct peer_memory_client *client,
			 invalidate_peer_memory *invalidate)
{
	return ib_register_peer_memory_client(client, invalidate);
}

void shim_peer_unregister(void *handle)
{
	ib_unregister_peer_memory_client(handle);
}

void shim_cond_resched(void)
{
	cond_resched();
}

bool shim_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

void shim_current_comm(char *comm)
{
	strscpy_pad(comm, current->comm, TASK_COMM_LEN);
}

bool shim_in_initial_pid_ns(void)
{
	return task_active_pid_ns(current) == &init_pid_ns;
}

bool shim_capable_noaudit(int capability)
{
	return ns_capable_noaudit(&init_user_ns, capability);
}

u32 shim_make_kuid(u32 uid)
{
	return __kuid_val(make_kuid(current_user_ns(), uid));
}

u32 shim_make_kgid(u32 gid)
{
	return __kgid_val(make_kgid(current_user_ns(), gid));
}

bool shim_pci_locked_down(void)
{
	return security_locked_down(LOCKDOWN_PCI_ACCESS);
}

u64 shim_real_time_ns(void)
{
	return ktime_get_real_ns();
}

bool shim_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

void shim_module_put(void)
{
	module_put(THIS_MODULE);
}

void shim_init_waitqueue(struct wait_queue_head *queue)
{
	init_waitqueue_head(queue);
}

void shim_wake_up_all(struct wait_queue_head *queue)
{
	wake_up_all(queue);
}

void shim_poll_wait(struct file *file, struct wait_queue_head *queue,
		    struct poll_table_struct *table)
{
	poll_wait(file, queue, table);
}

bool shim_file_readable(const struct file *file)
{
	return file->f_mode & FMODE_READ;
}

bool shim_file_writable(const struct file *file)
{
	return file->f_mode & FMODE_WRITE;
}

u32 shim_inode_minor(const struct inode *inode)
{
	return iminor(inode);
}

struct device *shim_find_platform_device(const char *name)
{
	return bus_find_device_by_name(&platform_bus_type, NULL, name);
}

struct device *shim_add_platform_device(const char *name, const void *data, size_t size)
{
	struct platform_device *pdev;

	pdev = platform_device_register_data(NULL, name, PLATFORM_DEVID_NONE, data, size);
	return IS_ERR(pdev) ? ERR_CAST(pdev) : &pdev->dev;
}

void shim_file_allow_positions(struct file *file)
{
	file->f_mode |= FMODE_PREAD | FMODE_PWRITE;
}

struct file *shim_anon_file(const struct file_operations *ops, void *data, int flags)
{
	return anon_inode_getfile("[peermem]", ops, data, flags);
}

bool shim_init_pseudo(struct fs_context *context, unsigned long magic)
{
	return init_pseudo(context, magic);
}

struct inode *shim_alloc_inode(struct vfsmount *mount)
{
	return alloc_anon_inode(mount->mnt_sb);
}

struct cma *shim_default_cma(void)
{
	return dev_get_cma_area(NULL);
}

struct page *shim_cma_alloc(struct cma *area, u64 pages, u32 order)
{
	return cma_alloc(area, pages, order, true);
}

void shim_cma_release(struct cma *area, struct page *first, u64 pages)
{
	cma_release(area, first, pages);
}

u64 shim_free_cma_pages(void)
{
	return global_zone_page_state(NR_FREE_CMA_PAGES);
}

struct page *shim_alloc_pages_if_easy(u32 order)
{
	return alloc_pages(HOST_GFP | __GFP_NORETRY, order);
}

struct page *shim_alloc_page_or_fail(void)
{
	return alloc_page(HOST_GFP | __GFP_RETRY_MAYFAIL);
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

int shim_pin_pages(u64 address, int count, bool write, struct page **pages)
{
	return pin_user_pages_fast(address, count, FOLL_LONGTERM | write * FOLL_WRITE, pages);
}

int shim_intersects_ram(u64 start, u64 length)
{
	return region_intersects(start, length, IORESOURCE_SYSTEM_RAM, IORES_DESC_NONE);
}

void shim_copy_from_io(void *to, const void *from, size_t length)
{
	memcpy_fromio(to, (__force const void __iomem *)from, length);
}

void shim_copy_to_io(void *to, const void *from, size_t length)
{
	memcpy_toio((__force void __iomem *)to, from, length);
}

void shim_flush_writes(void)
{
	/* Drains the write-combining buffers before a device reads. */
	wmb();
}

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

u64 shim_vma_page_index(const struct vm_area_struct *vma, u64 address)
{
	return linear_page_index(vma, address);
}

void shim_vma_set_pfnmap(struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP);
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

u64 shim_pte_value(void *entry)
{
	return pte_val(ptep_get(entry));
}

u32 shim_insert_frame(struct vm_area_struct *vma, u64 address, u64 phys)
{
	return (__force u32)vmf_insert_pfn(vma, address, PHYS_PFN(phys));
}

unsigned long shim_unmapped_area(struct file *file, unsigned long hint, unsigned long length,
				 unsigned long pgoff, unsigned long flags)
{
	return mm_get_unmapped_area(file, hint, length, pgoff, flags);
}

bool shim_map_is_fixed(unsigned long flags)
{
	return flags & MAP_FIXED;
}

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

u32 shim_pci_domain(struct pci_dev *dev)
{
	return pci_domain_nr(dev->bus);
}

const struct resource *shim_pci_resource(struct pci_dev *dev, u32 index)
{
	return pci_resource_n(dev, index);
}

bool shim_pci_bars_unmappable(const struct pci_dev *dev)
{
	return dev->non_mappable_bars;
}

bool shim_pci_always_decodes(const struct pci_dev *dev)
{
	return dev->no_command_memory;
}

bool shim_pci_asleep(const struct pci_dev *dev)
{
	return dev->current_state > PCI_D0 && dev->current_state <= PCI_D3cold;
}

bool shim_pci_offline(struct pci_dev *dev)
{
	return pci_channel_offline(dev);
}

bool shim_is_pci(const struct device *dev)
{
	return dev_is_pci(dev);
}

struct pci_dev *shim_to_pci_dev(struct device *dev)
{
	return to_pci_dev(dev);
}

int shim_pci_lock_interruptible(struct pci_dev *dev)
{
	return device_lock_interruptible(&dev->dev);
}

bool shim_pci_trylock(struct pci_dev *dev)
{
	return device_trylock(&dev->dev);
}

void shim_pci_unlock(struct pci_dev *dev)
{
	device_unlock(&dev->dev);
}

void shim_pci_keep_awake(struct pci_dev *dev)
{
	pm_runtime_get_sync(&dev->dev);
}

void shim_pci_allow_sleep(struct pci_dev *dev)
{
	pm_runtime_put(&dev->dev);
}

int shim_p2p_distance(struct pci_dev *provider, struct device *client)
{
	return pci_p2pdma_distance(provider, client, false);
}

bool shim_behind_iommu(struct device *dev)
{
	return use_dma_iommu(dev);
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

struct dma_buf_attachment *shim_next_attachment(struct dma_buf *buffer,
						struct dma_buf_attachment *previous)
{
	struct list_head *head = &buffer->attachments;
	struct list_head *next = previous ? previous->node.next : head->next;

	return next == head ? NULL : list_entry(next, struct dma_buf_attachment, node);
}

void shim_invalidate_attachment(struct dma_buf_attachment *attachment)
{
	attachment->importer_ops->invalidate_mappings(attachment);
}

void shim_resv_lock(struct dma_resv *resv)
{
	dma_resv_lock(resv, NULL);
}

void shim_resv_unlock(struct dma_resv *resv)
{
	dma_resv_unlock(resv);
}
