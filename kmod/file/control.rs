// SPDX-License-Identifier: GPL-2.0

//! `/dev/peermem`: making regions, and the administrator's commands.

use super::{
    describe, export,
    handle::Handle,
    ioctl::{self, check_reserved, hand_out, run, run_with_file},
    publish, query,
};
use crate::{
    address::{PhysAddr, UserAddr},
    allocation::charged,
    extent::{Extent, Position},
    range,
    refusal::{self, Outcome},
    region::{Held, Reason},
    shared::Shared,
    source::{
        bar::{self, Permit},
        claims::Adoptions,
        ram,
    },
    sys::{cache::Cache, file::NewFile, pci},
    uapi,
};
use kernel::{
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceRegistration},
    prelude::*,
    sync::{Arc, ArcBorrow},
};
use zerocopy::FromZeros;

pub(crate) struct Control;

#[vtable]
impl MiscDevice for Control {
    type Ptr = Arc<Shared>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Arc<Shared>> {
        Shared::get()
    }

    fn ioctl(
        shared: ArcBorrow<'_, Shared>,
        _: &File,
        number: u32,
        argument: usize,
    ) -> Result<isize> {
        let (shared, registry) = (&*shared, &shared.registry);
        let at = UserPtr::from_addr(argument);
        match ioctl::command_of(number) {
            uapi::PEERMEM_CMD_GET_MODULE => run(at, |a| describe::module(registry, a)),
            uapi::PEERMEM_CMD_CREATE_BAR => run_with_file(at, |a| create_bar(shared, a)),
            uapi::PEERMEM_CMD_CREATE_PHYSICAL => run_with_file(at, |a| create_physical(shared, a)),
            uapi::PEERMEM_CMD_CREATE_RAM => run_with_file(at, |a| create_ram(shared, a)),
            uapi::PEERMEM_CMD_ADOPT => run_with_file(at, |a| adopt(shared, a)),
            uapi::PEERMEM_CMD_QUERY => run(at, |a| query::answer(shared, a)),
            uapi::PEERMEM_CMD_NEXT_REGION => run(at, |a| describe::next_region(registry, a)),
            uapi::PEERMEM_CMD_NEXT_EVENT => run(at, |a| describe::next_event(registry, a)),
            uapi::PEERMEM_CMD_REVOKE_ID => run(at, |a| revoke_id(shared, a)),
            uapi::PEERMEM_CMD_REVOKE_DEVICE => run(at, |a| {
                on_device(a, |address| bar::withhold(registry, address))
            }),
            uapi::PEERMEM_CMD_ADMIT_DEVICE => run(at, |a| {
                on_device(a, |address| Ok(registry.commons.withheld.remove(address)))
            }),
            uapi::PEERMEM_CMD_UNPUBLISH => run(at, |a| publish::unpublish(&shared.published, a)),
            uapi::PEERMEM_CMD_EXPORT_ADDRESS => {
                run_with_file(at, |a| export::of_address(shared, a))
            }
            _ => Err(ENOTTY),
        }
        .map(|()| 0)
    }
}

fn is_writable(header: &uapi::peermem_header) -> bool {
    header.flags & uapi::PEERMEM_CREATE_READ_ONLY == 0
}

fn bar_options(header: &uapi::peermem_header, cache: uapi::peermem_cache) -> Outcome<bar::Options> {
    Ok(bar::Options {
        cache: match cache {
            uapi::PEERMEM_CACHE_DEFAULT | uapi::PEERMEM_CACHE_UNCACHED => Cache::Uncached,
            uapi::PEERMEM_CACHE_WRITE_COMBINED => Cache::WriteCombined,
            _ => return Err(refusal::UNKNOWN_VALUE.of(cache)),
        },
        writable: is_writable(header),
    })
}

fn read_ranges(pointer: u64, count: u32) -> Outcome<KVVec<Extent>> {
    if count == 0 {
        return Err(refusal::ZERO_LENGTH);
    }
    if count > uapi::PEERMEM_MAX_RANGES {
        return Err(refusal::TOO_MANY_RANGES
            .of(count)
            .against(uapi::PEERMEM_MAX_RANGES));
    }
    let first = UserPtr::from_addr(pointer as usize);
    let mut ranges = KVVec::with_capacity(count as usize, charged())?;
    let mut next = first;
    for _ in 0..count {
        let mut range = uapi::peermem_range::new_zeroed();
        ioctl::read(next, size_of_val(&range), &mut range)
            .map_err(|_| ioctl::bad_pointer(first))?;
        ranges.push(range::whole_pages(range.offset, range.length)?, charged())?;
        next = next.wrapping_byte_add(size_of_val(&range));
    }
    Ok(ranges)
}

fn address_of(bar: uapi::peermem_bar) -> pci::Address {
    pci::Address {
        domain: bar.domain,
        bus: bar.bus,
        device: bar.device,
        function: bar.function,
    }
}

fn create_bar(shared: &Shared, call: &mut uapi::peermem_create_bar) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let options = bar_options(&call.header, call.cache)?;
    let permit = Permit::for_caller()?;
    let ranges = read_ranges(call.ranges, call.range_count)?;
    let device = pci::Device::find(address_of(call.bar)).ok_or(refusal::NO_DEVICE)?;
    let region = bar::create(
        permit,
        &shared.registry,
        &device,
        call.bar.index,
        &ranges,
        options,
    )?;
    hand_out(
        Handle::for_creator(Held::Region(region), None)?,
        &mut call.out_fd,
    )
}

fn create_physical(
    shared: &Shared,
    call: &mut uapi::peermem_create_physical,
) -> Outcome<Option<NewFile>> {
    let options = bar_options(&call.header, call.cache)?;
    let permit = Permit::for_caller()?;
    let range = range::whole_pages(PhysAddr::new(call.address), call.length)?;
    let region = bar::create_physical(permit, &shared.registry, range, options)?;
    hand_out(
        Handle::for_creator(Held::Region(region), None)?,
        &mut call.out_fd,
    )
}

fn create_ram(shared: &Shared, call: &mut uapi::peermem_create_ram) -> Outcome<Option<NewFile>> {
    let writable = is_writable(&call.header);
    let create = match call.source {
        uapi::PEERMEM_SOURCE_CMA => ram::cma,
        uapi::PEERMEM_SOURCE_HOST => ram::host,
        source => return Err(refusal::UNKNOWN_VALUE.of(source)),
    };
    let region = create(&shared.registry, call.length, writable)?;
    hand_out(
        Handle::for_creator(Held::Region(region), None)?,
        &mut call.out_fd,
    )
}

fn adopt(shared: &Shared, call: &mut uapi::peermem_adopt) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let range = range::whole_pages(UserAddr::new(call.address), call.length)?;
    let writable = is_writable(&call.header);
    let (adopted, claim) = Adoptions::adopt(&shared.adoptions, &shared.registry, range, writable)?;
    hand_out(
        Handle::for_creator(Held::Adopted(adopted), Some(claim))?,
        &mut call.out_fd,
    )
}

fn revoke_id(shared: &Shared, call: &mut uapi::peermem_revoke) -> Outcome {
    ioctl::require_admin()?;
    let core = shared
        .registry
        .get(call.id)
        .ok_or(refusal::NOT_FOUND.of(call.id))?;
    ioctl::revoke(&core, Reason::Requested, &mut call.header)
}

/// `change` returns whether the device was withheld.
fn on_device(
    call: &mut uapi::peermem_device,
    change: impl FnOnce(pci::Address) -> Outcome<bool>,
) -> Outcome {
    ioctl::require_admin()?;
    check_reserved(call.reserved)?;
    check_reserved(call.device.index)?;
    call.out_was_withheld = change(address_of(call.device))?.into();
    Ok(())
}
