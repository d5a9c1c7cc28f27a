// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's refusal codes and their errnos.

use crate::codes::open_enum;

open_enum! {
    /// Why the module refused. `linux/peermem.h` says what the numbers of each refusal hold.
    Cause {
        StructTooShort = PEERMEM_REFUSAL_STRUCT_TOO_SHORT, "struct-too-short";
        StructTooLong = PEERMEM_REFUSAL_STRUCT_TOO_LONG, "struct-too-long";
        UnknownFlags = PEERMEM_REFUSAL_UNKNOWN_FLAGS, "unknown-flags";
        UnknownValue = PEERMEM_REFUSAL_UNKNOWN_VALUE, "unknown-value";
        BadPointer = PEERMEM_REFUSAL_BAD_POINTER, "bad-pointer";
        ZeroLength = PEERMEM_REFUSAL_ZERO_LENGTH, "zero-length";
        Overflow = PEERMEM_REFUSAL_OVERFLOW, "overflow";
        Unaligned = PEERMEM_REFUSAL_UNALIGNED, "unaligned";
        NoCapability = PEERMEM_REFUSAL_NO_CAPABILITY, "no-capability";
        Lockdown = PEERMEM_REFUSAL_LOCKDOWN, "lockdown";
        NoDevice = PEERMEM_REFUSAL_NO_DEVICE, "no-device";
        NoBar = PEERMEM_REFUSAL_NO_BAR, "no-bar";
        IoBar = PEERMEM_REFUSAL_IO_BAR, "io-bar";
        UnmappableBar = PEERMEM_REFUSAL_UNMAPPABLE_BAR, "unmappable-bar";
        PastBar = PEERMEM_REFUSAL_PAST_BAR, "past-bar";
        Msix = PEERMEM_REFUSAL_MSIX, "msix";
        BarClaimed = PEERMEM_REFUSAL_BAR_CLAIMED, "bar-claimed";
        BarExclusive = PEERMEM_REFUSAL_BAR_EXCLUSIVE, "bar-exclusive";
        DeviceOff = PEERMEM_REFUSAL_DEVICE_OFF, "device-off";
        BarMoved = PEERMEM_REFUSAL_BAR_MOVED, "bar-moved";
        NotPrefetchable = PEERMEM_REFUSAL_NOT_PREFETCHABLE, "not-prefetchable";
        CacheConflict = PEERMEM_REFUSAL_CACHE_CONFLICT, "cache-conflict";
        AddressIsRam = PEERMEM_REFUSAL_ADDRESS_IS_RAM, "address-is-ram";
        AddressUnowned = PEERMEM_REFUSAL_ADDRESS_UNOWNED, "address-unowned";
        NoCma = PEERMEM_REFUSAL_NO_CMA, "no-cma";
        CmaExhausted = PEERMEM_REFUSAL_CMA_EXHAUSTED, "cma-exhausted";
        CmaQuota = PEERMEM_REFUSAL_CMA_QUOTA, "cma-quota";
        HostQuota = PEERMEM_REFUSAL_HOST_QUOTA, "host-quota";
        HostExhausted = PEERMEM_REFUSAL_HOST_EXHAUSTED, "host-exhausted";
        TooManyRegions = PEERMEM_REFUSAL_TOO_MANY_REGIONS, "too-many-regions";
        TooManyRanges = PEERMEM_REFUSAL_TOO_MANY_RANGES, "too-many-ranges";
        TooManyExtents = PEERMEM_REFUSAL_TOO_MANY_EXTENTS, "too-many-extents";
        NoRight = PEERMEM_REFUSAL_NO_RIGHT, "no-right";
        Revoked = PEERMEM_REFUSAL_REVOKED, "revoked";
        Pinned = PEERMEM_REFUSAL_PINNED, "pinned";
        ExportReadOnly = PEERMEM_REFUSAL_EXPORT_READ_ONLY, "export-read-only";
        Adopted = PEERMEM_REFUSAL_ADOPTED, "adopted";
        PinnedBar = PEERMEM_REFUSAL_PINNED_BAR, "pinned-bar";
        Unmapped = PEERMEM_REFUSAL_UNMAPPED, "unmapped";
        HostMemory = PEERMEM_REFUSAL_HOST_MEMORY, "host-memory";
        OwnMapping = PEERMEM_REFUSAL_OWN_MAPPING, "own-mapping";
        PrivateMapping = PEERMEM_REFUSAL_PRIVATE_MAPPING, "private-mapping";
        Unreadable = PEERMEM_REFUSAL_UNREADABLE, "unreadable";
        ReadOnly = PEERMEM_REFUSAL_READ_ONLY, "read-only";
        SpecialMapping = PEERMEM_REFUSAL_SPECIAL_MAPPING, "special-mapping";
        NoPage = PEERMEM_REFUSAL_NO_PAGE, "no-page";
        MixedMemory = PEERMEM_REFUSAL_MIXED_MEMORY, "mixed-memory";
        AdoptBarsOff = PEERMEM_REFUSAL_ADOPT_BARS_OFF, "adopt-bars-off";
        AdoptRamOff = PEERMEM_REFUSAL_ADOPT_RAM_OFF, "adopt-ram-off";
        AlreadyAdopted = PEERMEM_REFUSAL_ALREADY_ADOPTED, "already-adopted";
        MappingChanged = PEERMEM_REFUSAL_MAPPING_CHANGED, "mapping-changed";
        PinFailed = PEERMEM_REFUSAL_PIN_FAILED, "pin-failed";
        Topology = PEERMEM_REFUSAL_TOPOLOGY, "topology";
        DmaMask = PEERMEM_REFUSAL_DMA_MASK, "dma-mask";
        NoIova = PEERMEM_REFUSAL_NO_IOVA, "no-iova";
        DmaMap = PEERMEM_REFUSAL_DMA_MAP, "dma-map";
        ImporterNotRevocable = PEERMEM_REFUSAL_IMPORTER_NOT_REVOCABLE, "importer-not-revocable";
        ImporterNoP2p = PEERMEM_REFUSAL_IMPORTER_NO_P2P, "importer-no-p2p";
        BadName = PEERMEM_REFUSAL_BAD_NAME, "bad-name";
        NameTaken = PEERMEM_REFUSAL_NAME_TAKEN, "name-taken";
        AlreadyPublished = PEERMEM_REFUSAL_ALREADY_PUBLISHED, "already-published";
        NotFound = PEERMEM_REFUSAL_NOT_FOUND, "not-found";
        OrphanMapping = PEERMEM_REFUSAL_ORPHAN_MAPPING, "orphan-mapping";
    }
}

impl Cause {
    /// The errno with which an ioctl fails for this cause.
    pub fn errno(self) -> i32 {
        use Cause::*;
        match self {
            StructTooShort | ZeroLength | Unaligned | BadName | Unknown(_) => libc::EINVAL,
            StructTooLong => libc::E2BIG,
            UnknownFlags | UnknownValue | NotPrefetchable | ExportReadOnly | Adopted
            | PinnedBar | ImporterNotRevocable | ImporterNoP2p => libc::EOPNOTSUPP,
            BadPointer | Unmapped | NoPage | PinFailed => libc::EFAULT,
            Overflow => libc::EOVERFLOW,
            NoCapability | Lockdown | AdoptBarsOff | AdoptRamOff => libc::EPERM,
            NoDevice => libc::ENODEV,
            NoBar | AddressUnowned | OrphanMapping => libc::ENXIO,
            IoBar | UnmappableBar | AddressIsRam | HostMemory | OwnMapping | SpecialMapping
            | MixedMemory => libc::EMEDIUMTYPE,
            PastBar => libc::ERANGE,
            Msix | NoRight | PrivateMapping | Unreadable | ReadOnly => libc::EACCES,
            BarClaimed | BarExclusive | CacheConflict | Pinned => libc::EBUSY,
            DeviceOff | BarMoved => libc::EHOSTDOWN,
            NoCma => libc::ENOMEDIUM,
            CmaExhausted => libc::ENOSPC,
            CmaQuota | HostQuota | TooManyRegions | TooManyRanges | TooManyExtents => libc::EDQUOT,
            HostExhausted => libc::ENOMEM,
            Revoked => libc::EKEYREVOKED,
            AlreadyAdopted | NameTaken | AlreadyPublished => libc::EEXIST,
            MappingChanged => libc::EAGAIN,
            Topology | DmaMask | NoIova | DmaMap => libc::EHOSTUNREACH,
            NotFound => libc::ENOENT,
        }
    }
}
