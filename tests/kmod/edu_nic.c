// SPDX-License-Identifier: GPL-2.0
/*
 * Makes QEMU's edu device stand in for a NIC. It gets memory from the RDMA core
 * as NIC drivers do, and does real DMA to the addresses that come back.
 *
 * Each open of /dev/edu-BDF holds at most one MR, until it is closed. pread and
 * pwrite move up to 4 KiB of the MR by DMA, or fail with EKEYREVOKED. The device
 * takes 100 ms for each DMA, and a transfer needs two or more.
 *
 * Lock order: dma_resv or the peer core's lock, then edu_nic.engine.
 */

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/iopoll.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#include "compat.h"

/* tests/guest/src/edu.rs mirrors this enum, two structures and three ioctls. */
enum edu_importer {
	EDU_PEER,
	EDU_PEER_UNREVOCABLE,
	/* As irdma: pinned, but it lets go when told to. */
	EDU_DMABUF_REVOCABLE,
	/* As efa and bnxt_re: it never lets go. */
	EDU_DMABUF_PINNED,
	/* Not pinned: the only revocable kind that older kernels have. */
	EDU_DMABUF_DYNAMIC,
	EDU_DMABUF_DYNAMIC_NO_P2P,
};

struct edu_register {
	u32 importer;
	s32 fd;
	/* A pointer, or an offset into the dma-buf. */
	u64 address;
	u64 length;
	u32 writable;
	/* The device does not tell how many address bits it has. */
	u32 dma_bits;
};

struct edu_layout {
	u64 entries;
	u64 first_address;
	u64 highest_address;
	u64 total_length;
};

#define EDU_REGISTER _IOW('e', 0, struct edu_register)
#define EDU_GET_LAYOUT _IOR('e', 1, struct edu_layout)
/* Writes the 8 bytes of a DMA address to that address, mapped or not. */
#define EDU_POKE _IOW('e', 2, u64)

#define REG_DMA_SOURCE 0x80
#define REG_DMA_DESTINATION 0x88
#define REG_DMA_COUNT 0x90
#define REG_DMA_COMMAND 0x98
#define DMA_RUN BIT(0)
#define DMA_TO_BUS BIT(1)
/* The device copies only between the bus and this buffer of its own. */
#define DEVICE_BUFFER 0x40000
#define DEVICE_BUFFER_SIZE SZ_4K
#define NARROWEST_DMA_BITS 28

struct edu_nic {
	struct ib_device ibdev;
	struct miscdevice misc;
	void __iomem *regs;
	/* Guards the registers, staging, and each MR's umem and revoked. */
	struct mutex engine;
	void *staging;
	dma_addr_t staging_dma;
};

struct edu_mr {
	struct edu_nic *nic;
	atomic_t taken;
	struct ib_umem *umem;
	bool revoked;
};

/* Copies between a bus address and an offset into the device's buffer. */
static int edu_dma(struct edu_nic *nic, dma_addr_t bus, size_t offset,
		   size_t length, bool to_bus)
{
	u64 local = DEVICE_BUFFER + offset;
	u32 command;

	lockdep_assert_held(&nic->engine);
	writeq(to_bus ? local : bus, nic->regs + REG_DMA_SOURCE);
	writeq(to_bus ? bus : local, nic->regs + REG_DMA_DESTINATION);
	writeq(length, nic->regs + REG_DMA_COUNT);
	writel(DMA_RUN | (to_bus ? DMA_TO_BUS : 0), nic->regs + REG_DMA_COMMAND);
	return readl_poll_timeout(nic->regs + REG_DMA_COMMAND, command,
				  !(command & DMA_RUN), 20 * USEC_PER_MSEC,
				  60 * USEC_PER_SEC);
}

static int edu_load(struct edu_nic *nic, const void *data, size_t length)
{
	memcpy(nic->staging, data, length);
	return edu_dma(nic, nic->staging_dma, 0, length, false);
}

static int edu_unload(struct edu_nic *nic, void *data, size_t length)
{
	int ret = edu_dma(nic, nic->staging_dma, 0, length, true);

	memcpy(data, nic->staging, length);
	return ret;
}

static int edu_mr_check(struct edu_mr *mr)
{
	lockdep_assert_held(&mr->nic->engine);
	if (!mr->umem)
		return -ENOENT;
	return mr->revoked ? -EKEYREVOKED : 0;
}

/* Copies between a range of the MR and the start of the device's buffer. */
static int edu_mr_dma(struct edu_mr *mr, u64 pos, size_t length, bool to_bus)
{
	struct scatterlist *sg;
	size_t done = 0;
	int i, ret;

	ret = edu_mr_check(mr);
	if (ret)
		return ret;
	if (length > mr->umem->length || pos > mr->umem->length - length)
		return -ERANGE;
	if (to_bus && !mr->umem->writable)
		return -EACCES;

	pos += ib_umem_offset(mr->umem);
	for_each_sgtable_dma_sg(&mr->umem->sgt_append.sgt, sg, i) {
		size_t piece;

		if (pos >= sg_dma_len(sg)) {
			pos -= sg_dma_len(sg);
			continue;
		}
		piece = min_t(u64, length - done, sg_dma_len(sg) - pos);
		ret = edu_dma(mr->nic, sg_dma_address(sg) + pos, done, piece,
			      to_bus);
		done += piece;
		if (ret || done == length)
			return ret;
		pos = 0;
	}
	return -ENODATA;
}

static ssize_t edu_read(struct file *file, char __user *to, size_t length,
			loff_t *pos)
{
	struct edu_mr *mr = file->private_data;
	int ret;

	if (!length || length > DEVICE_BUFFER_SIZE)
		return -EINVAL;

	void *data __free(kfree) = kmalloc(length, GFP_KERNEL);

	if (!data)
		return -ENOMEM;

	mutex_lock(&mr->nic->engine);
	ret = edu_mr_dma(mr, *pos, length, false) ?:
	      edu_unload(mr->nic, data, length);
	mutex_unlock(&mr->nic->engine);
	if (ret)
		return ret;
	return copy_to_user(to, data, length) ? -EFAULT : length;
}

static ssize_t edu_write(struct file *file, const char __user *from,
			 size_t length, loff_t *pos)
{
	struct edu_mr *mr = file->private_data;
	int ret;

	if (!length || length > DEVICE_BUFFER_SIZE)
		return -EINVAL;

	void *data __free(kfree) = memdup_user(from, length);

	if (IS_ERR(data))
		return PTR_ERR(data);

	guard(mutex)(&mr->nic->engine);
	ret = edu_load(mr->nic, data, length) ?:
	      edu_mr_dma(mr, *pos, length, true);
	return ret ?: length;
}

/* Waits for the transfer in flight, and refuses later ones. */
static void edu_mr_stop(void *priv)
{
	struct edu_mr *mr = priv;

	guard(mutex)(&mr->nic->engine);
	mr->revoked = true;
}

#ifdef HAVE_PEER_MEMORY
static void edu_peer_invalidate(struct ib_umem *umem, void *priv)
{
	edu_mr_stop(priv);
}

static struct ib_umem *edu_get_peer(struct edu_mr *mr,
				    const struct edu_register *args, int access)
{
	bool revocable = args->importer == EDU_PEER;
	struct ib_umem *umem;
	int ret;

	umem = ib_umem_get_peer(&mr->nic->ibdev, args->address, args->length,
				access, revocable ? IB_PEER_MEM_INVAL_SUPP : 0);
	if (IS_ERR(umem) || !revocable)
		return umem;

	ret = ib_umem_activate_invalidation_notifier(umem, edu_peer_invalidate,
						     mr);
	if (ret) {
		ib_umem_release(umem);
		return ERR_PTR(ret);
	}
	return umem;
}
#else
static struct ib_umem *edu_get_peer(struct edu_mr *mr,
				    const struct edu_register *args, int access)
{
	return ib_umem_get_va(&mr->nic->ibdev, args->address, args->length,
			      access);
}
#endif

static void edu_invalidate_mappings(struct dma_buf_attachment *attach)
{
	struct ib_umem_dmabuf *umem = attach->importer_priv;

	if (umem->private)
		edu_mr_stop(umem->private);
	ib_umem_dmabuf_unmap_pages(umem);
}

static const struct dma_buf_attach_ops edu_dynamic_ops = {
	.allow_peer2peer = true,
	.invalidate_mappings = edu_invalidate_mappings,
};

static const struct dma_buf_attach_ops edu_dynamic_no_p2p_ops = {
	.invalidate_mappings = edu_invalidate_mappings,
};

static struct ib_umem_dmabuf *edu_get_dynamic(struct edu_mr *mr,
					      const struct edu_register *args,
					      int access)
{
	bool p2p = args->importer == EDU_DMABUF_DYNAMIC;
	struct ib_umem_dmabuf *umem;
	int ret;

	umem = ib_umem_dmabuf_get(&mr->nic->ibdev, args->address, args->length,
				  args->fd, access,
				  p2p ? &edu_dynamic_ops : &edu_dynamic_no_p2p_ops);
	if (IS_ERR(umem))
		return umem;

	dma_resv_lock(umem->attach->dmabuf->resv, NULL);
	umem->private = mr;
	ret = ib_umem_dmabuf_map_pages(umem);
	dma_resv_unlock(umem->attach->dmabuf->resv);
	if (ret) {
		ib_umem_release(&umem->umem);
		return ERR_PTR(ret);
	}
	return umem;
}

static struct ib_umem *edu_get_umem(struct edu_mr *mr,
				    const struct edu_register *args)
{
	int access = args->writable ? IB_ACCESS_LOCAL_WRITE : 0;
	struct ib_device *ibdev = &mr->nic->ibdev;
	struct ib_umem_dmabuf *umem;

	switch (args->importer) {
	case EDU_PEER:
	case EDU_PEER_UNREVOCABLE:
		return edu_get_peer(mr, args, access);
#ifdef HAVE_ib_umem_dmabuf_set_revoke_locked
	case EDU_DMABUF_REVOCABLE:
		umem = ib_umem_dmabuf_get_pinned_revocable_and_lock(ibdev, args->address,
								    args->length,
								    args->fd, access);
		if (IS_ERR(umem))
			break;
		ib_umem_dmabuf_set_revoke_locked(umem, edu_mr_stop, mr);
		ib_umem_dmabuf_revoke_unlock(umem);
		break;
#endif
	case EDU_DMABUF_PINNED:
		umem = ib_umem_dmabuf_get_pinned(ibdev, args->address,
						 args->length, args->fd, access);
		break;
	case EDU_DMABUF_DYNAMIC:
	case EDU_DMABUF_DYNAMIC_NO_P2P:
		umem = edu_get_dynamic(mr, args, access);
		break;
	default:
		return ERR_PTR(-EINVAL);
	}
	return IS_ERR(umem) ? ERR_CAST(umem) : &umem->umem;
}

static int edu_register(struct edu_mr *mr, const void __user *from)
{
	struct edu_register args;
	struct ib_umem *umem;
	int ret;

	if (copy_from_user(&args, from, sizeof(args)))
		return -EFAULT;
	if (args.dma_bits < NARROWEST_DMA_BITS || args.dma_bits > 64)
		return -EINVAL;
	if (atomic_xchg(&mr->taken, 1))
		return -EBUSY;

	ret = dma_set_mask(mr->nic->ibdev.dma_device,
			   DMA_BIT_MASK(args.dma_bits));
	if (ret)
		return ret;

	umem = edu_get_umem(mr, &args);
	if (IS_ERR(umem))
		return PTR_ERR(umem);

	guard(mutex)(&mr->nic->engine);
	mr->umem = umem;
	return 0;
}

static int edu_get_layout(struct edu_mr *mr, struct edu_layout *layout)
{
	struct scatterlist *sg;
	struct sg_table *sgt;
	int i, ret;

	guard(mutex)(&mr->nic->engine);
	ret = edu_mr_check(mr);
	if (ret)
		return ret;

	sgt = &mr->umem->sgt_append.sgt;
	layout->entries = sgt->nents;
	layout->first_address = sg_dma_address(sgt->sgl) +
				ib_umem_offset(mr->umem);
	for_each_sgtable_dma_sg(sgt, sg, i) {
		layout->total_length += sg_dma_len(sg);
		layout->highest_address = max(layout->highest_address,
					      sg_dma_address(sg) + sg_dma_len(sg) - 1);
	}
	return 0;
}

static int edu_poke(struct edu_nic *nic, u64 address)
{
	guard(mutex)(&nic->engine);
	return edu_load(nic, &address, sizeof(address)) ?:
	       edu_dma(nic, address, 0, sizeof(address), true);
}

static long edu_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct edu_mr *mr = file->private_data;
	struct edu_layout layout = {};
	u64 address;
	int ret;

	switch (cmd) {
	case EDU_REGISTER:
		return edu_register(mr, (void __user *)arg);
	case EDU_GET_LAYOUT:
		ret = edu_get_layout(mr, &layout);
		if (ret)
			return ret;
		if (copy_to_user((void __user *)arg, &layout, sizeof(layout)))
			return -EFAULT;
		return 0;
	case EDU_POKE:
		if (get_user(address, (u64 __user *)arg))
			return -EFAULT;
		return edu_poke(mr->nic, address);
	default:
		return -ENOTTY;
	}
}

static int edu_open(struct inode *inode, struct file *file)
{
	struct edu_mr *mr = kzalloc_obj(*mr);

	if (!mr)
		return -ENOMEM;

	mr->nic = container_of(file->private_data, struct edu_nic, misc);
	file->private_data = mr;
	return 0;
}

static int edu_release(struct inode *inode, struct file *file)
{
	struct edu_mr *mr = file->private_data;

	ib_umem_release(mr->umem);
	kfree(mr);
	return 0;
}

static const struct file_operations edu_fops = {
	.owner = THIS_MODULE,
	.open = edu_open,
	.release = edu_release,
	.read = edu_read,
	.write = edu_write,
	.unlocked_ioctl = edu_ioctl,
};

static void edu_free(void *ibdev)
{
	ib_dealloc_device(ibdev);
}

static int edu_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct device *dev = &pdev->dev;
	struct edu_nic *nic;
	int ret;

	/* The umem calls need only dma_device, so this is never registered. */
	nic = ib_alloc_device(edu_nic, ibdev);
	if (!nic)
		return -ENOMEM;

	nic->ibdev.dma_device = dev;
	ret = devm_add_action_or_reset(dev, edu_free, &nic->ibdev) ?:
	      devm_mutex_init(dev, &nic->engine) ?:
	      pcim_enable_device(pdev);
	if (ret)
		return ret;

	/*
	 * This needs an IOMMU or ZONE_DMA. Without them a narrow device is
	 * refused when it registers, and the others do with the default mask.
	 */
	if (dma_set_coherent_mask(dev, DMA_BIT_MASK(NARROWEST_DMA_BITS)))
		dev_info(dev, "narrow DMA masks are not available\n");

	nic->regs = pcim_iomap(pdev, 0, 0);
	if (!nic->regs)
		return -ENOMEM;

	/* Mapped for good, so that it never takes the address of a dead MR. */
	nic->staging = dmam_alloc_coherent(dev, DEVICE_BUFFER_SIZE,
					   &nic->staging_dma, GFP_KERNEL);
	nic->misc.name = devm_kasprintf(dev, GFP_KERNEL, "edu-%s",
					pci_name(pdev));
	if (!nic->staging || !nic->misc.name)
		return -ENOMEM;

	dma_set_max_seg_size(dev, SZ_2G);
	pci_set_master(pdev);
	pci_set_drvdata(pdev, nic);
	nic->misc.minor = MISC_DYNAMIC_MINOR;
	nic->misc.fops = &edu_fops;
	return misc_register(&nic->misc);
}

/* Only rmmod gets here, and an open file prevents that: edu is never unplugged. */
static void edu_remove(struct pci_dev *pdev)
{
	struct edu_nic *nic = pci_get_drvdata(pdev);

	misc_deregister(&nic->misc);
}

static const struct pci_device_id edu_ids[] = {
	{ PCI_DEVICE(0x1234, 0x11e8) },
	{}
};

static struct pci_driver edu_driver = {
	.name = KBUILD_MODNAME,
	.id_table = edu_ids,
	.probe = edu_probe,
	.remove = edu_remove,
	.driver.suppress_bind_attrs = true,
};
module_pci_driver(edu_driver);

MODULE_DESCRIPTION("QEMU's edu device as a stand-in NIC for peermem's tests");
MODULE_LICENSE("GPL");
