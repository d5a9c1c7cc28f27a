// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who may open a BAR's node, and who else reaches its bytes.

use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use nix::unistd::{Group, User};
use peermem::{BarRange, Control, Options, Region};
use peermem_harness::device::BAR;
use peermem_harness::guest_test;
use std::fs;
use std::os::unix::fs::MetadataExt;

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn node_is_roots_alone_unless_told_otherwise() -> Result<()> {
    let rdma = Group::from_name("rdma")?.context("no group")?.gid.as_raw();
    let member = User::from_name(MEMBER)?.context("no user")?.uid.as_raw();
    let bar = format!("--bar {}:2:0:64K", BAR.bdf);
    let start = pci::resource(BAR, pci::MEMORY_BAR)?.start;
    for (options, expected, member_opens) in [
        (bar.clone(), (0, 0, 0o600), false),
        (format!("--phys {start:#x}:64K"), (0, 0, 0o600), false),
        (format!("{bar} --group rdma"), (0, rdma, 0o660), true),
        (format!("{bar} --mode 0660"), (0, rdma, 0o660), true),
        (format!("{bar} --owner member"), (member, 0, 0o660), true),
        ("--host 64K".into(), (0, rdma, 0o660), true),
    ] {
        let _names = Names;
        cli::text(&format!("create card {options}"))?;
        let node = fs::metadata("/dev/peermem-card")?;
        assert_eq!(
            (node.uid(), node.gid(), node.mode() & 0o777),
            expected,
            "{options}"
        );
        as_user(MEMBER, || {
            assert_eq!(Region::open("card").is_ok(), member_opens, "{options}");
            Ok(())
        })?;
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn revoke_and_remove_name_what_still_reaches_the_bytes() -> Result<()> {
    let (_names, control) = (Names, Control::open()?);
    let of_blocks = |blocks: &[u64]| {
        let block = |index: &u64| BarRange::new(index << 16, 1 << 16);
        let ranges: Vec<_> = blocks.iter().map(block).collect();
        control.create_bar(pci::bar(BAR), &ranges, Options::default())
    };
    let (scattered, _around, dead) = (
        of_blocks(&[9, 2, 7])?,
        of_blocks(&[0, 3])?,
        of_blocks(&[1])?,
    );
    dead.revoke()?;
    let sysfs = Memory::on(Kind::Sysfs, BAR, 0, 2 << 16)?;
    let adopted = sysfs.adopt()?;
    let create = |name| cli::text(&format!("create {name} --bar {}:2:64K:128K", BAR.bdf));

    create("card")?;
    let report = cli::json("revoke card")?;
    let others = report["overlapping"].as_array().context("a list")?;
    let ids: Vec<_> = others.iter().filter_map(|it| it["id"].as_u64()).collect();
    assert_eq!(ids, [scattered.id(), adopted.id()]);

    create("one")?;
    create("two")?;
    let text = cli::text("remove one two")?;
    assert_says(&text, &["adopted-bar", "still reaches the same bytes"]);
    assert!(!text.contains("warning: two"), "{text}");
    for id in ids {
        assert_says(&text, &[&format!("`peermem revoke --id {id}`")]);
        cli::text(&format!("revoke --id {id}"))?;
    }
    create("last")?;
    assert!(!cli::text("remove last")?.contains("warning"));
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn remove_warns_of_each_that_stays_between_those_that_go() -> Result<()> {
    let _names = Names;
    for name in ["go4", "stay1", "go3", "go2", "stay2", "go1"] {
        cli::text(&format!("create {name} --bar {}:2:0:64K", BAR.bdf))?;
    }
    let text = cli::text("remove go1 go2 go3 go4")?;
    let count = |start: &str| text.matches(start).count();
    let counts = ["warning: stay1", "warning: stay2", "warning: go"].map(count);
    assert_eq!(counts, [4, 4, 0], "{text}");
    Ok(())
}

/// The module passes over the regions that lie elsewhere in batches.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn each_overlap_is_found_among_many_regions() -> Result<()> {
    let (control, page) = (Control::open()?, PAGE as u64);
    let of_pages = |first: u64, count: u64| {
        let range = BarRange::new(first * page, count * page);
        control.create_bar(pci::bar(BAR), &[range], Options::default())
    };
    let overlapping = |region: &Region| -> Result<Vec<u64>> {
        let found = control.overlapping(region.id())?;
        Ok(found.iter().map(|it| it.id).collect())
    };
    let pages = (0..300).map(|first| of_pages(first, 1));
    let pages = pages.collect::<peermem::Result<Vec<_>>>()?;
    let _ram = control.create_host(page, Options::default())?;
    for (first, pair) in (0..).zip(pages.windows(2)) {
        let across = of_pages(first, 2)?;
        assert_eq!(overlapping(&across)?, [pair[0].id(), pair[1].id()]);
        assert_eq!(overlapping(&pair[0])?, [across.id()]);
    }
    Ok(())
}
