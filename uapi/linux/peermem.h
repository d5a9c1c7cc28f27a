/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
#ifndef _UAPI_LINUX_PEERMEM_H
#define _UAPI_LINUX_PEERMEM_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * DOC: Conventions
 *
 * There are two kinds of file. The control device, /dev/peermem, makes and
 * finds regions. A handle holds one region or adopted range; it comes from an
 * ioctl, or from opening /dev/peermem-NAME. New descriptors are close-on-exec.
 *
 * Every argument starts with a struct peermem_header, and so with its size. A
 * struct longer than the kernel knows is accepted if the rest is zero, and one
 * of an older size is accepted for good. Fields named out_* are written by the
 * kernel and ignored on input. Reserved fields must be zero. Lengths and
 * offsets are in bytes.
 *
 * Each errno has one meaning:
 *
 * - ENOTTY: this kind of file does not know the command.
 * - EFAULT: a pointer is bad, or an address is not mapped.
 * - EBADF: a descriptor is not open for that use.
 * - E2BIG: the part of the struct that the kernel does not know is not zero.
 * - EINVAL: a value is malformed.
 * - EOVERFLOW: a range wraps around.
 * - EOPNOTSUPP: a flag, a value or a combination is not supported.
 * - EPERM: the caller lacks a capability, or system policy forbids it.
 * - EACCES: the handle, mapping or page does not grant this access.
 * - ENODEV: there is no such PCI device or NUMA node.
 * - ENXIO: there is no such BAR.
 * - EMEDIUMTYPE: this is the wrong kind of memory.
 * - ERANGE: a range reaches past the end of its BAR or region.
 * - EHOSTDOWN: the device does not answer at that address now.
 * - EHOSTUNREACH: the NIC, or another device, cannot reach the memory.
 * - EBUSY: someone else holds it.
 * - ENOMEDIUM: the kernel has no such CMA area.
 * - ENOSPC: no memory or vector is free where it was asked for.
 * - ENOMEM: the kernel is out of memory.
 * - EDQUOT: a quota or limit would be passed.
 * - EEXIST: the name or range is taken.
 * - ENOENT: there is no such region, name, event, holder or attachment.
 * - EKEYREVOKED: the region has been revoked.
 * - EAGAIN: the mapping kept changing; try again.
 * - EINTR: a signal ended the wait for an event, or is killing the caller.
 */

/**
 * enum peermem_refusal - why a call or a registration was refused
 *
 * Each comment gives the errno, then what @out_asked and @out_limit of struct
 * peermem_header hold. A number that is not named is zero. Later versions add
 * values. The module is built from these comments' errnos.
 */
enum peermem_refusal {
	/* Success, or an error that its errno explains. */
	PEERMEM_REFUSAL_NONE = 0,
	/* EINVAL: size given, least size. Needs a whole header to be seen. */
	PEERMEM_REFUSAL_STRUCT_TOO_SHORT = 1,
	/* E2BIG: size given, size known. */
	PEERMEM_REFUSAL_STRUCT_TOO_LONG = 2,
	/* EOPNOTSUPP: flags or rights given, those known. */
	PEERMEM_REFUSAL_UNKNOWN_FLAGS = 3,
	/* EOPNOTSUPP: the enum value, mode or reserved field given. */
	PEERMEM_REFUSAL_UNKNOWN_VALUE = 4,
	/* EFAULT: the pointer. */
	PEERMEM_REFUSAL_BAD_POINTER = 5,
	/* EINVAL: a length or the number of ranges is zero. */
	PEERMEM_REFUSAL_ZERO_LENGTH = 6,
	/* EOVERFLOW: length, start. */
	PEERMEM_REFUSAL_OVERFLOW = 7,
	/* EINVAL: the unaligned start or length, the page size. */
	PEERMEM_REFUSAL_UNALIGNED = 8,
	/* EPERM: the number of the missing capability. */
	PEERMEM_REFUSAL_NO_CAPABILITY = 9,
	/* EPERM: kernel lockdown forbids direct PCI access. */
	PEERMEM_REFUSAL_LOCKDOWN = 10,
	/* ENODEV. */
	PEERMEM_REFUSAL_NO_DEVICE = 11,
	/* ENXIO: BAR number. It is absent or has no address. */
	PEERMEM_REFUSAL_NO_BAR = 12,
	/* EMEDIUMTYPE: BAR number. It decodes I/O ports. */
	PEERMEM_REFUSAL_IO_BAR = 13,
	/* EMEDIUMTYPE: BAR size, page size. It is not made of whole pages. */
	PEERMEM_REFUSAL_UNMAPPABLE_BAR = 14,
	/* ERANGE: end of the range within the BAR, BAR size. */
	PEERMEM_REFUSAL_PAST_BAR = 15,
	/* EACCES: start and end, within the BAR, of the MSI-X pages. */
	PEERMEM_REFUSAL_MSIX = 16,
	/* EBUSY: BAR number. A driver has claimed it; see claimed_bars. */
	PEERMEM_REFUSAL_BAR_CLAIMED = 17,
	/* EBUSY: BAR number. A driver has claimed it exclusively. */
	PEERMEM_REFUSAL_BAR_EXCLUSIVE = 18,
	/* EHOSTDOWN: memory decoding is off, or the device sleeps or failed. */
	PEERMEM_REFUSAL_DEVICE_OFF = 19,
	/* EHOSTDOWN: BAR number. It has moved since the region was made. */
	PEERMEM_REFUSAL_BAR_MOVED = 20,
	/* EOPNOTSUPP: BAR number. Write-combining needs a prefetchable BAR. */
	PEERMEM_REFUSAL_NOT_PREFETCHABLE = 21,
	/* EBUSY: other mappings hold the range in conflicting cache modes. */
	PEERMEM_REFUSAL_CACHE_CONFLICT = 22,
	/* EMEDIUMTYPE: the physical address. It is RAM. */
	PEERMEM_REFUSAL_ADDRESS_IS_RAM = 23,
	/* ENXIO: the physical address. It is in no BAR, reservation or platform device. */
	PEERMEM_REFUSAL_ADDRESS_UNOWNED = 24,
	/* ENOMEDIUM: PEERMEM_LACKS_CMA if it applies. Otherwise boot with cma=. */
	PEERMEM_REFUSAL_NO_CMA = 25,
	/* ENOSPC: length, free bytes in all CMA areas (which may be scattered). */
	PEERMEM_REFUSAL_CMA_EXHAUSTED = 26,
	/* EDQUOT: length, bytes left of the user's quota. */
	PEERMEM_REFUSAL_CMA_QUOTA = 27,
	/* EDQUOT: length, bytes left of the user's quota. */
	PEERMEM_REFUSAL_HOST_QUOTA = 28,
	/* ENOMEM: length, bytes that could be allocated. */
	PEERMEM_REFUSAL_HOST_EXHAUSTED = 29,
	/* EDQUOT: regions that the user would have, the limit. */
	PEERMEM_REFUSAL_TOO_MANY_REGIONS = 30,
	/* EDQUOT: ranges given, the limit. */
	PEERMEM_REFUSAL_TOO_MANY_RANGES = 31,
	/* EDQUOT: extents counted so far, the limit. */
	PEERMEM_REFUSAL_TOO_MANY_EXTENTS = 32,
	/* EACCES: rights needed, rights of the handle. */
	PEERMEM_REFUSAL_NO_RIGHT = 33,
	/* EKEYREVOKED: the enum peermem_reason. */
	PEERMEM_REFUSAL_REVOKED = 34,
	/* EBUSY: the number of pinned dma-bufs that are still open. */
	PEERMEM_REFUSAL_PINNED = 35,
	/* EOPNOTSUPP: enum peermem_missing. Importers ignore a dma-buf's mode. */
	PEERMEM_REFUSAL_EXPORT_READ_ONLY = 36,
	/* EOPNOTSUPP: enum peermem_missing, for an export. It is an adopted range. */
	PEERMEM_REFUSAL_ADOPTED = 37,
	/* EOPNOTSUPP: enum peermem_missing. Only CMA and host regions can be pinned. */
	PEERMEM_REFUSAL_PINNED_BAR = 38,
	/* EFAULT: the first address that is not mapped. */
	PEERMEM_REFUSAL_UNMAPPED = 39,
	/* EMEDIUMTYPE: address. It is ordinary memory, which needs no help. */
	PEERMEM_REFUSAL_HOST_MEMORY = 40,
	/* EMEDIUMTYPE: address. It maps a region, which needs no adoption. */
	PEERMEM_REFUSAL_OWN_MAPPING = 41,
	/* EACCES: address. The mapping is private. */
	PEERMEM_REFUSAL_PRIVATE_MAPPING = 42,
	/* EACCES: address. The mapping is not readable. */
	PEERMEM_REFUSAL_UNREADABLE = 43,
	/* EACCES: address. Write access was asked of read-only memory. */
	PEERMEM_REFUSAL_READ_ONLY = 44,
	/* EMEDIUMTYPE: address. Its owner tracks writes, or encrypts it. */
	PEERMEM_REFUSAL_SPECIAL_MAPPING = 45,
	/* EFAULT: address. Its driver could not supply a page. */
	PEERMEM_REFUSAL_NO_PAGE = 46,
	/* EMEDIUMTYPE: address. One adoption or export spans different memory. */
	PEERMEM_REFUSAL_MIXED_MEMORY = 47,
	/* EPERM: address. adopt_bars is off; adopt it by ioctl. */
	PEERMEM_REFUSAL_ADOPT_BARS_OFF = 48,
	/* EPERM: address. adopt_ram is off; adopt it by ioctl. */
	PEERMEM_REFUSAL_ADOPT_RAM_OFF = 49,
	/* EEXIST: id of the live adopted range that overlaps. */
	PEERMEM_REFUSAL_ALREADY_ADOPTED = 50,
	/* EAGAIN: address. */
	PEERMEM_REFUSAL_MAPPING_CHANGED = 51,
	/* EFAULT: address. Ordinary pages in a mixed MR could not be pinned. */
	PEERMEM_REFUSAL_PIN_FAILED = 52,
	/* EHOSTUNREACH: PEERMEM_LACKS_P2P_CHECK if it applies. See trust_p2p. */
	PEERMEM_REFUSAL_TOPOLOGY = 53,
	/* EHOSTUNREACH: bits of address needed, bits that the NIC has. */
	PEERMEM_REFUSAL_DMA_MASK = 54,
	/* EHOSTUNREACH: length, the NIC's DMA mask. No IOVA range is free. */
	PEERMEM_REFUSAL_NO_IOVA = 55,
	/* EHOSTUNREACH: length, enum peermem_unmappable. The DMA API would not map it. */
	PEERMEM_REFUSAL_DMA_MAP = 56,
	/* EOPNOTSUPP: enum peermem_missing. The importer cannot be revoked. */
	PEERMEM_REFUSAL_IMPORTER_NOT_REVOCABLE = 57,
	/* EOPNOTSUPP: the dma-buf importer cannot do peer-to-peer DMA. */
	PEERMEM_REFUSAL_IMPORTER_NO_P2P = 58,
	/* EINVAL: offset of the first byte that a name may not have. */
	PEERMEM_REFUSAL_BAD_NAME = 59,
	/* EEXIST: id of the region that has the name. */
	PEERMEM_REFUSAL_NAME_TAKEN = 60,
	/* EEXIST: id. The region has a name already. */
	PEERMEM_REFUSAL_ALREADY_PUBLISHED = 61,
	/* ENOENT: the id, if one was given. */
	PEERMEM_REFUSAL_NOT_FOUND = 62,
	/* ENXIO: address. The device behind that mapping is gone. */
	PEERMEM_REFUSAL_ORPHAN_MAPPING = 63,
	/* EOPNOTSUPP: PCI base class. A GPU or accelerator needs a pinned export. */
	PEERMEM_REFUSAL_IMPORTER_IS_GPU = 64,
	/* EBUSY: address. Its device is being bound, unbound or reset. */
	PEERMEM_REFUSAL_DEVICE_BUSY = 65,
	/* EACCES: address. Nothing would keep it read-only; see trust_rereg. */
	PEERMEM_REFUSAL_READ_ONLY_UNGUARDED = 66,
	/* ERANGE: end of the range, length of the region. */
	PEERMEM_REFUSAL_PAST_REGION = 67,
	/* EACCES: address, size of the dma-buf. Not all of it is mapped writable. */
	PEERMEM_REFUSAL_PARTIAL_DMABUF = 68,
	/* EHOSTDOWN. PEERMEM_REVOKE_DEVICE has withheld the device. */
	PEERMEM_REFUSAL_DEVICE_WITHHELD = 69,
	/* EINVAL: the alignment. It is no power of two, or the memory is not CMA. */
	PEERMEM_REFUSAL_BAD_ALIGNMENT = 70,
	/* ENODEV: the NUMA node. It does not exist, or has no memory. */
	PEERMEM_REFUSAL_NO_NODE = 71,
	/* ENOMEDIUM. No CMA area that a module can use has that name. */
	PEERMEM_REFUSAL_NO_CMA_AREA = 72,
	/* ENOSPC: length, the NUMA node. No CMA there has a free run that long. */
	PEERMEM_REFUSAL_NOT_ON_NODE = 73,
	/* ENOSPC: length, the address that it was to lie below. */
	PEERMEM_REFUSAL_NOT_BELOW = 74,
	/* EOPNOTSUPP. Every device is coherent here, so RAM is always cached. */
	PEERMEM_REFUSAL_NO_UNCACHED_RAM = 75,
	/* EHOSTUNREACH. The memory is cached, and the device is not coherent. */
	PEERMEM_REFUSAL_NOT_COHERENT = 76,
	/* EHOSTUNREACH. The RAM is not cached, and the device uses the caches. */
	PEERMEM_REFUSAL_UNCACHED_VIEW = 77,
	/* EHOSTDOWN. The card has no driver. */
	PEERMEM_REFUSAL_CARD_UNBOUND = 78,
	/* EBUSY. The card's driver is VFIO, or bypasses the DMA API as that does. */
	PEERMEM_REFUSAL_CARD_UNDER_VFIO = 79,
	/* EOPNOTSUPP: enum peermem_missing. A BAR or read-only memory needs the IOMMU. */
	PEERMEM_REFUSAL_CARD_NOT_CONFINED = 80,
	/* EEXIST. The card is attached to the region with other rights. */
	PEERMEM_REFUSAL_ALREADY_ATTACHED = 81,
	/* ENOENT: id. The card is not attached to that region. */
	PEERMEM_REFUSAL_NOT_ATTACHED = 82,
	/* EBUSY: the number of attachments, held back or not, that pin the region. */
	PEERMEM_REFUSAL_CARD_ATTACHED = 83,
	/* EMEDIUMTYPE: address. It maps raw page frames without VM_IO. */
	PEERMEM_REFUSAL_OPAQUE_MAPPING = 84,
	/* ENXIO: address. It is neither the kernel's RAM, nor reserved, nor PCI's. */
	PEERMEM_REFUSAL_UNRESERVED_MEMORY = 85,
	/* EMEDIUMTYPE: address. The kernel can pin a driver's page there. */
	PEERMEM_REFUSAL_PINNABLE_PAGES = 86,
	/* EHOSTDOWN. The machine is going to sleep. */
	PEERMEM_REFUSAL_ASLEEP = 87,
	/* EMEDIUMTYPE: address. A GPU's driver made the mapping; adopt it by ioctl. */
	PEERMEM_REFUSAL_GPU_MAPPING = 88,
	/* EOPNOTSUPP: enum peermem_missing. The NIC's driver does not stop when told. */
	PEERMEM_REFUSAL_NIC_DOES_NOT_STOP = 89,
	/* EHOSTUNREACH: the region's alignment. The card's addresses would lack it. */
	PEERMEM_REFUSAL_BUS_ALIGNMENT = 90,
	/* EPERM: the NUMA node. The caller's cpuset leaves it out. */
	PEERMEM_REFUSAL_NODE_FORBIDDEN = 91,
	/* EDQUOT: bytes that it would spoil, bytes left of cma_share_percent. */
	PEERMEM_REFUSAL_CMA_SHARE = 92,
	/* EDQUOT: length, bytes left of host_share_percent. */
	PEERMEM_REFUSAL_HOST_SHARE = 93,
	/* EOPNOTSUPP: length of a run, the longest that this RDMA core walks right. */
	PEERMEM_REFUSAL_RUN_TOO_LONG = 94,
	/* EBUSY: the physical address. A driver has claimed some of the range. */
	PEERMEM_REFUSAL_ADDRESS_CLAIMED = 95,
	/* EBUSY: the calls of PEERMEM_DIRECT_IO that are in progress. */
	PEERMEM_REFUSAL_IN_TRANSFER = 96,
	/* EBADF: the descriptor. It is not open for that direction. */
	PEERMEM_REFUSAL_BAD_FILE = 97,
	/* EOPNOTSUPP: the descriptor. It was opened without O_DIRECT. */
	PEERMEM_REFUSAL_NOT_DIRECT = 98,
	/* EOPNOTSUPP: the magic number of the file system, which might copy. */
	PEERMEM_REFUSAL_CACHED_FILE = 99,
	/* EINVAL: the offset, length or position, and the file's block size. */
	PEERMEM_REFUSAL_UNALIGNED_IO = 100,
	/* EMEDIUMTYPE: enum peermem_source. Direct I/O needs cached RAM. */
	PEERMEM_REFUSAL_NOT_CACHED_RAM = 101,
	/* EHOSTDOWN: the card is not bound to the PCI driver "peermem". */
	PEERMEM_REFUSAL_NOT_TAKEN = 102,
	/* EINVAL: the index, the number of vectors. */
	PEERMEM_REFUSAL_NO_SUCH_VECTOR = 103,
	/* ENOSPC: the number of vectors. The card or the machine has fewer. */
	PEERMEM_REFUSAL_TOO_MANY_VECTORS = 104,
	/* EBUSY: the number of vectors, the number that the card was given. */
	PEERMEM_REFUSAL_OTHER_VECTOR_COUNT = 105,
	/* EBUSY: the index. That vector is open. */
	PEERMEM_REFUSAL_VECTOR_TAKEN = 106,
	/* EHOSTDOWN: the region has lost the card, and the caller cannot attach it. */
	PEERMEM_REFUSAL_CARD_LOST = 107,
};

/* Why the DMA API would not map some memory; zero if that is not known. */
enum peermem_unmappable {
	/* All DMA of the device is bounced, as in a confidential guest. */
	PEERMEM_UNMAPPABLE_BOUNCED = 1,
	/* The device's bus has no address for it; see dma-ranges. */
	PEERMEM_UNMAPPABLE_OFF_BUS = 2,
};

/*
 * Some exports are safe only because an IOMMU enforces what their importer
 * cannot. These bits tell why it will not. Later versions add values.
 */
enum peermem_missing {
	/* The module parameter iommu_revoke is off. */
	PEERMEM_MISSING_PARAMETER = 1 << 0,
	/* No IOMMU translates for the importer. */
	PEERMEM_MISSING_IOMMU = 1 << 1,
	/* The kernel has PEERMEM_LACKS_IOVA_RUN. */
	PEERMEM_MISSING_KERNEL = 1 << 2,
	/* The importer reaches the BAR within a switch, past the IOMMU. */
	PEERMEM_MISSING_PATH = 1 << 3,
	/* The importer is not a NIC, and may write with the CPU too. */
	PEERMEM_MISSING_DMA_ONLY = 1 << 4,
};

/**
 * struct peermem_header - the start of every argument
 * @size: sizeof the whole argument.
 * @flags: Flags of the command; zero where it names none.
 * @out_refusal: An enum peermem_refusal, written on failure too.
 * @reserved: Zero.
 * @out_asked: The first number of the refusal.
 * @out_limit: The second number of the refusal.
 */
struct peermem_header {
	__u32 size;
	__u32 flags;
	__u32 out_refusal;
	__u32 reserved;
	__aligned_u64 out_asked;
	__aligned_u64 out_limit;
};

/* The most ranges in one BAR region. */
#define PEERMEM_MAX_RANGES 4096
/* The most physically contiguous pieces in one region or MR. */
#define PEERMEM_MAX_EXTENTS 1048576
/* The size of a name with its NUL. Names match [A-Za-z0-9][A-Za-z0-9_.-]* */
#define PEERMEM_NAME_SIZE 64

enum peermem_rights {
	PEERMEM_RIGHT_READ = 1 << 0,
	PEERMEM_RIGHT_WRITE = 1 << 1,
	/* Also needed to publish. It includes PEERMEM_RIGHT_PIN. */
	PEERMEM_RIGHT_REVOKE = 1 << 2,
	/* Export as pinned, or do direct I/O. A revocation then needs force. */
	PEERMEM_RIGHT_PIN = 1 << 3,
};

enum peermem_source {
	PEERMEM_SOURCE_BAR = 1,
	PEERMEM_SOURCE_CMA = 2,
	PEERMEM_SOURCE_HOST = 3,
	PEERMEM_SOURCE_ADOPTED_BAR = 4,
	PEERMEM_SOURCE_ADOPTED_RAM = 5,
	/* Neither system RAM nor a BAR, such as a memmap= carve-out. */
	PEERMEM_SOURCE_ADOPTED_OTHER = 6,
	/* A region of such memory; see PEERMEM_CREATE_PHYSICAL. */
	PEERMEM_SOURCE_RESERVED = 7,
};

enum peermem_cache {
	/* On input: uncached for a BAR, and write-back for RAM. */
	PEERMEM_CACHE_DEFAULT = 0,
	PEERMEM_CACHE_UNCACHED = 1,
	PEERMEM_CACHE_WRITE_COMBINED = 2,
	/* Reported only. */
	PEERMEM_CACHE_WRITE_BACK = 3,
};

enum peermem_device_mode {
	PEERMEM_DEVICE_NONE = 0,
	/* Another driver or none: bind, unbind and removal are seen. */
	PEERMEM_DEVICE_BORROWED = 1,
	/* Bound to the PCI driver "peermem": reset and AER errors too. */
	PEERMEM_DEVICE_OWNED = 2,
};

enum peermem_state {
	PEERMEM_STATE_LIVE = 0,
	/* MRs are dying; a NIC may still touch the memory. */
	PEERMEM_STATE_REVOKING = 1,
	/* No NIC or mapping of ours touches the memory again. */
	PEERMEM_STATE_REVOKED = 2,
};

/*
 * Why a region was revoked, or has lost a card. The first cause of a revocation
 * stands. Later versions add values.
 */
enum peermem_reason {
	PEERMEM_REASON_NONE = 0,
	/* PEERMEM_REVOKE or PEERMEM_REVOKE_ID. */
	PEERMEM_REASON_REQUESTED = 1,
	PEERMEM_REASON_UNPUBLISHED = 2,
	PEERMEM_REASON_DRIVER_BOUND = 3,
	/* Also the first sign that a device with a driver is being removed. */
	PEERMEM_REASON_DRIVER_UNBOUND = 4,
	PEERMEM_REASON_DEVICE_REMOVED = 5,
	PEERMEM_REASON_DEVICE_RESET = 6,
	PEERMEM_REASON_DEVICE_ERROR = 7,
	/* munmap, mremap or MAP_FIXED. */
	PEERMEM_REASON_UNMAPPED = 8,
	/* mprotect. */
	PEERMEM_REASON_PROTECTION_CHANGED = 9,
	/* The mapping's driver took its pages back; on Linux 6.1, also a split nearby. */
	PEERMEM_REASON_ZAPPED = 10,
	/* exit or exec. */
	PEERMEM_REASON_PROCESS_EXITED = 11,
	/* PEERMEM_REVOKE_DEVICE. */
	PEERMEM_REASON_DEVICE_WITHHELD = 12,
	/* The BAR was found at another address, or with another size. */
	PEERMEM_REASON_BAR_MOVED = 13,
	/* The device was found with memory decoding off, asleep or failed. */
	PEERMEM_REASON_DEVICE_OFF = 14,
	/* Suspend or hibernation. */
	PEERMEM_REASON_SLEEP = 15,
};

/**
 * DOC: Mapping and polling a handle
 *
 * mmap with MAP_SHARED maps a region from offset 0; an adopted range cannot be
 * mapped again. Every handle maps one read-only page, which starts with a
 * struct peermem_status, at PEERMEM_STATUS_OFFSET. poll reports POLLIN and
 * POLLHUP once the state is PEERMEM_STATE_REVOKED. It reports POLLPRI from the
 * loss of a card until the next PEERMEM_GET_INFO on that open file. lseek with
 * SEEK_END gives the length.
 *
 * A 32-bit program cannot map the status page, whose offset is beyond what its
 * mmap can name. poll and PEERMEM_GET_INFO work there too.
 */
#define PEERMEM_STATUS_OFFSET 0x1000000000000000ULL

/**
 * DOC: Reading and writing a handle
 *
 * read, write and their positional and vectored forms copy between a region
 * and the caller's buffer. Where a mapping would raise SIGBUS, they fail:
 *
 * - EKEYREVOKED: the revocation has begun. A call that it overtakes returns
 *   the bytes that were copied before.
 * - EBADF: the file is not open for that direction. EACCES: it is, but the
 *   handle lacks the right.
 * - EOPNOTSUPP: the handle holds an adopted range.
 * - EHOSTDOWN: the BAR is off or has moved, which begins a revocation.
 * - ENOSPC: a write starts at or past the end. A read there returns zero, and
 *   a call that crosses the end is cut short.
 *
 * They need no PEERMEM_SYNC.
 */

/**
 * DOC: Uevents
 *
 * /sys/module/peermem sends a "change" uevent, with one of these in
 * PEERMEM_EVENT:
 *
 * - revoked, renewed: a published region, as PEERMEM_NAME and PEERMEM_ID say.
 * - lost-card, attached: such a region has lost a card, or has been given one.
 * - admitted, awake, recovered: a device may be used again, after
 *   PEERMEM_ADMIT_DEVICE, sleep or a PCIe error. The name is empty.
 *
 * PEERMEM_REASON is the number of an enum peermem_reason.
 */

/**
 * struct peermem_status - the status page
 * @state: An enum peermem_state; load it with acquire ordering. It leaves
 *         PEERMEM_STATE_LIVE before any MR dies.
 * @reason: An enum peermem_reason, valid once @state is not live.
 * @needs_sync: Not zero once a device that is not cache-coherent has had the
 *              cached memory mapped. Until then PEERMEM_SYNC would do nothing.
 *              Load it after a full barrier.
 * @lost_cards: The cards that were attached, and now neither fill nor read the
 *              region. Each counts until it is attached again, or detached.
 * @card_losses: Counts up at each loss, and whenever one process detaches
 *               another's card. It shows a gap that has been mended since.
 */
struct peermem_status {
	__u32 state;
	__u32 reason;
	__u32 needs_sync;
	__u32 lost_cards;
	__u32 card_losses;
};

struct peermem_bar {
	__u32 domain;
	__u8 bus;
	__u8 device;
	__u8 function;
	__u8 index;
};

struct peermem_range {
	__aligned_u64 offset;
	__aligned_u64 length;
};

#define PEERMEM_IOCTL_TYPE 0xB9

enum peermem_command {
	/* The control device. */
	PEERMEM_CMD_GET_MODULE = 0xA0,
	PEERMEM_CMD_CREATE_BAR = 0xA1,
	PEERMEM_CMD_CREATE_PHYSICAL = 0xA2,
	PEERMEM_CMD_CREATE_RAM = 0xA3,
	PEERMEM_CMD_ADOPT = 0xA4,
	PEERMEM_CMD_QUERY = 0xA5,
	PEERMEM_CMD_NEXT_REGION = 0xA6,
	PEERMEM_CMD_REVOKE_ID = 0xA8,
	PEERMEM_CMD_UNPUBLISH = 0xA9,
	PEERMEM_CMD_REVOKE_DEVICE = 0xAA,
	PEERMEM_CMD_ADMIT_DEVICE = 0xAB,
	PEERMEM_CMD_NEXT_HOLDER = 0xAC,
	PEERMEM_CMD_OPEN_VECTOR = 0xAD,
	/* Handles. */
	PEERMEM_CMD_GET_INFO = 0xC0,
	PEERMEM_CMD_REVOKE = 0xC1,
	PEERMEM_CMD_LEND = 0xC2,
	PEERMEM_CMD_EXPORT = 0xC3,
	PEERMEM_CMD_PUBLISH = 0xC4,
	PEERMEM_CMD_ATTACH = 0xC5,
	PEERMEM_CMD_SYNC = 0xC6,
	PEERMEM_CMD_DIRECT_IO = 0xC7,
	/* Both. */
	PEERMEM_CMD_NEXT_EVENT = 0xA7,
	PEERMEM_CMD_EXPORT_ADDRESS = 0xE0,
	PEERMEM_CMD_DETACH = 0xE1,
};

enum peermem_features {
	/* The RDMA core has the peer-memory ABI, and our client is registered. */
	PEERMEM_FEATURE_PEER_ROUTE = 1 << 0,
	PEERMEM_FEATURE_DMABUF_ROUTE = 1 << 1,
	/* The kernel has a default CMA area. */
	PEERMEM_FEATURE_CMA = 1 << 2,
	/* The module parameters of these names are on. */
	PEERMEM_FEATURE_ADOPT_BARS = 1 << 3,
	PEERMEM_FEATURE_ADOPT_RAM = 1 << 4,
	PEERMEM_FEATURE_CLAIMED_BARS = 1 << 5,
	PEERMEM_FEATURE_TRUST_P2P = 1 << 6,
	PEERMEM_FEATURE_TRUST_REREG = 1 << 7,
	PEERMEM_FEATURE_IOMMU_REVOKE = 1 << 8,
};

/* What the running kernel has no means for. Later versions add values. */
enum peermem_lacks {
	/* It was built without CONFIG_DMA_CMA, so cma= has no effect. */
	PEERMEM_LACKS_CMA = 1 << 0,
	/*
	 * It was built without CONFIG_PCI_P2PDMA, and so vouches for no host
	 * bridge. A NIC reaches only the BARs below a switch that they share,
	 * unless trust_p2p is on.
	 */
	PEERMEM_LACKS_P2P_CHECK = 1 << 1,
	/*
	 * Behind an IOMMU, scattered memory gets no single run of addresses, and
	 * iommu_revoke can do no more than keep an export read-only.
	 */
	PEERMEM_LACKS_IOVA_RUN = 1 << 2,
	/* An importer that pins a dma-buf cannot be revoked, whatever it says. */
	PEERMEM_LACKS_PINNED_REVOKE = 1 << 3,
	/*
	 * Its peer-memory core may let ibv_rereg_mr add write access. Read-only
	 * memory is refused to a NIC that no IOMMU translates for, unless
	 * trust_rereg is on.
	 */
	PEERMEM_LACKS_REREG_GUARD = 1 << 4,
};

/**
 * struct peermem_get_module - ioctl(PEERMEM_GET_MODULE)
 * @header: No flags.
 * @out_features: A mask of enum peermem_features.
 * @out_max_regions: Regions and adopted ranges allowed for each user.
 * @out_cma_quota: CMA bytes allowed for each user.
 * @out_host_quota: Host bytes allowed for each user.
 * @out_regions: Regions and adopted ranges that exist, revoked ones included.
 * @out_mrs: MRs on the peer route that are not deregistered.
 * @out_dmabufs: Exported dma-bufs that are open.
 * @out_mappings: Mappings that NICs hold, on either route.
 * @out_cma_bytes: CMA held by live regions.
 * @out_host_bytes: Host memory held by live regions.
 * @out_total_registrations: Mappings made for NICs since the module loaded.
 * @out_total_revocations: Revocations since then.
 * @out_total_refusals: Refused registrations since then.
 * @out_lacks: A mask of enum peermem_lacks.
 * @out_total_losses: Losses of cards since the module loaded.
 */
struct peermem_get_module {
	struct peermem_header header;
	__aligned_u64 out_features;
	__aligned_u64 out_max_regions;
	__aligned_u64 out_cma_quota;
	__aligned_u64 out_host_quota;
	__aligned_u64 out_regions;
	__aligned_u64 out_mrs;
	__aligned_u64 out_dmabufs;
	__aligned_u64 out_mappings;
	__aligned_u64 out_cma_bytes;
	__aligned_u64 out_host_bytes;
	__aligned_u64 out_total_registrations;
	__aligned_u64 out_total_revocations;
	__aligned_u64 out_total_refusals;
	__aligned_u64 out_lacks;
	__aligned_u64 out_total_losses;
};

#define PEERMEM_GET_MODULE _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_GET_MODULE)

enum peermem_create_flags {
	/* No mapping, MR or handle of the region can ever write. */
	PEERMEM_CREATE_READ_ONLY = 1 << 0,
	/*
	 * For PEERMEM_CREATE_RAM: the region's users call PEERMEM_SYNC, so devices
	 * that are not cache-coherent may have it although it is cached.
	 */
	PEERMEM_CREATE_WILL_SYNC = 1 << 1,
};

/**
 * struct peermem_create_bar - ioctl(PEERMEM_CREATE_BAR)
 * @header: Takes enum peermem_create_flags.
 * @bar: The BAR.
 * @ranges: Points to page-aligned struct peermem_range, within the BAR. They
 *          follow each other in the region in the order given.
 * @range_count: From 1 to PEERMEM_MAX_RANGES.
 * @cache: An enum peermem_cache. PEERMEM_GET_INFO tells what was obtained.
 * @out_fd: A handle with the revoke right.
 * @reserved: Zero.
 *
 * Needs CAP_SYS_RAWIO. The region is owned if the device is bound to the PCI
 * driver "peermem", which takes only devices whose driver_override names it.
 */
struct peermem_create_bar {
	struct peermem_header header;
	struct peermem_bar bar;
	__aligned_u64 ranges;
	__u32 range_count;
	__u32 cache;
	__s32 out_fd;
	__u32 reserved;
};

#define PEERMEM_CREATE_BAR _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_CREATE_BAR)

/**
 * struct peermem_create_physical - ioctl(PEERMEM_CREATE_PHYSICAL)
 * @header: Takes enum peermem_create_flags.
 * @address: A page-aligned physical address.
 * @length: Whole pages.
 * @cache: An enum peermem_cache.
 * @out_fd: A handle with the revoke right.
 *
 * PEERMEM_CREATE_BAR, for the BAR that contains @address. Outside any BAR it
 * takes memory that is not the kernel's RAM and that no driver has claimed: what
 * firmware, memmap= or the device tree has reserved, or a range of a platform
 * device. That is not zeroed. By default x86 caches reserved memory, and all else
 * is uncached.
 */
struct peermem_create_physical {
	struct peermem_header header;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 cache;
	__s32 out_fd;
};

#define PEERMEM_CREATE_PHYSICAL _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_CREATE_PHYSICAL)

enum peermem_placement_flags {
	/* @numa_node counts. */
	PEERMEM_PLACEMENT_ON_NODE = 1 << 0,
};

/**
 * struct peermem_placement - where RAM must lie
 * @flags: A mask of enum peermem_placement_flags.
 * @numa_node: The node that has all of it. Zero without its flag.
 * @below: All of it lies below this physical address. Needs CAP_SYS_RAWIO.
 * @alignment: CMA only: it starts at a multiple of this power of two, for an
 *             attached card too.
 * @area: CMA only: the NUL-terminated name of an area, as in /sys/kernel/mm/cma
 *        or below the device tree's /reserved-memory. Needs CAP_SYS_ADMIN.
 *
 * Zero asks for nothing. What the kernel cannot give, or the caller's cpuset
 * does not allow, is refused.
 */
struct peermem_placement {
	__u32 flags;
	__u32 numa_node;
	__aligned_u64 below;
	__aligned_u64 alignment;
	__u8 area[PEERMEM_NAME_SIZE];
};

/**
 * struct peermem_create_ram - ioctl(PEERMEM_CREATE_RAM)
 * @header: Takes enum peermem_create_flags.
 * @length: Whole pages. The memory is zeroed.
 * @source: PEERMEM_SOURCE_CMA or PEERMEM_SOURCE_HOST.
 * @out_fd: A handle with the revoke right.
 * @cache: An enum peermem_cache: how the CPU sees it. Only an architecture with
 *         DMA that is not cache-coherent offers a choice.
 * @reserved: Zero.
 * @placement: Where it must lie.
 */
struct peermem_create_ram {
	struct peermem_header header;
	__aligned_u64 length;
	__u32 source;
	__s32 out_fd;
	__u32 cache;
	__u32 reserved;
	struct peermem_placement placement;
};

#define PEERMEM_CREATE_RAM _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_CREATE_RAM)

/**
 * struct peermem_adopt - ioctl(PEERMEM_ADOPT)
 * @header: Takes enum peermem_create_flags.
 * @address: A page-aligned address in the caller's shared mappings that have
 *           VM_PFNMAP or VM_IO, or that p2pmem/allocate made.
 * @length: Whole pages, all RAM or all in one BAR.
 * @out_fd: A handle with the revoke right. It can write if the mappings can.
 * @reserved: Zero.
 *
 * While the handle is open and live, MRs that this process registers on the
 * range belong to it, whatever adopt_bars and adopt_ram say.
 */
struct peermem_adopt {
	struct peermem_header header;
	__aligned_u64 address;
	__aligned_u64 length;
	__s32 out_fd;
	__u32 reserved;
};

#define PEERMEM_ADOPT _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_ADOPT)

enum peermem_memory {
	PEERMEM_MEMORY_UNMAPPED = 0,
	PEERMEM_MEMORY_HOST = 1,
	/* Someone else's mapping of a BAR. */
	PEERMEM_MEMORY_BAR = 2,
	PEERMEM_MEMORY_REGION = 3,
	/* Any other mapping that has no ordinary pages. */
	PEERMEM_MEMORY_DRIVER = 4,
};

/**
 * struct peermem_query - ioctl(PEERMEM_QUERY)
 * @header: No flags. The call succeeds even if the memory cannot be
 *          registered; the header's refusal then says why not.
 * @address: Any address in the caller's address space.
 * @length: Not zero.
 * @out_length: The bytes from @address that the answer covers, at most
 *              @length. Ask again for the rest.
 * @out_id: The region or adopted range there, or zero.
 * @out_bar: The BAR, if @out_device_mode is not PEERMEM_DEVICE_NONE.
 * @out_memory: An enum peermem_memory.
 * @out_rights: The read and write rights that an MR could have.
 * @out_device_mode: An enum peermem_device_mode.
 * @out_cache: An enum peermem_cache; the default where it is not known.
 *
 * The answer is about the memory, not about a NIC or the memlock limit. The
 * call faults in a driver's pages as registration would.
 */
struct peermem_query {
	struct peermem_header header;
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 out_length;
	__aligned_u64 out_id;
	struct peermem_bar out_bar;
	__u32 out_memory;
	__u32 out_rights;
	__u32 out_device_mode;
	__u32 out_cache;
};

#define PEERMEM_QUERY _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_QUERY)

/* A process, with its ids as the caller's namespaces see them. */
struct peermem_process {
	__u32 uid;
	/* Zero if the caller is not in the initial PID namespace. */
	__s32 pid;
	/* NUL-terminated; may hold any other byte. */
	__u8 comm[16];
};

enum peermem_info_flags {
	/* It is a CMA or host region, and all of it is on @out_numa_node. */
	PEERMEM_INFO_ON_NODE = 1 << 0,
	/* It was made with PEERMEM_CREATE_WILL_SYNC. */
	PEERMEM_INFO_WILL_SYNC = 1 << 1,
	/* Someone has asked for its revocation, whichever reason came first. */
	PEERMEM_INFO_REVOKE_REQUESTED = 1 << 2,
};

/**
 * struct peermem_info - ioctl(PEERMEM_GET_INFO), ioctl(PEERMEM_NEXT_REGION)
 * @header: No flags.
 * @after_id: PEERMEM_NEXT_REGION describes the first region with a greater id,
 *            or fails with ENOENT. Without CAP_SYS_ADMIN it shows only the
 *            caller's own regions and published ones. Zero for a handle.
 * @out_id: Counts from 1, and is never reused while the module is loaded.
 * @out_length: The length.
 * @out_start: Where it starts: the offset in the BAR, or for an adopted range
 *             the address in its process. Zero for any other.
 * @out_physical: The first physical address; zero without CAP_SYS_ADMIN.
 * @out_bar: The BAR, if @out_device_mode is not PEERMEM_DEVICE_NONE.
 * @out_source: An enum peermem_source.
 * @out_state: An enum peermem_state.
 * @out_reason: An enum peermem_reason.
 * @out_rights: Those of the handle; of the region for PEERMEM_NEXT_REGION.
 * @out_cache: The enum peermem_cache that was obtained.
 * @out_device_mode: An enum peermem_device_mode.
 * @out_extents: The number of physically contiguous pieces.
 * @out_mrs: MRs on the peer route that are not deregistered.
 * @out_dmabufs: Exported dma-bufs that are open.
 * @out_pinned: Those of them that were exported as pinned.
 * @out_creator: Who made it.
 * @out_name: Its published name, or empty.
 * @out_flags: A mask of enum peermem_info_flags.
 * @out_numa_node: The node that was obtained.
 * @out_cards: The cards that are attached.
 * @out_pinning_cards: The attachments, held back or not, that no IOMMU can cut off.
 * @out_placement: What its creator asked for.
 * @overlapping_id: If not zero, PEERMEM_NEXT_REGION shows only the other live
 *                  ones that have some byte of this live one. That needs
 *                  CAP_SYS_ADMIN. Zero for a handle.
 * @out_held_back: The attachments that are held back; see PEERMEM_DETACH.
 * @out_lost_cards: As in struct peermem_status.
 * @out_transfers: The calls of PEERMEM_DIRECT_IO that are in progress.
 * @out_padding: Zero.
 */
struct peermem_info {
	struct peermem_header header;
	__aligned_u64 after_id;
	__aligned_u64 out_id;
	__aligned_u64 out_length;
	__aligned_u64 out_start;
	__aligned_u64 out_physical;
	struct peermem_bar out_bar;
	__u32 out_source;
	__u32 out_state;
	__u32 out_reason;
	__u32 out_rights;
	__u32 out_cache;
	__u32 out_device_mode;
	__u32 out_extents;
	__u32 out_mrs;
	__u32 out_dmabufs;
	__u32 out_pinned;
	struct peermem_process out_creator;
	__u8 out_name[PEERMEM_NAME_SIZE];
	__u32 out_flags;
	__u32 out_numa_node;
	__u32 out_cards;
	__u32 out_pinning_cards;
	struct peermem_placement out_placement;
	__aligned_u64 overlapping_id;
	__u32 out_held_back;
	__u32 out_lost_cards;
	__u32 out_transfers;
	__u32 out_padding;
};

#define PEERMEM_GET_INFO _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_GET_INFO)
#define PEERMEM_NEXT_REGION _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_NEXT_REGION)

/* Later versions add values. */
enum peermem_hold {
	/* An MR on the peer route. */
	PEERMEM_HOLD_MR = 1,
	/* An exported dma-buf that is open. */
	PEERMEM_HOLD_DMABUF = 2,
	/* A device that has attached to such a dma-buf, as a NIC does for an MR. */
	PEERMEM_HOLD_IMPORTER = 3,
	/* A card of PEERMEM_ATTACH. */
	PEERMEM_HOLD_CARD = 4,
	/* A card that was detached, and is not known to have stopped. */
	PEERMEM_HOLD_HELD_BACK = 5,
	/* A card that the region has lost. It holds nothing. */
	PEERMEM_HOLD_LOST_CARD = 6,
	/* A call of PEERMEM_DIRECT_IO. */
	PEERMEM_HOLD_TRANSFER = 7,
};

/* The size of a device's name with its NUL. A longer one is cut. */
#define PEERMEM_DEVICE_NAME_SIZE 32

/**
 * struct peermem_holder - ioctl(PEERMEM_NEXT_HOLDER)
 * @header: No flags.
 * @id: A region or adopted range that PEERMEM_NEXT_REGION shows the caller.
 * @after_key: Describe its first holder with a greater key, or fail with ENOENT.
 *             Without CAP_SYS_ADMIN only the caller's user's own are shown.
 * @out_key: The holder's key.
 * @out_hold: An enum peermem_hold.
 * @out_pins: 1 if it makes a revocation without force fail, or else 0.
 * @out_process: Who made it, which need not be who has it now.
 * @out_device: The kernel's name for the NIC, importer or card. It is empty for
 *              a software NIC on the peer route.
 * @out_range: What it can reach. In a ring, that may run past the end.
 * @out_rights: The read and write rights with which it does.
 * @out_padding: Zero.
 */
struct peermem_holder {
	struct peermem_header header;
	__aligned_u64 id;
	__aligned_u64 after_key;
	__aligned_u64 out_key;
	__u32 out_hold;
	__u32 out_pins;
	struct peermem_process out_process;
	__u8 out_device[PEERMEM_DEVICE_NAME_SIZE];
	struct peermem_range out_range;
	__u32 out_rights;
	__u32 out_padding;
};

#define PEERMEM_NEXT_HOLDER _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_NEXT_HOLDER)

/* Each log keeps its latest PEERMEM_LOG_SIZE events. */
#define PEERMEM_LOG_SIZE 1024

enum peermem_log {
	PEERMEM_LOG_REVOCATIONS = 1,
	/* Registrations refused on either route. */
	PEERMEM_LOG_REFUSALS = 2,
	/* Cards that regions have lost, with an enum peermem_reason. */
	PEERMEM_LOG_LOSSES = 3,
	/* Revocations, as soon as their MRs are dead. A forced one ends later. */
	PEERMEM_LOG_STOPS = 4,
};

enum peermem_event_flags {
	/* Sleep until there is an event, instead of failing with ENOENT. */
	PEERMEM_EVENT_WAIT = 1 << 0,
};

/**
 * struct peermem_event - ioctl(PEERMEM_NEXT_EVENT)
 * @header: Takes enum peermem_event_flags.
 * @after_sequence: Read the first event with a greater sequence number.
 * @log: An enum peermem_log.
 * @out_cause: An enum peermem_reason or enum peermem_refusal, as the log has it.
 * @out_sequence: Counts from 1 in each log. The latest is the matching total
 *                in struct peermem_get_module, if that has one.
 * @out_lost: Events after @after_sequence that the log has overwritten.
 * @out_time_ns: CLOCK_REALTIME.
 * @out_id: The region; zero for a refusal on the peer route.
 * @out_address: The address given to a refused ibv_reg_mr.
 * @out_length: The length of the region, or of the refused range.
 * @out_asked: The first number of a refusal.
 * @out_limit: The second number of a refusal.
 * @out_process: The region's creator, or the process that was refused.
 * @out_name: The region's published name, or empty. Empty for a refusal.
 * @out_card: The card that was lost, whose index is zero.
 * @out_revoker: Who caused a revocation or a loss. It is all zeros for a refusal,
 *               and for a BAR that was only found moved or off.
 *
 * Without CAP_SYS_ADMIN only the caller's own events, and the revocations and
 * losses of published regions, are shown. A handle shows the same.
 */
struct peermem_event {
	struct peermem_header header;
	__aligned_u64 after_sequence;
	__u32 log;
	__u32 out_cause;
	__aligned_u64 out_sequence;
	__aligned_u64 out_lost;
	__aligned_u64 out_time_ns;
	__aligned_u64 out_id;
	__aligned_u64 out_address;
	__aligned_u64 out_length;
	__aligned_u64 out_asked;
	__aligned_u64 out_limit;
	struct peermem_process out_process;
	__u8 out_name[PEERMEM_NAME_SIZE];
	struct peermem_bar out_card;
	struct peermem_process out_revoker;
};

#define PEERMEM_NEXT_EVENT _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_NEXT_EVENT)

enum peermem_revoke_flags {
	/*
	 * Do not fail because of pinned dma-bufs, pinning cards or direct I/O.
	 * Every MR, mapping and revocable importer is stopped, and no new one is
	 * admitted.
	 *
	 * If any of those are left, the call succeeds with
	 * PEERMEM_REFUSAL_PINNED in its header: @out_asked counts the dma-bufs,
	 * and @out_limit their importers' mappings, the cards and the transfers.
	 * These can still reach the memory, so it stays allocated and the state
	 * stays PEERMEM_STATE_REVOKING until the last one has let go.
	 */
	PEERMEM_REVOKE_FORCE = 1 << 0,
};

/**
 * struct peermem_revoke - ioctl(PEERMEM_REVOKE), ioctl(PEERMEM_REVOKE_ID)
 * @header: Takes enum peermem_revoke_flags.
 * @id: For PEERMEM_REVOKE_ID, which needs CAP_SYS_ADMIN. Zero for a handle.
 *
 * Without flags, success means that the state is PEERMEM_STATE_REVOKED, for
 * every caller. Revoking twice succeeds.
 */
struct peermem_revoke {
	struct peermem_header header;
	__aligned_u64 id;
};

#define PEERMEM_REVOKE _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_REVOKE)
#define PEERMEM_REVOKE_ID _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_REVOKE_ID)

enum peermem_admit_flags {
	/* Only tell whether it is withheld. This needs no capability. */
	PEERMEM_ADMIT_DRY_RUN = 1 << 0,
	/*
	 * With PEERMEM_ADMIT_DRY_RUN: tell of the first function from @device on
	 * that is withheld or has addresses held back, and put its address in
	 * @device. It fails with ENOENT if there is none.
	 */
	PEERMEM_ADMIT_FIND = 1 << 1,
};

/**
 * struct peermem_device - ioctl(PEERMEM_REVOKE_DEVICE), ioctl(PEERMEM_ADMIT_DEVICE)
 * @header: PEERMEM_ADMIT_DEVICE takes enum peermem_admit_flags.
 * @device: A PCI function. Its index is zero.
 * @out_was_withheld: 1 if it was withheld before the call, or else 0.
 * @reserved: Zero.
 * @out_held_back: For a dry run, the bytes of its addresses that are held back.
 *
 * Both need CAP_SYS_ADMIN. PEERMEM_REVOKE_DEVICE revokes every region and
 * adopted range in the function's BARs, and the adopted buffers of its driver.
 * It stops the function's DMA to regions, and holds those attachments back. Then
 * the function is withheld: all of these are refused, and the module cannot be
 * unloaded, until PEERMEM_ADMIT_DEVICE. What is withheld is the PCI address, so
 * that lasts across a removal and a rescan.
 */
struct peermem_device {
	struct peermem_header header;
	struct peermem_bar device;
	__u32 out_was_withheld;
	__u32 reserved;
	__aligned_u64 out_held_back;
};

#define PEERMEM_REVOKE_DEVICE _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_REVOKE_DEVICE)
#define PEERMEM_ADMIT_DEVICE _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_ADMIT_DEVICE)

/**
 * struct peermem_lend - ioctl(PEERMEM_LEND)
 * @header: No flags.
 * @rights: Some of this handle's rights, PEERMEM_RIGHT_READ among them.
 * @out_fd: A new handle with only those, to pass to someone else.
 */
struct peermem_lend {
	struct peermem_header header;
	__u32 rights;
	__s32 out_fd;
};

#define PEERMEM_LEND _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_LEND)

enum peermem_export_flags {
	/*
	 * Admit importers that cannot be revoked, GPUs among them. CMA and host
	 * regions only. Revoking without PEERMEM_REVOKE_FORCE fails with EBUSY
	 * until the dma-buf is released. If it is writable, drivers can also
	 * get a kernel address for it, as displays and capture drivers do, and
	 * the tables of cached RAM list its pages.
	 */
	PEERMEM_EXPORT_PINNED = 1 << 0,
	/*
	 * The range lies in a ring: the region, followed by itself once more. The
	 * second half cannot be mapped into a process through the dma-buf.
	 */
	PEERMEM_EXPORT_RING = 1 << 1,
};

/**
 * struct peermem_export - ioctl(PEERMEM_EXPORT)
 * @header: Takes enum peermem_export_flags.
 * @out_fd: The dma-buf.
 * @reserved: Zero.
 * @offset: Where it starts in the region; page-aligned.
 * @length: Whole pages, or zero for the rest of the region. An importer maps
 *          all of a dma-buf, so export no more than an MR needs.
 *
 * Needs the read right. Without the write right the dma-buf is read-only, which
 * needs iommu_revoke. So does the export of an adopted range, unless that is a
 * sysfs or uio mapping of a BAR. The dma-buf of an adopted range cannot be
 * mapped.
 */
struct peermem_export {
	struct peermem_header header;
	__s32 out_fd;
	__u32 reserved;
	__aligned_u64 offset;
	__aligned_u64 length;
};

#define PEERMEM_EXPORT _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_EXPORT)

/**
 * struct peermem_export_address - ioctl(PEERMEM_EXPORT_ADDRESS)
 * @header: Takes PEERMEM_EXPORT_PINNED, for a region that was mapped through a
 *          handle with PEERMEM_RIGHT_PIN.
 * @address: Any address in the caller's address space.
 * @length: Not zero.
 * @out_offset: Where the byte at @address is in the dma-buf.
 * @out_id: The region or adopted range behind it, or zero for someone else's
 *          dma-buf.
 * @out_fd: A dma-buf that has the range.
 * @out_rights: Read, and write if the mappings can write. The exporter never
 *              learns an MR's access, so the caller must check this.
 *
 * Works on the control device and on any handle. The authority is the mapping,
 * not the file. The range must lie in one of these:
 *
 * - One region, or one range that PEERMEM_ADOPT adopted. The pages that the
 *   range touches are exported as by PEERMEM_EXPORT. The range may run on from
 *   the end of a region to its start, as in a ring.
 * - A shared, writable mapping of the whole of someone else's dma-buf. That
 *   dma-buf is returned, and peermem cannot revoke it.
 * - A sysfs or uio mapping of a BAR. The export outlives the mapping, and is
 *   revoked when a borrowed region of that BAR would be.
 * - Any other mapping that can be adopted, if iommu_revoke is on.
 *
 * The last three obey adopt_bars and adopt_ram.
 */
struct peermem_export_address {
	struct peermem_header header;
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 out_offset;
	__aligned_u64 out_id;
	__s32 out_fd;
	__u32 out_rights;
};

#define PEERMEM_EXPORT_ADDRESS _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_EXPORT_ADDRESS)

/* Addresses at which a card finds contiguous bytes of a region. */
struct peermem_run {
	__aligned_u64 address;
	__aligned_u64 length;
};

/**
 * struct peermem_attach - ioctl(PEERMEM_ATTACH)
 * @header: No flags.
 * @device: The card: a PCI function, whose index is zero.
 * @runs: Points to room for struct peermem_run. They cover the region in order.
 * @capacity: How many fit there. The region's number of extents is enough.
 * @address_bits: How many the card can drive, from 12 to 64. Zero means those
 *                that its driver has set, and 32 if that is peermem.
 * @out_count: How many runs there are, even if they did not all fit.
 * @out_pins: 1 if the card pins the region, or else 0.
 *
 * Maps a region for a card, with the rights of the handle. It needs
 * CAP_SYS_RAWIO, and a card that is bound to peermem or to a driver that uses the
 * DMA API. Attaching again gives the same runs. A caller without that capability
 * can only learn the runs of a card that is attached, and is not lost.
 *
 * peermem turns Bus Master on for its own cards. It first resets one that it has
 * not reset since it was taken, or that has attachments which are held back, if
 * the card has no others, can be reset, and has no live region in its BARs.
 *
 * Behind a translating IOMMU there is one run, and a revocation makes the IOMMU
 * block it. Otherwise, and with PEERMEM_LACKS_IOVA_RUN, the card pins the region
 * as a pinned dma-buf does, and cannot have a BAR.
 *
 * A card does not stop when its program dies. So the attachment holds the region
 * and keeps its addresses until PEERMEM_DETACH, or until the card has lost its
 * driver, which clears its Bus Master bit first.
 */
struct peermem_attach {
	struct peermem_header header;
	struct peermem_bar device;
	__aligned_u64 runs;
	__u32 capacity;
	__u32 address_bits;
	__u32 out_count;
	__u32 out_pins;
};

#define PEERMEM_ATTACH _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_ATTACH)

enum peermem_detach_flags {
	/* The card has stopped, so nothing of this region stays held back. */
	PEERMEM_DETACH_STOPPED = 1 << 0,
};

/**
 * struct peermem_detach - ioctl(PEERMEM_DETACH)
 * @header: Takes enum peermem_detach_flags.
 * @device: The card.
 * @id: The region, on the control device. Zero for a handle. Zero on the control
 *      device, with PEERMEM_DETACH_STOPPED, frees all that is held back for the
 *      card, and ends no attachment.
 *
 * Needs CAP_SYS_RAWIO. A card that is bound to peermem loses Bus Master with its
 * last attachment.
 *
 * The process that attached the card must have stopped it, and its call frees
 * the addresses at once. After anyone else's call they are held back: the IOMMU
 * blocks them, or else they go on pinning the region. That lasts until peermem
 * sees a reset of the card, the card loses its driver, or a call has the flag.
 */
struct peermem_detach {
	struct peermem_header header;
	struct peermem_bar device;
	__aligned_u64 id;
};

#define PEERMEM_DETACH _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_DETACH)

/**
 * struct peermem_open_vector - ioctl(PEERMEM_OPEN_VECTOR)
 * @header: No flags.
 * @device: A card that is bound to peermem. Its index is zero.
 * @index: Which vector, from zero.
 * @count: How many the card gets: MSI-X if it has that, or else MSI. It is the
 *         same for all of its vectors that are open.
 * @out_fd: The vector. Closing it frees it.
 * @reserved: Zero.
 *
 * Needs CAP_SYS_RAWIO. An interrupt arrives only while the card is attached,
 * which may reset it, so attach it first.
 *
 * The descriptor reads like an eventfd: eight bytes, with the number of
 * interrupts since the last read. It hangs up when the card is reset, unbound,
 * removed or withheld, at a PCIe error, and before sleep. From then on poll
 * reports POLLHUP, and read fails with EKEYREVOKED.
 */
struct peermem_open_vector {
	struct peermem_header header;
	struct peermem_bar device;
	__u32 index;
	__u32 count;
	__s32 out_fd;
	__u32 reserved;
};

#define PEERMEM_OPEN_VECTOR _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_OPEN_VECTOR)

enum peermem_direction {
	/* From the region to the file. It needs the read right. */
	PEERMEM_SAVE = 1,
	/* From the file to the region. It needs the write right. */
	PEERMEM_LOAD = 2,
};

/**
 * struct peermem_direct_io - ioctl(PEERMEM_DIRECT_IO)
 * @header: No flags.
 * @fd: A block device, or a file on ext4 or xfs, that was opened with O_DIRECT.
 * @direction: An enum peermem_direction.
 * @offset: Where the bytes are in the region.
 * @length: How many. Not zero.
 * @position: Where they are in the file. All three are whole blocks of the file.
 * @out_count: How many were moved.
 *
 * Has the disk itself read or write a CMA or host region that is cached. A disk
 * can stall for ever, so the call pins the region, and needs PEERMEM_RIGHT_PIN or
 * CAP_SYS_ADMIN. It needs no PEERMEM_SYNC.
 *
 * The end of the file, a full disk, an error or a forced revocation cuts it
 * short. If nothing was moved it fails instead, but for the end of the file, and
 * an errno without a refusal is then the file's own. A load fills all of the
 * block in which the file ends.
 */
struct peermem_direct_io {
	struct peermem_header header;
	__s32 fd;
	__u32 direction;
	__aligned_u64 offset;
	__aligned_u64 length;
	__aligned_u64 position;
	__aligned_u64 out_count;
};

#define PEERMEM_DIRECT_IO _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_DIRECT_IO)

enum peermem_sync_flags {
	/* The range lies in a ring, as for PEERMEM_EXPORT_RING. */
	PEERMEM_SYNC_RING = 1 << 0,
};

enum peermem_sync_for {
	/* The CPU has written the range, and a device is to read or write it. */
	PEERMEM_SYNC_FOR_DEVICE = 1,
	/*
	 * A device has written the range, and the CPU is to use it. This can discard
	 * what the CPU writes there meanwhile, so it needs the write right.
	 */
	PEERMEM_SYNC_FOR_CPU = 2,
};

/**
 * struct peermem_sync - ioctl(PEERMEM_SYNC)
 * @header: Takes enum peermem_sync_flags.
 * @offset: Any offset in the region.
 * @length: Not zero.
 * @target: An enum peermem_sync_for.
 * @reserved: Zero.
 *
 * Hands a range over between the CPU's caches and devices that do not see them.
 * DMA_BUF_IOCTL_SYNC does the same for all of a dma-buf.
 */
struct peermem_sync {
	struct peermem_header header;
	__aligned_u64 offset;
	__aligned_u64 length;
	__u32 target;
	__u32 reserved;
};

#define PEERMEM_SYNC _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_SYNC)

enum peermem_publish_flags {
	/* The node's handles have PEERMEM_RIGHT_PIN. CMA and host regions only. */
	PEERMEM_PUBLISH_ALLOW_PIN = 1 << 0,
	/*
	 * Take over the node of the region that has the name, which must no
	 * longer be live. The node keeps its number, owner, group and mode, so
	 * @uid, @gid and @mode are zero. Handles that are open keep the old region.
	 */
	PEERMEM_PUBLISH_RENEW = 1 << 1,
};

/**
 * struct peermem_publish - ioctl(PEERMEM_PUBLISH)
 * @header: Takes enum peermem_publish_flags.
 * @name: NUL-terminated. The node is /dev/peermem-NAME.
 * @uid: The node's owner.
 * @gid: The node's group.
 * @mode: The node's permissions, within 0666. Zero means 0600.
 * @reserved: Zero.
 *
 * Needs CAP_SYS_ADMIN. The region stays until PEERMEM_UNPUBLISH. Opening the
 * node gives a handle that never has the revoke right. It has the read right if
 * the node is opened for reading, and the write right if it is opened for
 * writing and the publishing handle had that right.
 */
struct peermem_publish {
	struct peermem_header header;
	__u8 name[PEERMEM_NAME_SIZE];
	__u32 uid;
	__u32 gid;
	__u32 mode;
	__u32 reserved;
};

#define PEERMEM_PUBLISH _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_PUBLISH)

/**
 * struct peermem_unpublish - ioctl(PEERMEM_UNPUBLISH)
 * @header: Takes enum peermem_revoke_flags.
 * @name: NUL-terminated.
 *
 * Needs CAP_SYS_ADMIN. Revokes the region, then removes its node.
 */
struct peermem_unpublish {
	struct peermem_header header;
	__u8 name[PEERMEM_NAME_SIZE];
};

#define PEERMEM_UNPUBLISH _IO(PEERMEM_IOCTL_TYPE, PEERMEM_CMD_UNPUBLISH)

#endif /* _UAPI_LINUX_PEERMEM_H */
