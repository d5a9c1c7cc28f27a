// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Makes the model a PCI device of an unmodified QEMU, which gets this library
 * by LD_PRELOAD. All of it runs under QEMU's big lock.
 */
#include "qemu/osdep.h"
#include "hw/pci/msix.h"
#include "hw/pci/pci_device.h"
#include "hw/pci/pcie.h"
#include "hw/qdev-properties.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"

#include "seam.h"

#define BAR_SIZE (32 << 20)
#define VECTORS 16
#define MSIX_TABLE 0x2000
#define MSIX_PENDING 0x3000
#define EXPRESS_CAPABILITY 0x60
#define MSIX_CAPABILITY 0x9c

static struct connectx {
	PCIDevice pci;
	MemoryRegion bar;
	QEMUBH *work;
	QEMUTimer *alarm;
	uint16_t lid;
	int32_t cable;
	bool prompt;
} *card;

bool glue_dma_read(uint64_t address, uint8_t *to, size_t length)
{
	return pci_dma_read(&card->pci, address, to, length) == MEMTX_OK;
}

bool glue_dma_write(uint64_t address, const uint8_t *from, size_t length)
{
	return pci_dma_write(&card->pci, address, from, length) == MEMTX_OK;
}

uint32_t glue_vectors(void)
{
	return VECTORS;
}

void glue_interrupt(uint32_t vector)
{
	msix_notify(&card->pci, vector);
}

uint64_t glue_now(void)
{
	return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

void glue_work_soon(void)
{
	qemu_bh_schedule(card->work);
}

void glue_work_at(uint64_t time)
{
	timer_mod(card->alarm, time);
}

static void wake(void *unused)
{
	glue_work_soon();
}

void glue_watch_cable(bool reading, bool writing)
{
	qemu_set_fd_handler(card->cable, reading ? wake : NULL, writing ? wake : NULL, NULL);
}

static void work(void *unused)
{
	model_work();
}

static uint64_t read_bar(void *unused, hwaddr offset, unsigned int length)
{
	return model_read(offset, length);
}

static void write_bar(void *unused, hwaddr offset, uint64_t value, unsigned int length)
{
	model_write(offset, value, length);
}

static const MemoryRegionOps bar_ops = {
	.read = read_bar,
	.write = write_bar,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 1, .max_access_size = 8 },
	.impl = { .min_access_size = 1, .max_access_size = 8 },
};

static uint32_t read_config(PCIDevice *pci, uint32_t offset, int length)
{
	return model_read_config(offset, length, pci_default_read_config(pci, offset, length));
}

static void write_config(PCIDevice *pci, uint32_t offset, uint32_t value, int length)
{
	model_write_config(offset, value);
	pci_default_write_config(pci, offset, value, length);
	pcie_cap_flr_write_config(pci, offset, value, length);
}

static void realize(PCIDevice *pci, Error **error)
{
	if (card) {
		error_setg(error, "a machine can have only one ConnectX");
		return;
	}
	card = container_of(pci, struct connectx, pci);
	memory_region_init_io(&card->bar, OBJECT(pci), &bar_ops, NULL, "connectx", BAR_SIZE);
	pci_register_bar(pci, 0, PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH,
			 &card->bar);
	if (msix_init(pci, VECTORS, &card->bar, 0, MSIX_TABLE, &card->bar, 0, MSIX_PENDING,
		      MSIX_CAPABILITY, error))
		return;
	for (int vector = 0; vector < VECTORS; vector++)
		msix_vector_use(pci, vector);
	pcie_endpoint_cap_init(pci, EXPRESS_CAPABILITY);
	/* UCX takes the link for the NIC's limit, and would prefer TCP to a slow one. */
	pcie_cap_fill_link_ep_usp(pci, QEMU_PCI_EXP_LNK_X16, QEMU_PCI_EXP_LNK_16GT);
	pcie_cap_flr_init(pci);
	card->work = qemu_bh_new_guarded(work, NULL, &DEVICE(pci)->mem_reentrancy_guard);
	card->alarm = timer_new_ns(QEMU_CLOCK_VIRTUAL, wake, NULL);
	model_create(card->lid, card->cable, card->prompt);
}

static void reset(DeviceState *unused)
{
	model_reset();
}

static const Property properties[] = {
	DEFINE_PROP_UINT16("lid", struct connectx, lid, 1),
	DEFINE_PROP_INT32("cable", struct connectx, cable, -1),
	DEFINE_PROP_BOOL("prompt", struct connectx, prompt, false),
};

static void init_class(ObjectClass *class, void *unused)
{
	PCIDeviceClass *pci = PCI_DEVICE_CLASS(class);
	DeviceClass *device = DEVICE_CLASS(class);

	/* A ConnectX-6 that is an InfiniBand controller. */
	pci->vendor_id = 0x15b3;
	pci->device_id = 0x101b;
	pci->class_id = 0x0207;
	pci->realize = realize;
	pci->config_read = read_config;
	pci->config_write = write_config;
	device->hotpluggable = false;
	device_class_set_legacy_reset(device, reset);
	device_class_set_props(device, properties);
}

static const TypeInfo types[] = { {
	.name = "connectx",
	.parent = TYPE_PCI_DEVICE,
	.instance_size = sizeof(struct connectx),
	.class_init = init_class,
	.interfaces = (InterfaceInfo[]) { { INTERFACE_PCIE_DEVICE }, { } },
} };

DEFINE_TYPES(types)
