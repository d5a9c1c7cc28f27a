// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns a refusal into a sentence.

use std::fmt;

use crate::{Bytes, Cause, Reason, Rights, sys};

/// A cause and the two numbers that go with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Why the module refused.
    pub cause: Cause,
    /// The first number, usually what was asked for.
    pub asked: u64,
    /// The second number, usually the limit that was hit.
    pub limit: u64,
}

impl Refusal {
    /// A refusal with these numbers.
    pub fn new(cause: Cause, asked: u64, limit: u64) -> Self {
        Self {
            cause,
            asked,
            limit,
        }
    }

    pub(crate) fn from_raw(code: u32, asked: u64, limit: u64) -> Option<Self> {
        (code != sys::PEERMEM_REFUSAL_NONE).then(|| Self::new(Cause::from_raw(code), asked, limit))
    }

    pub(crate) fn from_header(header: &sys::peermem_header) -> Option<Self> {
        Self::from_raw(header.out_refusal, header.out_asked, header.out_limit)
    }

    /// What went wrong, with the numbers.
    pub fn describe(&self) -> String {
        use Cause::*;
        let Self { asked, limit, .. } = *self;
        let (size, room) = (Bytes(asked), Bytes(limit));
        let rights = |bits| Rights::from_bits_retain(bits as u32);
        match self.cause {
            StructTooShort => format!("the argument has {asked} bytes and needs at least {limit}"),
            StructTooLong => {
                format!("the argument uses {asked} bytes and the module knows {limit}")
            }
            UnknownFlags => format!("the flags are {asked:#x} and the module knows {limit:#x}"),
            UnknownValue => format!("the module does not accept the value {asked} ({asked:#x})"),
            BadPointer => format!("the pointer {asked:#x} is bad"),
            ZeroLength => "the length is zero".into(),
            Overflow => format!("{asked:#x} bytes from {limit:#x} wrap around"),
            Unaligned => {
                format!("{asked} ({asked:#x}) is not a multiple of the page size, {limit}")
            }
            NoCapability => format!("it needs {}", capability_name(asked)),
            Lockdown => "kernel lockdown forbids direct access to PCI devices".into(),
            NoDevice => "there is no such PCI device".into(),
            NoBar => format!("the device has no BAR {asked}, or that BAR has no address"),
            IoBar => format!("BAR {asked} decodes I/O ports, not memory"),
            UnmappableBar => format!("the BAR, of {size}, is not made of whole pages of {room}"),
            PastBar => format!("the range ends at {size} and the BAR holds {room}"),
            Msix => format!("offsets {asked:#x} to {limit:#x} of the BAR hold MSI-X structures"),
            BarClaimed => {
                format!("a driver has claimed BAR {asked}, which CONFIG_IO_STRICT_DEVMEM protects")
            }
            BarExclusive => format!("a driver has claimed BAR {asked} exclusively"),
            DeviceOff => "the device has memory decoding off, is asleep or has failed".into(),
            BarMoved => format!("BAR {asked} has moved since the region was made"),
            NotPrefetchable => {
                format!("BAR {asked} is not prefetchable, so it cannot be write-combined")
            }
            CacheConflict => "other mappings hold the range in conflicting cache modes".into(),
            AddressIsRam => format!("physical address {asked:#x} is RAM"),
            AddressUnowned => format!("no BAR contains physical address {asked:#x}"),
            NoCma => "the kernel has no CMA area".into(),
            CmaExhausted => {
                format!("the CMA area has no free run of {size}; {room} is free in all")
            }
            CmaQuota => format!("{size} is more than the {room} left of this user's CMA quota"),
            HostQuota => format!("{size} is more than the {room} left of this user's host quota"),
            HostExhausted => format!("only {room} of {size} could be allocated"),
            TooManyRegions => format!("this user would have {asked} regions; the limit is {limit}"),
            TooManyRanges => format!("there are {asked} ranges; the limit is {limit}"),
            TooManyExtents => {
                format!("the memory has {asked} pieces or more; the limit is {limit}")
            }
            NoRight => format!(
                "it needs {} and the handle has {}",
                rights(asked),
                rights(limit)
            ),
            Revoked => {
                format!(
                    "the memory was revoked because {}",
                    Reason::from_raw(asked as u32).describe()
                )
            }
            Pinned => format!("dma-bufs exported as pinned are still open: {asked}"),
            ExportReadOnly => {
                "a read-only region cannot be a dma-buf: NICs map those writable".into()
            }
            Adopted => "an adopted range cannot be mapped again, exported or published".into(),
            PinnedBar => "a BAR can vanish, so it cannot be pinned".into(),
            Unmapped => format!("nothing is mapped at {asked:#x}"),
            HostMemory => format!("{asked:#x} is ordinary memory"),
            OwnMapping => format!("{asked:#x} maps a peermem region"),
            PrivateMapping => format!("the mapping at {asked:#x} is private"),
            Unreadable => format!("the mapping at {asked:#x} is not readable"),
            ReadOnly => format!("write access was asked for, and {asked:#x} is read-only"),
            SpecialMapping => {
                format!("the owner of {asked:#x} tracks writes to it, or encrypts it")
            }
            NoPage => format!("the driver could not supply a page at {asked:#x}"),
            MixedMemory => format!("another BAR or kind of memory starts at {asked:#x}"),
            AdoptBarsOff => format!("{asked:#x} maps a BAR, and adopt_bars is off"),
            AdoptRamOff => format!("{asked:#x} maps a driver's buffer, and adopt_ram is off"),
            AlreadyAdopted => format!("it overlaps the adopted range with id {asked}"),
            MappingChanged => format!("the mapping at {asked:#x} kept changing"),
            PinFailed => format!("the ordinary pages at {asked:#x} could not be pinned"),
            Topology => {
                "the kernel allows no peer-to-peer DMA between the NIC and the device".into()
            }
            DmaMask => format!("the memory needs {asked} address bits and the NIC has {limit}"),
            NoIova => {
                format!("the IOMMU has no free run of {size} under the NIC's mask {limit:#x}")
            }
            DmaMap => format!("{size} could not be mapped for the NIC without a bounce buffer"),
            ImporterNotRevocable => "the NIC's driver cannot give a dma-buf back".into(),
            ImporterNoP2p => "the NIC's driver cannot import a dma-buf of device memory".into(),
            BadName if asked == 0 => "the name is empty or has a bad first character".into(),
            BadName => format!("a name cannot have the byte at offset {asked}"),
            NameTaken => format!("the region with id {asked} has that name"),
            AlreadyPublished => format!("the region with id {asked} has a name already"),
            NotFound if asked == 0 => "there is no such region".into(),
            NotFound => format!("there is no region with id {asked}"),
            OrphanMapping => format!("the device behind the mapping at {asked:#x} is gone"),
            Unknown(code) => format!("the module gave refusal {code} with {asked} and {limit}"),
        }
    }

    /// What to do about it, where there is something to do.
    pub fn remedy(&self) -> Option<&'static str> {
        use Cause::*;
        Some(match self.cause {
            StructTooLong | UnknownFlags => "update the module",
            Unaligned => "ask for whole pages: a grant is never widened",
            NoCapability => "run as root, or have root publish the region with `peermem create`",
            Lockdown => "register the mapping that the device's own driver offers",
            NoDevice | NoBar | IoBar | UnmappableBar | PastBar | AddressUnowned => {
                "`peermem devices` lists the usable BARs"
            }
            Msix => "leave those pages out",
            BarClaimed => {
                "register that driver's own mapping, unbind it, or set the module parameter claimed_bars"
            }
            BarExclusive => "register that driver's own mapping, or unbind it",
            DeviceOff => "enable the device, or let peermem take it",
            BarMoved => "make the region again",
            NotPrefetchable => "ask for an uncached mapping",
            CacheConflict => "unmap them, or ask for a range that has one mode",
            AddressIsRam => "map it through its driver and adopt that mapping",
            NoCma => "boot with cma=SIZE, or ask for host memory",
            CmaExhausted => "free some, or boot with a larger cma=",
            CmaQuota => "raise the module parameter cma_quota_mib",
            HostQuota => "raise the module parameter host_quota_mib",
            TooManyRegions => "close some, or raise the module parameter max_regions",
            TooManyRanges | TooManyExtents | NoIova => "split it into smaller parts",
            Pinned => "deregister their MRs and close them first",
            ExportReadOnly | ImporterNoP2p | PinnedBar => "use the peer route",
            Adopted => "make a region of the memory instead",
            HostMemory | OwnMapping => "register it as it is",
            PrivateMapping => "map it with MAP_SHARED",
            Unreadable => "map it with PROT_READ",
            ReadOnly => "leave out write, atomic and window-bind access",
            MixedMemory => "adopt each part by itself",
            AdoptBarsOff | AdoptRamOff => "adopt the range first, or turn that module parameter on",
            OrphanMapping => "map the device again",
            MappingChanged => "try again",
            Topology => "put both under one PCIe switch; `peermem doctor` shows the path",
            DmaMask | DmaMap => "turn the IOMMU on, in a translating mode",
            ImporterNotRevocable => "export a CMA or host region as pinned, or use the peer route",
            BadName => {
                "use 1 to 63 letters, digits, '_', '.' and '-', starting with a letter or digit"
            }
            NameTaken => "remove it with `peermem remove`, or choose another name",
            NotFound => "`peermem list` shows the regions",
            Unknown(_) => "update the library",
            _ => return None,
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())?;
        self.remedy()
            .map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

fn capability_name(number: u64) -> String {
    match number {
        17 => "CAP_SYS_RAWIO".into(),
        21 => "CAP_SYS_ADMIN".into(),
        _ => format!("capability {number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header's comment on each refusal starts with its errno.
    #[test]
    fn every_refusal_in_the_header_has_its_name_errno_and_a_sentence() {
        let header = include_str!("../../../uapi/linux/peermem.h");
        let lines: Vec<_> = header.lines().map(str::trim).collect();
        let mut sentences = std::collections::HashSet::new();
        for pair in lines.windows(2) {
            let Some(entry) = pair[1].strip_prefix("PEERMEM_REFUSAL_") else {
                continue;
            };
            let (name, code) = entry.trim_end_matches(',').split_once(" = ").unwrap();
            let Some(refusal) = Refusal::from_raw(code.parse().unwrap(), 3, 1) else {
                continue;
            };
            assert_eq!(refusal.cause.name(), name.to_lowercase().replace('_', "-"));
            let errno = nix::errno::Errno::from_raw(refusal.cause.errno());
            assert!(pair[0].starts_with(&format!("/* {errno:?}")), "{name}");
            assert!(sentences.insert(refusal.describe()), "{name}");
        }
        assert!(sentences.len() >= sys::PEERMEM_REFUSAL_NOT_FOUND as usize);
    }

    #[test]
    fn a_sentence_gives_the_numbers_and_the_remedy() {
        assert_eq!(
            Refusal::new(Cause::PastBar, (256 << 20) + 4096, 256 << 20).to_string(),
            "the range ends at 262148 KiB and the BAR holds 256 MiB; \
             `peermem devices` lists the usable BARs"
        );
    }
}
