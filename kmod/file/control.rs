// SPDX-License-Identifier: GPL-2.0

//! `/dev/peermem`: making regions, and the administrator's commands.

use super::{
    attach, describe, export,
    handle::Handle,
    ioctl::{self, address_of, check_reserved, hand_out, name_of, run, run_with_file},
    publish, query,
};
use crate::{
    address::{PhysAddr, UserAddr},
    allocation::charged,
    extent::{Extent, Position},
    globals::Globals,
    range,
    refusal::{self, Outcome},
    region::{Held, Reason},
    source::{
        adopt::adoptions::Adoptions,
        bar::{self, Permit},
        events, physical,
        placement::Placement,
        ram,
    },
    sys::{compat, fs::file::NewFile, memory::cache::Cache, pci, uevent},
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
    type Ptr = Arc<Globals>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Arc<Globals>> {
        Globals::get()
    }

    fn ioctl(
        globals: ArcBorrow<'_, Globals>,
        _: &File,
        number: u32,
        argument: usize,
    ) -> Result<isize> {
        let (globals, registry) = (&*globals, &globals.registry);
        let at = UserPtr::from_addr(argument);
        match ioctl::command_of(number) {
            uapi::PEERMEM_CMD_GET_MODULE => run(at, |a| describe::module(registry, a)),
            uapi::PEERMEM_CMD_CREATE_BAR => run_with_file(at, |a| create_bar(globals, a)),
            uapi::PEERMEM_CMD_CREATE_PHYSICAL => run_with_file(at, |a| create_physical(globals, a)),
            uapi::PEERMEM_CMD_CREATE_RAM => run_with_file(at, |a| create_ram(globals, a)),
            uapi::PEERMEM_CMD_ADOPT => run_with_file(at, |a| adopt(globals, a)),
            uapi::PEERMEM_CMD_QUERY => run(at, |a| query::answer(globals, a)),
            uapi::PEERMEM_CMD_NEXT_REGION => run(at, |a| describe::next_region(registry, a)),
            uapi::PEERMEM_CMD_NEXT_EVENT => {
                run(at, |a| describe::next_event(&registry.services, a))
            }
            uapi::PEERMEM_CMD_REVOKE_ID => run(at, |a| revoke_id(globals, a)),
            uapi::PEERMEM_CMD_NEXT_HOLDER => run(at, |a| describe::next_holder(registry, a)),
            uapi::PEERMEM_CMD_REVOKE_DEVICE => run(at, |a| revoke_device(globals, a)),
            uapi::PEERMEM_CMD_ADMIT_DEVICE => run(at, |a| admit_device(globals, a)),
            uapi::PEERMEM_CMD_DETACH => run(at, |a: &mut uapi::peermem_detach| {
                attach::detach(globals, a.id, a)
            }),
            uapi::PEERMEM_CMD_OPEN_VECTOR => run_with_file(at, |a| attach::open_vector(globals, a)),
            uapi::PEERMEM_CMD_UNPUBLISH => run(at, |a| publish::unpublish(&globals.published, a)),
            uapi::PEERMEM_CMD_EXPORT_ADDRESS => {
                run_with_file(at, |a| export::of_address(globals, a))
            }
            _ => Err(ENOTTY),
        }
        .map(|()| 0)
    }
}

fn is_writable(header: &uapi::peermem_header) -> bool {
    header.flags & uapi::PEERMEM_CREATE_READ_ONLY == 0
}

fn cache_mode(cache: uapi::peermem_cache) -> Outcome<Option<Cache>> {
    match cache {
        uapi::PEERMEM_CACHE_DEFAULT => Ok(None),
        uapi::PEERMEM_CACHE_UNCACHED => Ok(Some(Cache::Uncached)),
        uapi::PEERMEM_CACHE_WRITE_COMBINED => Ok(Some(Cache::WriteCombined)),
        _ => Err(refusal::UNKNOWN_VALUE.of(cache)),
    }
}

fn bar_options(header: &uapi::peermem_header, cache: uapi::peermem_cache) -> Outcome<bar::Options> {
    Ok(bar::Options {
        cache: cache_mode(cache)?,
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

fn create_bar(globals: &Globals, call: &mut uapi::peermem_create_bar) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let options = bar_options(&call.header, call.cache)?;
    let permit = Permit::for_caller()?;
    let ranges = read_ranges(call.ranges, call.range_count)?;
    let device = pci::Device::find(address_of(call.bar)).ok_or(refusal::NO_DEVICE)?;
    let region = bar::create(
        permit,
        &globals.registry,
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
    globals: &Globals,
    call: &mut uapi::peermem_create_physical,
) -> Outcome<Option<NewFile>> {
    let options = bar_options(&call.header, call.cache)?;
    let permit = Permit::for_caller()?;
    let range = range::whole_pages(PhysAddr::new(call.address), call.length)?;
    let region = physical::create(permit, &globals.registry, range, options)?;
    hand_out(
        Handle::for_creator(Held::Region(region), None)?,
        &mut call.out_fd,
    )
}

fn create_ram(globals: &Globals, call: &mut uapi::peermem_create_ram) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let create = match call.source {
        uapi::PEERMEM_SOURCE_CMA => ram::Request::cma,
        uapi::PEERMEM_SOURCE_HOST => ram::Request::host,
        source => return Err(refusal::UNKNOWN_VALUE.of(source)),
    };
    let request = ram::Request {
        length: range::whole_pages(0, call.length)?.length(),
        writable: is_writable(&call.header),
        cache: cache_mode(call.cache)?.unwrap_or(Cache::WriteBack),
        will_sync: call.header.flags & uapi::PEERMEM_CREATE_WILL_SYNC != 0,
        placement: Placement::new(&call.placement)?,
    };
    if request.cache != Cache::WriteBack && !compat::HAS_INCOHERENT_DMA {
        return Err(refusal::NO_UNCACHED_RAM);
    }
    let region = create(&request, &globals.registry)?;
    hand_out(
        Handle::for_creator(Held::Region(region), None)?,
        &mut call.out_fd,
    )
}

fn adopt(globals: &Globals, call: &mut uapi::peermem_adopt) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let range = range::whole_pages(UserAddr::new(call.address), call.length)?;
    let writable = is_writable(&call.header);
    let (adopted, claim) =
        Adoptions::adopt(&globals.adoptions, &globals.registry, range, writable)?;
    hand_out(
        Handle::for_creator(Held::Adopted(adopted), Some(claim))?,
        &mut call.out_fd,
    )
}

fn revoke_id(globals: &Globals, call: &mut uapi::peermem_revoke) -> Outcome {
    ioctl::require_admin()?;
    let revocable = globals
        .registry
        .get(call.id)
        .ok_or(refusal::NOT_FOUND.of(call.id))?;
    ioctl::revoke(&revocable, Reason::Requested, &mut call.header)
}

fn device_of(call: &uapi::peermem_device) -> Outcome<pci::Address> {
    check_reserved(call.reserved)?;
    check_reserved(call.device.index)?;
    Ok(address_of(call.device))
}

fn revoke_device(globals: &Globals, call: &mut uapi::peermem_device) -> Outcome {
    if call.header.flags != 0 {
        return Err(refusal::UNKNOWN_FLAGS.of(call.header.flags));
    }
    ioctl::require_admin()?;
    let address = device_of(call)?;
    call.out_was_withheld = events::withhold(&globals.registry, address)?.into();
    globals.interrupts.end(address);
    let card = pci::Device::find(address);
    Ok(card.map_or(Ok(()), |card| globals.cards.withhold(&card))?)
}

fn admit_device(globals: &Globals, call: &mut uapi::peermem_device) -> Outcome {
    const FIND: u32 = uapi::PEERMEM_ADMIT_DRY_RUN | uapi::PEERMEM_ADMIT_FIND;
    let (withheld, given) = (&globals.registry.services.withheld, device_of(call)?);
    let held_back = globals.cards.held_back_from(given);
    let address = match call.header.flags {
        0 => {
            ioctl::require_admin()?;
            let was_withheld = withheld.remove(given);
            if was_withheld {
                uevent::about_devices(c"admitted");
            }
            call.out_was_withheld = was_withheld.into();
            return Ok(());
        }
        uapi::PEERMEM_ADMIT_DRY_RUN => given,
        FIND => {
            let found = [withheld.first_from(given), held_back.map(|it| it.0)];
            found
                .into_iter()
                .flatten()
                .min()
                .ok_or(refusal::NOT_FOUND)?
        }
        flags => return Err(refusal::UNKNOWN_FLAGS.of(flags).against(FIND)),
    };
    call.device = name_of(address, 0);
    call.out_was_withheld = withheld.has(address).into();
    call.out_held_back = held_back.filter(|it| it.0 == address).map_or(0, |it| it.1);
    Ok(())
}
