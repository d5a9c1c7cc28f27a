// SPDX-License-Identifier: MIT OR Apache-2.0

//! The examples, and the C library as it is installed.

use crate::support::cli::{self, Background, Names, assert_says};
use crate::support::*;
use anyhow::{Result, ensure};
use peermem_harness::device::{BAR, DISPLAY, SPARE, SWITCH_EDU};
use peermem_harness::{guest_test, host};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

fn example(name: &str) -> Result<String> {
    Ok(format!(
        "{}/examples/{name}",
        std::env::var("PEERMEM_BUILD")?
    ))
}

/// Builds a C file of the checkout against the installed library.
fn compile(source: &str) -> Result<&'static str> {
    let flags = "-Wall -Wextra -Werror -I/src/userlib/examples $(pkg-config --cflags --libs peermem libibverbs)";
    run(&[
        "sh",
        "-c",
        &format!("cc /src/{source} -o /tmp/program {flags}"),
    ])?;
    Ok("/tmp/program")
}

/// Each function of the C library, with the release that first had it.
fn symbols() -> Result<BTreeSet<(String, String)>> {
    Ok(pairs(&read_text("/src/userlib/c/symbols.txt")?, " "))
}

fn pairs(text: &str, separator: &str) -> BTreeSet<(String, String)> {
    let split = |line: &str| {
        let (first, second) = line.split_once(separator).unwrap_or((line, ""));
        (first.into(), second.into())
    };
    text.lines().map(split).collect()
}

#[guest_test(kernels = [Distro], needs = [Cma])]
fn cma_buffer() -> Result<()> {
    assert_says(
        run(&[&example("cma_buffer")?])?,
        &["peer route", "straight into CMA", "refused"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn fast_path() -> Result<()> {
    assert_says(
        run(&[&example("fast_path")?])?,
        &["8 requests used 2 windows and 1 cached MR"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn published() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 1M")?;
    let mut holder = Background::start(&[&example("published")?, "cam"])?;
    assert_says(holder.line()?, &["1048576 bytes"]);
    cli::text("remove cam")?;
    assert_says(holder.finish()?, &["its name was removed"]);
    Ok(())
}

#[guest_test(machines = [Pair], kernels = [Distro], needs = [SmallPages], seconds = 300)]
fn framebuffer() -> Result<()> {
    const ADDRESS: &str = "10.0.0.1:7471";
    let program = example("framebuffer")?;
    let picture = Command::new(&program).arg("picture").output()?.stdout;
    assert!(host::screendump()? != picture);

    let mut display = Background::start(&[&program, "show", DISPLAY.bdf, ADDRESS])?;
    assert_eq!(display.line()?, "listening");
    on_peer(&[&program, "paint", ADDRESS])?;
    display.finish()?;
    assert_bytes(&host::screendump()?, &picture);
    Ok(())
}

fn on_peer(command: &[&str]) -> Result<String> {
    let output = host::run_on_peer(command)?;
    ensure!(output.status == 0, "the peer failed: {}", output.stderr);
    Ok(output.stdout)
}

/// Stands in for udev and systemd, which `make test-install` has.
fn recover_on_uevents(uevents: &Uevents, file: &str, is_over: &AtomicBool) -> Result<()> {
    let calls_for_it = |event: &Uevent| match event.get("SUBSYSTEM") {
        "pci" => event.get("ACTION") == "add",
        _ => event.get("PEERMEM_REASON") == "6",
    };
    while !is_over.load(SeqCst) {
        if uevents.take()?.iter().any(calls_for_it) {
            // It fails if the card has gone again, and runs again when that is back.
            let _ = cli::text(&format!("apply --recover {file}"));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

#[guest_test(machines = [Pair], kernels = [Distro], seconds = 400)]
fn card_ring() -> Result<()> {
    const ADDRESS: &str = "10.0.0.1:7472";
    const FILE: &str = "/src/userlib/examples/card_ring.toml";
    /// It goes round the ring more than twice.
    const FRAMES: u64 = 40;
    let (_names, volume, program) = (
        Names,
        Volume::ext4("32M", "defaults")?,
        example("card_ring")?,
    );
    let (uevents, is_over) = (Uevents::listen()?, AtomicBool::new(false));
    cli::text(&format!("apply --keep-going {FILE}"))?;
    let (frames, recording) = (FRAMES.to_string(), volume.path("frames"));
    let login = "setpriv --reuid=member --regid=member --init-groups --inh-caps=+sys_rawio \
                 --ambient-caps=+sys_rawio";
    let line = format!("{login} {program} stream {frames} {ADDRESS} {recording}");
    let mut sender = Background::start(&line.split(' ').collect::<Vec<_>>())?;
    assert_eq!(sender.line()?, "listening");

    let mut disturb = || {
        let mut read_until = |start: &str| loop {
            let line = sender.line()?;
            println!("{line}");
            if line.starts_with(start) {
                return anyhow::Ok(());
            }
        };
        read_until("frame 5")?;
        pci::write(SWITCH_EDU, "reset", "1")?;
        read_until("lost the card")?;
        read_until("frame 20")?;
        let _removal = pci::Removal::new(SWITCH_EDU)?;
        read_until("lost the card")
    };
    let received = std::thread::scope(|scope| {
        scope.spawn(|| recover_on_uevents(&uevents, FILE, &is_over).expect("it hears them"));
        let receiver = scope.spawn(|| on_peer(&[&program, "receive", &frames, ADDRESS]));
        let (disturbed, received) = (disturb(), receiver.join());
        is_over.store(true, SeqCst);
        disturbed.and(received.expect("it does not panic"))
    })?;
    assert_says(received, &["received 40 frames"]);
    assert_says(sender.finish()?, &["frame 39"]);
    let words = (1..=FRAMES * 512).flat_map(u64::to_le_bytes);
    assert_bytes(&std::fs::read(recording)?, &words.collect::<Vec<_>>());
    std::fs::remove_file("/run/peermem/pending")?;
    Ok(peermem::give_back(pci::bar(SWITCH_EDU).device)?)
}

#[guest_test(machines = [Pair], kernels = [Distro], needs = [Cma, DisplayImport], seconds = 600)]
fn display() -> Result<()> {
    const ADDRESS: &str = "10.0.0.1:7473";
    let (program, _driver) = (
        example("display")?,
        pci::Binding::new(DISPLAY, "bochs-drm")?,
    );
    let mut display = Background::start(&[&program, "show", "/dev/dri/card0", ADDRESS])?;
    assert_eq!(display.line()?, "listening");
    for (frame, buffer) in [("1", 0), ("2", 1), ("3", 0)] {
        let picture = Command::new(&program)
            .args(["picture", frame])
            .output()?
            .stdout;
        assert!(host::screendump()? != picture);
        on_peer(&[&program, "paint", ADDRESS, frame])?;
        assert_eq!(display.line()?, format!("showing buffer {buffer}"));
        wait_until("the screen has the frame", || {
            Ok(host::screendump()? == picture)
        })?;
    }
    display.kill()
}

#[guest_test(kernels = [Distro], seconds = 300)]
fn bar_window_in_c() -> Result<()> {
    host::write(BAR, 0, &[0xff; 32])?;
    let output = run(&[
        compile("userlib/examples/bar_window.c")?,
        &format!("{}:2", BAR.bdf),
    ])?;
    assert_says(output, &["peer route", "refused"]);
    assert_bytes(&host::read(BAR, 0, 23)?, b"straight into the BAR\0\xff");
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], kernels = [Distro], seconds = 300)]
fn every_function_works_from_c() -> Result<()> {
    let _names = Names;
    let source = "tests/guest/c/library.c";
    let calls = read_text(format!("/src/{source}"))?;
    for (symbol, _) in symbols()? {
        assert!(
            calls.contains(&format!("{symbol}(")),
            "{symbol} is not tested"
        );
    }
    let disk = Disk::shared()?;
    run(&[compile(source)?, SPARE.bdf, &disk.path.to_string_lossy()]).map(drop)
}

/// `symbols.txt` only ever gains lines.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn exported_symbols_and_soname_are_pinned() -> Result<()> {
    let directory = run(&["pkg-config", "--variable=libdir", "peermem"])?;
    let library = format!("{}/libpeermem.so", directory.trim());
    let exported = run(&[
        "nm",
        "--dynamic",
        "--defined-only",
        "--just-symbols",
        &library,
    ])?;
    let mut exported = pairs(&exported, "@@PEERMEM_");
    // Each version is a symbol too.
    exported.retain(|(name, _)| !name.starts_with("PEERMEM_"));
    assert_eq!(exported, symbols()?);
    assert_says(
        run(&["readelf", "--dynamic", &library])?,
        &["soname: [libpeermem.so.1]"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn header_library_and_pkg_config_name_one_release() -> Result<()> {
    let release = env!("CARGO_PKG_VERSION");
    let printed = run(&[compile("tests/guest/c/version.c")?])?;
    assert_eq!(printed.trim(), release, "correct the macros in peermem.h");
    let listed = run(&["pkg-config", "--modversion", "peermem"])?;
    assert_eq!(listed.trim(), release);
    Ok(())
}
