// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control device, which makes and finds regions.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use crate::error::{During, Failure};
use crate::node::{CONTROL, open_control};
use crate::{
    Adopted, Bar, BarRange, Bytes, Cause, Event, Handle, Holder, Info, Log, Module, Options,
    PciAddress, Query, Refusal, Region, Restricted, Result, Revocation, Source, abi, ioctl, name,
};

/// An open `/dev/peermem`. What it makes does not depend on it.
#[derive(Debug)]
pub struct Control(File);

impl Control {
    /// Opens `/dev/peermem`.
    pub fn open() -> Result<Self> {
        open_control()
            .map(Self)
            .during(|| format!("open {CONTROL}"))
    }

    /// The module's features, limits and counters.
    pub fn module(&self) -> Result<Module> {
        ioctl::call(
            self,
            abi::PEERMEM_GET_MODULE,
            abi::peermem_get_module::default(),
        )
        .map(Module::from)
        .during(|| "read the module's counters")
    }

    /// Makes a region of `ranges` of a BAR, in the order given. Needs `CAP_SYS_RAWIO`.
    pub fn create_bar(&self, bar: Bar, ranges: &[BarRange], options: Options) -> Result<Region> {
        let raw = |&BarRange { offset, length }| abi::peermem_range { offset, length };
        let raw_ranges: Vec<_> = ranges.iter().map(raw).collect();
        let argument = |header| abi::peermem_create_bar {
            header,
            bar: bar.to_raw(),
            ranges: raw_ranges.as_ptr().expose_provenance() as u64,
            range_count: ranges.len().try_into().unwrap_or(u32::MAX),
            cache: options.cache,
            ..Default::default()
        };
        let handle = options
            .for_bar()
            .and_then(|header| self.create(argument(header)));
        handle.map(Region).during(|| match ranges {
            [one] => format!(
                "make a region of {} at offset {:#x} of BAR {bar}",
                Bytes(one.length),
                one.offset
            ),
            _ => format!("make a region of {} ranges of BAR {bar}", ranges.len()),
        })
    }

    /// Makes a region at a physical address, in a BAR or in memory that is set aside. Needs
    /// `CAP_SYS_RAWIO`.
    pub fn create_physical(&self, address: u64, length: u64, options: Options) -> Result<Region> {
        let argument = |header| abi::peermem_create_physical {
            header,
            address,
            length,
            cache: options.cache,
            out_fd: 0,
        };
        let handle = options
            .for_bar()
            .and_then(|header| self.create(argument(header)));
        handle.map(Region).during(|| {
            format!(
                "make a region of {} at physical address {address:#x}",
                Bytes(length)
            )
        })
    }

    /// Makes a region of zeroed, physically contiguous memory.
    pub fn create_cma(&self, length: u64, options: Options) -> Result<Region> {
        self.create_ram(Source::Cma, length, options)
            .during(|| format!("make a CMA region of {}", Bytes(length)))
    }

    /// Makes a region of zeroed ordinary pages.
    pub fn create_host(&self, length: u64, options: Options) -> Result<Region> {
        self.create_ram(Source::Host, length, options)
            .during(|| format!("make a host region of {}", Bytes(length)))
    }

    fn create_ram(&self, source: Source, length: u64, options: Options) -> Result<Region, Failure> {
        self.create(abi::peermem_create_ram {
            header: ioctl::flags(options.flags),
            length,
            source: source.to_raw(),
            cache: options.cache,
            placement: options.placement,
            ..Default::default()
        })
        .map(Region)
    }

    /// Adopts whole pages of a shared mapping that a driver or sysfs made in this process.
    ///
    /// # Safety
    ///
    /// The result can be registered in safe code. While such an MR exists the NIC may read the
    /// range, and write it unless `options` is read-only, so no reference may point into it. While
    /// a receive is posted there the range must stay mapped, because some providers copy small
    /// messages to its address with the CPU.
    pub unsafe fn adopt_mapping(
        &self,
        address: *const u8,
        length: usize,
        options: Options,
    ) -> Result<Adopted> {
        let argument = |header| abi::peermem_adopt {
            header,
            address: address.addr() as u64,
            length: length as u64,
            ..Default::default()
        };
        let handle = options
            .for_adoption()
            .and_then(|header| self.create(argument(header)));
        handle
            .map(|handle| Adopted::new(handle, address.cast_mut(), length))
            .during(|| format!("adopt {} at {address:p}", Bytes(length as u64)))
    }

    fn create(&self, argument: impl ioctl::Opens) -> Result<Handle, Failure> {
        Handle::new(ioctl::open(self, argument)?)
    }

    /// Says what is mapped at `address`, and whether it can be registered.
    pub fn query(&self, address: *const u8, length: usize) -> Result<Query> {
        let argument = abi::peermem_query {
            address: address.addr() as u64,
            length: length as u64,
            ..Default::default()
        };
        ioctl::call(self, abi::PEERMEM_QUERY, argument)
            .map(Query::from)
            .during(|| format!("query {} at {address:p}", Bytes(length as u64)))
    }

    /// Every region and adopted range; without `CAP_SYS_ADMIN`, one's own and the published ones.
    pub fn regions(&self) -> Result<Vec<Info>> {
        self.overlapping(0)
    }

    /// The other live regions and adopted ranges that have some byte of the live one `id`. Needs
    /// `CAP_SYS_ADMIN`.
    pub fn overlapping(&self, id: u64) -> Result<Vec<Info>> {
        let mut regions: Vec<Info> = Vec::new();
        while let Some(next) = self.next_of(regions.last().map_or(0, |last| last.id), id)? {
            regions.push(next);
        }
        Ok(regions)
    }

    /// The first of [`Self::regions`] with an id above `after_id`.
    pub fn next_region(&self, after_id: u64) -> Result<Option<Info>> {
        self.next_of(after_id, 0)
    }

    fn next_of(&self, after_id: u64, overlapping_id: u64) -> Result<Option<Info>> {
        let argument = abi::peermem_info {
            after_id,
            overlapping_id,
            ..Default::default()
        };
        found(ioctl::call(self, abi::PEERMEM_NEXT_REGION, argument).map(Info::from))
            .during(|| "list the regions")
    }

    /// The MRs, dma-bufs, importers and cards that hold one of [`Self::regions`]; without
    /// `CAP_SYS_ADMIN`, those of one's own user.
    pub fn holders(&self, id: u64) -> Result<Vec<Holder>> {
        let mut holders = Vec::new();
        let mut argument = abi::peermem_holder {
            id,
            ..Default::default()
        };
        loop {
            argument = match ioctl::call(self, abi::PEERMEM_NEXT_HOLDER, argument) {
                Ok(answer) => answer,
                // With a number, it is the region that is missing.
                Err(end) if end.refusal == Some(Refusal::new(Cause::NotFound, 0, 0)) => {
                    return Ok(holders);
                }
                Err(failure) => return Err(failure.during(format!("list who holds region {id}"))),
            };
            argument.after_key = argument.out_key;
            holders.push(argument.into());
        }
    }

    /// The first event in `log` with a sequence number above `after`.
    pub fn next_event(&self, log: Log, after: u64) -> Result<Option<Event>> {
        found(self.event(log, after, 0)).during(|| "read the event log")
    }

    /// Like [`Self::next_event`], but sleeps until there is one. A caught signal gives `EINTR`.
    pub fn wait_event(&self, log: Log, after: u64) -> Result<Event> {
        self.event(log, after, abi::PEERMEM_EVENT_WAIT)
            .during(|| "wait for an event")
    }

    fn event(&self, log: Log, after_sequence: u64, flags: u32) -> Result<Event, Failure> {
        let argument = abi::peermem_event {
            header: ioctl::flags(flags),
            after_sequence,
            log: log as u32,
            ..Default::default()
        };
        ioctl::call(self, abi::PEERMEM_NEXT_EVENT, argument).map(Event::from)
    }

    /// Revokes anyone's region or adopted range, as [`Handle::revoke`] does. Needs `CAP_SYS_ADMIN`.
    pub fn revoke_id(&self, id: u64) -> Result<()> {
        self.revoke_id_with(id, 0).map(drop)
    }

    /// Revokes anyone's region, as [`Handle::force_revoke`] does. Needs `CAP_SYS_ADMIN`.
    pub fn force_revoke_id(&self, id: u64) -> Result<Revocation> {
        self.revoke_id_with(id, abi::PEERMEM_REVOKE_FORCE)
    }

    fn revoke_id_with(&self, id: u64, flags: u32) -> Result<Revocation> {
        let header = ioctl::flags(flags);
        ioctl::call(
            self,
            abi::PEERMEM_REVOKE_ID,
            abi::peermem_revoke { header, id },
        )
        .map(|answer| Revocation::from_header(&answer.header))
        .during(|| format!("revoke region {id}"))
    }

    /// Revokes every region and adopted range in the BARs of `device` and in its driver's buffers, and
    /// ends its DMA to regions. It refuses new ones until [`Self::admit_device`], even across a removal
    /// and a rescan. Needs `CAP_SYS_ADMIN`.
    pub fn revoke_device(&self, device: PciAddress) -> Result<()> {
        self.on_device(abi::PEERMEM_REVOKE_DEVICE, 0, device)
            .map(drop)
            .during(|| format!("revoke the device {device}"))
    }

    /// Lets `device` be used again, and returns whether it was withheld. Needs `CAP_SYS_ADMIN`.
    pub fn admit_device(&self, device: PciAddress) -> Result<bool> {
        self.on_device(abi::PEERMEM_ADMIT_DEVICE, 0, device)
            .during(|| format!("admit the device {device}"))
    }

    /// Whether [`Self::revoke_device`] has withheld `device`.
    pub fn is_withheld(&self, device: PciAddress) -> Result<bool> {
        self.on_device(
            abi::PEERMEM_ADMIT_DEVICE,
            abi::PEERMEM_ADMIT_DRY_RUN,
            device,
        )
        .during(|| format!("ask about the device {device}"))
    }

    /// The PCI functions that are withheld or have addresses held back, in order.
    pub fn restricted(&self) -> Result<Vec<Restricted>> {
        let mut all = Vec::new();
        let mut argument = abi::peermem_device {
            header: ioctl::flags(abi::PEERMEM_ADMIT_DRY_RUN | abi::PEERMEM_ADMIT_FIND),
            ..Default::default()
        };
        while let Some(answer) = found(ioctl::call(self, abi::PEERMEM_ADMIT_DEVICE, argument))
            .during(|| "list the withheld devices")?
        {
            all.push(Restricted {
                device: Bar::from_raw(answer.device).device,
                is_withheld: answer.out_was_withheld != 0,
                held_back: answer.out_held_back,
            });
            argument.device = answer.device;
            argument.device.function += 1;
        }
        Ok(all)
    }

    fn on_device(&self, command: u32, flags: u32, device: PciAddress) -> Result<bool, Failure> {
        let argument = abi::peermem_device {
            header: ioctl::flags(flags),
            device: Bar::new(device, 0).to_raw(),
            ..Default::default()
        };
        Ok(ioctl::call(self, command, argument)?.out_was_withheld != 0)
    }

    /// Revokes a published region and removes its node. Needs `CAP_SYS_ADMIN`.
    pub fn unpublish(&self, name: &str) -> Result<()> {
        self.unpublish_with(name, 0).map(drop)
    }

    /// Like [`Self::unpublish`], but revokes as [`Handle::force_revoke`] does. The node is removed
    /// whatever the outcome.
    pub fn force_unpublish(&self, name: &str) -> Result<Revocation> {
        self.unpublish_with(name, abi::PEERMEM_REVOKE_FORCE)
    }

    fn unpublish_with(&self, name: &str, flags: u32) -> Result<Revocation> {
        let header = ioctl::flags(flags);
        let argument = |name| abi::peermem_unpublish { header, name };
        name::encode(name)
            .and_then(|name| ioctl::call(self, abi::PEERMEM_UNPUBLISH, argument(name)))
            .map(|answer| Revocation::from_header(&answer.header))
            .during(|| format!("remove the region {name:?}"))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.errno == libc::ENOENT => Ok(None),
        other => other.map(Some),
    }
}
