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
    /// A region of host pages.
    Pages,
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
    /// A plain loop of 8-byte accesses, which are the widest that registers allow.
    Words,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Apply,
    List,
    Show,
    Doctor,
    Remove,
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
    /// The same in CMA.
    CmaRegions,
    /// Making dma-buf MRs on one page of a BAR, and then ending them all.
    Imports,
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
    /// A region that the crate has registered before.
    ByLibrary(Kind, usize),
    RegisterAdoptedOnce(usize),
    RegisterAmong {
        regions: usize,
    },
    DmaBuf(Exporter, usize),
    /// One page of a BAR region of this size.
    Slice(Route, usize),
    /// One page, with or without `peermem run`. Without it, a region takes the library.
    Preload(Kind, bool),
    Stop(Kind, usize),
    /// Writing or reading 1 MiB of a BAR.
    Copy(Copier, Verb, CacheMode),
    Create(Kind, usize),
    CreateInHeap(usize),
    CreateMemfd(usize),
    Handle(Verb, usize),
    Memfd(Verb, usize),
    /// Saving 64 MiB to a disk.
    Record(Kind),
    /// The cost for each of this many published regions.
    Command(Command, usize),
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
            Self::Pages => "pages",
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
            Self::CmaRegions => "cma-regions",
            Self::Imports => "imports",
            Self::Ranges => "ranges",
            Self::Extents => "extents",
            Self::RevokedMrs => "revoked-mrs",
            Self::AdoptedMib => "adopted-mib",
            Self::HostMib => "host-mib",
        })
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Apply => "apply",
            Self::List => "list",
            Self::Show => "show",
            Self::Doctor => "doctor",
            Self::Remove => "remove",
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Register(kind, size) => write!(f, "register-{kind}-{}", Size(size)),
            Self::ByLibrary(kind, size) => write!(f, "library-{kind}-{}", Size(size)),
            Self::RegisterAdoptedOnce(size) => write!(f, "register-adopted-once-{}", Size(size)),
            Self::RegisterAmong { regions } => write!(f, "register-among-{regions}"),
            Self::Create(kind, size) => write!(f, "create-{kind}-{}", Size(size)),
            Self::CreateInHeap(size) => write!(f, "create-heap-{}", Size(size)),
            Self::DmaBuf(exporter, size) => write!(f, "dmabuf-{exporter}-{}", Size(size)),
            Self::CreateMemfd(size) => write!(f, "create-memfd-{}", Size(size)),
            Self::Handle(verb, size) => write!(f, "handle-{verb}-{}", Size(size)),
            Self::Memfd(verb, size) => write!(f, "memfd-{verb}-{}", Size(size)),
            Self::Record(kind) => write!(f, "record-{kind}"),
            Self::Command(command, regions) => write!(f, "{command}-among-{regions}"),
            Self::Slice(Route::Peer, size) => write!(f, "slice-4K-of-{}", Size(size)),
            Self::Slice(_, size) => write!(f, "slice-4K-of-{}-dmabuf", Size(size)),
            Self::Preload(kind, true) => write!(f, "preload-{kind}"),
            Self::Preload(kind, false) => write!(f, "no-preload-{kind}"),
            Self::Stop(kind, size) => write!(f, "stop-{kind}-{}", Size(size)),
            Self::Copy(Copier::Library, verb, cache) => write!(f, "copy-{verb}-{cache}"),
            Self::Copy(Copier::Memcpy, verb, cache) => write!(f, "memcpy-{verb}-{cache}"),
            Self::Copy(Copier::Words, verb, cache) => write!(f, "loop-{verb}-{cache}"),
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
