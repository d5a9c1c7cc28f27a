// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `peermem` command, apart from its diagnoses.

mod bars;
mod force;
mod hardship;
mod recovery;
mod show;
mod unattended;

use crate::support::cli::{self, Background, Names, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use peermem::{Access, Control, Reason, Region};
use peermem_harness::device::{BAR, Device, E1000E, SPARE};
use peermem_harness::{Means, guest_test, has, host};
use serde_json::{Value, json};
use std::fs;

const FILE: &str = "/tmp/regions.toml";

/// Checks the keys that `expected` has.
#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().expect("an object") {
        assert_eq!(&found[key], value, "{key} of {found:#}");
    }
}

fn names() -> Result<Vec<String>> {
    Ok(Control::open()?
        .regions()?
        .into_iter()
        .filter_map(|info| info.name)
        .collect())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn creates_a_range_by_bar_or_by_address() -> Result<()> {
    let _names = Names;
    let address = pci::resource(BAR, 2)?.start + 0x30_0000;
    let ranges = [
        (
            "a",
            format!("--bar {}:2:1M:{:#x} --cache wc", &BAR.bdf[5..], 2 * PAGE),
            0x10_0000,
            "wc",
        ),
        (
            "b",
            format!("--phys {address:#X}:{}KiB", 2 * PAGE / KIB),
            0x30_0000,
            "uc",
        ),
    ];
    for (name, source, start, cache) in ranges {
        let expected = json!({
            "name": name, "source": "bar", "device": BAR.bdf, "bar": 2, "length": 2 * PAGE,
            "start": format!("{start:#x}"), "cache": cache, "device_mode": "borrowed",
        });
        assert_has(&cli::json(&format!("create {name} {source}"))?, expected);
        let (mapping, bytes) = (
            Region::open(name)?.map()?,
            pattern(fastrand::u64(..), 2 * PAGE),
        );
        mapping.write(0, &bytes)?;
        mapping.flush(0)?;
        assert_bytes(&host::read(BAR, start, 2 * PAGE)?, &bytes);
    }
    let clash = cli::text(&format!("create c --phys {address:#x}:{PAGE} --cache wc"))?;
    match has(Means::SharedCacheMode) {
        true => assert_says(clash, &["borrowed, uc", "wc was asked for"]),
        false => assert_says(clash, &["borrowed, wc"]),
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn wrong_arguments_name_their_cause() -> Result<()> {
    let (bar, nic) = (BAR.bdf, E1000E.bdf);
    let cases: [(String, &[&str]); 13] = [
        (
            "create ../cam --cma 64K".into(),
            &["first character", "letters"],
        ),
        ("create a/b --cma 64K".into(), &["offset 1"]),
        ("create a\x1b[2J --cma 64K".into(), &["control character"]),
        ("create cam".into(), &["--cma", "--bar"]),
        (
            "create cam --cma 64K --host 64K".into(),
            &["cannot be used with"],
        ),
        ("create cam --cma 64MB".into(), &["64MiB"]),
        (
            "create cam --host 1000".into(),
            &["1000", &format!("page size, {PAGE}")],
        ),
        (
            "create cam --cma 64K --take-device".into(),
            &["only to a BAR"],
        ),
        (
            "create cam --cma 64K --group nobody-here".into(),
            &["no group"],
        ),
        (
            format!("create cam --bar {bar}:2:0:0x10010000"),
            &["262208 KiB", "256 MiB"],
        ),
        (
            format!("create cam --bar {nic}:0 --cache wc"),
            &["not prefetchable"],
        ),
        (
            "create cam --bar 7F:1F.7:2".into(),
            &["0000:7f:1f.7", "no such PCI device"],
        ),
        ("remove cam".into(), &["\"cam\"", "no such region"]),
    ];
    cases
        .iter()
        .try_for_each(|(line, phrases)| cli::fails(line, phrases))
}

#[guest_test(kernels = [Distro], needs = [Cma])]
fn too_much_cma_names_what_is_free() -> Result<()> {
    cli::fails("create cam --cma 600M", &["600 MiB", "is free", "cma="])
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn takes_a_claimed_device_and_gives_it_back() -> Result<()> {
    let (_binding, _names) = (pci::Binding::new(SPARE, "vendor_driver")?, Names);
    let device = SPARE.bdf;
    let policy = ["CONFIG_IO_STRICT_DEVMEM", "claimed_bars"];
    cli::fails(&format!("create cam --bar {device}:2"), &policy)?;
    assert_has(
        &listed_bar(SPARE, 2)?,
        json!({"usable": false, "cause": "bar-claimed"}),
    );
    cli::fails(
        &format!("create cam --bar {device}:2:0:32M --take-device"),
        &["16 MiB"],
    )?;
    assert_eq!(pci::driver(SPARE).as_deref(), Some("vendor_driver"));

    let made = cli::json(&format!("create cam --bar {device}:2 --take-device"))?;
    assert_has(
        &made,
        json!({"device_mode": "owned", "length": SPARE.size()}),
    );
    cli::fails(&format!("give-back {device}"), &["would revoke cam"])?;
    assert_says(cli::text("remove cam")?, &["peermem give-back"]);
    cli::text(&format!("give-back {device}"))?;
    assert_ne!(pci::driver(SPARE).as_deref(), Some("peermem"));
    Ok(())
}

fn listed_bar(device: Device, index: u8) -> Result<Value> {
    let report = cli::json("devices")?;
    let mut bars = report["bars"].as_array().into_iter().flatten();
    bars.find(|bar| bar["device"] == device.bdf && bar["bar"] == index)
        .cloned()
        .context("it is not listed")
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn devices_agrees_with_the_module() -> Result<()> {
    let (control, report) = (Control::open()?, cli::json("devices")?);
    let mut verdicts = std::collections::BTreeSet::new();
    for listed in report["bars"].as_array().context("no list")? {
        let bar: peermem::Bar = format!(
            "{}:{}",
            listed["device"].as_str().unwrap_or(""),
            listed["bar"]
        )
        .parse()?;
        let page = |offset| {
            let range = [peermem::BarRange::new(offset, PAGE as u64)];
            control.create_bar(bar, &range, Default::default()).err()
        };
        let mut pages = (0..bar.size()?.min(64 * KIB as u64)).step_by(PAGE);
        let cause = match pages.any(|offset| page(offset).is_none()) {
            true => None,
            false => page(0)
                .and_then(|error| error.cause())
                .map(|cause| cause.name()),
        };
        assert_has(listed, json!({"usable": cause.is_none(), "cause": cause}));
        verdicts.insert(cause);
    }
    assert!(
        verdicts.contains(&None) && verdicts.len() > 1,
        "{verdicts:?}"
    );
    // Larger pages leave nothing of this BAR.
    let msix = listed_bar(E1000E, 3)?;
    match has(Means::SmallPages) {
        true => assert_says(
            &msix["note"],
            &["except MSI-X at 0x0 to 0x1000 and 0x2000 to 0x3000"],
        ),
        false => assert_has(&msix, json!({"usable": false, "cause": "msix"})),
    }
    assert_says(
        cli::text("devices")?,
        &[&format!("{}:2", BAR.bdf), "256 MiB"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn apply_makes_all_or_nothing() -> Result<()> {
    let (_binding, _names) = (pci::Binding::new(SPARE, "vendor_driver")?, Names);
    let good = format!(
        "\u{feff}version = 1\r\n[[region]]\r\nname = 'cam'\r\nhost = '1M'\r\n\
         [[region]]\r\nname = 'card'\r\nbar = '{}:2:0:64K'\r\ntake-device = true\r\n",
        SPARE.bdf
    );
    // These fail before the device is taken, and after two names are published.
    let late = "[[region]]\nname = 'late'\n";
    fs::write(FILE, format!("{good}{late}host = '1000'"))?;
    cli::fails(
        &format!("apply {FILE}"),
        &["no region was created", "\"late\"", "page size"],
    )?;
    fs::write(FILE, format!("{good}{late}host = '64K'"))?;
    let limit = Parameter::set("max_regions", "2")?;
    cli::fails(
        &format!("apply {FILE}"),
        &["no region was created", "the limit is 2"],
    )?;
    drop(limit);
    assert_eq!(
        (names()?, pci::driver(SPARE)),
        (vec![], Some("vendor_driver".into()))
    );

    fs::write(FILE, &good)?;
    assert_has(
        &cli::json(&format!("apply {FILE}"))?,
        json!({"unchanged": []}),
    );
    assert_has(
        &cli::json(&format!("apply {FILE}"))?,
        json!({"created": []}),
    );
    assert_eq!(pci::driver(SPARE).as_deref(), Some("peermem"));
    fs::write(
        FILE,
        format!("{}{late}host = '64K'", good.replace("1M", "2M")),
    )?;
    cli::fails(
        &format!("apply {FILE}"),
        &["\"cam\"", "differs", "nothing was changed"],
    )?;
    assert_eq!(names()?, ["cam", "card"]);
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn list_shows_regions_and_adopted_ranges() -> Result<()> {
    let _names = Names;
    nix::sys::prctl::set_name(c"odd\x1b[2Jname")?;
    let source = if has(Means::Cma) { "cma" } else { "host" };
    cli::text(&format!("create cam --{source} 64M"))?;
    let (nic, sysfs) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    let adopted = sysfs.adopt()?;
    let _mr = Region::open("cam")?
        .map()?
        .register(&nic.domain, Access::READ_WRITE)?;
    cli::text(&format!("revoke --id {}", adopted.id()))?;
    assert_revoked(&adopted, Reason::Requested)?;

    let report = cli::json("list")?;
    assert_has(
        &report["counters"],
        json!({"regions": 2, "mrs": 1, format!("{source}_bytes"): 64 * MIB}),
    );
    assert_has(
        &report["regions"][0],
        json!({"name": "cam", "source": source, "state": "live", "mrs": 1}),
    );
    let creator = json!({"uid": 0, "pid": std::process::id(), "comm": "odd\\x1b[2Jname"});
    assert_has(
        &report["regions"][1],
        json!({"source": "adopted-bar", "device": BAR.bdf, "reason": "requested", "creator": creator}),
    );
    assert_says(
        cli::text("list")?,
        &["cam", "64 MiB", "revoked (requested)", "odd\\x1b[2Jname"],
    );
    assert!(report["regions"][0]["physical"].is_string());
    as_user(MEMBER, || {
        let regions = &cli::json("list")?["regions"];
        assert_has(&regions[0], json!({"name": "cam", "physical": null}));
        assert_eq!(regions[1], Value::Null);
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn watch_reports_revocations_as_they_happen() -> Result<()> {
    let _names = Names;
    cli::text(&format!("create card --bar {}:2", SPARE.bdf))?;
    cli::text("create cam --host 64K")?;
    let mut watcher = Background::start(&["peermem", "watch", "--json", "--count=2"])?;
    assert_says(watcher.line()?, &["watching"]);

    let _binding = pci::Binding::new(SPARE, "peermem")?;
    let event = serde_json::from_str(&watcher.line()?)?;
    assert_has(
        &event,
        json!({"event": "revoked", "name": "card", "cause": "driver-bound", "lost": 0}),
    );
    cli::text("remove cam")?;
    assert_says(
        watcher.finish()?,
        &["cam (region", "because its name was removed"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn installed_unit_and_completions_work() -> Result<()> {
    let _names = Names;
    fs::create_dir_all("/etc/peermem")?;
    fs::write(
        "/etc/peermem/regions.toml",
        "version = 1\n[[region]]\nname = 'boot'\nhost = 65536",
    )?;
    let unit = read_text("/usr/lib/systemd/system/peermem-regions.service")?;
    let start = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="))
        .context("no ExecStart")?;
    run(&start.split(' ').collect::<Vec<_>>())?;
    assert_eq!(names()?, ["boot"]);

    let complete = ". /usr/share/bash-completion/completions/peermem; COMP_WORDS=(peermem create --ta); \
                    COMP_CWORD=2; _peermem peermem --ta create; echo $COMPREPLY";
    assert_eq!(run(&["bash", "-c", complete])?, "--take-device\n");
    Ok(())
}
