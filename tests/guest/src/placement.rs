// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the RAM of a region lies: its NUMA node, its addresses and its CMA area.

use crate::cards::Card;
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno::*;
use peermem::{Cause, Control, Options, Region, sys};
use peermem_harness::device::{EDU, EDU_NARROW};
use peermem_harness::guest_test;
use std::ops::Range;

const M: u64 = MIB as u64;

fn cma(length: u64, options: Options) -> peermem::Result<Region> {
    Control::open()?.create_cma(length, options)
}

fn host(length: u64, options: Options) -> peermem::Result<Region> {
    Control::open()?.create_host(length, options)
}

fn anywhere() -> Options {
    Options::default()
}

fn start(region: &Region) -> Result<u64> {
    region.info()?.physical.context("root sees addresses")
}

/// Without an IOMMU, what a card is told are the physical addresses.
fn extents(card: &Card, region: &Region) -> Result<Vec<Range<u64>>> {
    let attachment = card.attach(region)?;
    card.assert_reaches(region, &attachment)?;
    region.detach(card.address)?;
    Ok(attachment
        .runs
        .iter()
        .map(|run| run.address..run.address + run.length)
        .collect())
}

#[guest_test(kernels = [Distro], machines = [Numa], without_peer_rxe)]
fn each_node_gives_its_own_memory() -> Result<()> {
    let card = Card::take(EDU)?;
    for kind in Kind::available([Kind::Cma, Kind::Host]) {
        for node in [1, 0] {
            let before = free_cma()?;
            let region = Memory::create(kind, 5 * MIB, anywhere().numa_node(node))?;
            assert_eq!(
                before - free_cma()?,
                if kind == Kind::Cma { 5 * M } else { 0 }
            );
            assert_bytes(&region.map()?.to_vec(0, 5 * MIB)?, &vec![0; 5 * MIB]);
            // The machine gives each node one GiB.
            for extent in extents(&card, &region)? {
                assert_eq!(
                    [extent.start >> 30, (extent.end - 1) >> 30],
                    [u64::from(node); 2]
                );
            }
            assert_eq!(region.info()?.numa_node, Some(node));
        }
    }
    assert_eq!(
        refused(host(M, anywhere().numa_node(2)), ENODEV, Cause::NoNode).asked,
        2
    );
    // The other node would have the rest.
    refused(
        host(1100 * M, anywhere().numa_node(1)),
        ENOMEM,
        Cause::HostExhausted,
    );
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Numa], needs = [Cma], without_peer_rxe)]
fn full_node_is_never_substituted() -> Result<()> {
    let on_node = anywhere().numa_node(1);
    let all = cma(64 * M, on_node)?;
    // The DMA API offers the default area for the first, and ordinary pages if that is full too.
    let refusal = refused(cma(M, on_node), ENOSPC, Cause::NotOnNode);
    assert_says(refusal, &["node 1", "numa_cma="]);
    let rest: Vec<_> = std::iter::from_fn(|| cma(M, anywhere()).ok()).collect();
    assert_eq!(rest[0].info()?.numa_node, Some(0));
    refused(cma(M, on_node), ENOSPC, Cause::NotOnNode);
    assert_eq!(ram_bytes()?, (64 + rest.len()) * MIB);
    all.revoke()?;
    assert_eq!(start(&cma(M, on_node.align(8 * M))?)? % (8 * M), 0);
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Numa], without_peer_rxe)]
fn narrow_card_gets_low_memory() -> Result<()> {
    let (card, limit) = (Card::take(EDU_NARROW)?, 1 << 28);
    let refusal = refused(
        card.attach(&host(M, anywhere().numa_node(1))?),
        EHOSTUNREACH,
        Cause::DmaMask,
    );
    assert_says(refusal, &["31 address bits", "has 28", "--below"]);
    for kind in Kind::available([Kind::Cma, Kind::Host]) {
        let region = Memory::create(kind, MIB, anywhere().below(limit))?;
        assert!(
            extents(&card, &region)?
                .iter()
                .all(|extent| extent.end <= limit)
        );
        for impossible in [
            anywhere().below(limit).numa_node(1),
            anywhere().below(M),
            anywhere().below(0),
        ] {
            let error = Memory::create(kind, MIB, impossible).expect_err("it was made");
            refused(Err::<(), _>(error.downcast()?), ENOSPC, Cause::NotBelow);
        }
        assert_eq!(ram_bytes()?, MIB);
    }
    Ok(())
}

#[guest_test(needs = [Cma], without_peer_rxe)]
fn cma_is_aligned_as_asked() -> Result<()> {
    let mut held = Vec::new();
    for options in [anywhere(), anywhere().numa_node(0)] {
        for alignment in [1, PAGE as u64, M, 4 * M, 32 * M] {
            let region = cma(3 * PAGE as u64, options.align(alignment))?;
            assert_eq!(start(&region)? % alignment, 0);
            assert_bytes(&region.map()?.to_vec(0, 3 * PAGE)?, &vec![0; 3 * PAGE]);
            held.push(region);
        }
    }
    let error = cma(M, anywhere().align(1 << 63)).expect_err("it was made");
    assert!(
        matches!(error.cause(), Some(Cause::CmaExhausted | Cause::CmaQuota)),
        "{error}"
    );
    Ok(())
}

#[guest_test(needs = [Cma], without_peer_rxe)]
fn bad_placements_are_refused_by_name() -> Result<()> {
    assert_says(
        refused(cma(M, anywhere().align(3 * M)), EINVAL, Cause::BadAlignment),
        &["3 MiB"],
    );
    assert_says(
        refused(host(M, anywhere().align(M)), EINVAL, Cause::BadAlignment),
        &["only CMA"],
    );
    refused(
        cma(M, anywhere().numa_node(u32::MAX)),
        ENODEV,
        Cause::NoNode,
    );
    for name in ["nowhere", "", "reserved\0", &"x".repeat(64)] {
        refused(
            cma(M, anywhere().cma_area(name)),
            ENOMEDIUM,
            Cause::NoCmaArea,
        );
    }
    refused(
        host(M, anywhere().cma_area("reserved")),
        ENOMEDIUM,
        Cause::NoCmaArea,
    );
    assert_says(
        Memory::create(Kind::Bar, PAGE, anywhere().numa_node(0)).unwrap_err(),
        &["only a CMA or host"],
    );
    for (flags, numa_node, cause) in [(2, 0, Cause::UnknownFlags), (0, 1, Cause::UnknownValue)] {
        let placement = sys::peermem_placement {
            flags,
            numa_node,
            ..Default::default()
        };
        let (length, source) = (M, sys::PEERMEM_SOURCE_CMA);
        let call = sys::peermem_create_ram {
            length,
            source,
            placement,
            ..Default::default()
        };
        refused(
            sys::call(Control::open()?, sys::PEERMEM_CREATE_RAM, call, "create"),
            EOPNOTSUPP,
            cause,
        );
    }
    as_user(MEMBER, || {
        refused(
            cma(M, anywhere().below(1 << 40)),
            EPERM,
            Cause::NoCapability,
        );
        refused(
            cma(M, anywhere().cma_area("reserved")),
            EPERM,
            Cause::NoCapability,
        );
        assert_eq!(
            cma(M, anywhere().numa_node(0).align(M))?.info()?.numa_node,
            Some(0)
        );
        Ok(())
    })
}

#[guest_test(kernels = [Distro], machines = [Numa], needs = [Cma], without_peer_rxe)]
fn command_places_and_remembers() -> Result<()> {
    let (_names, path, bdf) = (Names, "/tmp/placed.toml", EDU.bdf);
    cli::fails(
        &format!("create a --cma 1M --numa-node {bdf}"),
        &["firmware does not say", "number"],
    )?;
    assert_says(
        cli::text("create a --cma 1M --numa-node 1")?,
        &["on NUMA node 1"],
    );
    let low = cli::json("create low --cma 1M --below 256M --align 4M --cma-area reserved")?;
    assert_eq!(low["numa_node"], 0);
    cli::fails("create b --cma 1M --cma-area numa1", &["by its node"])?;

    let file = "version = 1\n[[region]]\nname = 'a'\ncma = '1M'\n";
    write_text(path, &format!("{file}numa-node = 1\n"))?;
    assert_says(cli::text(&format!("apply {path}"))?, &["a is unchanged"]);
    write_text(path, &format!("{file}numa-node = 0\n"))?;
    cli::fails(&format!("apply {path}"), &["differs"])?;
    for name in ["a", "low"] {
        let before = Region::open(name)?.info()?;
        cli::text(&format!("revoke {name}"))?;
        cli::text(&format!("renew {name}"))?;
        let after = Region::open(name)?.info()?;
        assert_eq!(
            (after.placement, after.numa_node),
            (before.placement, before.numa_node)
        );
    }

    // QEMU's firmware gives the root bus no node, and an administrator can make up for that.
    pci::write(EDU, "numa_node", "1")?;
    let near = cli::json(&format!("create near --host 1M --numa-node {bdf}"));
    pci::write(EDU, "numa_node", "-1")?;
    assert_eq!(near?["numa_node"], 1);
    Ok(())
}
