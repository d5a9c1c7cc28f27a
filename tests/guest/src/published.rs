// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions with a node of their own, and who can do what with them.

use crate::support::cli::{self, Background, Names};
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::stat::{Mode, SFlag, mknod};
use peermem::{Access, Cause, Control, Options, Permissions, Reason, Region, Rights, sys};
use peermem_harness::guest_test;
use peermem_verbs::Status;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

const CAM: &str = "/dev/peermem-cam";

fn open(path: &str) -> std::io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// The client writes the first half of its buffer into the second half of the server's.
fn member_runs_unmodified_perftest(kind: Kind) -> Result<()> {
    const MESSAGE: usize = 64 * KIB;
    let _names = Names;
    let source = if kind == Kind::Cma { "cma" } else { "host" };
    cli::text(&format!("create cam --{source} 64M"))?;
    cli::text("create source --host 1M")?;
    as_user(MEMBER, || {
        let perftest = |more: &str| {
            let line = format!("ib_write_bw -d rxe0 -x 1 -F -n 8 -s {MESSAGE} -p 18611 {more}");
            Background::start(&line.split(' ').collect::<Vec<_>>())
        };
        let server = perftest(&format!("--mmap={CAM}"))?;
        wait_until("the server listens", || {
            Ok(run(&["ss", "-ltn"])?.contains(":18611"))
        })?;
        perftest("--mmap=/dev/peermem-source 10.0.0.1")?.finish()?;
        server.finish().map(drop)
    })?;
    let sent = Region::open("source")?.map()?.to_vec(0, MESSAGE)?;
    assert!(sent.iter().any(|&byte| byte != 0), "zeros prove nothing");
    assert_bytes(
        &Region::open("cam")?.map()?.to_vec(MESSAGE, MESSAGE)?,
        &sent,
    );
    Ok(())
}
for_kinds!(member_runs_unmodified_perftest: Cma, Host; kernels = [Distro]);

#[guest_test(without_peer_rxe)]
fn permissions_decide_who_opens_it() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K")?;
    cli::text("create theirs --host 64K --owner outsider --mode 0604")?;
    as_user(OUTSIDER, || {
        assert_eq!(open(CAM).unwrap_err().raw_os_error(), Some(libc::EACCES));
        cli::assert_says(
            Region::open("cam").unwrap_err(),
            &["group rdma", "mode 0660"],
        );
        assert_eq!(
            Region::open("theirs")?.rights(),
            Rights::READ | Rights::WRITE
        );
        Ok(())
    })?;
    as_user(MEMBER, || {
        assert_eq!(Region::open("theirs").unwrap_err().errno(), libc::EACCES);
        assert_eq!(Region::open_read_only("theirs")?.rights(), Rights::READ);
        cli::fails("create mine --host 64K", &["CAP_SYS_ADMIN"])
    })
}

#[guest_test]
fn read_only_region_never_takes_a_write() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K --read-only")?;
    as_user(MEMBER, || {
        let (nic, node) = (Nic::open()?, open(CAM)?);
        assert_eq!(Mmap::shared(&node, 0, PAGE).err(), Some(Errno::EACCES));
        let map = Mmap::new(&node, 0, PAGE, ProtFlags::PROT_READ, MapFlags::MAP_SHARED)?;
        assert_eq!(
            map.protect(0, PAGE, ProtFlags::PROT_WRITE),
            Err(Errno::EACCES)
        );
        assert_eq!(
            nic.refusal(&map, peermem_verbs::Access::READ_WRITE)?.cause,
            Cause::ReadOnly
        );

        let mapping = Region::open("cam")?.map()?;
        refused(mapping.write(0, &[1]), Errno::EACCES, Cause::ReadOnly);
        refused(
            mapping.register(&nic.domain, Access::READ_WRITE),
            Errno::EACCES,
            Cause::ReadOnly,
        );
        let mr = mapping.register(&nic.domain, Access::REMOTE_READ)?;
        assert_status(nic.write(remote(&mr), &[1]), Status::REMOTE_ACCESS);
        assert_bytes(&nic.read(remote(&mr), PAGE)?, &[0; PAGE]);
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn holder_cannot_revoke_what_was_lent() -> Result<()> {
    let _names = Names;
    let region = Control::open()?.create_host(PAGE as u64, Options::default())?;
    let lent = region.lend(Rights::READ | Rights::WRITE)?;
    region.publish(
        "cam",
        Permissions {
            mode: 0o666,
            ..Default::default()
        },
    )?;
    as_user(MEMBER, || {
        for held in [&lent, &Region::open("cam")?] {
            refused(held.revoke(), Errno::EACCES, Cause::NoRight);
            refused(held.lend(Rights::all()), Errno::EACCES, Cause::NoRight);
            refused(held.export_pinned(), Errno::EACCES, Cause::NoRight);
        }
        cli::fails("revoke cam", &["CAP_SYS_ADMIN"])?;
        cli::fails("remove cam", &["CAP_SYS_ADMIN"])
    })?;
    assert_live(&region)
}

#[guest_test]
fn revoke_reaches_mappings_of_every_node() -> Result<()> {
    const COPY: &str = "/dev/copy-of-cam";
    let _names = Names;
    cli::text("create cam --host 4M")?;
    mknod(
        COPY,
        SFlag::S_IFCHR,
        Mode::S_IRUSR | Mode::S_IWUSR,
        fs::metadata(CAM)?.rdev(),
    )?;
    let copy = open(COPY);
    fs::remove_file(COPY)?;
    let maps = [
        Mmap::shared(open(CAM)?, 0, 4 * MIB)?,
        Mmap::shared(copy?, 0, 4 * MIB)?,
    ];
    for offset in [0, 4 * MIB - 4] {
        maps[0].write(offset, b"same");
        assert_eq!(maps[1].read(offset, 4), b"same");
    }
    let (nic, holder) = (Nic::open()?, Region::open("cam")?);
    let mr = nic.register(&maps[1], peermem_verbs::Access::READ_WRITE)?;

    cli::text("revoke cam")?;
    maps.iter().for_each(Mmap::assert_raises_sigbus);
    nic.assert_dead(mr.remote(0));
    assert_revoked(&holder, Reason::Requested)?;
    cli::fails("create cam --host 4M", &["has that name", "peermem remove"])
}

#[guest_test(without_peer_rxe)]
fn removal_revokes_and_frees_the_name() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K")?;
    Region::open("cam")?.map()?.write(0, b"kept")?;
    let old = Region::open("cam")?.map()?;
    assert_eq!(
        old.to_vec(0, 4)?,
        b"kept",
        "it outlives its creator and its users"
    );

    cli::text("remove cam")?;
    assert_revoked(old.handle(), Reason::Unpublished)?;
    refused(Region::open("cam"), Errno::ENOENT, Cause::NotFound);
    cli::text("create cam --host 64K")?;
    assert_eq!(Region::open("cam")?.map()?.to_vec(0, 4)?, [0; 4]);
    refused(old.to_vec(0, 4), Errno::EKEYREVOKED, Cause::Revoked);
    Ok(())
}

#[guest_test]
fn node_is_enough_without_the_control_device() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K --owner outsider")?;
    let holder = Child::spawn(|parent| {
        as_user(OUTSIDER, || {
            cli::assert_says(Control::open().unwrap_err(), &["group rdma"]);
            let (nic, region) = (Nic::open()?, Region::open("cam")?);
            let mapping = region.map()?;
            let mr = mapping.register(&nic.domain, Access::READ_WRITE)?;
            nic.write(remote(&mr), b"mine")?;
            assert_eq!(mapping.to_vec(0, 4)?, b"mine");
            parent.notify()?;
            assert_eq!(
                region.wait(Some(PATIENCE))?.context("it timed out")?,
                Reason::Unpublished
            );
            nic.assert_dead(remote(&mr));
            Ok(())
        })
    })?;
    holder.channel.wait()?;
    cli::text("remove cam")?;
    holder.join()
}

/// The library checks a name itself, so this goes to the module directly.
#[guest_test(without_peer_rxe)]
fn bad_name_is_refused_at_its_first_bad_byte() -> Result<()> {
    let (control, _names) = (Control::open()?, Names);
    let region = control.create_host(PAGE as u64, Options::default())?;
    let unterminated = "n".repeat(sys::PEERMEM_NAME_SIZE as usize);
    for (text, offset) in [
        ("", 0),
        ("../null", 0),
        ("-rf", 0),
        ("a/b", 1),
        ("two words", 3),
        ("line\n", 4),
        ("caf\u{e9}", 3),
        (&unterminated, 63),
    ] {
        let (header, name) = (Default::default(), raw::name_field(text));
        let publish = sys::peermem_publish {
            name,
            ..Default::default()
        };
        let unpublish = sys::peermem_unpublish { header, name };
        for result in [
            sys::call(&region, sys::PEERMEM_PUBLISH, publish, "publish").map(drop),
            sys::call(&control, sys::PEERMEM_UNPUBLISH, unpublish, "remove").map(drop),
        ] {
            let refusal = refused(result, Errno::EINVAL, Cause::BadName);
            assert_eq!(refusal.asked, offset, "{text:?}");
        }
    }
    region.publish(&unterminated[1..], Permissions::default())?;
    assert_eq!(Region::open(&unterminated[1..])?.id(), region.id());
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn name_and_region_go_one_to_one() -> Result<()> {
    let _names = Names;
    let create = || Memory::create(Kind::Host, PAGE, Options::default());
    let (first, second, permissions) = (create()?, create()?, Permissions::default());
    first.publish("cam", permissions)?;
    for (region, name, cause) in [
        (&second, "cam", Cause::NameTaken),
        (&first, "other", Cause::AlreadyPublished),
    ] {
        let refusal = refused(region.publish(name, permissions), Errno::EEXIST, cause);
        assert_eq!(refusal.asked, first.id());
    }
    second.publish("other", permissions)?;
    assert_eq!(Region::open("cam")?.id(), first.id());
    assert_eq!(Region::open("other")?.id(), second.id());
    Ok(())
}
