// SPDX-License-Identifier: GPL-2.0
/*
 * Offers BAR 2 of a device whose driver_override names it as a uio map.
 * uio_pci_generic will not do: it skips 64-bit and prefetchable BARs.
 */

#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uio_driver.h>

#define BAR 2

static int uio_card_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct uio_info *info;
	int err;

	err = pcim_enable_device(pdev);
	if (err)
		return err;

	info = devm_kzalloc(&pdev->dev, sizeof(*info), GFP_KERNEL);
	if (!info)
		return -ENOMEM;

	info->name = KBUILD_MODNAME;
	info->version = "1";
	info->mem[0].memtype = UIO_MEM_PHYS;
	info->mem[0].addr = pci_resource_start(pdev, BAR);
	info->mem[0].size = pci_resource_len(pdev, BAR);

	return devm_uio_register_device(&pdev->dev, info);
}

static struct pci_driver uio_card_driver = {
	.name = KBUILD_MODNAME,
	.probe = uio_card_probe,
};
module_pci_driver(uio_card_driver);

MODULE_DESCRIPTION("A uio driver for one BAR, for peermem's tests");
MODULE_LICENSE("GPL");
