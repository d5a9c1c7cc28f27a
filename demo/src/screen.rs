// SPDX-License-Identifier: MIT OR Apache-2.0

//! The demo's pictures: two examples in which B paints A's screen.

use crate::PATIENCE;
use anyhow::{Result, ensure};
use peermem_rig::{Guest, device};
use serde_json::json;
use std::time::Instant;

const ADDRESS: &str = "10.0.0.1:7471";
/// Both are relative to the checkout, which is the working directory.
pub const BAR_PICTURE: &str = "build/framebuffer.png";
pub const CMA_PICTURE: &str = "build/display.png";
pub const FRAMES: &str = "1 2 3";

fn example(line: &str) -> [String; 3] {
    [
        "sh".into(),
        "-c".into(),
        format!("exec $PEERMEM_BUILD/examples/{line}"),
    ]
}

fn succeed(guest: &Guest, command: &[impl AsRef<str>]) -> Result<()> {
    let output = guest.run(command, PATIENCE)?;
    ensure!(output.status == 0, "the example failed: {}", output.stderr);
    Ok(())
}

/// Saves A's screen, and returns whether that is what the example `picture` prints.
fn save(a: &Guest, b: &Guest, picture: &str, path: &str) -> Result<bool> {
    let (mut sent, start) = (Vec::new(), Instant::now());
    b.spawn(&example(picture))?
        .relay(PATIENCE, &mut sent, &mut std::io::sink())?;
    // A driver updates the screen in its own time.
    while a.screendump()? != sent && start.elapsed() < PATIENCE {}
    let path = std::path::absolute(path)?;
    a.qmp("screendump", json!({"filename": path, "format": "png"}))?;
    Ok(a.screendump()? == sent)
}

pub fn paint_the_bar(a: &Guest, b: &Guest) -> Result<bool> {
    let display = a.spawn(&example(&format!(
        "framebuffer show {} {ADDRESS}",
        device::DISPLAY.bdf
    )))?;
    display.read_line(PATIENCE)?;
    succeed(b, &example(&format!("framebuffer paint {ADDRESS}")))?;
    let shown = display.wait(PATIENCE)?;
    ensure!(shown.status == 0, "the example failed: {}", shown.stderr);
    save(a, b, "framebuffer picture", BAR_PICTURE)
}

/// The display's driver stays bound, and the example goes on running.
pub fn paint_through_cma(a: &Guest, b: &Guest) -> Result<bool> {
    succeed(a, &["modprobe", "bochs"])?;
    let display = a.spawn(&example(&format!("display show /dev/dri/card0 {ADDRESS}")))?;
    display.read_line(PATIENCE)?;
    succeed(b, &example(&format!("display paint {ADDRESS} {FRAMES}")))?;
    let last = FRAMES.rsplit(' ').next().unwrap_or_default();
    save(a, b, &format!("display picture {last}"), CMA_PICTURE)
}
