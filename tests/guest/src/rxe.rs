// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the kernel patches change in soft-RoCE beyond plain transfers.

mod extended;
mod rereg;
mod shared_mappings;
mod window;

pub use rereg::change_access;

use crate::support::{
    KIB, Kind, MIB, Memory, Mmap, Nic, PAGE, PATIENCE, assert_bytes, assert_status, for_kinds,
    pattern, wait_until,
};
use anyhow::Result;
use extended::{ExtendedPair, FLUSH_GLOBAL, FLUSH_PERSISTENT};
use nix::errno::Errno;
use peermem_harness::{Kernel, guest_test, kernel};
use peermem_verbs::{Access, Buffer, Loopback, Request, Status};
use rdma_sys::ibv_access_flags as Flags;
use window::Window;

const LENGTH: usize = 64 * KIB;
/// Longer than a packet.
const WINDOW: std::ops::Range<usize> = PAGE..3 * PAGE;

fn bindable() -> Access {
    Access::ALL | Access::WINDOW_BIND
}

/// On the stock kernel this shows the fault that the patches fix.
#[guest_test(kernels = [Distro, Stock, Debug])]
fn window_bounds_hold_only_with_the_patches() -> Result<()> {
    let (nic, map) = (Nic::open()?, Mmap::anonymous(LENGTH)?);
    let mr = nic.register(&map, bindable())?;
    for zero_based in [false, true] {
        let bind = || Window::bind(&nic, &mr, WINDOW, zero_based);
        let (window, inside) = (bind()?, pattern(fastrand::u64(..), WINDOW.len()));
        window.write(0, &inside)?;
        assert_bytes(&map.read(WINDOW.start, WINDOW.len()), &inside);
        assert_bytes(&window.read(0, WINDOW.len())?, &inside);

        let end = WINDOW.len() as isize;
        for (offset, length) in [
            (-1, 1),
            (-1, 2),
            (end, 1),
            (end - 1, 2),
            (0, WINDOW.len() + 1),
        ] {
            map.write(0, &[0; LENGTH]);
            let written = bind()?.write(offset, &vec![0xaa; length]);
            let read = bind()?.read(offset, length);
            if kernel() == Kernel::Stock {
                written?;
                assert_bytes(&read?, &vec![0xaa; length]);
            } else {
                assert_status(written, Status::REMOTE_ACCESS);
                assert_status(read, Status::REMOTE_ACCESS);
                assert_bytes(&map.read(0, LENGTH), &[0; LENGTH]);
            }
        }
    }
    Ok(())
}

#[guest_test]
fn free_window_can_be_invalidated_again() -> Result<()> {
    let (nic, map) = (Nic::open()?, Mmap::anonymous(LENGTH)?);
    let mr = nic.register(&map, bindable())?;
    let window = Window::bind(&nic, &mr, WINDOW, false)?;
    window.invalidate()?;
    window.invalidate()?;
    assert_status(window.write(0, &[1]), Status::REMOTE_ACCESS);
    Ok(())
}

for_kinds!(revoke_closes_windows: Bar, Cma, Host);

fn revoke_closes_windows(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let mr = nic.register(&memory.map, bindable())?;
    let bind = || Window::bind(&nic, &mr, WINDOW, false);
    let (writer, reader) = (bind()?, bind()?);
    writer.write(1, b"through a window")?;
    assert_bytes(&memory.read(WINDOW.start + 1, 16)?, b"through a window");
    assert_bytes(&reader.read(1, 16)?, b"through a window");

    memory.region().revoke()?;
    assert_status(writer.write(0, &[1]), Status::REMOTE_ACCESS);
    assert_status(reader.read(0, 1), Status::REMOTE_ACCESS);
    let error = bind().err().expect("a dead MR took a window");
    // rxe reports each failure to carry out a request of its own as a flush.
    assert_status::<()>(Err(error.downcast()?), Status::FLUSHED);
    Ok(())
}

#[guest_test]
fn revoke_cuts_a_read_short() -> Result<()> {
    const LONG: usize = 64 * MIB;

    let nic = Nic::open()?;
    let (pair, buffer) = (
        Loopback::new(&nic.domain, &nic.port, 1)?,
        Buffer::new(&nic.domain, LONG)?,
    );
    let memory = Memory::new(Kind::Bar, LONG)?;
    let mr = nic.register(&memory.map, Access::REMOTE_READ)?;
    memory.write(0, &[1])?;
    memory.write(LONG - 1, &[1])?;
    let (from, to) = (mr.remote(0), buffer.local(0, LONG));
    pair.initiator.post(0, Request::Read { from, to })?;
    wait_until("the first byte arrives", || Ok(buffer.read(0, 1) == [1]))?;

    memory.region().revoke()?;
    assert_status(
        pair.initiator.sends().wait(PATIENCE)?.ok(),
        Status::REMOTE_ACCESS,
    );
    assert_eq!(buffer.read(LONG - 1, 1), [0]);
    Ok(())
}

for_kinds!(atomic_write_needs_ram: Bar, Cma, Host);

fn atomic_write_needs_ram(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, PAGE)?);
    let mr = nic.register(&memory.map, Access::ALL)?;
    let mut expected = memory.fill(1)?;
    let write = |offset| ExtendedPair::new(&nic)?.atomic_write(mr.remote(offset), *b"one word");
    if kind == Kind::Bar {
        assert_eq!(write(8)?, Status::REMOTE_ACCESS);
    } else {
        assert_eq!(write(8)?, Status::SUCCESS);
        expected[8..16].copy_from_slice(b"one word");
    }
    assert_bytes(&memory.contents()?, &expected);

    memory.region().revoke()?;
    assert_eq!(write(16)?, Status::REMOTE_ACCESS);
    Ok(())
}

for_kinds!(flush_is_global_but_never_persistent: Bar, Cma, Host);

fn flush_is_global_but_never_persistent(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, PAGE)?);
    let flushes = Flags::IBV_ACCESS_FLUSH_GLOBAL | Flags::IBV_ACCESS_FLUSH_PERSISTENT;
    let access = Access::READ_WRITE | Access::from_bits(flushes.0);
    let error = nic.register(&memory.map, access).err();
    assert_eq!(error.and_then(|it| it.errno()), Some(libc::EINVAL));

    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    change_access(&mr, access)?;
    let flush = |placement| ExtendedPair::new(&nic)?.flush(mr.remote(0), PAGE, placement);
    assert_eq!(flush(FLUSH_GLOBAL)?, Status::SUCCESS);
    assert_eq!(flush(FLUSH_PERSISTENT)?, Status::REMOTE_ACCESS);

    memory.region().revoke()?;
    assert_eq!(flush(FLUSH_GLOBAL)?, Status::REMOTE_ACCESS);
    Ok(())
}

#[guest_test(needs = [Odp])]
fn rereg_cannot_add_on_demand_paging() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    for map in [&memory.map, &Mmap::anonymous(PAGE)?] {
        let mr = nic.register(map, Access::READ_WRITE)?;
        let access = Access::READ_WRITE | Access::from_bits(Flags::IBV_ACCESS_ON_DEMAND.0);
        assert_eq!(change_access(&mr, access), Err(Errno::EOPNOTSUPP));
        change_access(&mr, Access::REMOTE_READ)?;
    }
    Ok(())
}
