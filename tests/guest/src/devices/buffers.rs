// SPDX-License-Identifier: MIT OR Apache-2.0

//! A driver's adopted RAM ends with the driver's device, even if the driver leaves it mapped.

use crate::support::pci::{Binding, Removal, Withheld};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Reason};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::Access;

const LENGTH: usize = 4 * PAGE;

/// `event` must revoke a buffer that was mapped through `node`, and keep it from being adopted again.
fn assert_ends<T>(
    node: &str,
    (reason, errno, cause): (Reason, Errno, Cause),
    event: impl FnOnce() -> Result<T>,
) -> Result<()> {
    println!("{node}, {reason:?}");
    let (nic, _binding) = (Nic::open()?, Binding::new(SPARE, "vendor_driver")?);
    let _careless = Parameter::of_module("vendor_driver", "careless", "Y")?;
    let _adopt_ram = Parameter::set("adopt_ram", "Y")?;
    let (_, offset) = Vendor::Buffer.open(0)?;
    let map = Mmap::shared(peermem_drivers::open(node)?, offset, LENGTH)?;
    let (adopted, mr) = (
        map.adopt(0, LENGTH)?,
        nic.register(&map, Access::READ_WRITE)?,
    );
    drop(Withheld::new(BAR)?);
    let bytes = pattern(fastrand::u64(..), LENGTH);
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&map.read(0, LENGTH), &bytes);

    let _lasting = event()?;
    assert_revoked(&adopted, reason)?;
    nic.assert_dead(mr.remote(0));
    drop(adopted);
    refused(map.adopt(0, LENGTH), errno, cause);
    assert_eq!(nic.refusal(&map, Access::READ_WRITE)?.cause, cause);
    Ok(())
}

fn assert_ends_with_its_card(node: &str) -> Result<()> {
    let withheld = (
        Reason::DeviceWithheld,
        Errno::EHOSTDOWN,
        Cause::DeviceWithheld,
    );
    assert_ends(node, withheld, || Withheld::new(SPARE))?;
    let gone = (Reason::DriverUnbound, Errno::ENXIO, Cause::OrphanMapping);
    assert_ends(node, gone, || pci::unbind(SPARE))?;
    assert_ends(node, gone, || Removal::new(SPARE))
}

#[guest_test]
fn node_whose_parent_is_the_card() -> Result<()> {
    assert_ends_with_its_card("/dev/vendor-child")
}

#[guest_test]
fn node_without_a_parent() -> Result<()> {
    assert_ends_with_its_card("/dev/vendor-card")
}

#[guest_test]
fn node_that_outlives_the_card() -> Result<()> {
    assert_ends_with_its_card("/dev/vendor")
}
