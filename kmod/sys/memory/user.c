// SPDX-License-Identifier: GPL-2.0
/* Copies to and from a process that take no fault. Each returns how many bytes are left. */
#include <linux/io.h>
#include <linux/nospec.h>
#include <linux/uaccess.h>

#include "shim.h"

u64 shim_page_to_user(u64 phys, void *user, u64 length)
{
	pagefault_disable();
	length = copy_to_user((__force void __user *)user, phys_to_virt(phys), length);
	pagefault_enable();
	return length;
}

/* copy_from_user() would zero what is left. */
u64 shim_page_from_user(u64 phys, void *user, u64 length)
{
	void __user *from = (__force void __user *)user;

	if (!access_ok(from, length))
		return length;
	barrier_nospec();
	pagefault_disable();
	length = __copy_from_user_inatomic(phys_to_virt(phys), from, length);
	pagefault_enable();
	return length;
}
