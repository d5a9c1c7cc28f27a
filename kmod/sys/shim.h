/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Inlines, macros, weak symbols and writable module parameters, none of which
 * Rust can use directly. No decision is made in these functions. bindgen reads
 * this file.
 */
#ifndef PEERMEM_SHIM_H
#define PEERMEM_SHIM_H

#include "peer/abi.h"

struct bio_vec;
struct class;
struct cma;
struct device_node;
struct dma_buf;
struct dma_buf_attachment;
struct dma_resv;
struct file;
struct file_operations;
struct fs_context;
struct inode;
struct mm_struct;
struct mmu_interval_notifier;
struct mmu_notifier_range;
struct module;
struct notifier_block;
struct page;
struct pci_dev;
struct poll_table_struct;
struct reserved_mem;
struct resource;
struct rw_semaphore;
struct scatterlist;
struct vfsmount;
struct vm_area_struct;
struct vm_fault;
struct wait_queue_head;
struct work_struct;

/* module.c */
bool shim_adopt_bars(void);
bool shim_adopt_ram(void);
bool shim_claimed_bars(void);
u32 shim_cma_quota_mib(void);
u32 shim_cma_share_percent(void);
u32 shim_host_quota_mib(void);
u32 shim_host_share_percent(void);
bool shim_iommu_revoke(void);
u32 shim_max_regions(void);
bool shim_module_get(void);
const char *shim_module_name(const struct module *module);
void shim_module_put(void);
bool shim_trust_p2p(void);
bool shim_trust_rereg(void);
void shim_uevent(const char *event, const char *name, u64 id, u32 reason);

/* peer/peer.c */
bool shim_peer_abi_present(void);
void *shim_peer_register(const struct peer_memory_client *client,
			 invalidate_peer_memory *invalidate);
void shim_peer_unregister(void *handle);

/* task.c */
void shim_cond_resched(void);
bool shim_fatal_signal_pending(void);
bool shim_signal_pending(void);
u64 shim_block_signals(void);
void shim_restore_signals(u64 blocked);
u64 shim_process_start_time(void);
void shim_current_comm(char *comm);
bool shim_in_initial_pid_ns(void);
bool shim_capable_noaudit(int capability);
u32 shim_make_kuid(u32 uid);
u32 shim_make_kgid(u32 gid);
bool shim_pci_locked_down(void);
u64 shim_real_time_ns(void);
void shim_init_work(struct work_struct *work, void (*run)(struct work_struct *work));
void shim_init_static_work(struct work_struct *work, void (*run)(struct work_struct *work));
void shim_queue_long_work(struct work_struct *work);
void shim_cancel_work(struct work_struct *work);

/* fs/file.c */
void shim_init_waitqueue(struct wait_queue_head *queue);
void shim_wake_up_all(struct wait_queue_head *queue);
int shim_wait_event(struct wait_queue_head *queue, bool (*holds)(const void *), const void *data);
void shim_poll_wait(struct file *file, struct wait_queue_head *queue,
		    struct poll_table_struct *table);
u32 shim_inode_minor(const struct inode *inode);
struct device *shim_find_platform_device(const char *name);
struct device *shim_add_platform_device(const char *name, const void *data, size_t size);
void shim_file_allow_positions(struct file *file);
u64 shim_file_magic(const struct file *file);
u64 shim_file_size(const struct file *file);
const char *shim_file_cdev_name(const struct file *file);
u32 shim_file_node(const struct file *file);
bool shim_file_is_unlinked(const struct file *file);
const char *shim_file_system_name(const struct file *file);
struct module *shim_file_owner(const struct file *file);
struct file *shim_anon_file(const struct file_operations *ops, void *data, int flags);
bool shim_init_pseudo(struct fs_context *context, unsigned long magic);
struct inode *shim_alloc_inode(struct vfsmount *mount);

/* fs/direct.c */
bool shim_file_is_direct(const struct file *file);
bool shim_file_is_open_for(const struct file *file, bool writing);
bool shim_file_is_regular(const struct file *file);
u32 shim_file_block_size(const struct file *file);
u32 shim_file_sector_size(const struct file *file);
int shim_file_direct_alignment(const struct file *file);
long shim_direct_io(struct file *file, bool writes, const struct bio_vec *pieces, u32 count,
		    u64 length, u64 position);

/* memory/pages.c */
extern const u32 shim_gfp_noretry;
extern const u32 shim_gfp_retry_mayfail;
extern const u32 shim_gfp_hardwall;
extern const u32 shim_gfp_compound;
extern const u32 shim_gfp_dma;
extern const u32 shim_gfp_dma32;
u64 shim_free_pages(void);
u64 shim_free_cma_pages(void);
u64 shim_cma_pages_on(u32 node);
u64 shim_managed_pages_on(u32 node);
u32 shim_node_count(void);
bool shim_node_is_allowed(u32 node);
struct page *shim_alloc_pages(u32 flags, u32 order);
struct page *shim_alloc_pages_on(u32 node, u32 flags, u32 order);
bool shim_node_has_memory(u32 node);
u32 shim_phys_to_node(u64 phys);
int shim_page_references(struct page *first, u64 index);
int shim_block_references(u64 phys);
u64 shim_page_to_phys(struct page *page);
void *shim_phys_to_virt(u64 phys);
bool shim_phys_has_page(u64 phys);
struct page *shim_phys_to_page(u64 phys);
void *shim_vmap(struct page **pages, u32 count, bool cached);

/* memory/io.c */
void *shim_ioremap(u64 phys, u64 length);
void *shim_ioremap_wc(u64 phys, u64 length);
void *shim_ioremap_cache(u64 phys, u64 length);
void shim_flush_writes(void);
void shim_iounmap(void *address);
void shim_copy_from_io(void *to, const void *from, size_t length);
void shim_copy_to_io(void *to, const void *from, size_t length);
void shim_word_from_io(void *to, const void *from);
void shim_word_to_io(void *to, const void *from);

/* memory/user.c */
u64 shim_page_to_user(u64 phys, void *user, u64 length);
u64 shim_page_from_user(u64 phys, void *user, u64 length);

/* mm/mm.c */
struct vm_area_struct *shim_find_vma(struct mm_struct *mm, u64 address);
int shim_mmap_read_lock_killable(struct mm_struct *mm);
void shim_mmap_read_unlock(struct mm_struct *mm);
u64 shim_vma_page_index(struct vm_area_struct *vma, u64 address);
void shim_vma_skip_pages(struct vm_area_struct *vma, u64 pages);
void shim_vma_set_uncached(struct vm_area_struct *vma);
void shim_vma_set_write_combined(struct vm_area_struct *vma);
struct vm_area_struct *shim_fault_vma(const struct vm_fault *fault);
u64 shim_fault_address(const struct vm_fault *fault);
u64 shim_pgprot_decrypted(u64 protection);
u64 shim_direct_map_protection(void);
u64 shim_vma_protection(const struct vm_area_struct *vma);
bool shim_pte_is_empty(void *entry);
void shim_set_frame(struct vm_area_struct *vma, u64 address, void *entry, u64 phys);
bool shim_map_is_fixed(unsigned long flags);
struct rw_semaphore *shim_mmap_lock(struct mm_struct *mm);
struct rw_semaphore *shim_mappings_lock(struct file *file);
bool shim_range_blockable(const struct mmu_notifier_range *range);
void shim_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq);
bool shim_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq);

/* pci/pci.c */
extern const unsigned long shim_notify_add;
extern const unsigned long shim_notify_bind;
extern const unsigned long shim_notify_bound;
extern const unsigned long shim_notify_unbind;
extern const unsigned long shim_notify_unbound;
extern const unsigned long shim_notify_delete;
extern const unsigned long shim_notify_removed;
u32 shim_pci_domain(struct pci_dev *dev);
const struct resource *shim_pci_resource(struct pci_dev *dev, u32 index);
bool shim_pci_always_decodes(const struct pci_dev *dev);
bool shim_pci_offline(struct pci_dev *dev);
bool shim_is_pci(const struct device *dev);
struct pci_dev *shim_to_pci_dev(struct device *dev);
void shim_pci_keep_awake(struct pci_dev *dev);
void shim_pci_allow_sleep(struct pci_dev *dev);
u64 shim_pci_bus_address(struct pci_dev *dev, u32 index);
int shim_p2p_distance(struct pci_dev *provider, struct pci_dev *client);
struct pci_dev *shim_pci_physical_function(struct pci_dev *dev);
struct pci_dev *shim_pci_upstream_bridge(struct pci_dev *dev);
int shim_pci_alloc_vectors(struct pci_dev *dev, u32 count);

/* dma/device.c */
extern const unsigned long shim_pm_suspend_prepare;
extern const unsigned long shim_pm_hibernation_prepare;
extern const unsigned long shim_pm_restore_prepare;
int shim_device_lock_killable(struct device *dev);
bool shim_device_trylock(struct device *dev);
void shim_device_unlock(struct device *dev);
struct device *shim_next_on_bus(void *bus, struct device *previous);
int shim_pm_add_notifier(struct notifier_block *notifier);
int shim_pm_remove_notifier(struct notifier_block *notifier);

/* dma/dma.c */
struct scatterlist *shim_sg_fill(struct scatterlist *entry, u64 address, u32 length);
struct scatterlist *shim_sg_set_pages(struct scatterlist *entry, u64 phys, u32 length);
bool shim_behind_iommu(struct device *dev);
bool shim_dma_mapping_error(struct device *dev, u64 address);
bool shim_dma_is_coherent(struct device *dev);
bool shim_dma_always_bounces(struct device *dev);
u64 shim_phys_to_dma(struct device *dev, u64 phys);
void shim_dma_sync_for_cpu(struct device *dev, u64 address, u64 length);
void shim_dma_sync_for_device(struct device *dev, u64 address, u64 length);
const char *shim_dev_name(const struct device *dev);
void shim_set_dev_node(struct device *dev, u32 node);

/* memory/reserved.c */
struct device_node *shim_find_node(const char *path);
struct device_node *shim_next_child(struct device_node *parent, struct device_node *previous);
void shim_put_node(struct device_node *node);
bool shim_node_has(struct device_node *node, const char *property);
bool shim_node_is_compatible(struct device_node *node, const char *with);
struct reserved_mem *shim_reserved_mem_of(struct device_node *node);

/* dmabuf/dmabuf.c */
struct dma_buf_attachment *shim_next_attachment(struct dma_buf *buffer,
						struct dma_buf_attachment *previous);
void shim_dmabuf_get(struct dma_buf *buffer);
void shim_resv_lock(struct dma_resv *resv);
void shim_resv_unlock(struct dma_resv *resv);

/* arch/x86.c */
u64 shim_kernel_protection(const void *address);
bool shim_is_xen_pv(void);

/* arch/arm64.c */
extern const u64 shim_pte_valid;
extern const u64 shim_pte_usage;
extern const u64 shim_pte_memory_type;
extern const u64 shim_pte_normal;
extern const u64 shim_pte_normal_tagged;
extern const u64 shim_pte_normal_uncached;
u64 shim_pte_of_next_page(u64 entry);
bool shim_memory_is_encrypted(void);

/* kernel/compat.c */
/* A page table entry, locked. */
struct shim_leaf {
	/* The pte_t, or null for a huge entry, whose size @huge_mask tells. */
	void *entry;
	void *lock;
	u64 pfn;
	u64 protection;
	u64 huge_mask;
	bool writable;
};

/* A struct dma_iova_state. */
struct shim_iova {
	u64 address;
	u64 opaque;
};

struct class *shim_class_create(const char *name);
bool shim_pci_bars_unmappable(const struct pci_dev *dev);
bool shim_is_writer_of(struct rw_semaphore *lock);
unsigned long shim_unmapped_area(struct file *file, unsigned long hint, unsigned long length,
				 unsigned long pgoff, unsigned long flags);
bool shim_leaf_lock(struct vm_area_struct *vma, u64 address, struct shim_leaf *leaf);
void shim_leaf_unlock(const struct shim_leaf *leaf);
bool shim_can_invalidate(const struct dma_buf_attachment *attachment);
void shim_invalidate_attachment(struct dma_buf_attachment *attachment);
void shim_set_kernel_address(void *map, void *address);
long shim_wait_for_all_fences(struct dma_resv *resv, unsigned long timeout);
u64 shim_dma_map(struct device *dev, u64 phys, u64 length, int direction, bool ram);
void shim_dma_unmap(struct device *dev, u64 address, u64 length, int direction, bool ram);
bool shim_iova_try_alloc(struct device *dev, struct shim_iova *iova, u64 length);
int shim_iova_link(struct device *dev, struct shim_iova *iova, u64 phys, u64 offset, u64 length,
		   int direction, bool ram);
int shim_iova_sync(struct device *dev, struct shim_iova *iova, u64 offset, u64 length);
void shim_iova_unlink(struct device *dev, struct shim_iova *iova, u64 offset, u64 length,
		      int direction, bool ram);
void shim_iova_free(struct device *dev, struct shim_iova *iova);
bool shim_dma_need_sync(struct device *dev, u64 address);
void shim_flush_deferred_unmaps(struct device *dev);
bool shim_pci_driver_manages_dma(const struct pci_dev *dev);
u64 shim_lookup_page(u64 address, bool write, bool p2p);
extern const u32 shim_cma_alignment;
void shim_set_cma_area(struct device *dev, struct cma *area);
void shim_clear_pages(u64 phys, u32 pages);
struct cma *shim_default_cma(void);
struct page *shim_cma_alloc(struct cma *area, u64 pages, u32 order);
void shim_cma_release(struct cma *area, struct page *first, u64 pages);
struct cma *shim_cma_by_index(u32 index, const char **name);

/* trace.c */
void shim_trace_register(u64 id, bool dmabuf, u64 offset, u64 length);
void shim_trace_revoke(u64 id, u32 reason);
void shim_trace_release(u64 id);

#endif
