// SPDX-License-Identifier: GPL-2.0

//! Kernel addresses for frames: the direct map for cached RAM, `vmap` for other RAM, and `ioremap`
//! for the rest.

use super::{cache::Cache, frames::Frames, vmap::Vmap};
use crate::{
    address::{KernelAddr, PhysAddr},
    allocation::charged,
    extent::{Extent, Position},
    range::{self, ExtentList, PAGE_SHIFT},
    refusal::{self, Outcome, Refusal},
    sys::{arch, shim, task},
};
use core::ptr::NonNull;
use kernel::{
    bindings, new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLock},
};

/// A mapping, and the cache mode that was asked for. On x86 it also reserves the range's mode, which
/// user mappings of the range then follow.
///
/// # Invariants
///
/// The pointer came from `ioremap` and is still mapped.
struct IoMapping(NonNull<c_void>, Cache);

// SAFETY: Any thread may unmap it.
unsafe impl Send for IoMapping {}

impl IoMapping {
    /// `extent` is not RAM. Fails if memory is short, or if its cache mode is taken.
    fn new(extent: Extent<PhysAddr>, cache: Cache) -> Option<Self> {
        let remap = match cache {
            Cache::Uncached => shim::shim_ioremap,
            Cache::WriteCombined => shim::shim_ioremap_wc,
            Cache::WriteBack => shim::shim_ioremap_cache,
        };
        // SAFETY: The range is not RAM, and mapping touches nothing.
        let address = unsafe { remap(extent.start().get(), extent.length()) };
        Some(Self(NonNull::new(address)?, cache))
    }

    /// The mode obtained, which an earlier mapping of the range may have decided.
    fn cache(&self) -> Cache {
        // SAFETY: By the invariant.
        unsafe { arch::remapped_cache(self.0.as_ptr(), self.1) }
    }
}

/// Why `extent` could not be mapped. `ioremap` does not say, so this looks for two neighbouring
/// parts that other mappings hold in different cache modes, or a page that only another mode maps.
fn explain_failure(mut extent: Extent<PhysAddr>, cache: Cache) -> Refusal {
    loop {
        let half = (extent.length() >> PAGE_SHIFT >> 1) << PAGE_SHIFT;
        let Some(low) = Extent::new(extent.start(), half) else {
            let mut modes = [Cache::Uncached, Cache::WriteCombined, Cache::WriteBack].into_iter();
            let is_taken = IoMapping::new(extent, cache).is_none()
                && modes.any(|other| other != cache && IoMapping::new(extent, other).is_some());
            return match is_taken {
                true => refusal::CACHE_CONFLICT,
                false => ENOMEM.into(),
            };
        };
        let high = Extent::between(low.end(), extent.end()).unwrap_or(low);
        let mode = |part| IoMapping::new(part, cache).map(|mapping| mapping.cache());
        extent = match (mode(low), mode(high)) {
            (None, _) => low,
            (_, None) => high,
            (one, other) if one != other => return refusal::CACHE_CONFLICT,
            _ => return ENOMEM.into(),
        };
    }
}

impl Drop for IoMapping {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { shim::shim_iounmap(self.0.as_ptr()) };
    }
}

/// The start and the length of a range, and the cache mode that was asked for.
type Key = (PhysAddr, u64, Cache);

struct Entry {
    mapping: IoMapping,
    shares: usize,
}

/// All mappings that some view uses. Views of the same range share one, because each `ioremap`
/// compares itself with every other that overlaps it.
#[pin_data]
pub(crate) struct Remappings {
    #[pin]
    entries: SpinLock<RBTree<Key, Entry>>,
}

impl Remappings {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let remappings = pin_init!(Self {
            entries <- new_spinlock!(RBTree::new(), "peermem remappings"),
        });
        Arc::pin_init(remappings, GFP_KERNEL)
    }
}

/// Keeps one entry of [`Remappings`]. It may be dropped in an MMU notifier.
struct Share {
    table: Arc<Remappings>,
    key: Key,
    address: KernelAddr,
    cache: Cache,
}

impl Share {
    fn new(table: &Arc<Remappings>, extent: Extent<PhysAddr>, wanted: Cache) -> Outcome<Self> {
        let key = (extent.start(), extent.length(), wanted);
        let join = |entries: &mut RBTree<Key, Entry>| {
            let entry = entries.get_mut(&key)?;
            entry.shares = entry.shares.saturating_add(1);
            Some(Self {
                table: table.clone(),
                key,
                address: KernelAddr::new(entry.mapping.0.as_ptr() as u64),
                cache: entry.mapping.cache(),
            })
        };
        if let Some(share) = join(&mut table.entries.lock()) {
            return Ok(share);
        }
        let mapping =
            IoMapping::new(extent, wanted).ok_or_else(|| explain_failure(extent, wanted))?;
        let node = RBTreeNodeReservation::new(charged())?;
        // If someone else was faster, `mapping` is dropped after the lock.
        let mut entries = table.entries.lock();
        if entries.get(&key).is_none() {
            entries.insert(node.into_node(key, Entry { mapping, shares: 0 }));
        }
        join(&mut entries).ok_or(ENOMEM.into())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut entries = self.table.entries.lock();
        let Some(entry) = entries.get_mut(&self.key) else {
            return;
        };
        entry.shares = entry.shares.saturating_sub(1);
        let unused = (entry.shares == 0).then(|| entries.remove_node(&self.key));
        // Unmapping sleeps.
        drop(entries);
        drop(unused);
    }
}

struct Remapped {
    /// At the same offsets as the physical extents.
    addresses: ExtentList<KernelAddr>,
    cache: Cache,
    _shares: KVVec<Share>,
    _ram: Option<Vmap>,
}

/// # Invariants
///
/// `remapped` maps all of `frames`, or is `None` and they are RAM.
#[derive(Clone)]
pub(crate) struct KernelView {
    remapped: Option<Arc<Remapped>>,
    pub(in crate::sys) frames: Frames,
}

impl KernelView {
    /// `None` unless the direct map shows what a mapping of the frames in `cache` mode does.
    pub(crate) fn direct(frames: &Frames, cache: Cache) -> Option<Self> {
        (frames.is_ram() && cache.agrees_with_direct_map()).then(|| Self {
            remapped: None,
            frames: frames.clone(),
        })
    }

    fn of_uncached_ram(frames: &Frames, cache: Cache) -> Outcome<Self> {
        let all = range::bytes(0, frames.extents().length())?;
        let (mapping, mut addresses) = (Vmap::new(frames, all, false)?, ExtentList::new());
        addresses.push(
            KernelAddr::new(mapping.address.as_ptr() as u64),
            all.length(),
        )?;
        let remapped = Remapped {
            addresses,
            cache,
            _shares: KVVec::new(),
            _ram: Some(mapping),
        };
        Ok(Self {
            remapped: Some(Arc::new(remapped, charged())?),
            frames: frames.clone(),
        })
    }

    /// Maps the frames, unless the direct map will do.
    pub(crate) fn remap(table: &Arc<Remappings>, frames: &Frames, wanted: Cache) -> Outcome<Self> {
        if let Some(view) = Self::direct(frames, wanted) {
            return Ok(view);
        }
        if frames.is_ram() {
            return Self::of_uncached_ram(frames, wanted);
        }
        let mut shares = KVVec::with_capacity(frames.extents().count(), charged())?;
        let mut addresses = ExtentList::new();
        let mut obtained = None;
        for extent in frames.extents().iter() {
            task::pause_point()?;
            let share = Share::new(table, extent, wanted)?;
            if *obtained.get_or_insert(share.cache) != share.cache {
                return Err(refusal::CACHE_CONFLICT);
            }
            addresses.push(share.address, extent.length())?;
            shares.push(share, charged())?;
        }
        let remapped = Remapped {
            addresses,
            cache: obtained.unwrap_or(wanted),
            _shares: shares,
            _ram: None,
        };
        Ok(Self {
            remapped: Some(Arc::new(remapped, charged())?),
            frames: frames.clone(),
        })
    }

    /// What was obtained, which is not always what was asked for.
    pub(crate) fn cache(&self) -> Cache {
        self.remapped
            .as_ref()
            .map_or(Cache::WriteBack, |remapped| remapped.cache)
    }

    /// Visits the addresses behind `offsets` in order, as far as the frames reach.
    pub(in crate::sys) fn for_each(&self, offsets: Extent, visit: impl FnMut(Extent<KernelAddr>)) {
        let in_direct_map = |extent: Extent<PhysAddr>| {
            // SAFETY: This is arithmetic only.
            let address = unsafe { shim::shim_phys_to_virt(extent.start().get()) };
            extent.moved_to(KernelAddr::new(address as u64))
        };
        match &self.remapped {
            Some(remapped) => remapped.addresses.slice(offsets).for_each(visit),
            None => self
                .frames
                .extents()
                .slice(offsets)
                .filter_map(in_direct_map)
                .for_each(visit),
        }
    }

    /// Visits the pieces of `length` bytes at `offset`: the address of each, its place among those
    /// bytes, and its length.
    ///
    /// A register of 32 bits at either end is a piece of its own. arm64's `memcpy_toio` and
    /// `memcpy_fromio` would take it byte by byte, which devices ignore or abort.
    fn for_each_piece(
        &self,
        offset: u64,
        length: usize,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) {
        let Some(offsets) = Extent::new(offset, length as u64) else {
            return;
        };
        let mut done = 0;
        self.for_each(offsets, |piece| {
            let (mut at, end) = (piece.start().get() as usize, piece.end().get() as usize);
            while at < end {
                let next = match (at % 8, end.abs_diff(at)) {
                    (0, 8..) => end & !7,
                    (0 | 4, 4..) => at.saturating_add(4),
                    _ => end.min((at | 3).saturating_add(1)),
                };
                visit(at as *mut u8, done, next.abs_diff(at));
                done = done.saturating_add(next.abs_diff(at));
                at = next;
            }
        });
    }

    /// Fills `out` from `offset`. A NIC may be writing there meanwhile, so the copy is left to C.
    pub(crate) fn read(&self, offset: u64, out: &mut [u8]) {
        // SAFETY: Each piece is mapped, by the invariants, and together they fit in `out`.
        self.for_each_piece(offset, out.len(), |from, done, length| unsafe {
            let (to, from) = (out.as_mut_ptr().add(done).cast(), from.cast());
            match self.remapped {
                Some(_) if length == 4 => shim::shim_word_from_io(to, from),
                Some(_) => shim::shim_copy_from_io(to, from, length),
                None => _ = bindings::memcpy(to, from, length),
            }
        });
    }

    /// As [`Self::read`], for RAM, but from memory itself and not from the CPU's caches.
    pub(crate) fn read_past_caches(&self, offset: u64, out: &mut [u8]) -> Outcome {
        let pages = range::touched_pages(offset, out.len() as u64)?;
        let mapping = Vmap::new(&self.frames, pages, false)?;
        // SAFETY: The mapping has all of the bytes, from the start of their first page.
        unsafe {
            let skipped = offset.abs_diff(pages.start()) as usize;
            let from = mapping.address.as_ptr().byte_add(skipped);
            shim::shim_copy_from_io(out.as_mut_ptr().cast(), from, out.len());
        }
        Ok(())
    }

    /// The reverse of [`Self::read`]. The stores have left the CPU when it returns.
    pub(crate) fn write(&self, offset: u64, data: &[u8]) -> Result {
        if !self.frames.is_writable() {
            return Err(EACCES);
        }
        // SAFETY: Each piece is mapped and may be written, by the invariants, and together they
        // are no longer than `data`.
        self.for_each_piece(offset, data.len(), |to, done, length| unsafe {
            let (to, from) = (to.cast(), data.as_ptr().add(done).cast());
            match self.remapped {
                Some(_) if length == 4 => shim::shim_word_to_io(to, from),
                Some(_) => shim::shim_copy_to_io(to, from, length),
                None => _ = bindings::memcpy(to, from, length),
            }
        });
        arch::flush_writes();
        Ok(())
    }
}
