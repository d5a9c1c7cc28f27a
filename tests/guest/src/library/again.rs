// SPDX-License-Identifier: MIT OR Apache-2.0

//! The dma-buf that a handle keeps for its next registration.

use crate::support::*;
use anyhow::Result;
use peermem::{Access, Control, Options, Request, Route};
use peermem_harness::guest_test;

#[guest_test(nics = [ConnectX], kernels = [Stock], needs = [RevocableMlx5])]
fn second_mr_takes_one_system_call_and_is_revoked_with_the_first() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, 2 * PAGE)?);
    let mapping = memory.region().map()?;
    let first = mapping.register(&nic.domain, Access::READ_WRITE)?;
    let (second, calls) = system_calls(|| mapping.register(&nic.domain, Access::READ_WRITE))?;
    let second = second?;
    assert_eq!((calls.len(), second.route()), (1, Route::DmaBuf));
    nic.assert_reaches(remote(&second), &memory)?;

    let other_page = Request::new(Access::READ_WRITE).range(PAGE, PAGE);
    let third = mapping.register(&nic.domain, other_page)?;
    nic.write(remote(&third), b"third")?;
    assert_eq!(memory.read(PAGE, 5)?, b"third");

    memory.region().revoke()?;
    [first, second, third]
        .iter()
        .for_each(|mr| nic.assert_dead(remote(mr)));
    assert!(mapping.register(&nic.domain, other_page).is_err());
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], dmabuf_route)]
fn few_are_kept_and_they_map_pin_and_hold_nothing() -> Result<()> {
    let (nic, control) = (Nic::open()?, Control::open()?);
    let registered = |_| {
        let mapping = control
            .create_host(PAGE as u64, Options::default())?
            .map()?;
        let request = Request::new(Access::READ_WRITE);
        mapping.register(&nic.domain, request)?;
        mapping.register(&nic.domain, request.pinned())?;
        Ok(mapping)
    };
    let is_left = |expected| {
        let module = control.module()?;
        Ok((module.regions, module.dmabufs, module.mappings) == expected)
    };
    // The second time shows that closing has made room.
    for _ in 0..2 {
        let mappings = (0..20).map(registered).collect::<Result<Vec<_>>>()?;
        wait_until("16 dma-bufs are left", || is_left((20, 16, 0)))?;
        mappings[0].handle().revoke()?;
        drop(mappings);
        wait_until("nothing is left", || is_left((0, 0, 0)))?;
    }
    Ok(())
}
