// SPDX-License-Identifier: GPL-2.0
/*
 * The inlines and macros that the kernel crate calls: Linux's own helpers where
 * they compile against every kernel, and ours where they do not.
 */
#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/pid_namespace.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#ifndef HAVE_ORDERED_ADD_NEGATIVE
#define atomic_add_negative_acquire atomic_add_negative
#define atomic_add_negative_release atomic_add_negative
#define atomic_add_negative_relaxed atomic_add_negative
#define atomic64_add_negative_acquire atomic64_add_negative
#define atomic64_add_negative_release atomic64_add_negative
#define atomic64_add_negative_relaxed atomic64_add_negative
#endif

#define __rust_helper
#include "rust/helpers/atomic.c"
#include "rust/helpers/atomic_ext.c"
#include "rust/helpers/bug.c"
#include "rust/helpers/err.c"
#include "rust/helpers/fs.c"
#include "rust/helpers/mutex.c"
#include "rust/helpers/page.c"
#include "rust/helpers/rbtree.c"
#include "rust/helpers/rcu.c"
#include "rust/helpers/refcount.c"
#include "rust/helpers/signal.c"
#include "rust/helpers/sync.c"
#include "rust/helpers/uaccess.c"
#include "rust/helpers/wait.c"

#include "unreached.h"

/* Linux's own helpers know this case only by its newer name, INLINE_COPY_USER. */
#ifdef INLINE_COPY_FROM_USER
unsigned long rust_helper__copy_from_user(void *to, const void __user *from, unsigned long n)
{
	return copy_from_user(to, from, n);
}

unsigned long rust_helper__copy_to_user(void __user *to, const void *from, unsigned long n)
{
	return copy_to_user(to, from, n);
}
#endif

void rust_helper___spin_lock_init(spinlock_t *lock, const char *name, struct lock_class_key *key)
{
	spin_lock_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

void rust_helper_spin_lock(spinlock_t *lock)
{
	spin_lock(lock);
}

void rust_helper_spin_unlock(spinlock_t *lock)
{
	spin_unlock(lock);
}

void rust_helper_spin_assert_is_held(spinlock_t *lock)
{
	lockdep_assert_held(lock);
}

struct task_struct *rust_helper_get_current(void)
{
	return current;
}

kuid_t rust_helper_current_euid(void)
{
	return current_euid();
}

struct user_namespace *rust_helper_current_user_ns(void)
{
	return current_user_ns();
}

#ifndef CONFIG_USER_NS
uid_t rust_helper_from_kuid(struct user_namespace *to, kuid_t uid)
{
	return from_kuid(to, uid);
}
#endif

bool rust_helper_uid_eq(kuid_t left, kuid_t right)
{
	return uid_eq(left, right);
}

/* These fields move in and out of anonymous unions, which bindgen names by their position. */
unsigned long rust_helper_vma_read_start(struct vm_area_struct *vma)
{
	return vma->vm_start;
}

unsigned long rust_helper_vma_read_end(struct vm_area_struct *vma)
{
	return vma->vm_end;
}

vm_flags_t rust_helper_vma_read_flags(struct vm_area_struct *vma)
{
	return vma->vm_flags;
}

/* The crate calls this only for a VMA that is not yet in its tree, so it needs no lock. */
void rust_helper_vma_write_flags(struct vm_area_struct *vma, vm_flags_t flags)
{
	*(vm_flags_t *)&vma->vm_flags = flags;
}

/* The one promise that every kmalloc makes: a size that is a power of two is also the alignment. */
static size_t size_to_align(size_t size, unsigned long align)
{
	return size && align > ARCH_KMALLOC_MINALIGN ? roundup_pow_of_two(size) : size;
}

void *rust_helper_kmalloc_resize(const void *old, size_t old_size, size_t size,
				 unsigned long align, gfp_t flags)
{
	/* krealloc() does these two as well, but at a cost that shows in a registration. */
	if (!size) {
		kfree(old);
		return NULL;
	}
	size = size_to_align(size, align);
	return old ? krealloc(old, size, flags) : kmalloc(size, flags);
}

/* kvrealloc has had three signatures, and not every one frees when the size is 0. */
void *rust_helper_kvmalloc_resize(const void *old, size_t old_size, size_t size,
				  unsigned long align, gfp_t flags)
{
	void *new = NULL;

	if (size) {
		if (align <= PAGE_SIZE)
			new = kvmalloc(size_to_align(size, align), flags);
		if (!new)
			return NULL;
		if (old)
			memcpy(new, old, min(old_size, size));
	}
	kvfree(old);
	return new;
}
