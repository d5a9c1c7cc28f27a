/* SPDX-License-Identifier: GPL-2.0 */
/* Today's names on older kernels. Kbuild finds out which the kernel has. */
#ifndef COMPAT_H
#define COMPAT_H

#include <linux/dma-buf.h>
#include <linux/mm.h>
#include <linux/pci.h>
#include <linux/slab.h>
#include <rdma/ib_umem.h>

#ifndef kzalloc_obj
#define kzalloc_obj(object) kzalloc(sizeof(object), GFP_KERNEL)
#endif

#ifndef HAVE_vm_flags_set
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif

/* There pcim_enable_device() makes the plain call a managed one. */
#ifndef HAVE_pcim_request_region
#define pcim_request_region pci_request_region
#endif

#if __has_include("linux/pfn_t.h")
#include <linux/pfn_t.h>
#define mixed_pfn(pfn) __pfn_to_pfn_t(pfn, PFN_DEV)
#else
#define mixed_pfn(pfn) (pfn)
#endif

#ifndef HAVE_invalidate_mappings
#define invalidate_mappings move_notify
#endif

#ifndef HAVE_ib_umem_get_va
#define ib_umem_get_va ib_umem_get
#endif

#endif
