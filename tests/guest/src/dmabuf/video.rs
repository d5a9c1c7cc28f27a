// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions that the kernel's own capture and display drivers import.

use super::vivid::{self, CONTIGUOUS, Camera, SLOTS, VMALLOC};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Access, Cause, Options, Permissions, Reason, Region, Revocation, Rights};
use peermem_harness::{Means, guest_test, has, host};

const LENGTH: usize = 2 * MIB;

/// A member captures into a published region, a peer reads that, and root then cuts the peer off.
fn capture(source: &str, length: usize, node: &str) -> Result<()> {
    let (_names, _vivid) = (Names, vivid::load()?);
    cli::text(&format!(
        "create cam --{source} {length} --allow-pin --will-sync"
    ))?;
    let watched = Region::open("cam")?;
    let member = Child::spawn(|root| {
        log_in(MEMBER)?;
        let (nic, region) = (Nic::open()?, Region::open("cam")?);
        let mr = region
            .map_range(0, LENGTH)?
            .register(&nic.domain, Access::READ_WRITE)?;
        let camera = Camera::start(node, region.export_pinned()?)?;
        region.write_at(0, &vec![0; LENGTH])?;
        let frame = nic.read(remote(&mr), camera.capture(0)?)?;
        let mut seen = vec![0; frame.len()];
        region.read_at(0, &mut seen)?;
        assert_bytes(&frame, &seen);
        for part in frame.chunks(PAGE) {
            assert!(part.iter().any(|&byte| byte != 0), "a page was not written");
        }

        root.notify()?;
        root.wait()?;
        nic.assert_dead(remote(&mr));
        assert_eq!(camera.capture(0)?, frame.len());
        root.notify()?;
        root.wait()
    })?;
    member.channel.wait()?;
    cli::fails("revoke cam", &["pinned", "--force"])?;
    cli::text("revoke cam --force")?;
    member.channel.notify()?;
    member.channel.wait()?;
    assert_revoking(&watched, Reason::Requested)?;
    member.channel.notify()?;
    member.join()?;
    assert_revoked_soon(&watched, Reason::Requested)
}

#[guest_test(kernels = [Distro], needs = [Cma])]
fn camera_fills_cma_with_either_allocator() -> Result<()> {
    capture("cma", LENGTH, VMALLOC)?;
    capture("cma", LENGTH, CONTIGUOUS)
}

#[guest_test(kernels = [Distro])]
fn camera_fills_scattered_pages() -> Result<()> {
    capture("host", LENGTH + 3 * PAGE, VMALLOC)
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn frames_in_their_own_slots_do_not_overwrite_each_other() -> Result<()> {
    const SLOT: usize = MIB;
    let _vivid = vivid::load()?;
    let region = Memory::create(Kind::Host, SLOTS * SLOT, Options::default().will_sync())?;
    let export = |slot| Ok(region.export_range_pinned((slot * SLOT) as u64, SLOT)?);
    for node in [VMALLOC, CONTIGUOUS] {
        let camera = Camera::with_slots(node, export)?.stream()?;
        let (mut expected, mut found) = (vec![0; SLOTS * SLOT], vec![0; SLOTS * SLOT]);
        region.write_at(0, &expected)?;
        for slot in 0..SLOTS {
            let frame = slot * SLOT..slot * SLOT + camera.capture(slot)?;
            region.read_at(0, &mut found)?;
            for part in found[frame.clone()].chunks(PAGE) {
                assert!(part.iter().any(|&byte| byte != 0), "a page was not written");
            }
            expected[frame.clone()].copy_from_slice(&found[frame]);
            assert_bytes(&found, &expected);
        }
    }
    Ok(())
}

/// The page tables of a kernel mapping are charged to nobody, and x86 never frees them.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn pinned_exports_share_one_kernel_mapping() -> Result<()> {
    let (_vivid, length) = (vivid::load()?, 16 * LENGTH + 3 * PAGE);
    let mapped = || {
        let table = read_text("/proc/vmallocinfo")?;
        let sizes = table.lines().filter(|line| line.contains(" vmap"));
        let sizes = sizes.filter_map(|line| line.split_whitespace().nth(1)?.parse().ok());
        anyhow::Ok(sizes.filter(|size: &usize| *size >= length / 2).count())
    };
    let region = Memory::create(Kind::Host, length, Options::default().will_sync())?;
    let before = mapped()?;
    let export = |slot| Ok(region.export_range_pinned((slot * PAGE) as u64, length - slot * PAGE)?);
    for _ in 0..4 {
        let _camera = Camera::with_slots(VMALLOC, export)?.stream()?;
        assert_eq!(mapped()?, before + 1);
    }
    wait_until("the exports are closed", || Ok(region.revoke().is_ok()))?;
    wait_until("the mapping is gone", || Ok(mapped()? == before))
}

/// videobuf2 warns, which fails any test, if it gets no kernel address.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn full_cgroup_still_gets_a_kernel_mapping() -> Result<()> {
    let (_vivid, cgroup) = (vivid::load()?, Cgroup::new()?);
    let length = 256 * MIB + PAGE;
    let region = Memory::create(Kind::Host, length, Options::default().will_sync())?;
    let dmabuf = region.export_pinned()?;
    in_child(|| {
        cgroup.join()?;
        let export = |_| {
            // The list of the region's pages would take twice this room.
            cgroup.limit(cgroup.charged()? + length / PAGE * 4)?;
            Ok(dmabuf.try_clone()?)
        };
        let camera = Camera::with_slots(VMALLOC, export)?;
        cgroup.limit(length)?;
        assert_ne!(camera.stream()?.capture(0)?, 0);
        Ok(())
    })
}

/// videobuf2 never lets go of a dma-buf that it could not attach to.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn buffer_that_is_queued_after_a_forced_revoke_is_given_back() -> Result<()> {
    let _vivid = vivid::load()?;
    let region = Memory::create(Kind::Host, LENGTH, Options::default().will_sync())?;
    let dmabuf = region.export_pinned()?;
    assert!(matches!(region.force_revoke()?, Revocation::Pinned { .. }));
    let camera = Camera::with_slots(CONTIGUOUS, |_| Ok(dmabuf.try_clone()?));
    assert_eq!(camera.is_err(), has(Means::LateMapping));
    assert_revoking(&region, Reason::Requested)?;
    drop((camera, dmabuf));
    assert_revoked_soon(&region, Reason::Requested)
}

fn assert_camera_refuses(node: &str) -> Result<()> {
    let (_vivid, _iommu) = (vivid::load()?, Parameter::set("iommu_revoke", "Y")?);
    let region = Memory::create(Kind::Host, LENGTH, Options::default().will_sync())?;
    let reader = region.lend(Rights::READ | Rights::PIN)?;
    assert!(Camera::start(node, region.export()?).is_err());
    assert!(Camera::start(node, reader.export_pinned()?).is_err());
    let mut bytes = vec![1; LENGTH];
    region.read_at(0, &mut bytes)?;
    assert_bytes(&bytes, &vec![0; LENGTH]);
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn vmalloc_camera_gets_only_pinned_writable_exports() -> Result<()> {
    assert_camera_refuses(VMALLOC)
}

#[guest_test(kernels = [Distro], needs = [LateMapping], without_peer_rxe)]
fn contiguous_camera_gets_only_pinned_writable_exports() -> Result<()> {
    assert_camera_refuses(CONTIGUOUS)?;
    assert_says(latest_refusal()?, &["may write with the CPU"]);
    Ok(())
}

fn display_shows_what_a_peer_wrote(kind: Kind) -> Result<()> {
    let (nic, display) = (Nic::open()?, Display::open()?);
    let memory = Memory::new(kind, Display::FRAME)?;
    let region = memory.region();
    let mr = region.map()?.register(&nic.domain, Access::READ_WRITE)?;
    assert!(display.import(region.export()?).is_err());
    assert_eq!(latest_refusal()?.cause, Cause::ImporterIsGpu);
    let (picture, spare) = (
        display.import(region.export_pinned()?)?,
        region.export_pinned()?,
    );
    let assert_shows = |frame: &[u8]| -> Result<()> {
        display.show(picture)?;
        let pixels = frame.chunks(4).flat_map(|it| [it[2], it[1], it[0]]);
        let expected: Vec<u8> = pixels.collect();
        wait_until("the screen has the frame", || {
            Ok(host::screendump()?.ends_with(&expected))
        })
    };
    let frames = [1, 2].map(|seed| pattern(seed, Display::FRAME));
    for frame in &frames {
        nic.write(remote(&mr), frame)?;
        assert_shows(frame)?;
    }

    assert!(matches!(region.force_revoke()?, Revocation::Pinned { .. }));
    nic.assert_dead(remote(&mr));
    assert_shows(&frames[1])?;
    assert!(display.import(spare).is_err());
    assert_revoking(region, Reason::Requested)?;
    drop(display);
    assert_revoked_soon(region, Reason::Requested)
}

#[guest_test(debug_on_demand, needs = [Cma, DisplayImport])]
fn display_shows_cma_and_scattered_pages() -> Result<()> {
    display_shows_what_a_peer_wrote(Kind::Cma)?;
    display_shows_what_a_peer_wrote(Kind::Host)
}

#[guest_test(without_peer_rxe)]
fn only_the_creator_lets_a_node_pin() -> Result<()> {
    let _names = Names;
    cli::text("create plain --host 64K")?;
    let error = Region::open("plain")?.export_pinned().unwrap_err();
    assert_says(error, &["--allow-pin"]);

    let path = "/tmp/pin.toml";
    let file = "version = 1\n[[region]]\nname = 'cam'\nhost = '64K'\n";
    write_text(path, &format!("{file}allow-pin = true\n"))?;
    assert_says(cli::text(&format!("apply {path}"))?, &["may be pinned"]);
    assert_says(cli::text(&format!("apply {path}"))?, &["unchanged"]);
    write_text(path, file)?;
    cli::fails(&format!("apply {path}"), &["differs"])?;

    let region = Region::open("cam")?;
    assert_eq!(region.rights(), Rights::READ | Rights::WRITE | Rights::PIN);
    refused(region.revoke(), Errno::EACCES, Cause::NoRight);
    let lent = region.lend(Rights::READ | Rights::WRITE)?;
    refused(lent.export_pinned(), Errno::EACCES, Cause::NoRight);

    let bar = Memory::create(Kind::Bar, PAGE, Options::default())?;
    let published = bar.publish_pinnable("bar", Permissions::default());
    refused(published, Errno::EOPNOTSUPP, Cause::PinnedBar);
    cli::fails(
        "create bar --bar 00:03.0:2 --allow-pin",
        &["only to cma and host"],
    )
}
