// SPDX-License-Identifier: GPL-2.0
/* PCI devices. */
#include <linux/pci-p2pdma.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>

#include "shim.h"

const unsigned long shim_notify_add = BUS_NOTIFY_ADD_DEVICE;
const unsigned long shim_notify_bind = BUS_NOTIFY_BIND_DRIVER;
const unsigned long shim_notify_bound = BUS_NOTIFY_BOUND_DRIVER;
const unsigned long shim_notify_unbind = BUS_NOTIFY_UNBIND_DRIVER;
const unsigned long shim_notify_unbound = BUS_NOTIFY_UNBOUND_DRIVER;
const unsigned long shim_notify_delete = BUS_NOTIFY_DEL_DEVICE;
const unsigned long shim_notify_removed = BUS_NOTIFY_REMOVED_DEVICE;

u32 shim_pci_domain(struct pci_dev *dev)
{
	return pci_domain_nr(dev->bus);
}

const struct resource *shim_pci_resource(struct pci_dev *dev, u32 index)
{
	return &dev->resource[index];
}

bool shim_pci_always_decodes(const struct pci_dev *dev)
{
	return dev->no_command_memory;
}

bool shim_pci_offline(struct pci_dev *dev)
{
	return pci_channel_offline(dev);
}

bool shim_is_pci(const struct device *dev)
{
	return dev_is_pci(dev);
}

struct pci_dev *shim_to_pci_dev(struct device *dev)
{
	return to_pci_dev(dev);
}

void shim_pci_keep_awake(struct pci_dev *dev)
{
	pm_runtime_get_sync(&dev->dev);
}

void shim_pci_allow_sleep(struct pci_dev *dev)
{
	pm_runtime_put(&dev->dev);
}

u64 shim_pci_bus_address(struct pci_dev *dev, u32 index)
{
	return pci_bus_address(dev, index);
}

int shim_p2p_distance(struct pci_dev *provider, struct pci_dev *client)
{
	return pci_p2pdma_distance(provider, &client->dev, false);
}

struct pci_dev *shim_pci_physical_function(struct pci_dev *dev)
{
	return pci_physfn(dev);
}

struct pci_dev *shim_pci_upstream_bridge(struct pci_dev *dev)
{
	return pci_upstream_bridge(dev);
}

int shim_pci_alloc_vectors(struct pci_dev *dev, u32 count)
{
	return pci_alloc_irq_vectors(dev, count, count, PCI_IRQ_MSIX | PCI_IRQ_MSI);
}
