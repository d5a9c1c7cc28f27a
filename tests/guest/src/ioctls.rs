// SPDX-License-Identifier: MIT OR Apache-2.0

//! The conventions that every ioctl follows, checked for each command in the header.

mod released;

use crate::support::raw::{Call, FLAGS, HEADER, Stage, open_descriptors};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::{self, *};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::mman::ProtFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use peermem::{Cause, Refusal, sys};
use peermem_harness::guest_test;
use std::collections::BTreeSet;
use std::mem::offset_of;
use std::os::fd::AsFd;

/// Runs `check` on a valid call of each command. No descriptor may be left over.
fn for_each_call(check: impl Fn(Call) -> Result<()>) -> Result<()> {
    let stage = Stage::new()?;
    let before = open_descriptors()?;
    for call in stage.calls() {
        println!("{}", call.name);
        check(call)?;
        assert_eq!(open_descriptors()?, before);
    }
    Ok(())
}

#[track_caller]
fn refusal(mut call: Call, errno: Errno, cause: Cause) -> Refusal {
    assert_eq!(call.run(), Err(errno));
    let refusal = call.refusal().expect("no cause was given");
    assert_eq!(refusal.cause, cause);
    refusal
}

#[guest_test(without_peer_rxe)]
fn every_command_of_the_header_is_covered() -> Result<()> {
    let header = include_str!("../../../uapi/linux/peermem.h");
    let defines = header.lines().filter(|line| line.contains(" _IO("));
    let declared: BTreeSet<_> = defines.filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(
        declared,
        Stage::new()?.calls().iter().map(|call| call.name).collect()
    );
    for_each_call(|mut call| {
        call.run()?;
        assert_eq!(call.refusal(), None);
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn short_struct() -> Result<()> {
    for_each_call(|mut call| {
        let size = released::oldest_size(&call);
        for short in [size - 1, HEADER] {
            call.resize(short);
            let refusal = refusal(call.clone(), EINVAL, Cause::StructTooShort);
            assert_eq!((refusal.asked, refusal.limit), (short as u64, size as u64));
        }
        // Without a whole header there is no room for the cause.
        for short in [HEADER - 1, 4, 0] {
            call.resize(short);
            let before = call.bytes.clone();
            assert_eq!(call.run(), Err(EINVAL));
            assert_eq!(call.bytes, before);
        }
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn long_struct() -> Result<()> {
    for_each_call(|mut call| {
        let size = call.bytes.len();
        call.resize(size + 100);
        for at in [size, size + 99] {
            let mut dirty = call.clone();
            dirty.bytes[at] = 1;
            let refusal = refusal(dirty, E2BIG, Cause::StructTooLong);
            assert_eq!(
                (refusal.asked, refusal.limit),
                (size as u64 + 100, size as u64)
            );
        }
        let page = Mmap::anonymous(PAGE)?;
        page.write(0, &call.bytes);
        page.write(0, &u32::MAX.to_ne_bytes());
        // SAFETY: the page is ours, and nothing is mapped after it.
        let endless = unsafe { call.run_at(page.as_ptr()) };
        assert!(matches!(endless, Err(E2BIG | EFAULT)), "{endless:?}");

        call.run()?;
        assert_bytes(&call.bytes[size..], &[0; 100]);
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn unknown_flags_and_reserved_fields() -> Result<()> {
    for_each_call(|call| {
        let with = |offset, value| {
            let mut call = call.clone();
            call.set(offset, value);
            call
        };
        for flags in [1 << 2, 1 << 31] {
            let refusal = refusal(with(FLAGS, flags), EOPNOTSUPP, Cause::UnknownFlags);
            assert_eq!(refusal.asked, u64::from(flags));
            assert!(refusal.to_string().contains(&format!("{flags:#x}")));
        }
        for &offset in &call.reserved {
            assert_eq!(
                refusal(with(offset, 7), EOPNOTSUPP, Cause::UnknownValue).asked,
                7
            );
        }
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn unknown_values() -> Result<()> {
    use sys::*;
    let fields = [
        (
            PEERMEM_CREATE_BAR,
            offset_of!(peermem_create_bar, cache),
            PEERMEM_CACHE_WRITE_BACK,
        ),
        (
            PEERMEM_CREATE_PHYSICAL,
            offset_of!(peermem_create_physical, cache),
            99,
        ),
        (
            PEERMEM_CREATE_RAM,
            offset_of!(peermem_create_ram, source),
            PEERMEM_SOURCE_BAR,
        ),
        (PEERMEM_NEXT_EVENT, offset_of!(peermem_event, log), 99),
        (
            PEERMEM_DIRECT_IO,
            offset_of!(peermem_direct_io, direction),
            3,
        ),
        (PEERMEM_PUBLISH, offset_of!(peermem_publish, mode), 0o4666),
    ];
    for_each_call(|mut call| {
        if let Some(&(_, offset, value)) = fields.iter().find(|field| field.0 == call.request) {
            call.set(offset, value);
            assert_eq!(
                refusal(call, EOPNOTSUPP, Cause::UnknownValue).asked,
                u64::from(value)
            );
        }
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn bad_pointers() -> Result<()> {
    const KERNEL: usize = 0xffff_ffff_8100_0000;
    for_each_call(|call| {
        // SAFETY: each pointer is bad, or into a page of ours.
        let attempt = |pointer| assert_eq!(unsafe { call.run_at(pointer) }, Err(EFAULT));
        let page = Mmap::anonymous(PAGE)?;
        for address in [0, KERNEL, page.address(PAGE) as usize, usize::MAX] {
            attempt(address as *mut u8);
        }
        page.write(PAGE - HEADER, &call.bytes[..HEADER]);
        attempt(page.as_ptr().wrapping_add(PAGE - HEADER));

        // The reply cannot be written, so what the call made must be undone.
        page.write(0, &call.bytes);
        page.protect(0, PAGE, ProtFlags::PROT_READ)?;
        attempt(page.as_ptr());

        if call.request == sys::PEERMEM_CREATE_BAR {
            let (mut call, pointer) = (call, page.address(PAGE - size_of::<sys::peermem_range>()));
            let field = offset_of!(sys::peermem_create_bar, ranges);
            for pointer in [0, KERNEL as u64, pointer + 8] {
                call.bytes[field..][..8].copy_from_slice(&pointer.to_ne_bytes());
                assert_eq!(
                    refusal(call.clone(), EFAULT, Cause::BadPointer).asked,
                    pointer
                );
            }
        }
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn call_with_a_read_only_tail_has_no_effect() -> Result<()> {
    let control = peermem::Control::open()?;
    let state = || anyhow::Ok(format!("{:?}", (control.regions()?, control.restricted()?)));
    for_each_call(|call| {
        let before = state()?;
        for writable in [HEADER, call.bytes.len() - 4] {
            let (pages, start) = (Mmap::anonymous(2 * PAGE)?, PAGE - writable);
            pages.write(start, &call.bytes);
            pages.protect(PAGE, PAGE, ProtFlags::PROT_READ)?;
            // SAFETY: the pages are ours.
            let result = unsafe { call.run_at(pages.as_ptr().wrapping_add(start)) };
            assert_eq!(result, Err(EFAULT));
            assert_eq!(state()?, before);
        }
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn unknown_command_or_the_wrong_file() -> Result<()> {
    let stage = Stage::new()?;
    for mut call in stage.calls() {
        for request in [0, 0xb9ff, call.request ^ 0x100, call.request | 0xc000_0000] {
            assert_eq!(
                Call {
                    request,
                    ..call.clone()
                }
                .run(),
                Err(ENOTTY),
                "{request:#x}"
            );
        }
        if call.request & 0xff >= sys::PEERMEM_CMD_EXPORT_ADDRESS
            || call.request == sys::PEERMEM_NEXT_EVENT
        {
            continue;
        }
        let for_handles = call.request & 0xff >= sys::PEERMEM_CMD_GET_INFO;
        call.file = if for_handles {
            stage.control.as_fd()
        } else {
            stage.region.as_fd()
        };
        assert_eq!(call.run(), Err(ENOTTY), "{}", call.name);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn new_descriptors_close_on_exec_and_need_a_free_slot() -> Result<()> {
    let stage = Stage::new()?;
    for file in [stage.region.as_fd(), stage.region.export()?.as_fd()] {
        assert_eq!(fcntl(file, FcntlArg::F_GETFD)?, FdFlag::FD_CLOEXEC.bits());
    }
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, 0, hard)?;
    for mut call in stage
        .calls()
        .into_iter()
        .filter(|call| call.out_fd.is_some())
    {
        assert_eq!(call.run(), Err(EMFILE), "{}", call.name);
    }
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)
}

/// Values at which arithmetic tends to go wrong.
fn awkward_value(random: &mut fastrand::Rng) -> u64 {
    let base = random.choice([
        0,
        1 << 12,
        1 << 16,
        1 << 31,
        1 << 32,
        1 << 47,
        1 << 52,
        1 << 63,
    ]);
    let nudge = random.choice([0, 1, 2, -1, PAGE as i64, -(PAGE as i64)]);
    base.unwrap_or(0u64).wrapping_add_signed(nudge.unwrap_or(0))
}

#[guest_test(seconds = 300, without_peer_rxe)]
fn generated_arguments() -> Result<()> {
    // Small quotas keep an awkward length that happens to be valid cheap.
    let _quotas = [
        Parameter::set("cma_quota_mib", "1")?,
        Parameter::set("host_quota_mib", "1")?,
    ];
    let _disk = Disk::shared()?;
    let (before, mut outcomes) = (open_descriptors()?, BTreeSet::new());
    for seed in 0..4 {
        let (stage, mut random) = (Stage::new()?, fastrand::Rng::with_seed(seed));
        let calls = stage.calls();
        for round in 0..1000 {
            let mut call = calls[random.usize(..calls.len())].clone();
            let size = call.bytes.len();
            for _ in 0..random.usize(1..4) {
                let width = if random.bool() { 4 } else { 8 };
                // The fields that the module reads come first.
                let at = width * random.usize(HEADER / width..size.min(HEADER + 32) / width);
                let value = awkward_value(&mut random).to_ne_bytes();
                call.bytes[at..][..width].copy_from_slice(&value[..width]);
            }
            match random.u8(..16) {
                0 => call.resize(random.usize(..2 * size)),
                // This flag would wait for ever.
                1 if call.request == sys::PEERMEM_NEXT_EVENT => {}
                1 => call.set(FLAGS, awkward_value(&mut random) as u32),
                _ => {}
            }
            let (result, cause) = (call.run(), call.refusal().map(|refusal| refusal.cause));
            let explained = match (result, cause) {
                (Ok(()), cause) => cause.is_none() || call.request == sys::PEERMEM_QUERY,
                (Err(errno), Some(cause)) => cause.errno() == errno as i32,
                (Err(errno), None) => matches!(errno, ENOENT | EINVAL),
            };
            let name = call.name;
            assert!(
                explained,
                "seed {seed}, round {round}: {name} gave {result:?} for {cause:?}"
            );
            outcomes.insert(cause.map(Cause::to_raw));
        }
    }
    assert!(
        outcomes.len() >= 15,
        "the arguments reach too little: {outcomes:?}"
    );
    assert_eq!(open_descriptors()?, before);
    Ok(())
}
