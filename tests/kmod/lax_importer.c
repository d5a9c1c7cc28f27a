// SPDX-License-Identifier: GPL-2.0
/*
 * A dma-buf importer that offers to be invalidated, and then only counts the
 * invalidations. It unmaps when the test says so. That makes it a slow NIC or,
 * if the test never does, a GPU. It does no DMA.
 *
 * Each open of /dev/lax-importer holds at most one attachment, until it is
 * closed.
 */

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/uaccess.h>

#include "compat.h"

/* tests/guest/src/lax_importer.rs mirrors this structure and the ioctls. */
struct lax_attach {
	s32 fd;
	/* The PCI function to attach as. */
	u32 bus;
	u32 devfn;
	/* Attach as a device below it, as virtio-gpu does. That one cannot map. */
	u32 as_child;
	/* If not zero, its base class during the attach: QEMU has no accelerator. */
	u32 base_class;
};

#define LAX_ATTACH _IOW('l', 0, struct lax_attach)
#define LAX_MAP _IO('l', 1)
#define LAX_UNMAP _IO('l', 2)
/* Returns the number of invalidations so far. It never waits. */
#define LAX_INVALIDATIONS _IO('l', 3)
/* Copies the pages that the table lists to the argument, and returns their size. */
#define LAX_READ_PAGES _IO('l', 4)
/* Keeps a reference on the last of them, as a socket might, until LAX_RETURN. */
#define LAX_BORROW _IO('l', 5)
#define LAX_RETURN _IO('l', 6)

static struct page *borrowed;

struct lax_import {
	atomic_t invalidations;
	/* Guards the fields below. It is taken before dma_resv. */
	struct mutex lock;
	struct pci_dev *pdev;
	struct platform_device *child;
	struct dma_buf *buffer;
	struct dma_buf_attachment *attachment;
	struct sg_table *table;
};

static void lax_invalidate(struct dma_buf_attachment *attachment)
{
	struct lax_import *import = attachment->importer_priv;

	atomic_inc(&import->invalidations);
}

static const struct dma_buf_attach_ops lax_ops = {
	.allow_peer2peer = true,
	.invalidate_mappings = lax_invalidate,
};

/* What a failure leaves behind is released with the file. */
static int lax_attach(struct lax_import *import, const void __user *from)
{
	struct dma_buf_attachment *attachment;
	struct platform_device *child;
	struct lax_attach args;
	struct dma_buf *buffer;
	struct device *dev;
	u32 class;

	if (copy_from_user(&args, from, sizeof(args)))
		return -EFAULT;
	if (import->pdev)
		return -EBUSY;

	import->pdev = pci_get_domain_bus_and_slot(0, args.bus, args.devfn);
	if (!import->pdev)
		return -ENXIO;

	dev = &import->pdev->dev;
	if (args.as_child) {
		child = platform_device_register_data(dev, KBUILD_MODNAME,
						      PLATFORM_DEVID_AUTO, NULL, 0);
		if (IS_ERR(child))
			return PTR_ERR(child);
		import->child = child;
		dev = &child->dev;
	}

	buffer = dma_buf_get(args.fd);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	import->buffer = buffer;

	class = import->pdev->class;
	if (args.base_class)
		import->pdev->class = args.base_class << 16;
	attachment = dma_buf_dynamic_attach(buffer, dev, &lax_ops, import);
	import->pdev->class = class;
	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	import->attachment = attachment;
	return 0;
}

static int lax_map(struct lax_import *import)
{
	struct sg_table *table;

	if (!import->attachment || import->child || import->table)
		return -EINVAL;

	dma_resv_lock(import->buffer->resv, NULL);
	table = dma_buf_map_attachment(import->attachment, DMA_BIDIRECTIONAL);
	dma_resv_unlock(import->buffer->resv);
	if (IS_ERR(table))
		return PTR_ERR(table);
	import->table = table;
	return 0;
}

static int lax_unmap(struct lax_import *import)
{
	if (!import->table)
		return -EINVAL;

	dma_resv_lock(import->buffer->resv, NULL);
	dma_buf_unmap_attachment(import->attachment, import->table,
				 DMA_BIDIRECTIONAL);
	dma_resv_unlock(import->buffer->resv);
	import->table = NULL;
	return 0;
}

static long lax_use_pages(struct lax_import *import, void __user *to)
{
	struct sg_page_iter iter;
	struct page *page = NULL;
	long done = 0;

	if (!import->table)
		return -EINVAL;

	for_each_sgtable_page(import->table, &iter, 0) {
		page = sg_page_iter_page(&iter);
		if (to && copy_to_user(to + done, page_address(page), PAGE_SIZE))
			return -EFAULT;
		done += PAGE_SIZE;
	}
	if (!to && page && !borrowed) {
		get_page(page);
		borrowed = page;
	}
	return done;
}

static int lax_return(void)
{
	struct page *page = xchg(&borrowed, NULL);

	if (!page)
		return -EINVAL;
	put_page(page);
	return 0;
}

static long lax_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct lax_import *import = file->private_data;

	if (cmd == LAX_INVALIDATIONS)
		return atomic_read(&import->invalidations);

	guard(mutex)(&import->lock);
	switch (cmd) {
	case LAX_ATTACH:
		return lax_attach(import, (void __user *)arg);
	case LAX_MAP:
		return lax_map(import);
	case LAX_UNMAP:
		return lax_unmap(import);
	case LAX_READ_PAGES:
		return lax_use_pages(import, (void __user *)arg);
	case LAX_BORROW:
		return lax_use_pages(import, NULL);
	case LAX_RETURN:
		return lax_return();
	default:
		return -ENOTTY;
	}
}

static int lax_open(struct inode *inode, struct file *file)
{
	struct lax_import *import = kzalloc_obj(*import);

	if (!import)
		return -ENOMEM;

	mutex_init(&import->lock);
	file->private_data = import;
	return 0;
}

static int lax_release(struct inode *inode, struct file *file)
{
	struct lax_import *import = file->private_data;

	lax_unmap(import);
	if (import->attachment)
		dma_buf_detach(import->buffer, import->attachment);
	if (import->buffer)
		dma_buf_put(import->buffer);
	platform_device_unregister(import->child);
	pci_dev_put(import->pdev);
	kfree(import);
	return 0;
}

static const struct file_operations lax_fops = {
	.owner = THIS_MODULE,
	.open = lax_open,
	.release = lax_release,
	.unlocked_ioctl = lax_ioctl,
};

static struct miscdevice lax_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lax-importer",
	.fops = &lax_fops,
};
module_misc_device(lax_misc);

MODULE_DESCRIPTION("A dma-buf importer that ignores invalidation, for peermem's tests");
/* MODULE_IMPORT_NS() takes a string on some kernels and a bare word on others. */
MODULE_INFO(import_ns, "DMA_BUF");
MODULE_LICENSE("GPL");
