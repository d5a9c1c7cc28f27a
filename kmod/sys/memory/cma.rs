// SPDX-License-Identifier: GPL-2.0

//! Runs of CMA.
//!
//! Few kernels export the allocator, and none its areas for each NUMA node. The DMA API reaches both,
//! but falls back to another area or to ordinary pages without a word, so each result is checked.

use super::{
    frames::{Frames, Nature},
    numa::NumaNode,
    pages, reserved,
};
use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    range::{self, ExtentList, PAGE_SHIFT, PAGE_SIZE},
    refusal::Outcome,
    sys::{
        arch::{self, HUGE_PAGE_ORDER, HUGE_PAGE_SIZE},
        compat,
        dma::requester::Requester,
        shim, task,
    },
};
use core::ptr::{self, NonNull};
use kernel::{
    bindings,
    prelude::*,
    str::CStrExt,
    sync::atomic::{Atomic, Relaxed},
};

const DIRECTION: bindings::dma_data_direction = bindings::dma_data_direction::DMA_BIDIRECTIONAL;

/// Where a run comes from.
///
/// # Invariants
///
/// `raw` is null or a CMA area, and those are never freed.
#[derive(Clone, Copy)]
pub(crate) struct CmaArea {
    /// Null leaves the choice to the DMA API.
    raw: *mut bindings::cma,
    node: Option<NumaNode>,
}

impl CmaArea {
    const ANY: Self = Self {
        raw: ptr::null_mut(),
        node: None,
    };

    fn of(raw: NonNull<bindings::cma>) -> Self {
        let raw = raw.as_ptr();
        Self { raw, ..Self::ANY }
    }

    pub(crate) fn by_default() -> Option<Self> {
        if compat::HAS_CMA_ALLOC {
            // SAFETY: No requirements.
            return NonNull::new(unsafe { shim::shim_default_cma() }).map(Self::of);
        }
        // Only an allocation can tell. An area that has served once is known to exist.
        static SEEN: Atomic<bool> = Atomic::new(false);
        if compat::HAS_CMA && !SEEN.load(Relaxed) && Self::ANY.allocate(PAGE_SIZE, 0).is_ok() {
            SEEN.store(true, Relaxed);
        }
        SEEN.load(Relaxed).then_some(Self::ANY)
    }

    /// The node's own area, or else the default one, which may be on another node.
    pub(crate) fn near(node: NumaNode) -> Self {
        let node = Some(node);
        Self { node, ..Self::ANY }
    }

    pub(crate) fn named(wanted: &CStr) -> Option<Self> {
        let listed = (0..u32::MAX).map_while(|index| {
            let mut name = ptr::null();
            // SAFETY: With an area comes its name, which lasts as long.
            unsafe {
                let area = NonNull::new(shim::shim_cma_by_index(index, &mut name))?;
                Some((CStr::from_char_ptr(name) == wanted).then_some(area))
            }
        });
        let pool = || reserved::find(|it| it.name == wanted)?.area;
        listed.flatten().next().or_else(pool).map(Self::of)
    }

    /// CMA bytes that nothing occupies, in all areas.
    pub(crate) fn free_bytes() -> u64 {
        // SAFETY: No requirements.
        unsafe { shim::shim_free_cma_pages() }.saturating_mul(PAGE_SIZE)
    }

    fn is_direct(self) -> bool {
        compat::HAS_CMA_ALLOC && !self.raw.is_null()
    }

    /// How much of the area [`Self::allocate`] takes.
    pub(crate) fn footprint(self, length: u64, alignment: u64) -> u64 {
        if self.is_direct() {
            return length;
        }
        // The DMA API takes no single page from CMA.
        let length = length.max(PAGE_SIZE << 1);
        length.saturating_add(alignment.saturating_sub(dma_api_alignment(length)))
    }

    /// As [`Self::footprint`], with the gap that the run can leave before the next of its kind.
    pub(crate) fn spoils(self, length: u64, alignment: u64) -> u64 {
        let natural = match self.is_direct() {
            true if length < HUGE_PAGE_SIZE => PAGE_SIZE,
            true => HUGE_PAGE_SIZE,
            false => dma_api_alignment(length),
        };
        let taken = self.footprint(length, alignment);
        let rounded = taken.checked_next_multiple_of(natural.max(alignment));
        rounded.unwrap_or(u64::MAX)
    }

    /// Allocates zeroed pages from a multiple of `alignment`, which is zero or a power of two.
    /// `ENOSPC` if there is no such run.
    pub(crate) fn allocate(self, length: u64, alignment: u64) -> Outcome<Frames> {
        let (alignment, taken) = (alignment.max(PAGE_SIZE), self.footprint(length, alignment));
        let run = match self.is_direct() {
            true => Run::direct(self, taken, alignment),
            false => Run::by_dma_api(self, taken)?,
        };
        let Some(run) = run else {
            task::pause_point()?;
            return Err(ENOSPC.into());
        };
        let whole = range::bytes(pages::physical(run.first.as_ptr()), taken)?;
        let start = whole.start().get().checked_next_multiple_of(alignment);
        let extent = start
            .and_then(|start| Extent::new(PhysAddr::new(start), length))
            .filter(|extent| whole.contains(*extent))
            .ok_or(ENOSPC)?;
        // The DMA API does this itself.
        if self.is_direct() {
            for part in extent.cut_at_multiples(HUGE_PAGE_SIZE) {
                task::pause_point()?;
                let pages = (part.length() >> PAGE_SHIFT) as u32;
                // SAFETY: These pages lie in the run, which is ours and in the direct map.
                unsafe { shim::shim_clear_pages(part.start().get(), pages) };
            }
        }
        let mut extents = ExtentList::new();
        extents.push(extent.start(), extent.length())?;
        // SAFETY: The extent lies in the run, which nothing else uses.
        Ok(unsafe { Frames::owned_by(run, extents, Nature::OWN_RAM) }?)
    }
}

/// The DMA API aligns a run only to its size, up to a limit.
fn dma_api_alignment(length: u64) -> u64 {
    // SAFETY: The static is constant.
    let limit = PAGE_SIZE << unsafe { shim::shim_cma_alignment };
    length.min(limit).next_power_of_two()
}

enum Origin {
    Direct(*mut bindings::cma),
    DmaApi(Requester, bindings::dma_addr_t),
}

/// # Invariants
///
/// `bytes` bytes from `first` came from `origin`. A reference on one of them would make `cma_release`
/// leak the whole run, so whoever lends the pages first waits for those to go.
struct Run {
    origin: Origin,
    first: NonNull<bindings::page>,
    bytes: u64,
}

// SAFETY: Any thread may release the run.
unsafe impl Send for Run {}
// SAFETY: It has no methods.
unsafe impl Sync for Run {}

impl Run {
    /// A long run is aligned so that a NIC's large pages fit.
    fn direct(area: CmaArea, bytes: u64, alignment: u64) -> Option<Self> {
        let least = match bytes < HUGE_PAGE_SIZE {
            true => 0,
            false => HUGE_PAGE_ORDER,
        };
        let order = (alignment >> PAGE_SHIFT).checked_ilog2()?.max(least);
        // SAFETY: The area is valid.
        let first = unsafe { shim::shim_cma_alloc(area.raw, bytes >> PAGE_SHIFT, order) };
        Some(Self {
            origin: Origin::Direct(area.raw),
            first: NonNull::new(first)?,
            bytes,
        })
    }

    /// `bytes` is at least two pages.
    fn by_dma_api(area: CmaArea, bytes: u64) -> Result<Option<Self>> {
        let (requester, mut address) = (Requester::new()?, 0);
        let (device, size) = (requester.as_raw(), (bytes & !(PAGE_SIZE - 1)) as usize);
        // SAFETY: The device is ours alone, the area is null or valid, and the static is constant.
        let first = unsafe {
            shim::shim_set_cma_area(device, area.raw);
            if let Some(node) = area.node {
                shim::shim_set_dev_node(device, node.number());
            }
            let flags = bindings::GFP_KERNEL | bindings::__GFP_NOWARN | shim::shim_gfp_noretry;
            bindings::dma_alloc_pages(device, size, &mut address, DIRECTION, flags)
        };
        let run = NonNull::new(first).map(|first| Self {
            origin: Origin::DmaApi(requester, address),
            first,
            bytes: size as u64,
        });
        Ok(run.filter(Self::is_plain_cma))
    }

    fn is_plain_cma(&self) -> bool {
        // SAFETY: The run has at least two pages, and is in the direct map.
        unsafe {
            let mapped = shim::shim_phys_to_virt(shim::shim_page_to_phys(self.first.as_ptr()));
            // CMA counts a reference on each page, the page allocator only on the first. In a
            // confidential guest the DMA API decrypts the pages, unlike our mappings of them.
            shim::shim_page_references(self.first.as_ptr(), 1) != 0
                && arch::is_still_encrypted(mapped)
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (first, bytes) = (self.first.as_ptr(), self.bytes);
        // SAFETY: By the invariant.
        unsafe {
            match &self.origin {
                Origin::Direct(area) => shim::shim_cma_release(*area, first, bytes >> PAGE_SHIFT),
                Origin::DmaApi(requester, address) => {
                    let (device, size) = (requester.as_raw(), bytes as usize);
                    bindings::dma_free_pages(device, size, first, *address, DIRECTION)
                }
            }
        }
    }
}
