// SPDX-License-Identifier: GPL-2.0
/*
 * Gives BAR 2 of a device another address when it is loaded, as a driver does
 * that resizes a BAR. Nobody is told.
 */

#include <linux/module.h>
#include <linux/pci.h>

#define BAR 2

static char *device;
module_param(device, charp, 0);
MODULE_PARM_DESC(device, "The PCI address of the device");

static int move_bar(struct pci_dev *pdev)
{
	struct resource *bar = &pdev->resource[BAR], *parent = bar->parent;
	struct resource old = DEFINE_RES_MEM(bar->start, resource_size(bar));
	int ret;

	if (!parent)
		return -ENXIO;

	pci_release_resource(pdev, BAR);
	/* Or it would get the same address again. */
	ret = request_resource(parent, &old);
	if (ret)
		return ret;
	ret = pci_assign_resource(pdev, BAR);
	release_resource(&old);
	return ret;
}

static int __init move_bar_init(void)
{
	struct device *dev;
	int ret;

	dev = bus_find_device_by_name(&pci_bus_type, NULL, device ?: "");
	if (!dev)
		return -ENODEV;

	ret = move_bar(to_pci_dev(dev));
	put_device(dev);
	return ret;
}
module_init(move_bar_init);

static void __exit move_bar_exit(void)
{
}
module_exit(move_bar_exit);

MODULE_DESCRIPTION("Moves a BAR, for peermem's tests");
MODULE_LICENSE("GPL");
