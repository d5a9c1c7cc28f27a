// SPDX-License-Identifier: MIT OR Apache-2.0

//! `show`, and the man pages.

use crate::edu::{Driver, Importer};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use peermem::{Access, Cause, Control, Hold, Options, Region};
use peermem_harness::device::{EDU, SWITCH_EDU};
use peermem_harness::guest_test;
use serde_json::json;

#[guest_test(kernels = [Distro])]
fn show_names_every_holder() -> Result<()> {
    let (_names, driver) = (Names, Driver::load()?);
    cli::text("create cam --host 64K --allow-pin --owner member --group rdma --mode 0640")?;
    assert_says(
        cli::text("show cam")?,
        &["64 KiB of host", "member:rdma 0640", "no process, MR"],
    );

    let member = Child::spawn(|root| {
        log_in(MEMBER)?;
        let (nic, map) = (Nic::open()?, Mmap::shared(Region::open("cam")?, 0, PAGE)?);
        let _mr = nic.register(&map, peermem_verbs::Access::READ_WRITE)?;
        root.send(std::process::id())?;
        root.wait()?;
        let holders = Control::open()?.holders(Region::open("cam")?.id())?;
        assert_eq!(
            holders.iter().map(|it| it.hold).collect::<Vec<_>>(),
            [Hold::Mr]
        );
        Ok(())
    })?;
    let (theirs, ours) = (member.channel.receive::<u32>()?, std::process::id());
    let (region, card) = (Region::open("cam")?, SWITCH_EDU.bdf.parse()?);
    let import = driver
        .edu()
        .import(Importer::Pinned, region.export_pinned()?, 0, PAGE)?;
    let pins = region.attach(card, None)?.pins;

    let report = cli::json("show cam")?;
    let fields = |list: &str, pointers: &[&str]| {
        let entries = report[list].as_array().context("a list")?.iter();
        anyhow::Ok(json!(
            entries
                .map(|it| pointers.iter().map(|at| it.pointer(at)).collect())
                .collect::<Vec<Vec<_>>>()
        ))
    };
    assert_eq!(
        fields("processes", &["/pid", "/handles", "/maps_node"])?,
        json!([[ours, 1, false], [theirs, 0, true]])
    );
    assert_eq!(
        fields("holders", &["/hold", "/process/pid", "/device", "/pins"])?,
        json!([
            ["mr", theirs, null, false],
            ["importer", ours, EDU.bdf, false],
            ["card", ours, SWITCH_EDU.bdf, pins],
            ["dma-buf", ours, null, true],
        ])
    );
    assert_eq!(
        (&report["node"]["mode"], &report["region"]["cards"]),
        (&json!("0640"), &json!(1))
    );
    assert_says(
        cli::text(&format!("show --id {}", region.id()))?,
        &["maps the node", "pins it", EDU.bdf],
    );

    member.channel.notify()?;
    member.join()?;
    region.detach(card)?;
    drop((import, region));
    wait_until("nobody holds it", || {
        Ok(cli::text("show cam")?.contains("no process, MR"))
    })?;
    cli::fails("show nothing", &["no such region"])?;
    cli::fails("show --id 0", &["no such region"])
}

#[guest_test(nics = [Rxe, ConnectX], kernels = [Distro])]
fn each_mr_shows_once_with_its_range_access_and_nic() -> Result<()> {
    let (_names, nic) = (Names, Nic::open()?);
    cli::text(&format!("create ring --host {}", 4 * PAGE))?;
    let ring = Region::open("ring")?.map_ring()?;
    let register = |access, offset, length| {
        ring.register(
            &nic.domain,
            peermem::Request::new(access).range(offset, length),
        )
    };
    let _mrs = [
        register(Access::empty(), PAGE, PAGE)?,
        register(Access::READ_WRITE, 3 * PAGE, 2 * PAGE)?,
    ];
    let (report, name) = (cli::json("show ring")?, on_connectx().then_some("mlx5_0"));
    assert_eq!(report["region"]["mrs"], 2);
    let expected = [
        (PAGE, PAGE, json!(["read"])),
        (3 * PAGE, 2 * PAGE, json!(["read", "write"])),
    ];
    for (index, (offset, length, rights)) in expected.into_iter().enumerate() {
        let offset = format!("{offset:#x}");
        let fields = json!({ "offset": offset, "length": length, "rights": rights, "nic": name });
        super::assert_has(&report["holders"][index], fields);
    }
    let phrases = [name.unwrap_or("software NIC"), &format!("at {PAGE:#x}  ro")];
    assert_says(cli::text("show ring")?, &phrases);
    Ok(())
}

#[guest_test]
fn holders_of_a_private_region_are_private() -> Result<()> {
    let (nic, region) = (
        Nic::open()?,
        Memory::create(Kind::Host, PAGE, Options::default())?,
    );
    let _mr = region.map()?.register(&nic.domain, Access::READ_WRITE)?;
    assert_eq!(Control::open()?.holders(region.id())?.len(), 1);
    as_user(MEMBER, || {
        refused(
            Control::open()?.holders(region.id()),
            Errno::ENOENT,
            Cause::NotFound,
        );
        Ok(())
    })
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn man_pages_have_the_words_of_the_help() -> Result<()> {
    let page = |name: &str| {
        anyhow::Ok(read_text(format!("/usr/share/man/man8/{name}.8"))?.replace("\\-", "-"))
    };
    assert_says(page("peermem")?, &["peermem-attach(8)", "EXIT STATUS"]);
    for text in [page("peermem-create")?, cli::text("create --help")?] {
        assert_says(
            text,
            &[
                "--numa-node",
                "CONFIG_DMA_CMA",
                "peermem create cam --cma 64M",
            ],
        );
    }
    cli::fails(
        "man-pages /dev/null/man8",
        &["/dev/null/man8", "Not a directory"],
    )
}
