// SPDX-License-Identifier: MIT OR Apache-2.0

//! The demo's last step: the `framebuffer` example, with B painting A's screen.

use crate::PATIENCE;
use anyhow::{Result, ensure};
use peermem_rig::{Guest, device};
use serde_json::json;

const ADDRESS: &str = "10.0.0.1:7471";
/// Relative to the checkout, which is the working directory.
pub const PICTURE: &str = "build/framebuffer.png";

fn example(arguments: &str) -> [String; 3] {
    let line = format!("exec $PEERMEM_BUILD/examples/framebuffer {arguments}");
    ["sh".into(), "-c".into(), line]
}

/// Saves what A's screen then shows as [`PICTURE`], and returns whether that is what B sent.
pub fn paint(a: &Guest, b: &Guest) -> Result<bool> {
    let display = a.spawn(&example(&format!("show {} {ADDRESS}", device::DISPLAY.bdf)))?;
    display.read_line(PATIENCE)?;
    let painter = b.run(&example(&format!("paint {ADDRESS}")), PATIENCE)?;
    for side in [painter, display.wait(PATIENCE)?] {
        ensure!(side.status == 0, "the example failed: {}", side.stderr);
    }

    let path = std::path::absolute(PICTURE)?;
    a.qmp("screendump", json!({"filename": path, "format": "png"}))?;

    let mut sent = Vec::new();
    b.spawn(&example("picture"))?
        .relay(PATIENCE, &mut sent, &mut std::io::sink())?;
    Ok(a.screendump()? == sent)
}
