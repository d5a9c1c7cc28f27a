// SPDX-License-Identifier: GPL-2.0

//! Turns memory into addresses that one NIC can use. Both routes come through here.

use crate::{
    counters::{self, Counted},
    extent::Extent,
    memory::{self, Memory},
    refusal::{self, Outcome},
    region::Region,
    sys::{
        charged,
        dma::{self, DirectMapping, IovaMapping},
        iomem,
        sg::SgTable,
        task, HUGE_PAGE_SIZE,
    },
    view::KernelView,
};
use kernel::{prelude::*, sync::Arc};

/// An entry's length has 32 bits. A power of two keeps the entries of a long extent aligned.
const LONGEST_ENTRY: u64 = 1 << 31;

enum Undo {
    Direct { _mapping: DirectMapping },
    Iova { _mapping: IovaMapping },
    Kernel { _view: Arc<KernelView> },
}

/// Keeps the addresses valid. Once it is dropped, an IOMMU blocks them.
pub(crate) struct Mapping {
    _undo: KVVec<Undo>,
    _counted: Counted,
}

/// Collects addresses piece by piece. Dropping it takes back all that was mapped so far.
pub(crate) struct Mapper<'a> {
    /// `None` for a software NIC, which copies with the CPU.
    device: Option<&'a dma::Device>,
    writable: bool,
    addresses: KVVec<Extent>,
    undo: KVVec<Undo>,
}

impl<'a> Mapper<'a> {
    pub(crate) fn new(device: Option<&'a dma::Device>, writable: bool) -> Self {
        Self {
            device,
            writable,
            addresses: KVVec::new(),
            undo: KVVec::new(),
        }
    }

    pub(crate) fn add_region(&mut self, region: &Region, offsets: Extent) -> Outcome {
        region.check_live()?;
        region.memory.check_still_there()?;
        if self.device.is_some() || region.memory.is_ram() {
            return self.add_memory(&region.memory, offsets);
        }
        let view = region.kernel_view()?;
        for extent in view.addresses.slice(offsets) {
            self.emit(extent, extent.start())?;
        }
        Ok(self.undo.push(Undo::Kernel { _view: view }, charged())?)
    }

    /// For memory that the caller keeps in place. A software NIC can be given only RAM this way.
    pub(crate) fn add_memory(&mut self, memory: &Memory, offsets: Extent) -> Outcome {
        let mut extents = memory.extents.slice(offsets);
        let Some(device) = self.device else {
            if !memory.is_ram() {
                return Err(refusal::DMA_MAP.of(offsets.length()));
            }
            return extents.try_for_each(|e| self.emit(e, iomem::direct_map_address(e.start())));
        };
        if memory
            .bar()
            .is_some_and(|bar| !bar.device.is_reachable_from(device))
        {
            return Err(refusal::TOPOLOGY);
        }
        let access = dma::Access {
            ram: memory.is_ram(),
            writable: self.writable,
        };
        if device.is_translated() {
            self.add_translated(device, memory, offsets, access)
        } else {
            extents.try_for_each(|extent| self.add_direct(device, extent, access))
        }
    }

    fn add_direct(&mut self, device: &dma::Device, extent: Extent, access: dma::Access) -> Outcome {
        let (last, limit) = (extent.end().saturating_sub(1), device.address_limit());
        if last > limit {
            let bits = |address: u64| u64::BITS.saturating_sub(address.leading_zeros());
            return Err(refusal::DMA_MASK.of(bits(last)).against(bits(limit)));
        }
        let mapping = DirectMapping::new(device, extent.start(), extent.length(), access)
            .ok_or(refusal::DMA_MAP.of(extent.length()))?;
        self.emit(extent, mapping.address())?;
        Ok(self
            .undo
            .push(Undo::Direct { _mapping: mapping }, charged())?)
    }

    /// However scattered the memory is, the NIC sees one run of addresses.
    fn add_translated(
        &mut self,
        device: &dma::Device,
        memory: &Memory,
        offsets: Extent,
        access: dma::Access,
    ) -> Outcome {
        let length = offsets.length();
        // Agreeing with the physical address lets the IOMMU and the NIC use huge pages.
        let skipped = match memory.extents.contiguous(offsets.start(), 1) {
            Some(physical) if length >= HUGE_PAGE_SIZE => physical % HUGE_PAGE_SIZE,
            _ => 0,
        };
        let mut mapping = IovaMapping::new(device, skipped, length, access)
            .ok_or(refusal::NO_IOVA.of(length).against(device.address_limit()))?;
        let failed = |error| refusal::DMA_MAP.of(length).unless_transient(error);
        for extent in memory.extents.slice(offsets) {
            task::pause_point()?;
            mapping
                .append(extent.start(), extent.length())
                .map_err(failed)?;
        }
        self.emit(offsets, mapping.commit().map_err(failed)?)?;
        Ok(self
            .undo
            .push(Undo::Iova { _mapping: mapping }, charged())?)
    }

    /// Records that the bytes of `extent` are at `address`.
    fn emit(&mut self, extent: Extent, address: u64) -> Outcome {
        if self.addresses.len() % 1024 == 1023 {
            task::pause_point()?;
        }
        memory::check_room_for_extent(self.addresses.len())?;
        let placed = memory::bytes(address, extent.length())?;
        Ok(self.addresses.push(placed, charged())?)
    }

    pub(crate) fn finish(self) -> Outcome<(Mapping, SgTable)> {
        let entries = self
            .addresses
            .iter()
            .flat_map(|extent| extent.cut_at_multiples(LONGEST_ENTRY))
            .map(|entry| (entry.start(), entry.length() as u32));
        let table = SgTable::new(entries)?;
        counters::TOTAL_REGISTRATIONS.bump();
        let mapping = Mapping {
            _undo: self.undo,
            _counted: counters::MAPPINGS.hold(1),
        };
        Ok((mapping, table))
    }
}
