// SPDX-License-Identifier: MIT OR Apache-2.0

//! Dumb buffers of the display's driver, which has changed its memory manager between kernels.

use crate::edu::{Driver, Importer, assert_refused};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Access, Cause, Reason};
use peermem_harness::{Series, guest_test, series};
use std::os::fd::AsFd;

const LENGTH: usize = Display::FRAME;

#[guest_test(debug_on_demand, without_peer_rxe)]
fn dumb_buffer_is_refused_or_followed() -> Result<()> {
    let (driver, _adopt_ram) = (Driver::load()?, Parameter::set("adopt_ram", "Y")?);
    let display = Display::open()?;
    let (picture, map) = display.dumb_buffer()?;
    let adopted = map.adopt(0, LENGTH);
    let mr = driver.edu().register_map(Importer::Peer, &map, true);
    if series() >= Series::Linux7_3 {
        // GEM shmem tracks writes by page fault, which a NIC's would bypass.
        refused(adopted, Errno::EMEDIUMTYPE, Cause::SpecialMapping);
        assert_refused(mr, Errno::EFAULT, Cause::SpecialMapping);
        return display.show(picture);
    }

    // TTM moves the buffer into the card to show it, and zaps its mappings first.
    let (adopted, mr, bytes) = (adopted?, mr?, pattern(0, PAGE));
    mr.write(LENGTH - PAGE, &bytes)?;
    assert_live(&adopted)?;
    display.show(picture)?;
    assert_revoked(&adopted, Reason::Zapped)?;
    mr.assert_revoked();
    assert_bytes(&map.read(LENGTH - PAGE, PAGE), &bytes);
    Ok(())
}

#[guest_test(dmabuf_route, kernels = [Distro])]
fn refused_dumb_buffer_registers_by_its_prime_descriptor() -> Result<()> {
    let (nic, display) = (Nic::open()?, Display::open()?);
    let (picture, map) = display.dumb_buffer()?;
    let refusal = refused(
        map.adopt(0, LENGTH),
        Errno::EMEDIUMTYPE,
        Cause::SpecialMapping,
    );
    cli::assert_says(refusal, &["PRIME descriptor"]);
    let (dmabuf, bytes) = (display.export(picture)?, pattern(1, LENGTH));
    let mr = peermem::register_dmabuf(
        &nic.domain,
        dmabuf.as_fd(),
        0,
        LENGTH,
        map.address(0),
        Access::READ_WRITE,
    )?;
    nic.write(remote(&mr), &bytes)?;
    assert_bytes(&map.read(0, LENGTH), &bytes);
    Ok(())
}
