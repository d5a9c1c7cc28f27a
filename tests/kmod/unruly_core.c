// SPDX-License-Identifier: GPL-2.0
/*
 * A peer-memory core with no rules: each open file of /dev/unruly-core is one
 * MR, and each ioctl is one callback of the client, under no lock. The NIC is
 * the device whose driver_override names this module's PCI driver.
 *
 * Its exports begin with "XX" where the ABI has "ib", and whoever loads it puts
 * that right. Otherwise depmod would make peermem depend on it.
 */
#include <linux/dma-mapping.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "unruly_core.h"

/* The argument of the ioctl, which has no other command. */
struct step {
	enum {
		ACQUIRE,
		GET_PAGES,
		GET_PAGES_READ_ONLY,
		DMA_MAP,
		DMA_UNMAP,
		PUT_PAGES,
		RELEASE,
		/* These two set what an invalidation does, which is nothing at first. */
		UNMAP_WHEN_TOLD,
		RELEASE_WHEN_TOLD,
		COUNT_INVALIDATIONS,
	} call;
	u32 padding;
	u64 address;
	u64 length;
	/* The first DMA address, or the count. */
	u64 result;
};

struct mr {
	void *context;
	struct sg_table table;
	bool unmaps, releases;
	atomic_t invalidations;
};

static char *driver = KBUILD_MODNAME;
module_param(driver, charp, 0);
MODULE_PARM_DESC(driver, "The name of the NIC's PCI driver");

/* Neither changes while a file is open. */
static const struct peer_memory_client *client;
static struct device *nic;

static int invalidate(void *handle, u64 core_context)
{
	struct mr *mr = (struct mr *)(uintptr_t)core_context;

	atomic_inc(&mr->invalidations);
	if (READ_ONCE(mr->unmaps))
		client->dma_unmap(&mr->table, mr->context, nic);
	if (READ_ONCE(mr->releases))
		client->release(mr->context);
	return 0;
}

void *XX_register_peer_memory_client(const struct peer_memory_client *new,
				     invalidate_fn *out)
{
	client = new;
	*out = invalidate;
	return &client;
}
EXPORT_SYMBOL(XX_register_peer_memory_client);

void XX_unregister_peer_memory_client(void *handle)
{
	client = NULL;
}
EXPORT_SYMBOL(XX_unregister_peer_memory_client);

static int take_step(struct mr *mr, struct step *step)
{
	int ret, count;

	switch (step->call) {
	case ACQUIRE:
		return client->acquire(step->address, step->length, NULL, NULL,
				       &mr->context) ? 0 : -ENOENT;
	case GET_PAGES:
	case GET_PAGES_READ_ONLY:
		return client->get_pages(step->address, step->length, 1,
					 step->call == GET_PAGES_READ_ONLY, NULL,
					 mr->context, (uintptr_t)mr);
	case DMA_MAP:
		ret = client->dma_map(&mr->table, mr->context, nic, 0, &count);
		/* With a length of zero the caller says that the table may be gone. */
		if (!ret && step->length)
			step->result = sg_dma_address(mr->table.sgl);
		return ret;
	case DMA_UNMAP:
		return client->dma_unmap(&mr->table, mr->context, nic);
	case PUT_PAGES:
		client->put_pages(&mr->table, mr->context);
		return 0;
	case RELEASE:
		client->release(mr->context);
		return 0;
	case UNMAP_WHEN_TOLD:
		WRITE_ONCE(mr->unmaps, true);
		return 0;
	case RELEASE_WHEN_TOLD:
		WRITE_ONCE(mr->releases, true);
		return 0;
	case COUNT_INVALIDATIONS:
		step->result = atomic_read(&mr->invalidations);
		return 0;
	}
	return -ENOTTY;
}

static long core_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct step __user *user = (struct step __user *)argument;
	struct step step;
	int ret;

	if (copy_from_user(&step, user, sizeof(step)))
		return -EFAULT;
	ret = take_step(file->private_data, &step);
	return ret ?: put_user(step.result, &user->result);
}

static int core_open(struct inode *inode, struct file *file)
{
	struct mr *mr;

	if (!client || !nic)
		return -ENODEV;
	mr = kzalloc_obj(*mr);
	file->private_data = mr;
	return mr ? 0 : -ENOMEM;
}

static int core_release(struct inode *inode, struct file *file)
{
	struct mr *mr = file->private_data;

	if (client && mr->context)
		client->release(mr->context);
	kfree(mr);
	return 0;
}

static const struct file_operations core_fops = {
	.owner = THIS_MODULE,
	.open = core_open,
	.release = core_release,
	.unlocked_ioctl = core_ioctl,
};

static struct miscdevice core_misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "unruly-core",
	.fops = &core_fops,
};

static int nic_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int ret;

	ret = pcim_enable_device(pdev) ?: dma_set_mask(&pdev->dev, DMA_BIT_MASK(48));
	if (ret)
		return ret;
	pci_set_master(pdev);
	nic = &pdev->dev;
	return 0;
}

static void nic_remove(struct pci_dev *pdev)
{
	nic = NULL;
}

static struct pci_driver nic_driver = {
	.probe = nic_probe,
	.remove = nic_remove,
};

static int __init core_init(void)
{
	int ret;

	nic_driver.name = driver;
	ret = pci_register_driver(&nic_driver);
	if (ret)
		return ret;
	ret = misc_register(&core_misc);
	if (ret)
		pci_unregister_driver(&nic_driver);
	return ret;
}
module_init(core_init);

static void __exit core_exit(void)
{
	misc_deregister(&core_misc);
	pci_unregister_driver(&nic_driver);
}
module_exit(core_exit);

MODULE_DESCRIPTION("A peer-memory core that misbehaves, for peermem's tests");
MODULE_LICENSE("GPL");
