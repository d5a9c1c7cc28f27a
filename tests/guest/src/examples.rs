// SPDX-License-Identifier: MIT OR Apache-2.0

//! The examples, and the C library as it is installed.

use crate::support::cli::{self, Background, Names, assert_says};
use crate::support::*;
use anyhow::{Result, ensure};
use peermem_harness::device::{BAR, DISPLAY, SPARE};
use peermem_harness::{guest_test, host};
use std::process::Command;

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

#[guest_test(machines = [Pair], kernels = [Distro], seconds = 300)]
fn framebuffer() -> Result<()> {
    const ADDRESS: &str = "10.0.0.1:7471";
    let program = example("framebuffer")?;
    let picture = Command::new(&program).arg("picture").output()?.stdout;
    assert!(host::screendump()? != picture);

    let mut display = Background::start(&[&program, "show", DISPLAY.bdf, ADDRESS])?;
    assert_eq!(display.line()?, "listening");
    let painter = host::run_on_peer(&[&program, "paint", ADDRESS])?;
    ensure!(
        painter.status == 0,
        "the painter failed: {}",
        painter.stderr
    );
    display.finish()?;
    assert_bytes(&host::screendump()?, &picture);
    Ok(())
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

#[guest_test(kernels = [Distro], seconds = 300)]
fn every_function_works_from_c() -> Result<()> {
    let _names = Names;
    let source = "tests/guest/c/library.c";
    let calls = read_text(format!("/src/{source}"))?;
    for symbol in read_text("/src/userlib/c/symbols.txt")?.lines() {
        assert!(
            calls.contains(&format!("{symbol}(")),
            "{symbol} is not tested"
        );
    }
    run(&[compile(source)?, SPARE.bdf]).map(drop)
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
    assert_eq!(
        exported.trim_end(),
        read_text("/src/userlib/c/symbols.txt")?
    );
    assert_says(
        run(&["readelf", "--dynamic", &library])?,
        &["soname: [libpeermem.so.1]"],
    );
    Ok(())
}
