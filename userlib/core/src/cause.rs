// SPDX-License-Identifier: MIT OR Apache-2.0

//! The table of refusals: the code, name, errno, sentence and remedy of each.

use crate::codes::open_enum;
use crate::missing;
use crate::{Bytes, Lacks, Reason, Rights, Source, abi};

/// Makes [`Cause`] from the table. Its first line names the values that a sentence can use; a
/// remedy can use the first two.
macro_rules! causes {
    (
        |$asked:ident, $limit:ident, $size:ident, $room:ident|
        $($variant:ident = $raw:ident, $name:literal, $errno:ident,
            ($($sentence:tt)+) $(, $remedy:expr)?;)*
    ) => {
        open_enum! {
            /// Why the module refused. `linux/peermem.h` says what the numbers of each refusal hold.
            Cause { $($variant = $raw, $name;)* }
        }

        impl Cause {
            /// The errno with which an ioctl fails for this cause.
            pub fn errno(self) -> i32 {
                match self {
                    $(Self::$variant => libc::$errno,)*
                    Self::Unknown(_) => libc::EINVAL,
                }
            }

            pub(crate) fn describe(self, $asked: u64, $limit: u64) -> String {
                let ($size, $room) = (Bytes($asked), Bytes($limit));
                match self {
                    $(Self::$variant => format!($($sentence)+),)*
                    Self::Unknown(code) => {
                        format!("the module gave refusal {code} with {} and {}", $asked, $limit)
                    }
                }
            }

            pub(crate) fn remedy(self, $asked: u64, $limit: u64) -> Option<&'static str> {
                match self {
                    $($(Self::$variant => Some($remedy),)?)*
                    Self::Unknown(_) => Some("update the library"),
                    _ => None,
                }
            }
        }
    };
}

causes! {
    |asked, limit, size, room|
    StructTooShort = PEERMEM_REFUSAL_STRUCT_TOO_SHORT, "struct-too-short", EINVAL,
        ("the argument has {asked} bytes and needs at least {limit}");
    StructTooLong = PEERMEM_REFUSAL_STRUCT_TOO_LONG, "struct-too-long", E2BIG,
        ("the argument uses {asked} bytes and the module knows {limit}"),
        "update the module";
    UnknownFlags = PEERMEM_REFUSAL_UNKNOWN_FLAGS, "unknown-flags", EOPNOTSUPP,
        ("the flags are {asked:#x} and the module knows {limit:#x}"),
        "update the module";
    UnknownValue = PEERMEM_REFUSAL_UNKNOWN_VALUE, "unknown-value", EOPNOTSUPP,
        ("the module does not accept the value {asked} ({asked:#x})");
    BadPointer = PEERMEM_REFUSAL_BAD_POINTER, "bad-pointer", EFAULT,
        ("the pointer {asked:#x} is bad");
    ZeroLength = PEERMEM_REFUSAL_ZERO_LENGTH, "zero-length", EINVAL,
        ("the length is zero");
    Overflow = PEERMEM_REFUSAL_OVERFLOW, "overflow", EOVERFLOW,
        ("{asked:#x} bytes from {limit:#x} wrap around");
    Unaligned = PEERMEM_REFUSAL_UNALIGNED, "unaligned", EINVAL,
        ("{asked} ({asked:#x}) is not a multiple of the page size, {limit}"),
        "ask for whole pages: a grant is never widened";
    NoCapability = PEERMEM_REFUSAL_NO_CAPABILITY, "no-capability", EPERM,
        ("it needs {}", capability_name(asked)),
        "run as root, or have root publish the region with `peermem create`";
    Lockdown = PEERMEM_REFUSAL_LOCKDOWN, "lockdown", EPERM,
        ("kernel lockdown forbids direct access to devices"),
        "on the peer route, register the mapping that the device's own driver offers";
    NoDevice = PEERMEM_REFUSAL_NO_DEVICE, "no-device", ENODEV,
        ("there is no such PCI device"),
        "`peermem devices` lists the usable BARs";
    NoBar = PEERMEM_REFUSAL_NO_BAR, "no-bar", ENXIO,
        ("the device has no BAR {asked}, or that BAR has no address"),
        "`peermem devices` lists the usable BARs";
    IoBar = PEERMEM_REFUSAL_IO_BAR, "io-bar", EMEDIUMTYPE,
        ("BAR {asked} decodes I/O ports, not memory"),
        "`peermem devices` lists the usable BARs";
    UnmappableBar = PEERMEM_REFUSAL_UNMAPPABLE_BAR, "unmappable-bar", EMEDIUMTYPE,
        ("the BAR, of {size}, is not made of whole pages of {room}"),
        "`peermem devices` lists the usable BARs";
    PastBar = PEERMEM_REFUSAL_PAST_BAR, "past-bar", ERANGE,
        ("the range ends at {size} and the BAR holds {room}"),
        "`peermem devices` lists the usable BARs";
    Msix = PEERMEM_REFUSAL_MSIX, "msix", EACCES,
        ("offsets {asked:#x} to {limit:#x} of the BAR hold MSI-X structures"),
        "leave those pages out";
    BarClaimed = PEERMEM_REFUSAL_BAR_CLAIMED, "bar-claimed", EBUSY,
        ("a driver has claimed BAR {asked}, which CONFIG_IO_STRICT_DEVMEM protects"),
        "set the module parameter claimed_bars, unbind that driver, or on the peer route register its own mapping";
    BarExclusive = PEERMEM_REFUSAL_BAR_EXCLUSIVE, "bar-exclusive", EBUSY,
        ("a driver has claimed BAR {asked} exclusively"),
        "unbind that driver, or on the peer route register its own mapping";
    DeviceOff = PEERMEM_REFUSAL_DEVICE_OFF, "device-off", EHOSTDOWN,
        ("the device has memory decoding off, is asleep or has failed"),
        "enable the device, or let peermem take it";
    BarMoved = PEERMEM_REFUSAL_BAR_MOVED, "bar-moved", EHOSTDOWN,
        ("BAR {asked} has moved since the region was made"),
        "make the region again";
    NotPrefetchable = PEERMEM_REFUSAL_NOT_PREFETCHABLE, "not-prefetchable", EOPNOTSUPP,
        ("BAR {asked} is not prefetchable, so it cannot be write-combined"),
        "ask for an uncached mapping";
    CacheConflict = PEERMEM_REFUSAL_CACHE_CONFLICT, "cache-conflict", EBUSY,
        ("other mappings hold the range in conflicting cache modes"),
        "unmap them, or ask for a range that has one mode";
    AddressIsRam = PEERMEM_REFUSAL_ADDRESS_IS_RAM, "address-is-ram", EMEDIUMTYPE,
        ("physical address {asked:#x} is RAM"),
        "ask for CMA or host memory, set it aside with memmap=SIZE$ADDRESS, or on the peer route \
         adopt its driver's mapping";
    AddressUnowned = PEERMEM_REFUSAL_ADDRESS_UNOWNED, "address-unowned", ENXIO,
        ("no BAR contains physical address {asked:#x}, and the range is neither all reserved nor a platform device's"),
        "`peermem devices` lists the usable BARs, and memmap=SIZE$ADDRESS reserves memory";
    NoCma = PEERMEM_REFUSAL_NO_CMA, "no-cma", ENOMEDIUM,
        ("the kernel has no CMA area{}", cause_if(asked, Lacks::CMA, "CONFIG_DMA_CMA")),
        if lacks(asked, Lacks::CMA) {
            "ask for host memory, or run a kernel that has that option"
        } else {
            "boot with cma=SIZE, or ask for host memory"
        };
    CmaExhausted = PEERMEM_REFUSAL_CMA_EXHAUSTED, "cma-exhausted", ENOSPC,
        ("the CMA area has no free run of {size}; {room} is free in all areas together"),
        "free some, or boot with a larger cma=";
    CmaQuota = PEERMEM_REFUSAL_CMA_QUOTA, "cma-quota", EDQUOT,
        ("{size} is more than the {room} left of this user's CMA quota"),
        "raise the module parameter cma_quota_mib";
    HostQuota = PEERMEM_REFUSAL_HOST_QUOTA, "host-quota", EDQUOT,
        ("{size} is more than the {room} left of this user's host quota"),
        "raise the module parameter host_quota_mib";
    HostExhausted = PEERMEM_REFUSAL_HOST_EXHAUSTED, "host-exhausted", ENOMEM,
        ("only {room} of {size} could be allocated"),
        "free some memory, on the NUMA node if you named one, or raise the cgroup's limit";
    TooManyRegions = PEERMEM_REFUSAL_TOO_MANY_REGIONS, "too-many-regions", EDQUOT,
        ("this user would have {asked} regions; the limit is {limit}"),
        "close some, or raise the module parameter max_regions";
    TooManyRanges = PEERMEM_REFUSAL_TOO_MANY_RANGES, "too-many-ranges", EDQUOT,
        ("there are {asked} ranges; the limit is {limit}"),
        "split it into smaller parts";
    TooManyExtents = PEERMEM_REFUSAL_TOO_MANY_EXTENTS, "too-many-extents", EDQUOT,
        ("the memory has {asked} pieces or more; the limit is {limit}"),
        "split it into smaller parts";
    NoRight = PEERMEM_REFUSAL_NO_RIGHT, "no-right", EACCES,
        ("it needs {} and the handle has {}{}", rights(asked), rights(limit), pin_hint(asked));
    Revoked = PEERMEM_REFUSAL_REVOKED, "revoked", EKEYREVOKED,
        ("the memory is revoked or being revoked, because {}", Reason::from_raw(asked as u32).describe());
    Pinned = PEERMEM_REFUSAL_PINNED, "pinned", EBUSY,
        ("dma-bufs exported as pinned are still open: {asked}"),
        "have their holders and importers, which `peermem show` lists, let go first, or stop all \
         other access now with --force (PEERMEM_REVOKE_FORCE)";
    ExportReadOnly = PEERMEM_REFUSAL_EXPORT_READ_ONLY, "export-read-only", EOPNOTSUPP,
        ("importers map every dma-buf writable, so only the IOMMU can keep one read-only{}", missing::clause(asked)),
        missing::remedy!(asked, "use the peer route, or map the memory writable");
    Adopted = PEERMEM_REFUSAL_ADOPTED, "adopted", EOPNOTSUPP,
        ("{}", adopted(asked)),
        missing::remedy!(asked, "make a region of a BAR with --bar, and claimed_bars if its driver has claimed it, \
                                 or of reserved memory with --phys; a driver's RAM needs the peer route");
    PinnedBar = PEERMEM_REFUSAL_PINNED_BAR, "pinned-bar", EOPNOTSUPP,
        ("only CMA and host regions can be pinned, as a BAR or a device's other memory can vanish"),
        match missing::has(asked, abi::PEERMEM_MISSING_KERNEL) {
            true => "use the peer route, or such a region",
            false => "use the peer route, or an export that is not pinned with the module parameter iommu_revoke",
        };
    Unmapped = PEERMEM_REFUSAL_UNMAPPED, "unmapped", EFAULT,
        ("nothing is mapped at {asked:#x}"),
        "end the range there";
    HostMemory = PEERMEM_REFUSAL_HOST_MEMORY, "host-memory", EMEDIUMTYPE,
        ("{asked:#x} is ordinary memory"),
        "register it as it is";
    OwnMapping = PEERMEM_REFUSAL_OWN_MAPPING, "own-mapping", EMEDIUMTYPE,
        ("{asked:#x} maps a peermem region"),
        "register it as it is";
    PrivateMapping = PEERMEM_REFUSAL_PRIVATE_MAPPING, "private-mapping", EACCES,
        ("the mapping at {asked:#x} is private"),
        "map it with MAP_SHARED";
    Unreadable = PEERMEM_REFUSAL_UNREADABLE, "unreadable", EACCES,
        ("the mapping at {asked:#x} is not readable"),
        "map it with PROT_READ";
    ReadOnly = PEERMEM_REFUSAL_READ_ONLY, "read-only", EACCES,
        ("write access was asked for, and {asked:#x} is read-only"),
        "leave out write, atomic and window-bind access";
    SpecialMapping = PEERMEM_REFUSAL_SPECIAL_MAPPING, "special-mapping", EMEDIUMTYPE,
        ("the owner of {asked:#x} tracks writes to it, or encrypts it"),
        "register the buffer's own dma-buf instead, such as the PRIME descriptor of a DRM buffer";
    NoPage = PEERMEM_REFUSAL_NO_PAGE, "no-page", EFAULT,
        ("the driver could not supply a page at {asked:#x}"),
        "get the buffer from the driver anew, and map it again";
    MixedMemory = PEERMEM_REFUSAL_MIXED_MEMORY, "mixed-memory", EMEDIUMTYPE,
        ("another BAR or kind of memory starts at {asked:#x}"),
        "adopt or register each part by itself";
    AdoptBarsOff = PEERMEM_REFUSAL_ADOPT_BARS_OFF, "adopt-bars-off", EPERM,
        ("{asked:#x} maps a BAR, and adopt_bars is off"),
        "adopt the range first, or turn that module parameter on";
    AdoptRamOff = PEERMEM_REFUSAL_ADOPT_RAM_OFF, "adopt-ram-off", EPERM,
        ("{asked:#x} maps a driver's buffer, and adopt_ram is off"),
        "adopt the range first, or turn that module parameter on";
    AlreadyAdopted = PEERMEM_REFUSAL_ALREADY_ADOPTED, "already-adopted", EEXIST,
        ("it overlaps the adopted range with id {asked}"),
        "use that range's handle, or close it first";
    MappingChanged = PEERMEM_REFUSAL_MAPPING_CHANGED, "mapping-changed", EAGAIN,
        ("the mapping at {asked:#x} kept changing"),
        "try again";
    PinFailed = PEERMEM_REFUSAL_PIN_FAILED, "pin-failed", EFAULT,
        ("the ordinary pages at {asked:#x} could not be pinned"),
        "ask for no more access than the mapping has, and stay within its file; a shared mapping \
         of a file on disk can be pinned only for reading";
    Topology = PEERMEM_REFUSAL_TOPOLOGY, "topology", EHOSTUNREACH,
        ("the kernel does not vouch for peer-to-peer DMA between the NIC and the device{}",
            cause_if(asked, Lacks::P2P_CHECK, "CONFIG_PCI_P2PDMA")),
        "put both under one PCIe switch, or set the module parameter trust_p2p and check the path \
         with `peermem selftest` and its option --bar; `peermem doctor` shows the path";
    DmaMask = PEERMEM_REFUSAL_DMA_MASK, "dma-mask", EHOSTUNREACH,
        ("the memory needs {asked} address bits and the device has {limit}"),
        "turn the IOMMU on, in a translating mode, or place the region lower with --below; for a \
         card that has more bits, attach it with --address-bits";
    NoIova = PEERMEM_REFUSAL_NO_IOVA, "no-iova", EHOSTUNREACH,
        ("the IOMMU has no free run of {size} under the device's mask {limit:#x}"),
        "split it into smaller parts";
    DmaMap = PEERMEM_REFUSAL_DMA_MAP, "dma-map", EHOSTUNREACH,
        ("{size} could not be mapped for the device{}", unmappable(limit).0),
        unmappable(limit).1;
    ImporterNotRevocable = PEERMEM_REFUSAL_IMPORTER_NOT_REVOCABLE, "importer-not-revocable", EOPNOTSUPP,
        ("the importer's driver cannot give a dma-buf back, so only the IOMMU can take it away{}", missing::clause(asked)),
        missing::remedy!(asked, "export a CMA or host region as pinned, as `peermem run` does with one that was \
                                 made with --allow-pin, or use the peer route");
    ImporterNoP2p = PEERMEM_REFUSAL_IMPORTER_NO_P2P, "importer-no-p2p", EOPNOTSUPP,
        ("the importer's driver cannot import a dma-buf of device memory"),
        "use the peer route";
    BadName = PEERMEM_REFUSAL_BAD_NAME, "bad-name", EINVAL,
        ("{}", bad_name(asked)),
        "use 1 to 63 letters, digits, '_', '.' and '-', starting with a letter or digit";
    NameTaken = PEERMEM_REFUSAL_NAME_TAKEN, "name-taken", EEXIST,
        ("the region with id {asked} has that name"),
        "remove it with `peermem remove`, or choose another name";
    AlreadyPublished = PEERMEM_REFUSAL_ALREADY_PUBLISHED, "already-published", EEXIST,
        ("the region with id {asked} has a name already");
    NotFound = PEERMEM_REFUSAL_NOT_FOUND, "not-found", ENOENT,
        ("{}", not_found(asked)),
        "`peermem list` shows the regions";
    OrphanMapping = PEERMEM_REFUSAL_ORPHAN_MAPPING, "orphan-mapping", ENXIO,
        ("the device behind the mapping at {asked:#x} is gone"),
        "map the device again";
    ImporterIsGpu = PEERMEM_REFUSAL_IMPORTER_IS_GPU, "importer-is-gpu", EOPNOTSUPP,
        ("the importer is a display, GPU or accelerator (PCI class {asked:#04x}), which cannot be revoked"),
        "export a CMA or host region as pinned";
    DeviceBusy = PEERMEM_REFUSAL_DEVICE_BUSY, "device-busy", EBUSY,
        ("the device behind the mapping at {asked:#x} is being bound, unbound or reset"),
        "try again when that has finished";
    ReadOnlyUnguarded = PEERMEM_REFUSAL_READ_ONLY_UNGUARDED, "read-only-unguarded", EACCES,
        ("{asked:#x} is read-only, but this peer-memory core may let ibv_rereg_mr add write \
          access, and no IOMMU translates for the NIC"),
        "turn the IOMMU on, in a translating mode, or set the module parameter trust_rereg";
    PastRegion = PEERMEM_REFUSAL_PAST_REGION, "past-region", ERANGE,
        ("the range ends at {size} and the region holds {room}");
    PartialDmaBuf = PEERMEM_REFUSAL_PARTIAL_DMABUF, "partial-dmabuf", EACCES,
        ("{asked:#x} maps a dma-buf of {room}, but not all of it, shared and writable"),
        "map all of it that way, or register its descriptor as a dma-buf";
    DeviceWithheld = PEERMEM_REFUSAL_DEVICE_WITHHELD, "device-withheld", EHOSTDOWN,
        ("an administrator has withheld the device with `peermem revoke --device`"),
        "`peermem admit` ends that";
    BadAlignment = PEERMEM_REFUSAL_BAD_ALIGNMENT, "bad-alignment", EINVAL,
        ("{}", match asked.is_power_of_two() {
            true => "only CMA is one run that can be aligned".into(),
            false => format!("the alignment, {size}, is not a power of two"),
        }),
        "ask for CMA, aligned to a power of two such as 2M";
    NoNode = PEERMEM_REFUSAL_NO_NODE, "no-node", ENODEV,
        ("there is no NUMA node {asked} that has memory"),
        "/sys/devices/system/node/has_memory lists the nodes";
    NoCmaArea = PEERMEM_REFUSAL_NO_CMA_AREA, "no-cma-area", ENOMEDIUM,
        ("no CMA area of that name is open to modules, or the memory is not CMA"),
        "name a reusable shared-dma-pool of the device tree as /sys/kernel/mm/cma does, or ask for \
         a NUMA node's own area by its node";
    NotOnNode = PEERMEM_REFUSAL_NOT_ON_NODE, "not-on-node", ENOSPC,
        ("NUMA node {limit} has no CMA with a free run of {size}"),
        "free some, boot with numa_cma=NODE:SIZE, or ask for host memory on that node";
    NotBelow = PEERMEM_REFUSAL_NOT_BELOW, "not-below", ENOSPC,
        ("the kernel has no {size} of that memory to give below {limit:#x}"),
        "boot with cma=SIZE@START-END to put the CMA area there, or turn the IOMMU on";
    NoUncachedRam = PEERMEM_REFUSAL_NO_UNCACHED_RAM, "no-uncached-ram", EOPNOTSUPP,
        ("every device sees the CPU's caches on this architecture, so RAM is always cached"),
        "leave the cache mode out";
    NotCoherent = PEERMEM_REFUSAL_NOT_COHERENT, "not-coherent", EHOSTUNREACH,
        ("the device does not see the CPU's caches, and the memory is cached"),
        "make a region with --cache wc, or with --will-sync if its users call sync";
    UncachedView = PEERMEM_REFUSAL_UNCACHED_VIEW, "uncached-view", EHOSTUNREACH,
        ("the device works through the CPU's caches, and the CPU's view of this RAM goes past them"),
        "make a cached region, with --will-sync if other devices are not coherent";
    CardUnbound = PEERMEM_REFUSAL_CARD_UNBOUND, "card-unbound", EHOSTDOWN,
        ("the card has no driver, so nothing keeps it in its IOMMU domain"),
        "bind its own driver, or let peermem take it (--take-device)";
    CardUnderVfio = PEERMEM_REFUSAL_CARD_UNDER_VFIO, "card-under-vfio", EBUSY,
        ("the card's driver is VFIO, or like it keeps the card out of the kernel's DMA API"),
        "let peermem take the card (--take-device), and reach its registers through a BAR region";
    CardNotConfined = PEERMEM_REFUSAL_CARD_NOT_CONFINED, "card-not-confined", EOPNOTSUPP,
        ("only the IOMMU can take a BAR from a card, or keep it from writing{}", missing::clause(asked)),
        match missing::has(asked, abi::PEERMEM_MISSING_KERNEL | abi::PEERMEM_MISSING_PATH) {
            true => "attach a writable CMA or host region",
            false => "turn the IOMMU on, in a translating mode, or attach a writable CMA or host region",
        };
    AlreadyAttached = PEERMEM_REFUSAL_ALREADY_ATTACHED, "already-attached", EEXIST,
        ("the card is attached to the region with other rights"),
        "detach it first";
    NotAttached = PEERMEM_REFUSAL_NOT_ATTACHED, "not-attached", ENOENT,
        ("{}", match asked {
            0 => "no region is named, or nothing is held back for the card".into(),
            _ => format!("the card is not attached to region {asked}"),
        }),
        "`peermem show` lists a region's cards";
    CardAttached = PEERMEM_REFUSAL_CARD_ATTACHED, "card-attached", EBUSY,
        ("cards that no IOMMU can cut off are held back or still attached: {asked}"),
        "stop them and run `peermem detach --stopped`, or stop all other access now with --force \
         (PEERMEM_REVOKE_FORCE)";
    OpaqueMapping = PEERMEM_REFUSAL_OPAQUE_MAPPING, "opaque-mapping", EMEDIUMTYPE,
        ("the driver maps raw page frames at {asked:#x} without VM_IO, so no module may look them up"),
        "make a region of the BAR instead, or have the driver set VM_IO";
    UnreservedMemory = PEERMEM_REFUSAL_UNRESERVED_MEMORY, "unreserved-memory", ENXIO,
        ("{asked:#x} maps neither the kernel's RAM, nor reserved memory, nor a PCI device"),
        "if mem= hides it, set it aside with memmap=SIZE$ADDRESS instead, or with a node below the \
         device tree's /reserved-memory; for a platform device's memory, make a region with --phys";
    PinnablePages = PEERMEM_REFUSAL_PINNABLE_PAGES, "pinnable-pages", EMEDIUMTYPE,
        ("this kernel can pin the driver's page at {asked:#x} for an MR, which no handle could then revoke"),
        "set the module parameter adopt_ram and register the pointer without adopting it, or have \
         the driver map raw page frames (VM_PFNMAP)";
    Asleep = PEERMEM_REFUSAL_ASLEEP, "asleep", EHOSTDOWN,
        ("the machine is going to sleep"),
        "try again when it is awake";
    GpuMapping = PEERMEM_REFUSAL_GPU_MAPPING, "gpu-mapping", EMEDIUMTYPE,
        ("a GPU's driver made the mapping at {asked:#x}, and may move that buffer"),
        "load the GPU's own peer client, register the buffer's dma-buf, or adopt the range first";
    NicDoesNotStop = PEERMEM_REFUSAL_NIC_DOES_NOT_STOP, "nic-does-not-stop", EOPNOTSUPP,
        ("the NIC's driver does not stop it when told, so only the IOMMU can{}", missing::clause(asked)),
        match missing::has(asked, abi::PEERMEM_MISSING_KERNEL) {
            true => "register a pinned export of a CMA or host region",
            false => "turn the IOMMU on, in a translating mode, or register a pinned export of a CMA or host region",
        };
    BusAlignment = PEERMEM_REFUSAL_BUS_ALIGNMENT, "bus-alignment", EHOSTUNREACH,
        ("the region is aligned to {size}, and the kernel has no such address for it on the card's bus"),
        "make the region at least as long as its alignment, or align it to less";
    NodeForbidden = PEERMEM_REFUSAL_NODE_FORBIDDEN, "node-forbidden", EPERM,
        ("the memory would lie on NUMA node {asked}, which this process's cpuset leaves out"),
        "add that node to cpuset.mems, or ask for memory of another node";
    CmaShare = PEERMEM_REFUSAL_CMA_SHARE, "cma-share", EDQUOT,
        ("with its alignment it takes {size}, and {room} is left of the CMA that ordinary users share"),
        "have root raise the module parameter cma_share_percent, or publish the region";
    HostShare = PEERMEM_REFUSAL_HOST_SHARE, "host-share", EDQUOT,
        ("{size} is more than the {room} left of the RAM that ordinary users share"),
        "have root raise the module parameter host_share_percent, or publish the region";
    RunTooLong = PEERMEM_REFUSAL_RUN_TOO_LONG, "run-too-long", EOPNOTSUPP,
        ("{size} of it is contiguous, and this RDMA core may give the NIC wrong addresses beyond {room}"),
        "register it in parts of at most 4 GiB";
    AddressClaimed = PEERMEM_REFUSAL_ADDRESS_CLAIMED, "address-claimed", EBUSY,
        ("a driver has claimed some of the range at physical address {asked:#x}"),
        "unbind that driver, which /proc/iomem names";
    InTransfer = PEERMEM_REFUSAL_IN_TRANSFER, "in-transfer", EBUSY,
        ("transfers to or from files are still in progress: {asked}"),
        "try again, or stop all other access now with --force (PEERMEM_REVOKE_FORCE)";
    BadFile = PEERMEM_REFUSAL_BAD_FILE, "bad-file", EBADF,
        ("descriptor {} is not open in that direction", asked as i32),
        "open the file for writing to save, and for reading to load";
    NotDirect = PEERMEM_REFUSAL_NOT_DIRECT, "not-direct", EOPNOTSUPP,
        ("descriptor {asked} would copy through the page cache"),
        "open the file with O_DIRECT";
    CachedFile = PEERMEM_REFUSAL_CACHED_FILE, "cached-file", EOPNOTSUPP,
        ("the file is on {}, where the bytes might be copied", file_system(asked)),
        "use a block device, or a regular file on xfs or on ext4 without data=journal; or copy with dd";
    UnalignedIo = PEERMEM_REFUSAL_UNALIGNED_IO, "unaligned-io", EINVAL,
        ("{asked} ({asked:#x}) is not a multiple of the file's block size, {limit}"),
        "make the offset, the length and the position whole blocks";
    NotCachedRam = PEERMEM_REFUSAL_NOT_CACHED_RAM, "not-cached-ram", EMEDIUMTYPE,
        ("a disk can reach only cached RAM, and this is {}", match Source::from_raw(asked as u32) {
            Source::Bar => "a BAR",
            Source::Reserved => "reserved memory",
            _ => "uncached",
        }),
        "use a CMA or host region without a cache mode, or copy with dd";
    NotTaken = PEERMEM_REFUSAL_NOT_TAKEN, "not-taken", EHOSTDOWN,
        ("peermem is not the card's driver"),
        "let peermem take it (--take-device), or get the interrupts from its own driver";
    NoSuchVector = PEERMEM_REFUSAL_NO_SUCH_VECTOR, "no-such-vector", EINVAL,
        ("there is no vector {asked} among {limit}"),
        "count the vectors from zero";
    TooManyVectors = PEERMEM_REFUSAL_TOO_MANY_VECTORS, "too-many-vectors", ENOSPC,
        ("the card cannot get that many MSI or MSI-X vectors: {asked}"),
        "ask for no more than `lspci -v` shows for it";
    OtherVectorCount = PEERMEM_REFUSAL_OTHER_VECTOR_COUNT, "other-vector-count", EBUSY,
        ("the card's number of vectors is {limit}, and not {asked}"),
        "give that number, or close its vectors first";
    VectorTaken = PEERMEM_REFUSAL_VECTOR_TAKEN, "vector-taken", EBUSY,
        ("vector {asked} is open already"),
        "close that descriptor, or share it";
    CardLost = PEERMEM_REFUSAL_CARD_LOST, "card-lost", EHOSTDOWN,
        ("the region has lost the card"),
        "wait until it is attached again, as by `peermem apply`";
}

fn file_system(magic: u64) -> String {
    let known = [
        (libc::TMPFS_MAGIC, "tmpfs"),
        (libc::BTRFS_SUPER_MAGIC, "btrfs"),
        (libc::NFS_SUPER_MAGIC, "NFS"),
        (libc::FUSE_SUPER_MAGIC, "FUSE"),
        (libc::OVERLAYFS_SUPER_MAGIC, "overlayfs"),
        (libc::EXT4_SUPER_MAGIC, "ext4"),
        (libc::XFS_SUPER_MAGIC, "xfs"),
    ];
    let found = known.into_iter().find(|it| it.0 as u64 == magic);
    found.map_or_else(
        || format!("a file system of type {magic:#x}"),
        |it| it.1.into(),
    )
}

/// The end of the sentence, and the remedy.
fn unmappable(why: u64) -> (&'static str, &'static str) {
    match why as u32 {
        abi::PEERMEM_UNMAPPABLE_BOUNCED => (
            ", because the kernel bounces all its DMA, as in a confidential guest",
            "peermem never copies, so use ordinary memory there; elsewhere boot without swiotlb=force",
        ),
        abi::PEERMEM_UNMAPPABLE_OFF_BUS => (
            ", because the kernel has no address for it on the device's bus",
            "use RAM within the bus's dma-ranges, which --below or --cma-area can pick",
        ),
        _ => (
            ", or not without a bounce buffer",
            "turn the IOMMU on, in a translating mode; if it is, register smaller parts",
        ),
    }
}

fn adopted(missing: u64) -> String {
    match missing {
        0 => "an adopted range cannot be mapped again, pinned, attached or published, nor copied through its handle".into(),
        _ => format!(
            "its driver can take this memory back at any moment, so only the IOMMU can end a dma-buf of it in time{}",
            missing::clause(missing)
        ),
    }
}

fn lacks(mask: u64, means: Lacks) -> bool {
    Lacks::from_bits_retain(mask).contains(means)
}

/// Names the kernel option that provides `means`, if `mask` says that it is missing.
fn cause_if(mask: u64, means: Lacks, option: &str) -> String {
    if lacks(mask, means) {
        format!(", because it was built without {option}")
    } else {
        String::new()
    }
}

fn capability_name(number: u64) -> String {
    match number {
        17 => "CAP_SYS_RAWIO".into(),
        21 => "CAP_SYS_ADMIN".into(),
        _ => format!("capability {number}"),
    }
}

fn rights(bits: u64) -> Rights {
    Rights::from_bits_retain(bits as u32)
}

fn pin_hint(needed: u64) -> &'static str {
    match rights(needed) {
        Rights::REVOKE => " (a node's users may export as pinned if it was made with --allow-pin)",
        Rights::PIN => " (a node's users may pin it if it was made with --allow-pin)",
        _ => "",
    }
}

fn bad_name(offset: u64) -> String {
    match offset {
        0 => "the name is empty or has a bad first character".into(),
        _ => format!("a name cannot have the byte at offset {offset}"),
    }
}

fn not_found(id: u64) -> String {
    match id {
        0 => "there is no such region".into(),
        _ => format!("there is no region with id {id}"),
    }
}
