// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names what can be measured.

use peermem::{CacheMode, Route};
use std::fmt;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
pub const PAGE: usize = 4 * KIB;
pub const HUGE_PAGE: usize = 2 * MIB;

/// A kind of memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Anonymous memory in 4 KiB pages.
    Host,
    /// Anonymous memory in transparent huge pages.
    Huge,
    Cma,
    Bar,
    /// A BAR that sysfs has mapped, and that each registration adopts.
    Adopted,
}

/// Who makes a dma-buf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exporter {
    Region(Kind),
    Vfio,
    /// The CMA heap.
    Heap,
    /// On huge pages.
    Udmabuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copier {
    Library,
    Memcpy,
}

/// What happens to the memory under test. The other side is always a host MR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
    Send,
    Receive,
}

/// Something whose cost must grow no faster than its amount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Making regions, and then releasing them all.
    Regions,
    /// Making and releasing a region of scattered ranges of a BAR.
    Ranges,
    /// Registering and deregistering scattered extents as one MR.
    Extents,
    /// Revoking a region with many MRs.
    RevokedMrs,
    /// Registering and deregistering MiB of a BAR that sysfs has mapped.
    AdoptedMib,
    /// Making and releasing a region of MiB of host pages.
    HostMib,
}

/// One measurement. A `usize` is a size in bytes unless it has a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Register(Kind, usize),
    /// Host memory, on a kernel without the patches and the module.
    RegisterOnStock(usize),
    RegisterByLibrary(usize),
    RegisterAdoptedOnce(usize),
    RegisterAmong {
        regions: usize,
    },
    DmaBuf(Exporter, usize),
    DmaBufInIommu(Exporter, usize),
    PeerInIommu(Kind, usize),
    /// One page of a BAR region of this size, in the IOMMU.
    Slice(Route, usize),
    /// One page, with or without `peermem run`. Without it, a region takes the library.
    Preload(Kind, bool),
    Stop(Kind, usize),
    /// Writing or reading 1 MiB of a BAR.
    Copy(Copier, Verb, CacheMode),
    Create(Kind, usize),
    CreateInHeap(usize),
    CacheHit,
    /// A lookup in revoked memory, in a cache that is full of other entries.
    CacheRefusal {
        entries: usize,
    },
    LibfabricHit,
    /// The same, with or without `peermem run`.
    PreloadLibfabricHit(bool),
    Window,
    Transfer(Verb, Kind),
    /// A transfer on a host MR, and a copy between that and the memory.
    TransferAndCopy(Verb, Kind),
    Revoke(Kind, usize),
    /// The cost for each unit of this amount.
    Scale(Work, usize),
    TouchCma(usize),
    TouchHeap(usize),
    KernelMemory(usize),
    Misplaced,
    /// Not measured: a limit in bytes.
    Limit(usize),
    /// Not measured: how many mappings [`Case::Misplaced`] tries.
    Placements,
}

/// Prints as `4K` or `256M`.
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            size @ GIB.. => write!(f, "{}G", size / GIB),
            size @ MIB.. => write!(f, "{}M", size / MIB),
            size => write!(f, "{}K", size / KIB),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Huge => "huge",
            Self::Cma => "cma",
            Self::Bar => "bar",
            Self::Adopted => "adopted",
        })
    }
}

impl fmt::Display for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Region(kind) => kind.fmt(f),
            Self::Vfio => f.write_str("vfio"),
            Self::Heap => f.write_str("heap"),
            Self::Udmabuf => f.write_str("udmabuf"),
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Send => "send",
            Self::Receive => "receive",
        })
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Regions => "regions",
            Self::Ranges => "ranges",
            Self::Extents => "extents",
            Self::RevokedMrs => "revoked-mrs",
            Self::AdoptedMib => "adopted-mib",
            Self::HostMib => "host-mib",
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Register(kind, size) => write!(f, "register-{kind}-{}", Size(size)),
            Self::RegisterOnStock(size) => write!(f, "stock-host-{}", Size(size)),
            Self::RegisterByLibrary(size) => write!(f, "register-library-{}", Size(size)),
            Self::RegisterAdoptedOnce(size) => write!(f, "register-adopted-once-{}", Size(size)),
            Self::RegisterAmong { regions } => write!(f, "register-among-{regions}"),
            Self::Create(kind, size) => write!(f, "create-{kind}-{}", Size(size)),
            Self::CreateInHeap(size) => write!(f, "create-heap-{}", Size(size)),
            Self::DmaBuf(exporter, size) => write!(f, "dmabuf-{exporter}-{}", Size(size)),
            Self::DmaBufInIommu(exporter, size) => {
                write!(f, "iommu-dmabuf-{exporter}-{}", Size(size))
            }
            Self::PeerInIommu(kind, size) => write!(f, "iommu-peer-{kind}-{}", Size(size)),
            Self::Slice(Route::Peer, size) => write!(f, "slice-4K-of-{}", Size(size)),
            Self::Slice(_, size) => write!(f, "slice-4K-of-{}-dmabuf", Size(size)),
            Self::Preload(kind, true) => write!(f, "preload-{kind}"),
            Self::Preload(kind, false) => write!(f, "no-preload-{kind}"),
            Self::Stop(kind, size) => write!(f, "stop-{kind}-{}", Size(size)),
            Self::Copy(Copier::Library, verb, cache) => write!(f, "copy-{verb}-{cache}"),
            Self::Copy(Copier::Memcpy, verb, cache) => write!(f, "memcpy-{verb}-{cache}"),
            Self::CacheHit => write!(f, "cache-hit"),
            Self::CacheRefusal { entries } => write!(f, "cache-refusal-{entries}"),
            Self::LibfabricHit => write!(f, "libfabric-hit"),
            Self::PreloadLibfabricHit(true) => write!(f, "preload-libfabric-hit"),
            Self::PreloadLibfabricHit(false) => write!(f, "no-preload-libfabric-hit"),
            Self::Window => write!(f, "window"),
            Self::Transfer(verb, kind) => write!(f, "{verb}-{kind}"),
            Self::TransferAndCopy(verb, kind) => write!(f, "{verb}-host-copy-{kind}"),
            Self::Revoke(kind, size) => write!(f, "revoke-{kind}-{}", Size(size)),
            Self::Scale(work, amount) => write!(f, "scale-{work}-{amount}"),
            Self::TouchCma(size) => write!(f, "touch-cma-{}", Size(size)),
            Self::TouchHeap(size) => write!(f, "touch-heap-{}", Size(size)),
            Self::KernelMemory(size) => write!(f, "mr-bytes-{}", Size(size)),
            Self::Misplaced => write!(f, "misplaced-mappings"),
            Self::Limit(size) => write!(f, "limit-{}", Size(size)),
            Self::Placements => write!(f, "all-mappings"),
        }
    }
}
