/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Helpers that the kernel crate names, but the module does not reach. Their
 * bodies would import symbols for nothing. When the module comes to need one,
 * modpost names it for a kernel without CONFIG_RUST: then move it to helpers.c.
 */
void *rust_helper_vmalloc_resize(const void *old, size_t old_size, size_t size,
				 unsigned long align, gfp_t flags);
bool rust_helper_is_vmalloc_addr(const void *address);
int rust_helper_spin_trylock(spinlock_t *lock);
void rust_helper_might_resched(void);
void rust_helper_get_task_struct(struct task_struct *task);
void rust_helper_put_task_struct(struct task_struct *task);
kuid_t rust_helper_task_uid(struct task_struct *task);
pid_t rust_helper_task_tgid_nr_ns(struct task_struct *task, struct pid_namespace *ns);
struct pid_namespace *rust_helper_task_get_pid_ns(struct task_struct *task);
struct pid_namespace *rust_helper_get_pid_ns(struct pid_namespace *ns);
void rust_helper_put_pid_ns(struct pid_namespace *ns);
const struct cred *rust_helper_get_cred(const struct cred *cred);
void rust_helper_put_cred(const struct cred *cred);
void rust_helper_mmgrab(struct mm_struct *mm);
void rust_helper_mmdrop(struct mm_struct *mm);
void rust_helper_mmget(struct mm_struct *mm);
bool rust_helper_mmget_not_zero(struct mm_struct *mm);
void rust_helper_mmap_read_lock(struct mm_struct *mm);
bool rust_helper_mmap_read_trylock(struct mm_struct *mm);
void rust_helper_mmap_read_unlock(struct mm_struct *mm);
struct vm_area_struct *rust_helper_vma_lookup(struct mm_struct *mm, unsigned long address);
void rust_helper_vma_end_read(struct vm_area_struct *vma);
void rust_helper_zap_vma_range(struct vm_area_struct *vma, unsigned long address,
			       unsigned long size);
