// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a test can learn from the emulated ConnectX, and do to it.

pub use crate::protocol::connectx::{Count, Order};

use crate::device::CONNECTX;
use crate::protocol::connectx::ORDER_REGISTER;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

fn registers() -> Result<File> {
    let path = CONNECTX.sysfs().join("config");
    let file = File::options().read(true).write(true).open(path);
    file.context("this needs root, and a guest with a ConnectX")
}

/// Reads a count. Compare two readings with `wrapping_sub`.
pub fn count(count: Count) -> Result<u32> {
    let mut bytes = [0; 4];
    registers()?.read_exact_at(&mut bytes, count.register().into())?;
    Ok(u32::from_le_bytes(bytes))
}

/// Gives an order, which has taken effect when this returns.
pub fn order(order: Order) -> Result<()> {
    Ok(registers()?.write_all_at(&(order as u32).to_le_bytes(), ORDER_REGISTER.into())?)
}

/// Keeps the card frozen until drop.
#[must_use]
pub struct Frozen(());

impl Frozen {
    /// Freezes the card.
    pub fn new() -> Result<Self> {
        order(Order::Freeze).map(Self)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        order(Order::Thaw).expect("the card took an order before");
    }
}

/// Brings back a card that was killed or reset, without waiting for the driver's own recovery.
/// The driver is bound anew, so whatever was open on the old RDMA device stays dead.
pub fn revive() -> Result<()> {
    let driver = |file| {
        fs::write(
            format!("/sys/bus/pci/drivers/mlx5_core/{file}"),
            CONNECTX.bdf,
        )
    };
    order(Order::Kill)?;
    // Until its health check has found the card dead, the driver waits a minute for each command.
    // The test's deadline bounds this.
    while CONNECTX.sysfs().join("infiniband").exists() {
        sleep(Duration::from_millis(20));
    }
    if CONNECTX.sysfs().join("driver").exists() {
        driver("unbind").context("unbinding mlx5_core")?;
    }
    order(Order::Reset)?;
    driver("bind").context("binding mlx5_core")
}
