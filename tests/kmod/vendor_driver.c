// SPDX-License-Identifier: GPL-2.0
/*
 * A stand-in for a card's own driver, which knows nothing of peermem. It takes
 * one device whose driver_override names it, and claims BAR 2.
 *
 * Each TiB of /dev/vendor's offsets maps memory in one of the ways of enum way.
 * Any write to it zaps all mappings, as a driver does before a reset; so does
 * unbinding. The BAR then faults back in, and the buffers raise SIGBUS.
 *
 * /dev/vendor-card and /dev/vendor-child are the same, but exist only while the
 * device is bound. The device is the parent of the second alone.
 */

#include <linux/dma-mapping.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>

#include "compat.h"

#define BAR 2
#define BUFFER_SIZE SZ_4M
#define WAY_SHIFT (40 - PAGE_SHIFT)

enum way {
	BAR_AS_FRAMES,
	/* Raw page frames, with or without an IOMMU. */
	CONTIGUOUS_BUFFER,
	/* Behind an IOMMU these are inserted pages, which VM_IO hides from pinning. */
	PLAIN_BUFFER,
	BAR_IN_MIXED_MAP,
	BAR_IN_MIXED_MAP_WITHOUT_VM_IO,
};

static bool one_page;
module_param(one_page, bool, 0644);
MODULE_PARM_DESC(one_page, "Each fault on the BAR evicts all other pages");

static bool careless;
module_param(careless, bool, 0644);
MODULE_PARM_DESC(careless, "Unbinding frees the buffers and leaves them mapped");

/* Guards the variables below, and orders faults against zaps. */
static DEFINE_MUTEX(lock);
static struct pci_dev *card;
static void *buffer, *plain_buffer;
static dma_addr_t buffer_dma, plain_buffer_dma;
/* All files share this inode's mapping, so that one zap reaches them all. */
static struct inode *shared_inode;

static void zap(void)
{
	lockdep_assert_held(&lock);
	if (shared_inode)
		unmap_mapping_range(shared_inode->i_mapping, 0, 0, 1);
}

static unsigned long bar_pages(void)
{
	return card ? pci_resource_len(card, BAR) >> PAGE_SHIFT : 0;
}

static vm_fault_t bar_fault(struct vm_fault *vmf)
{
	unsigned long pfn;

	guard(mutex)(&lock);
	if (vmf->pgoff >= bar_pages())
		return VM_FAULT_SIGBUS;

	if (READ_ONCE(one_page))
		zap();
	pfn = PHYS_PFN(pci_resource_start(card, BAR)) + vmf->pgoff;
	if (vmf->vma->vm_flags & VM_MIXEDMAP)
		return vmf_insert_mixed(vmf->vma, vmf->address, mixed_pfn(pfn));
	return vmf_insert_pfn(vmf->vma, vmf->address, pfn);
}

static const struct vm_operations_struct bar_vm_ops = {
	.fault = bar_fault,
};

static vm_fault_t buffer_fault(struct vm_fault *vmf)
{
	return VM_FAULT_SIGBUS;
}

static const struct vm_operations_struct buffer_vm_ops = {
	.fault = buffer_fault,
};

static int vendor_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long way = vma->vm_pgoff >> WAY_SHIFT;

	guard(mutex)(&lock);
	if (!card)
		return -ENODEV;
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	vma->vm_pgoff &= BIT(WAY_SHIFT) - 1;
	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	switch (way) {
	case CONTIGUOUS_BUFFER:
		vma->vm_ops = &buffer_vm_ops;
		return dma_mmap_coherent(&card->dev, vma, buffer, buffer_dma,
					 BUFFER_SIZE);
	case PLAIN_BUFFER:
		vm_flags_set(vma, VM_IO);
		vma->vm_ops = &buffer_vm_ops;
		return dma_mmap_coherent(&card->dev, vma, plain_buffer,
					 plain_buffer_dma, BUFFER_SIZE);
	case BAR_AS_FRAMES:
		vm_flags_set(vma, VM_IO | VM_PFNMAP);
		break;
	case BAR_IN_MIXED_MAP:
		vm_flags_set(vma, VM_IO | VM_MIXEDMAP);
		break;
	case BAR_IN_MIXED_MAP_WITHOUT_VM_IO:
		vm_flags_set(vma, VM_MIXEDMAP);
		break;
	default:
		return -EINVAL;
	}

	if (vma->vm_pgoff + vma_pages(vma) > bar_pages())
		return -ENXIO;

	vma->vm_page_prot = pgprot_noncached(vma->vm_page_prot);
	vma->vm_ops = &bar_vm_ops;
	return 0;
}

static ssize_t vendor_write(struct file *file, const char __user *data,
			    size_t length, loff_t *pos)
{
	guard(mutex)(&lock);
	zap();
	return length;
}

static int vendor_open(struct inode *inode, struct file *file)
{
	guard(mutex)(&lock);
	if (!shared_inode) {
		ihold(inode);
		shared_inode = inode;
	}
	file->f_mapping = shared_inode->i_mapping;
	return 0;
}

static const struct file_operations vendor_fops = {
	.owner = THIS_MODULE,
	.open = vendor_open,
	.mmap = vendor_mmap,
	.write = vendor_write,
};

static struct miscdevice vendor_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "vendor",
	.fops = &vendor_fops,
	.mode = 0666,
};

static struct miscdevice card_misc = {
	.name = "vendor-card",
	.fops = &vendor_fops,
};

static struct miscdevice child_misc = {
	.name = "vendor-child",
	.fops = &vendor_fops,
};

static void remove_node(void *misc)
{
	misc_deregister(misc);
}

static int add_node(struct pci_dev *pdev, struct miscdevice *misc, struct device *parent)
{
	misc->minor = MISC_DYNAMIC_MINOR;
	misc->parent = parent;
	return misc_register(misc) ?: devm_add_action_or_reset(&pdev->dev, remove_node, misc);
}

static int take_card(struct pci_dev *pdev)
{
	int ret;

	guard(mutex)(&lock);
	if (card)
		return -EBUSY;

	ret = pcim_enable_device(pdev);
	if (ret)
		return ret;

	ret = pcim_request_region(pdev, BAR, KBUILD_MODNAME);
	if (ret)
		return ret;

	dma_set_mask_and_coherent(&pdev->dev, DMA_BIT_MASK(64));
	buffer = dmam_alloc_attrs(&pdev->dev, BUFFER_SIZE, &buffer_dma,
				  GFP_KERNEL, DMA_ATTR_FORCE_CONTIGUOUS);
	plain_buffer = dmam_alloc_coherent(&pdev->dev, BUFFER_SIZE,
					   &plain_buffer_dma, GFP_KERNEL);
	if (!buffer || !plain_buffer)
		return -ENOMEM;

	card = pdev;
	return 0;
}

static void vendor_remove(struct pci_dev *pdev)
{
	guard(mutex)(&lock);
	card = NULL;
	if (!READ_ONCE(careless))
		zap();
}

static int vendor_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int ret;

	ret = take_card(pdev);
	if (ret)
		return ret;
	ret = add_node(pdev, &card_misc, NULL) ?: add_node(pdev, &child_misc, &pdev->dev);
	if (ret)
		vendor_remove(pdev);
	return ret;
}

/* With no id table, only driver_override matches. */
static struct pci_driver vendor_driver = {
	.name = KBUILD_MODNAME,
	.probe = vendor_probe,
	.remove = vendor_remove,
};

static int __init vendor_init(void)
{
	int ret;

	ret = pci_register_driver(&vendor_driver);
	if (ret)
		return ret;

	ret = misc_register(&vendor_misc);
	if (ret)
		pci_unregister_driver(&vendor_driver);
	return ret;
}
module_init(vendor_init);

static void __exit vendor_exit(void)
{
	misc_deregister(&vendor_misc);
	pci_unregister_driver(&vendor_driver);
	iput(shared_inode);
}
module_exit(vendor_exit);

MODULE_DESCRIPTION("Stand-in vendor driver for peermem's tests");
MODULE_LICENSE("GPL");
