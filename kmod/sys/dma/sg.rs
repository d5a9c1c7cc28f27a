// SPDX-License-Identifier: GPL-2.0

//! What a NIC's driver is given: a scatter-gather table of addresses, and the mappings that keep
//! them valid. The `kernel` crate's tables are always made of pages.

use super::{bus::BusAddresses, cut::Cuttable, direct::DirectMapping, iova::IovaMapping};
use crate::{
    counters::{self, Counted},
    extent::{Extent, Position},
    few::Few,
    range,
    refusal::Outcome,
    sys::{
        memory::{frames::Frames, view::KernelView},
        shim, task,
    },
};
use kernel::{bindings, error::to_result, prelude::*};

/// An entry's length has 32 bits. A power of two keeps the entries of a long extent aligned.
const LONGEST_ENTRY: u64 = 1 << 31;

/// The mapping of one stretch of an MR or a dma-buf.
pub(crate) enum Piece {
    Direct(DirectMapping),
    Iova(IovaMapping),
    Cuttable(Cuttable),
    Bus(BusAddresses),
    /// These offsets of a view, for a software NIC, which copies with the CPU.
    Kernel(KernelView, Extent),
    Ended,
}

impl Piece {
    fn is_writable(&self) -> bool {
        match self {
            Self::Direct(mapping) => mapping.frames.is_writable(),
            Self::Iova(mapping) => mapping.is_writable(),
            Self::Cuttable(mapping) => mapping.writable,
            Self::Bus(addresses) => addresses.frames.is_writable(),
            Self::Kernel(view, _) => view.frames.is_writable(),
            Self::Ended => false,
        }
    }

    /// Visits each contiguous run of its addresses. A table does not tell their kinds apart.
    fn for_each_run(&self, mut visit: impl FnMut(Extent)) {
        fn untyped<P: Position>(run: Extent<P>) -> Option<Extent> {
            run.moved_to(run.start().get())
        }
        let mut visit = |run: Option<Extent>| run.into_iter().for_each(&mut visit);
        match self {
            Self::Direct(mapping) => mapping
                .addresses()
                .iter()
                .for_each(|run| visit(untyped(*run))),
            Self::Iova(mapping) => visit(mapping.addresses().and_then(untyped)),
            Self::Cuttable(mapping) => visit(mapping.addresses.and_then(untyped)),
            Self::Bus(addresses) => addresses
                .runs()
                .for_each(|run| visit(run.and_then(untyped))),
            Self::Kernel(view, offsets) => view.for_each(*offsets, |run| visit(untyped(run))),
            Self::Ended => {}
        }
    }
}

/// Keeps the addresses of a table valid. Once it is dropped, an IOMMU blocks them.
pub(in crate::sys) struct Mappings {
    pieces: Few<Piece>,
    counted: Option<Counted>,
}

impl Mappings {
    /// As dropping it, but a run of I/O addresses stays reserved until then. A NIC that has not quite
    /// stopped so reaches nothing that is mapped next. It allocates nothing.
    pub(in crate::sys) fn end(&mut self) {
        for piece in self.pieces.iter_mut() {
            match piece {
                Piece::Iova(mapping) => mapping.unlink(),
                _ => *piece = Piece::Ended,
            }
        }
        self.counted = None;
    }
}

/// # Invariants
///
/// The table came from `sg_alloc_table`, or is all zeros.
pub(in crate::sys) struct SgTable(bindings::sg_table);

// SAFETY: Any thread may free it.
unsafe impl Send for SgTable {}
// SAFETY: Rust never reads the entries once they are made.
unsafe impl Sync for SgTable {}

impl SgTable {
    pub(in crate::sys) fn empty() -> Self {
        Self(pin_init::zeroed())
    }

    fn new(entries: usize) -> Result<Self> {
        let mut raw: bindings::sg_table = pin_init::zeroed();
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_NOWARN;
        // SAFETY: `raw` is writable, and is left empty on failure.
        to_result(unsafe { bindings::sg_alloc_table(&mut raw, entries.try_into()?, flags) })?;
        Ok(Self(raw))
    }

    /// Gives the first entries these addresses, and returns how many that took.
    fn fill(&mut self, for_each_run: impl FnOnce(&mut dyn FnMut(Extent))) -> u32 {
        let (mut next, mut count) = (self.0.sgl, 0u32);
        for_each_run(&mut |run| {
            for entry in run.cut_at_multiples(LONGEST_ENTRY) {
                if !next.is_null() {
                    let (start, length) = (entry.start(), entry.length() as u32);
                    // SAFETY: `next` walks the table's entries, and is null after the last.
                    next = unsafe { shim::shim_sg_fill(next, start, length) };
                    count = count.saturating_add(1);
                }
            }
        });
        count
    }

    /// A copy of the head, valid while `self` lives. Its user may edit the entries.
    pub(in crate::sys) fn head(&self) -> bindings::sg_table {
        self.0
    }
}

impl Drop for SgTable {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::sg_free_table(&mut self.0) };
    }
}

/// # Invariants
///
/// `table` lists the addresses of `mappings`, and no others.
pub(crate) struct Mapped {
    pub(in crate::sys) table: SgTable,
    pub(in crate::sys) mappings: Mappings,
}

impl Mapped {
    /// The last check before a driver that may write gets the table.
    pub(in crate::sys) fn allowing(self, writing: bool) -> Result<Self> {
        if writing && !self.mappings.pieces.iter().all(Piece::is_writable) {
            return Err(EACCES);
        }
        Ok(self)
    }

    /// Visits each contiguous run of its addresses, in order.
    pub(crate) fn for_each_run(&self, mut visit: impl FnMut(Extent)) {
        let pieces = self.mappings.pieces.iter();
        pieces.for_each(|piece| piece.for_each_run(&mut visit));
    }

    /// Has the table list the pages at `offsets` too, which are those that it has addresses for. An
    /// importer can map pages by itself, so they must be pinned.
    pub(in crate::sys) fn list_pages(&mut self, frames: &Frames, offsets: Extent) -> Result {
        if !frames.is_ram() || !frames.is_writable() {
            return Err(EINVAL);
        }
        let extents = || frames.extents().slice(offsets);
        let cut = |unit| extents().flat_map(move |extent| extent.cut_at_multiples(unit));
        // Each address needs an entry, and each entry a page.
        let units = [LONGEST_ENTRY, range::PAGE_SIZE].into_iter();
        let mut counts = units.map(|unit| (unit, cut(unit).count()));
        let enough = counts.find(|(_, count)| *count >= self.table.0.nents as usize);
        let (unit, count) = enough.ok_or(EINVAL)?;

        let mut table = SgTable::new(count)?;
        table.0.nents = table.fill(|visit| self.for_each_run(visit));
        let mut next = table.0.sgl;
        for pages in cut(unit) {
            let (start, length) = (pages.start().get(), pages.length() as u32);
            // SAFETY: The table has an entry for each of these, and RAM has pages.
            next = unsafe { shim::shim_sg_set_pages(next, start, length) };
        }
        self.table = table;
        Ok(())
    }

    pub(crate) fn new(pieces: Few<Piece>) -> Outcome<Self> {
        let for_each_run = |visit: &mut dyn FnMut(Extent)| {
            pieces
                .iter()
                .for_each(|piece| piece.for_each_run(&mut *visit));
        };
        let (mut runs, mut entries) = (0usize, 0usize);
        for_each_run(&mut |run| {
            runs = runs.saturating_add(1);
            entries = entries.saturating_add(run.cut_at_multiples(LONGEST_ENTRY).count());
        });
        range::check_extent_count(runs)?;
        task::pause_point()?;

        let mut table = SgTable::new(entries)?;
        table.fill(for_each_run);
        Ok(Self {
            table,
            mappings: Mappings {
                pieces,
                counted: Some(counters::MAPPINGS.hold(counters::One)),
            },
        })
    }
}
